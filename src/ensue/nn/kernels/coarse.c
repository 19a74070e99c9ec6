/* One query against a table of bytes, which is a quarter of the reading that float32 needs. */
#include "common.h"

#define GROUP 64

/* table is [groups, dim, GROUP]. scale, bias and scores hold groups * GROUP values. */
int coarse_scores(i64 threads, const float *query, const int8_t *table, i64 groups, i64 dim, const float *scale,
                  const float *bias, float *restrict scores) {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (i64 g = 0; g < groups; g++) {
        float sum[GROUP] = {0};
        for (i64 j = 0; j < dim; j++) {
            const int8_t *line = table + (g * dim + j) * GROUP;
            __builtin_prefetch(line + 64 * GROUP); /* the processor's own prefetching stops at each page's end */
#pragma omp simd
            for (int n = 0; n < GROUP; n++) sum[n] += query[j] * line[n];
        }
        for (i64 n = 0, at = g * GROUP; n < GROUP; n++) scores[at + n] = sum[n] * scale[at + n] + bias[at + n];
    }
    return 0;
}
