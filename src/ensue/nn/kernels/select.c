/* The best few scores of each row, in one pass over it. */
#include "common.h"

#define CHUNK 32 /* scores that are compared with the threshold at once */

typedef uint8_t bytes __attribute__((vector_size(LANES), aligned(1), may_alias));

/* An integer that sorts as the score does, and among equal scores puts the lower column higher. */
INLINE uint64_t key_of(float score, i64 column) {
    uint32_t bits;
    score += 0.f; /* minus zero equals zero */
    memcpy(&bits, &score, 4);
    bits ^= bits >> 31 ? 0xFFFFFFFFu : 0x80000000u;
    return (uint64_t)bits << 32 | (uint32_t)~column;
}

INLINE i64 column_of(uint64_t key) { return (uint32_t)~key; }

/* Replaces the least key of a heap. */
INLINE void replace_least(uint64_t *heap, i64 size, uint64_t key) {
    i64 at = 0;
    for (i64 child = 1; child < size; child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= key) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = key;
}

static float log_sum_exp(const float *scores, const uint8_t *allowed, i64 width, float max) {
    vector total = {0}, nothing = {0};
    i64 j = 0;
    for (; j + LANES <= width; j += LANES) {
        mask open = __builtin_convertvector(*(const bytes *)(allowed + j), mask) != 0;
        total += exp_bounded(choose(open, *(const vector *)(scores + j) - max, nothing + MASKED));
    }
    float sum = sum_of(total);
    for (; j < width; j++) sum += allowed[j] ? expf(scores[j] - max) : 0;
    return max + logf(sum);
}

/* columns [rows, k] gets the best allowed ones, best first, and then -1. Rows of scores lie `stride` apart.
   allowed [rows, width] may be null; with it, log_sums [rows] may be asked for. */
int select_best(i64 threads, const float *scores, i64 stride, const uint8_t *allowed, i64 rows, i64 width, i64 k,
                i64 *columns, float *log_sums) {
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4) if (rows > 4)
    for (i64 row = 0; row < rows; row++) {
        const float *own = scores + row * stride;
        const uint8_t *open = allowed ? allowed + row * width : NULL;
        uint64_t *heap = (uint64_t *)(columns + row * k); /* 0 is an empty place */
        float threshold = -INFINITY;
        memset(heap, 0, k * sizeof *heap);
        for (i64 start = 0; start < width; start += CHUNK) {
            i64 end = start + CHUNK < width ? start + CHUNK : width;
            if (end - start == CHUNK) {
                int any = 0;
                for (int n = 0; n < CHUNK; n++) any |= own[start + n] > threshold;
                if (!any) continue;
            }
            for (i64 j = start; j < end; j++) {
                if (!(own[j] > threshold) || (open && !open[j])) continue;
                replace_least(heap, k, key_of(own[j], j));
                if (heap[0]) threshold = own[column_of(heap[0])];
            }
        }
        for (i64 size = k - 1; size >= 0; size--) {
            uint64_t least = heap[0];
            if (size) replace_least(heap, size, heap[size]);
            heap[size] = least ? (uint64_t)column_of(least) : (uint64_t)-1;
        }
        i64 best = (i64)heap[0];
        if (log_sums) log_sums[row] = best < 0 ? 0 : log_sum_exp(own, open, width, own[best]);
    }
    return 0;
}
