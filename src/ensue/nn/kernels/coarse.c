/* Queries against the items' vectors. */
#include "common.h"

#define GROUP 64
#define AHEAD 8 /* rows that are fetched before they are needed */

/* One query against a table of bytes, which is a quarter of the reading that float32 needs.
   table is [groups, dim, GROUP]. scale, bias and scores hold groups * GROUP values. */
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

/* scores [requests, n] of `codes` [requests, n], or of the first n codes if that is null. A code's row is the next, and
   row 0 stands for the codes beyond the table. */
int exact_scores(i64 threads, const float *queries, i64 requests, i64 dim, const float *vectors, const float *bias,
                 i64 rows, const i64 *codes, i64 n, float *scores) {
#pragma omp parallel for num_threads(threads) schedule(static) if (requests > 4)
    for (i64 request = 0; request < requests; request++) {
        const i64 *own = codes ? codes + request * n : NULL;
        for (i64 j = 0; j < n; j++) {
            if (own && j + AHEAD < n && own[j + AHEAD] + 1 < rows) {
                __builtin_prefetch(bias + own[j + AHEAD] + 1);
                for (i64 d = 0; d < dim; d += 16) __builtin_prefetch(vectors + (own[j + AHEAD] + 1) * dim + d);
            }
            i64 row = (own ? own[j] : j) + 1;
            row = row < rows ? row : 0;
            scores[request * n + j] = dot_product(queries + request * dim, vectors + row * dim, dim) + bias[row];
        }
    }
    return 0;
}
