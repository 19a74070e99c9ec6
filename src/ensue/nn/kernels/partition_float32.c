/* The whole of `log_partition` in one kernel, in float32: the plan of partition_bfloat16.c for any processor. */
#include "common.h"

#define BLOCK 64 /* rows at a time */
#define PANEL 32 /* columns at a time */
#define WIDE (PANEL / LANES)

/* Narrower vectors lose to torch's own products. */
int has_partition_float32(void) { return LANES >= 8; }

/* rows is a multiple of BLOCK, and columns and dim of PANEL. Gradients start at zero; those of the table and the bias
   are [threads, ...]. No maximum is subtracted, so the caller must check that every log_sum is moderate. */
int partition_float32(i64 threads, const float *queries, const float *table, i64 rows, i64 columns, i64 dim,
                      const float *bias, const float *weight, const float *extra, const i64 *masked, const i64 *starts,
                      const i64 *ends, float *log_sum, float *query_gradient, float *table_gradients,
                      float *bias_gradients) {
    i64 share = BLOCK * (columns + dim);
    float *by_dim = aligned_alloc(64, 4 * (columns * dim + threads * share)); /* [panels, dim, PANEL] */
    if (!by_dim) return 1;
#pragma omp parallel num_threads(threads)
    {
        i64 thread = omp_get_thread_num();
        unsigned mode = flush_denormals();
        float *scaled = by_dim + columns * dim + thread * share;
        float *weights = scaled + BLOCK * dim; /* [panels, BLOCK, PANEL], not normalised */
#pragma omp for schedule(static)
        for (i64 c = 0; c < columns; c += PANEL)
            for (i64 n = 0; n < PANEL; n++)
                for (i64 j = 0; j < dim; j++) by_dim[c * dim + j * PANEL + n] = table[(c + n) * dim + j];
#pragma omp for schedule(static)
        for (i64 top = 0; top < rows; top += BLOCK) {
            vector sums[BLOCK] = {0};
            for (i64 c = 0; c < columns; c += PANEL)
                for (i64 i = 0; i < BLOCK; i += ROWS) {
                    float *cells = weights + c * BLOCK + i * PANEL;
                    product(0, cells, PANEL, queries + (top + i) * dim, dim, 1, by_dim + c * dim, PANEL, PANEL, dim);
                    for (int n = 0; n < ROWS * WIDE; n++) {
                        vector logit = ((vector *)cells)[n] + ((const vector *)(bias + c))[n % WIDE];
                        ((vector *)cells)[n] = exp_bounded(choose(logit > 80.f, (vector){0} + 80.f, logit));
                    }
                }
            for (i64 r = 0; masked && r < BLOCK; r++)
                for (i64 m = starts[top + r]; m < ends[top + r]; m++)
                    if (masked[m] >= 0) weights[(masked[m] & -PANEL) * BLOCK + r * PANEL + (masked[m] & (PANEL - 1))] = 0;
            for (i64 c = 0; c < columns; c += PANEL)
                for (int n = 0; n < BLOCK * WIDE; n++) sums[n / WIDE] += ((vector *)(weights + c * BLOCK))[n];

            float scale[BLOCK];
            for (i64 r = 0; r < BLOCK; r++) {
                float total = sum_of(sums[r]) + expf(extra[top + r]);
                log_sum[top + r] = logf(total), scale[r] = weight[top + r] / total;
                for (i64 j = 0; j < dim; j++) scaled[r * dim + j] = scale[r] * queries[(top + r) * dim + j];
            }
            for (i64 c = 0; c < columns; c += PANEL) {
                const float *panel = weights + c * BLOCK;
                float *by_item = table_gradients + (thread * columns + c) * dim;
                vector by_bias[WIDE] = {0};
                for (int r = 0; r < BLOCK; r++)
                    for (int v = 0; v < WIDE; v++) by_bias[v] += scale[r] * ((const vector *)panel)[r * WIDE + v];
                for (int v = 0; v < WIDE; v++) ((vector *)(bias_gradients + thread * columns + c))[v] += by_bias[v];
                for (i64 i = 0; i < BLOCK; i += ROWS)
                    product(1, query_gradient + (top + i) * dim, dim, panel + i * PANEL, PANEL, 1, table + c * dim, dim, dim, PANEL);
                for (i64 n = 0; n < PANEL; n += ROWS) product(1, by_item + n * dim, dim, panel + n, 1, PANEL, scaled, dim, dim, BLOCK);
            }
            for (i64 r = 0; r < BLOCK; r++)
                for (i64 j = 0; j < dim; j++) query_gradient[(top + r) * dim + j] *= scale[r];
        }
        restore_denormals(mode);
    }
    free(by_dim);
    return 0;
}
