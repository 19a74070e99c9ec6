/* Weighted sums of the rows of a sparse table, one for each bag of row numbers. */
#include "common.h"

/* sums [bags, width] starts at zero. */
int sparse_bags(i64 threads, const int32_t *offsets, const int32_t *columns, const float *values,
                const i64 *bag_offsets, const i64 *rows, const float *weights, i64 bags, i64 width, float *sums) {
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4) if (bags > 4)
    for (i64 bag = 0; bag < bags; bag++)
        for (i64 n = bag_offsets[bag]; n < bag_offsets[bag + 1]; n++)
            for (i64 e = offsets[rows[n]]; e < offsets[rows[n] + 1]; e++)
                sums[bag * width + columns[e]] += weights[n] * values[e];
    return 0;
}
