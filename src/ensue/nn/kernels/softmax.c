/* One pass over a block of logits: add the bias, mask, and leave each row's weighted softmax in its place. */
#include "common.h"

int softmax_rows(i64 threads, void *logits, i64 half, i64 rows, i64 columns, const float *bias, const float *weight,
                 const float *extra, const i64 *masked, const i64 *starts, const i64 *ends, float *log_sum,
                 float *bias_gradients) {
    i64 padded = round_up(columns, LANES);
    float *scratch = aligned_alloc(64, round_up(4 * threads * (padded + LANES), 64));
    if (!scratch) return 1;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (i64 r = 0; r < rows; r++) {
        float *restrict x = scratch + omp_get_thread_num() * (padded + LANES);
        float *restrict bias_gradient = bias_gradients + omp_get_thread_num() * columns;
        load(x, logits, r * columns, columns, half);
        for (i64 j = 0; j < columns; j++) x[j] += bias[j];
        for (i64 j = columns; j < padded; j++) x[j] = MASKED;
        if (masked)
            for (i64 m = starts[r]; m < ends[r]; m++)
                if (masked[m] >= 0) x[masked[m]] = MASKED;
        float max = extra[r], sum = exponentiate(x, padded, &max);
        sum += expf(extra[r] - max);
        log_sum[r] = max + logf(sum);
        float scale = weight[r] / sum;
        for (i64 j = 0; j < columns; j++) bias_gradient[j] += x[j] *= scale;
        store(logits, r * columns, x, columns, half);
    }
    free(scratch);
    return 0;
}
