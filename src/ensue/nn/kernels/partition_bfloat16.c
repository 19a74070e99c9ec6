/* The whole of `log_partition` in one kernel, for processors with AVX-512 bfloat16: three products with the
   exponential between them, on blocks that stay in the cache. */
#include "common.h"

#ifndef __AVX512BF16__
int has_partition_bfloat16(void) { return 0; }
#else

#define BLOCK 64 /* rows at a time */
#define PANEL 32 /* columns at a time */

typedef uint32_t __attribute__((may_alias)) pair; /* two bfloat16 that are next to each other along the summed axis */

int has_partition_bfloat16(void) { return 1; }

INLINE __m512 dot(__m512 sum, __m512i a, __m512i b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
INLINE pair pair_of(uint16_t low, uint16_t high) { return low | (pair)high << 16; }

/* sum[8][32] += a[8, k] b[k, 32] */
INLINE void multiply(__m512 sum[8][2], const pair *a, i64 a_row, i64 a_column, const pair *b, i64 ldb, i64 k) {
    for (i64 p = 0; p < k; p++) {
        __m512i left = _mm512_loadu_si512(b + p * ldb), right = _mm512_loadu_si512(b + p * ldb + 16);
#pragma GCC unroll 8
        for (int r = 0; r < 8; r++) {
            __m512i x = _mm512_set1_epi32(a[r * a_row + p * a_column]);
            sum[r][0] = dot(sum[r][0], x, left), sum[r][1] = dot(sum[r][1], x, right);
        }
    }
}

/* c[m, dim] += a[m, k] b[k, dim] */
INLINE void accumulate(float *c, const pair *a, i64 a_row, i64 a_column, const pair *b, i64 m, i64 dim, i64 k) {
    for (i64 i = 0; i < m; i += 8)
        for (i64 j = 0; j < dim; j += 32) {
            __m512 sum[8][2];
#pragma GCC unroll 16
            for (int n = 0; n < 16; n++) sum[n / 2][n % 2] = _mm512_loadu_ps(c + (i + n / 2) * dim + j + n % 2 * 16);
            multiply(sum, a + i * a_row, a_row, a_column, b + j, dim, k);
#pragma GCC unroll 16
            for (int n = 0; n < 16; n++) _mm512_storeu_ps(c + (i + n / 2) * dim + j + n % 2 * 16, sum[n / 2][n % 2]);
        }
}

INLINE __m512 exponential(__m512 x) { /* to a relative 1e-4, far finer than bfloat16 */
    __m512 t = _mm512_max_ps(_mm512_set1_ps(-200), x * 1.44269504f), f = _mm512_reduce_ps(t, _MM_FROUND_TO_NEG_INF);
    return _mm512_scalef_ps(1.f + f * (0.6951786f + f * (0.2276449f + f * 0.0770670f)), t);
}

/* Two rows of 32 bfloat16, as 32 pairs. */
INLINE void interleave(pair *to, const uint16_t *low, const uint16_t *high) {
    for (int half = 0; half < 32; half += 16) {
        __m512i a = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)(low + half)));
        __m512i b = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)(high + half)));
        _mm512_storeu_si512(to + half, a | _mm512_slli_epi32(b, 16));
    }
}

/* rows is a multiple of BLOCK, and columns and dim of PANEL. Gradients start at zero; those of the table and the bias
   are [threads, ...]. No maximum is subtracted, so the caller must check that every log_sum is moderate. */
int partition_bfloat16(i64 threads, const uint16_t *queries, const uint16_t *table, i64 rows, i64 columns, i64 dim,
                       const float *bias, const float *weight, const float *extra, const i64 *masked, const i64 *starts,
                       const i64 *ends, float *log_sum, float *query_gradient, float *table_gradients,
                       float *bias_gradients) {
    i64 pairs = dim / 2, share = BLOCK * (columns + dim) / 2;
    pair *by_dim = aligned_alloc(64, 4 * (columns * dim + threads * share)), *by_column = by_dim + columns * pairs;
    if (!by_dim) return 1;
#pragma omp parallel num_threads(threads)
    {
        i64 thread = omp_get_thread_num();
        pair *scaled = by_column + columns * pairs + thread * share, turned[BLOCK / 2 * PANEL] __attribute__((aligned(64)));
        uint16_t *weights = (uint16_t *)(scaled + BLOCK * pairs); /* [panels, BLOCK, PANEL], not normalised */
#pragma omp for schedule(static)
        for (i64 c = 0; c < columns; c++) {
            const uint16_t *row = table + c * dim;
            for (i64 p = 0; p < pairs; p++)
                by_dim[(c / PANEL * pairs + p) * PANEL + c % PANEL] = pair_of(row[2 * p], row[2 * p + 1]);
            for (i64 j = 0; c % 2 == 0 && j < dim; j += 32) interleave(by_column + c / 2 * dim + j, row + j, row + dim + j);
        }
#pragma omp for schedule(static)
        for (i64 top = 0; top < rows; top += BLOCK) {
            for (i64 c = 0; c < columns; c += PANEL)
                for (i64 i = 0; i < BLOCK; i += 8) {
                    __m512 sum[8][2];
#pragma GCC unroll 16
                    for (int n = 0; n < 16; n++) sum[n / 2][n % 2] = _mm512_loadu_ps(bias + c + n % 2 * 16);
                    multiply(sum, (const pair *)(queries + (top + i) * dim), pairs, 1, by_dim + c * pairs, PANEL, pairs);
#pragma GCC unroll 8
                    for (int r = 0; r < 8; r++)
                        _mm512_store_si512(weights + c * BLOCK + (i + r) * PANEL,
                                           (__m512i)_mm512_cvtne2ps_pbh(exponential(sum[r][1]), exponential(sum[r][0])));
                }
            for (i64 r = 0; masked && r < BLOCK; r++)
                for (i64 m = starts[top + r]; m < ends[top + r]; m++)
                    if (masked[m] >= 0) weights[(masked[m] & -PANEL) * BLOCK + r * PANEL + (masked[m] & (PANEL - 1))] = 0;

            float scale[BLOCK], line[dim];
            uint16_t half_scale[BLOCK], two_rows[2 * dim];
            for (i64 i = 0; i < BLOCK; i += 16) {
                __m512 sum[16] = {0};
                for (i64 c = 0; c < columns; c += PANEL)
#pragma GCC unroll 16
                    for (int r = 0; r < 16; r++)
                        sum[r] = dot(sum[r], _mm512_load_si512(weights + c * BLOCK + (i + r) * PANEL), _mm512_set1_epi16(0x3f80));
#pragma GCC unroll 16
                for (int r = 0; r < 16; r++) scale[i + r] = _mm512_reduce_add_ps(sum[r]);
            }
            for (i64 r = 0; r < BLOCK; r++) {
                float total = scale[r] + expf(extra[top + r]);
                log_sum[top + r] = logf(total), scale[r] = weight[top + r] / total;
                load(line, queries, (top + r) * dim, dim, 1);
                for (i64 j = 0; j < dim; j++) line[j] *= scale[r];
                store(two_rows, r % 2 * dim, line, dim, 1);
                for (i64 j = 0; r % 2 && j < dim; j += 32) interleave(scaled + r / 2 * dim + j, two_rows + j, two_rows + dim + j);
            }
            store(half_scale, 0, scale, BLOCK, 1);

            for (i64 c = 0; c < columns; c += PANEL) {
                const uint16_t *panel = weights + c * BLOCK;
                __m512 sum[2][2] = {0};
#pragma GCC unroll 2
                for (i64 r = 0; r < BLOCK / 2; r++) {
                    interleave(turned + r * PANEL, panel + 2 * r * PANEL, panel + (2 * r + 1) * PANEL);
                    __m512i x = _mm512_set1_epi32(pair_of(half_scale[2 * r], half_scale[2 * r + 1]));
                    for (int v = 0; v < 2; v++) sum[r % 2][v] = dot(sum[r % 2][v], x, _mm512_load_si512(turned + r * PANEL + 16 * v));
                }
                for (int v = 0; v < 2; v++) *(vector *)(bias_gradients + thread * columns + c + 16 * v) += sum[0][v] + sum[1][v];
                accumulate(query_gradient + top * dim, (const pair *)panel, PANEL / 2, 1, by_column + c * pairs, BLOCK, dim, PANEL / 2);
                accumulate(table_gradients + (thread * columns + c) * dim, turned, 1, PANEL, scaled, PANEL, dim, BLOCK / 2);
            }
            for (i64 r = 0; r < BLOCK; r++)
                for (i64 j = 0; j < dim; j++) query_gradient[(top + r) * dim + j] *= scale[r];
        }
    }
    free(by_dim);
    return 0;
}
#endif
