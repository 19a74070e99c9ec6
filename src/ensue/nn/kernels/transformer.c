/* The last state of each sequence, through all of a transformer's blocks. A few rows at a time pass through every
   layer between two attentions, so they stay in the cache. For scoring only. */
#include "common.h"

#define BLOCK 16 /* rows at a time */
#define GROUP 256 /* tokens, on average, in a group of sequences that stays in one core's cache */
#define GAP_BUCKETS 64

int attention(i64, const void *, i64, const i64 *, i64, i64, i64, i64, const float *, i64, const float *, const double *,
              const double *, i64, void *, const void *, void *, float *, float *);

/* One block's weights, in the order in which they are packed. Matrices are [inputs, outputs]. */
typedef struct {
    const float *attention_norm, *feed_norm, *qkv, *mix, *widen, *narrow, *attention_gate, *feed_gate, *distance, *gap;
} block;

INLINE const float *next(const float **weights, i64 count) {
    *weights += count;
    return count ? *weights - count : NULL;
}

/* `norm` holds the scales and then the shifts. */
static void layer_norm(float *restrict out, const float *x, i64 rows, i64 dim, const float *norm) {
    for (i64 r = 0; r < rows; r++, x += dim, out += dim) {
        vector sum = {0}, squares = {0};
        for (i64 j = 0; j < dim; j += LANES) sum += *(const vector *)(x + j);
        float mean = sum_of(sum) / dim;
        for (i64 j = 0; j < dim; j += LANES) {
            vector centred = *(const vector *)(x + j) - mean;
            squares += centred * centred;
        }
        float scale = 1 / sqrtf(sum_of(squares) / dim + 1e-5f);
        for (i64 j = 0; j < dim; j++) out[j] = (x[j] - mean) * scale * norm[j] + norm[dim + j];
    }
}

static void linear(int add, float *out, const float *x, i64 rows, i64 inputs, i64 outputs, const float *matrix) {
    for (i64 j = 0; j < outputs; j += 2 * LANES) {
        i64 width = outputs - j < 2 * LANES ? LANES : 2 * LANES;
        for (i64 r = 0; r < rows; r += ROWS)
            product(add, out + r * outputs + j, outputs, x + r * inputs, inputs, 1, matrix + j, outputs, width, inputs);
    }
}

INLINE vector sigmoid(vector x) { return 1.f / (1.f + exp_bounded(choose(x < -60.f, (vector){0} + 60.f, -x))); }

/* All of a block that follows its attention, in place on `x` and `mixed`. */
static void finish_block(const block *b, float *x, float *mixed, i64 rows, i64 dim, i64 hidden, float *scratch) {
    float *normed = scratch, *wide = normed + BLOCK * dim, *gate = wide + BLOCK * hidden;
    if (b->attention_gate) {
        layer_norm(normed, x, rows, dim, b->attention_norm);
        linear(0, gate, normed, rows, dim, dim, b->attention_gate);
        for (i64 n = 0; n < rows * dim; n += LANES) *(vector *)(mixed + n) *= sigmoid(*(vector *)(gate + n));
    }
    linear(1, x, mixed, rows, dim, dim, b->mix);
    layer_norm(normed, x, rows, dim, b->feed_norm);
    linear(0, wide, normed, rows, dim, hidden, b->widen);
    if (b->feed_gate) linear(0, gate, normed, rows, dim, hidden, b->feed_gate);
    for (i64 n = 0; n < rows * hidden; n += LANES) {
        vector *w = (vector *)(wide + n), *g = (vector *)(gate + n);
        if (b->feed_gate) *w *= *g * sigmoid(*g);
        else *w = choose(*w > 0.f, *w, (vector){0});
    }
    linear(1, x, wide, rows, hidden, dim, b->narrow);
}

typedef struct {
    const float *weights; /* each block's, and then those of the last norm */
    i64 layers, dim, heads, hidden, gated, distances, gaps;
} network;

/* For at most GROUP sequences, of which sequence s holds the rows from starts[s] of the whole input. */
static int group_states(i64 threads, const network *n, const float *input, const i64 *starts, i64 sequences, i64 longest,
                        const double *asked, const double *happened, float *out) {
    i64 offsets[GROUP + 1];
    for (i64 s = 0; s <= sequences; s++) offsets[s] = starts[s] - starts[0];
    if (n->gaps) asked += starts[0], happened += starts[0];
    i64 dim = n->dim, hidden = n->hidden, share = 2 * BLOCK * (dim + hidden);
    i64 tokens = offsets[sequences], rows = round_up(tokens, ROWS);
    const float *weights = n->weights;
    float *x = aligned_alloc(64, 4 * (5 * rows * dim + threads * share));
    if (!x) return 1;
    float *mixed = x + rows * dim, *qkv = mixed + rows * dim, *scratch = qkv + 3 * rows * dim;
    memcpy(x, input + starts[0] * dim, 4 * tokens * dim);
    memset(x + tokens * dim, 0, 4 * (rows - tokens) * dim);
    memset(mixed, 0, 4 * rows * dim);
    int failed = 0;
    for (i64 layer = 1; layer <= n->layers && !failed; layer++) {
        block b;
        b.attention_norm = next(&weights, 2 * dim), b.feed_norm = next(&weights, 2 * dim);
        b.qkv = next(&weights, 3 * dim * dim), b.mix = next(&weights, dim * dim);
        b.widen = next(&weights, dim * hidden), b.narrow = next(&weights, dim * hidden);
        b.attention_gate = next(&weights, n->gated * dim * dim), b.feed_gate = next(&weights, n->gated * dim * hidden);
        b.distance = next(&weights, n->heads * n->distances), b.gap = next(&weights, n->gaps * n->heads * GAP_BUCKETS);
#pragma omp parallel for num_threads(threads) schedule(static) if (rows > 2 * BLOCK)
        for (i64 top = 0; top < rows; top += BLOCK) {
            i64 count = rows - top < BLOCK ? rows - top : BLOCK;
            float *normed = scratch + omp_get_thread_num() * share;
            layer_norm(normed, x + top * dim, count, dim, b.attention_norm);
            linear(0, qkv + 3 * top * dim, normed, count, dim, 3 * dim, b.qkv);
        }
        failed = attention(threads, qkv, 0, offsets, sequences, longest, n->heads, dim / n->heads, b.distance,
                           n->distances, b.gap, asked, happened, layer == n->layers, mixed, NULL, NULL, NULL, NULL);
        if (layer == n->layers) { /* only each sequence's last row goes on */
            for (i64 s = 0; s < sequences; s++) {
                memmove(x + s * dim, x + (offsets[s + 1] - 1) * dim, 4 * dim);
                memmove(mixed + s * dim, mixed + (offsets[s + 1] - 1) * dim, 4 * dim);
            }
            rows = round_up(sequences, ROWS);
        }
#pragma omp parallel for num_threads(threads) schedule(static) if (rows > 2 * BLOCK)
        for (i64 top = 0; top < rows; top += BLOCK) {
            i64 count = rows - top < BLOCK ? rows - top : BLOCK;
            finish_block(&b, x + top * dim, mixed + top * dim, count, dim, hidden, scratch + omp_get_thread_num() * share);
        }
    }
    layer_norm(out, x, sequences, dim, weights);
    free(x);
    return failed;
}

/* dim and hidden are multiples of 16. Each group gets one thread, but a lone group gets them all. */
int last_states(i64 threads, const float *input, const i64 *offsets, i64 sequences, i64 longest, const double *asked,
                const double *happened, const float *weights, i64 layers, i64 dim, i64 heads, i64 hidden, i64 gated,
                i64 distances, i64 gaps, float *out) {
    const network n = {weights, layers, dim, heads, hidden, gated, distances, gaps};
    i64 size = 1 + GROUP * sequences / (offsets[sequences] + 1); /* at most GROUP, as no sequence is empty */
    if (sequences <= size) return group_states(threads, &n, input, offsets, sequences, longest, asked, happened, out);
    int failed = 0;
#pragma omp parallel for num_threads(threads) schedule(dynamic) reduction(| : failed)
    for (i64 s = 0; s < sequences; s += size) {
        i64 count = sequences - s < size ? sequences - s : size;
        failed |= group_states(1, &n, input, offsets + s, count, longest, asked, happened, out + s * dim);
    }
    return failed;
}
