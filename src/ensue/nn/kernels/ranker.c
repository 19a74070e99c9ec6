/* The ranker of `auto`, for scoring only. models/ranker/network.py does the same in torch. */
#include "common.h"

#define CHUNK (2 * LANES) /* candidates at a time */

/* bounds [4, columns] holds the least, the greatest, the mean, and 1 / spread. */
INLINE vector scaled(vector x, const float *bounds, i64 column, i64 columns) {
    vector low = (vector){0} + bounds[column], high = (vector){0} + bounds[columns + column];
    x = choose(x < low, low, choose(x > high, high, x));
    return (x - bounds[2 * columns + column]) * bounds[3 * columns + column];
}

/* logits [requests, n] from features [requests, columns, n] and context [requests, contexts]. `linear` [1 + contexts,
   columns] gives the weights and `shifts` [1 + contexts, hidden] the hidden layer's biases: a first row, and one to add
   for each unit of context. into_hidden is [hidden, columns], and hidden is a multiple of ROWS. */
int ranker_logits(i64 threads, const float *features, i64 requests, i64 columns, i64 n, const float *context, i64 contexts,
                  const float *bounds, const float *context_bounds, const float *linear, const float *shifts,
                  const float *into_hidden, const float *from_hidden, i64 hidden, float *logits) {
#pragma omp parallel for num_threads(threads) schedule(static) if (requests > 4)
    for (i64 row = 0; row < requests; row++) {
        float weights[columns], shift[hidden], x[columns * CHUNK], units[ROWS * CHUNK];
        memcpy(weights, linear, sizeof weights);
        memcpy(shift, shifts, sizeof shift);
        for (i64 c = 0; c < contexts; c++) {
            float value = scaled((vector){0} + context[row * contexts + c], context_bounds, c, contexts)[0];
            add_scaled(weights, value, linear + (1 + c) * columns, columns);
            add_scaled(shift, value, shifts + (1 + c) * hidden, hidden);
        }
        for (i64 first = 0; first < n; first += CHUNK) {
            i64 count = n - first < CHUNK ? n - first : CHUNK;
            vector sums[2] = {{0}};
            for (i64 c = 0; c < columns; c++) {
                const float *from = features + (row * columns + c) * n + first;
                vector *own = (vector *)(x + c * CHUNK);
                if (count == CHUNK) memcpy(own, from, 4 * CHUNK);
                else
                    for (i64 j = 0; j < CHUNK; j++) x[c * CHUNK + j] = j < count ? from[j] : 0;
                for (int v = 0; v < 2; v++) sums[v] += weights[c] * (own[v] = scaled(own[v], bounds, c, columns));
            }
            for (i64 h = 0; h < hidden; h += ROWS) {
                tile(2, 0, units, CHUNK, into_hidden + h * columns, columns, 1, x, CHUNK, columns);
                for (int r = 0; r < ROWS; r++)
                    for (int v = 0; v < 2; v++) {
                        vector unit = ((vector *)units)[2 * r + v] + shift[h + r];
                        sums[v] += from_hidden[h + r] * choose(unit < 0.f, (vector){0}, unit);
                    }
            }
            memcpy(logits + row * n + first, sums, 4 * count);
        }
    }
    return 0;
}

/* In place on logits [requests, n] of `items`: each one's log-probability among those `retrieved`, with itself if it is
   not one of them, plus `log_recall`. Filler, whose code is n_items, gets minus infinity. */
int log_probabilities(i64 threads, float *logits, i64 requests, i64 n, const i64 *items, i64 n_items,
                      const uint8_t *retrieved, const float *log_recall) {
    for (i64 row = 0; row < requests; row++, logits += n, items += n, retrieved += n) {
        float top = -1e4f, sum = 1e-9f;
        for (i64 j = 0; j < n; j++) top = retrieved[j] && logits[j] > top ? logits[j] : top;
        for (i64 j = 0; j < n; j++) sum += retrieved[j] ? expf(logits[j] - top) : 0;
        float log_sum = top + logf(sum);
        for (i64 j = 0; j < n; j++) {
            float x = logits[j] - log_sum;
            if (!retrieved[j]) x = (x < 0 ? x : 0) - log1pf(expf(-fabsf(x)));
            logits[j] = items[j] == n_items ? -INFINITY : x + *log_recall;
        }
    }
    return 0;
}
