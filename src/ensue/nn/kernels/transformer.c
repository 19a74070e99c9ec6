/* The last state of each sequence, through all of a transformer's blocks. A few rows at a time pass through every
   layer between two attentions, so they stay in the cache. For scoring only. */
#include "common.h"

#define BLOCK 16 /* rows at a time */
#define GROUP 256 /* tokens, on average, in a group of sequences that stays in one core's cache */
#define SECOND 1e9
#define HOUR 3600000000000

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

/* `norm` holds the scales and then the shifts. Each step is taken for several rows, so that none waits for its sums. */
static void layer_norm(float *out, const float *x, i64 rows, i64 dim, const float *norm) {
    for (; rows > 0; rows -= BLOCK, x += BLOCK * dim, out += BLOCK * dim) {
        i64 count = rows < BLOCK ? rows : BLOCK;
        float means[BLOCK], scales[BLOCK] = {0};
        for (i64 r = 0; r < count; r++) {
            vector sum = {0};
            for (i64 j = 0; j < dim; j += LANES) sum += *(const vector *)(x + r * dim + j);
            means[r] = sum_of(sum) * (1.f / dim);
        }
        for (i64 r = 0; r < count; r++) {
            vector squares = {0};
            for (i64 j = 0; j < dim; j += LANES) {
                vector centred = *(const vector *)(x + r * dim + j) - means[r];
                squares += centred * centred;
            }
            scales[r] = sum_of(squares);
        }
        for (i64 r = 0; r < BLOCK; r++) scales[r] = 1 / sqrtf(scales[r] / dim + 1e-5f);
        for (i64 j = 0; j < dim; j += LANES) {
            vector scale = *(const vector *)(norm + j), shift = *(const vector *)(norm + dim + j);
            for (i64 r = 0; r < count; r++)
                *(vector *)(out + r * dim + j) = (*(const vector *)(x + r * dim + j) - means[r]) * scales[r] * scale + shift;
        }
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

/* What the last of a sequence's `normed` rows attends to. Its query is taken back through the keys' matrix, and the
   values' matrix is applied to the weighted sum, so no other row needs a key or a value. */
static void last_attention(const network *n, const block *b, const float *normed, i64 length, double asked,
                           const double *happened, float *mixed, float *weights) {
    i64 dim = n->dim, size = dim / n->heads, padded = round_up(length, LANES);
    float query[dim], probe[dim], sum[dim];
    memset(query, 0, sizeof query);
    memset(mixed, 0, sizeof query);
    for (i64 i = 0; i < dim; i++) add_scaled(query, normed[(length - 1) * dim + i], b->qkv + 3 * i * dim, dim);
    for (i64 head = 0, at = 0; head < n->heads; head++, at += size) {
        for (i64 i = 0; i < dim; i++) probe[i] = dot_product(b->qkv + (3 * i + 1) * dim + at, query + at, size) / sqrtf(size);
        for (i64 j = 0; j < length; j++) {
            weights[j] = dot_product(normed + j * dim, probe, dim);
            if (b->distance) weights[j] += b->distance[(head + 1) * n->distances - length + j];
            if (b->gap) weights[j] += b->gap[head * GAP_BUCKETS + gap_bucket(asked - happened[j])];
        }
        for (i64 j = length; j < padded; j++) weights[j] = MASKED;
        float max = MASKED, total = exponentiate(weights, padded, &max);
        for (i64 i = 0; i < dim; i += LANES) {
            vector part = {0};
            for (i64 j = 0; j < length; j++) part += weights[j] * *(const vector *)(normed + j * dim + i);
            *(vector *)(sum + i) = part / total;
        }
        for (i64 i = 0; i < dim; i++) add_scaled(mixed + at, sum[i], b->qkv + (3 * i + 2) * dim + at, size);
    }
}

/* Room for a group's tokens, and for each layer's queries, keys and values. The input goes at the start. */
static float *new_workspace(const network *n, i64 room) {
    i64 floats = ((3 * n->layers + 1) * n->dim + 1) * round_up(room, BLOCK) + 2 * BLOCK * (n->dim + n->hidden);
    return aligned_alloc(64, round_up(4 * floats, 64));
}

/* Sequence s holds the rows from offsets[s] of the workspace `x`. A lone sequence may begin as the last call's did:
   its first `kept` rows, a multiple of ROWS, then stay as that call left them. */
static int group_states(const network *n, float *x, i64 room, i64 kept, const i64 *offsets, i64 sequences,
                        const double *asked, const double *happened, float *out) {
    i64 dim = n->dim, hidden = n->hidden, tokens = offsets[sequences], rows = round_up(tokens, ROWS), longest = 0;
    i64 matrix = round_up(room, BLOCK) * dim;
    const float *weights = n->weights;
    float *mixed = x + matrix, *qkv = mixed + matrix, *scratch = x + (3 * n->layers + 1) * matrix;
    memset(x + tokens * dim, 0, 4 * (rows - tokens) * dim);
    memset(mixed + tokens * dim, 0, 4 * (rows - tokens) * dim);
    for (i64 s = 0; s < sequences; s++) longest = offsets[s + 1] - offsets[s] > longest ? offsets[s + 1] - offsets[s] : longest;
    for (i64 layer = 1; layer <= n->layers; layer++, qkv += 3 * matrix) {
        block b;
        b.attention_norm = next(&weights, 2 * dim), b.feed_norm = next(&weights, 2 * dim);
        b.qkv = next(&weights, 3 * dim * dim), b.mix = next(&weights, dim * dim);
        b.widen = next(&weights, dim * hidden), b.narrow = next(&weights, dim * hidden);
        b.attention_gate = next(&weights, n->gated * dim * dim), b.feed_gate = next(&weights, n->gated * dim * hidden);
        b.distance = next(&weights, n->heads * n->distances), b.gap = next(&weights, n->gaps * n->heads * GAP_BUCKETS);
        if (layer < n->layers) {
            for (i64 top = kept; top < rows; top += BLOCK) {
                i64 count = rows - top < BLOCK ? rows - top : BLOCK;
                layer_norm(scratch, x + top * dim, count, dim, b.attention_norm);
                linear(0, qkv + 3 * top * dim, scratch, count, dim, 3 * dim, b.qkv);
            }
            if (attention(1, qkv, 0, offsets, sequences, longest, n->heads, dim / n->heads, b.distance, n->distances,
                          b.gap, asked, happened, kept, mixed, NULL, NULL, NULL, NULL))
                return 1;
        } else { /* only each sequence's last row goes on */
            layer_norm(qkv + kept * dim, x + kept * dim, tokens - kept, dim, b.attention_norm);
            for (i64 s = 0; s < sequences; s++) {
                i64 first = offsets[s], last = offsets[s + 1] - 1;
                last_attention(n, &b, qkv + first * dim, last + 1 - first, b.gap ? asked[last] : 0,
                               b.gap ? happened + first : NULL, mixed + s * dim, scratch);
                memcpy(qkv + matrix + s * dim, x + last * dim, 4 * dim);
            }
            x = qkv + matrix;
            kept = 0;
            rows = round_up(sequences, ROWS);
            memset(x + sequences * dim, 0, 4 * (rows - sequences) * dim);
            memset(mixed + sequences * dim, 0, 4 * (rows - sequences) * dim);
        }
        for (i64 top = kept; top < rows; top += BLOCK)
            finish_block(&b, x + top * dim, mixed + top * dim, rows - top < BLOCK ? rows - top : BLOCK, dim, hidden, scratch);
    }
    layer_norm(out, x, sequences, dim, weights);
    return 0;
}

/* How many sequences make a group: at most GROUP, as none is empty. */
INLINE i64 group_size(i64 sequences, i64 tokens) { return 1 + GROUP * sequences / (tokens + 1); }

/* dim and hidden are multiples of 16. Each group gets one thread. */
int last_states(i64 threads, const float *input, const i64 *offsets, i64 sequences, const double *asked,
                const double *happened, const float *weights, i64 layers, i64 dim, i64 heads, i64 hidden, i64 gated,
                i64 distances, i64 gaps, float *out) {
    const network n = {weights, layers, dim, heads, hidden, gated, distances, gaps};
    i64 size = group_size(sequences, offsets[sequences]);
    int failed = 0;
#pragma omp parallel for num_threads(threads) schedule(dynamic) reduction(| : failed) if (sequences > size)
    for (i64 first = 0; first < sequences; first += size) {
        i64 count = sequences - first < size ? sequences - first : size, start = offsets[first], own[GROUP + 1];
        for (i64 s = 0; s <= count; s++) own[s] = offsets[first + s] - start;
        float *x = new_workspace(&n, own[count]);
        if (x) memcpy(x, input + start * dim, 4 * own[count] * dim);
        failed |= !x || group_states(&n, x, own[count], 0, own, count, gaps ? asked + start : NULL,
                                     gaps ? happened + start : NULL, out + first * dim);
        free(x);
    }
    return failed;
}

/* What `tempo` makes its tokens of. models/transformer/sequences.py and tempo.py do the same in numpy. */
typedef struct {
    const i64 *items, *times, *offsets, *lengths, *now;
    const float *profiles;
    const i64 *kinds;   /* [fields, events] are rows of `feedback` */
    const i64 *context; /* [events + requests, contexts] are rows of `features` */
    i64 events, fields, contexts;
    const float *vectors, *feedback, *start, *features, *norm;
    const i64 *trusted;
    i64 n_vectors, dim, max_length, baskets, with_time, ahead, reads_gaps, calendar;
} tokenizer;

/* The first row of each time feature. */
enum { BY_GAP, BY_WAIT = GAP_BUCKETS + 1, BY_LENGTH = 2 * BY_WAIT, BY_HOUR = BY_LENGTH + GAP_BUCKETS, BY_DAY = BY_HOUR + 25 };

INLINE i64 clock_of(i64 time, i64 unit, i64 period) { return ((time / unit - (time % unit < 0)) % period + period) % period; }

INLINE void add_event(const tokenizer *t, float *restrict token, i64 event, float weight) {
    i64 dim = t->dim, row = t->items[event] + 1;
    float read[dim];
    copy(read, t->vectors + (row < t->n_vectors ? row : 0) * dim, dim);
    for (i64 field = 0; field < t->fields; field++) {
        const float *change = t->feedback + 2 * dim * t->kinds[field * t->events + event];
        for (i64 j = 0; j < dim; j++) read[j] = read[j] * (1 + 4 * change[j]) + change[dim + j];
    }
    add_scaled(token, weight, read, dim);
}

INLINE i64 most_tokens(const tokenizer *t, i64 request) {
    return t->lengths[request] < t->max_length ? t->lengths[request] + 1 : t->max_length;
}

/* A request's window. Returns its number of tokens. */
static i64 write_tokens(const tokenizer *t, i64 request, float *x, double *asked, double *happened) {
    i64 first = t->offsets[request], end = t->offsets[request + 1], length = t->lengths[request], now = t->now[request];
    i64 dim = t->dim, starts[t->max_length + 1], count = 0, origin = 0; /* of steps, the newest first */
    for (starts[0] = end; count < t->max_length; count++) {
        i64 at = starts[count] - (starts[count] > first);
        while (t->baskets && at > first && t->times[at - 1] == t->times[at]) at--;
        starts[count + 1] = at;
        if (starts[count] == first) {
            count++;
            break;
        }
    }
    for (i64 event = starts[count]; event < end; event++)
        if (t->items[event] + 1 < t->n_vectors)
            for (i64 j = 0; j < dim; j += 16) __builtin_prefetch(t->vectors + (t->items[event] + 1) * dim + j);
    for (i64 number = 0; number < count; number++) {
        i64 back = count - 1 - number, from = starts[back + 1], to = starts[back], earlier = length - (end - to);
        i64 request_time = back ? t->times[to] : now, time = from < to ? t->times[from] : request_time;
        int told = t->with_time && (back || !t->ahead);
        i64 wait = told ? request_time - time : 0, gap = from > first ? time - t->times[from - 1] : -1;
        i64 rows[] = {
            BY_GAP + (t->reads_gaps && gap >= 0 ? t->trusted[gap_bucket(gap / SECOND)] : GAP_BUCKETS),
            BY_WAIT + (t->reads_gaps && told && earlier ? t->trusted[gap_bucket(wait / SECOND)] : GAP_BUCKETS),
            BY_LENGTH + gap_bucket(earlier),
            BY_HOUR + (t->calendar && told ? 1 + clock_of(request_time, HOUR, 24) : 0),
            BY_DAY + (t->calendar && told ? 1 + clock_of(request_time, 24 * HOUR, 7) : 0),
        };
        float *token = x + number * dim;
        copy(token, t->features + rows[0] * dim, dim);
        for (int row = 1; row < (t->calendar ? 5 : 3); row++) add_scaled(token, 1, t->features + rows[row] * dim, dim);
        for (i64 column = 0, at = (back ? to : t->events + request) * t->contexts; column < t->contexts; column++)
            add_scaled(token, 1, t->features + t->context[at + column] * dim, dim);
        if (t->profiles) add_scaled(token, 1, t->profiles + request * dim, dim);
        if (from == to) add_scaled(token, 1, t->start, dim);
        for (i64 event = from; event < to; event++) add_event(t, token, event, 1 / sqrtf(to - from));
        origin = number ? origin : time;
        asked[number] = (time - origin + wait) / SECOND;
        happened[number] = (time - origin) / SECOND;
    }
    layer_norm(x, x, count, dim, t->norm);
    return count;
}

static int states_together(const network *n, const tokenizer *t, i64 first, i64 count, float *out) {
    i64 room = 0, offsets[GROUP + 1] = {0};
    for (i64 s = 0; s < count; s++) room += most_tokens(t, first + s);
    float *x = new_workspace(n, room);
    double *asked = malloc(2 * room * sizeof(double));
    for (i64 s = 0, at = 0; x && asked && s < count; s++)
        offsets[s + 1] = at += write_tokens(t, first + s, x + at * n->dim, asked + at, asked + room + at);
    int failed = !x || !asked || group_states(n, x, room, 0, offsets, count, asked, asked + room, out + first * n->dim);
    free(x), free(asked);
    return failed;
}

/* One after another, each only from the token at which it parts from the one before. Attention is causal. */
static int states_in_turn(const network *n, const tokenizer *t, i64 first, i64 count, float *out) {
    i64 room = t->max_length, dim = n->dim, before = 0;
    float *x = new_workspace(n, room), *inputs = malloc(2 * room * dim * sizeof(float));
    double *times = malloc(4 * room * sizeof(double));
    int failed = !x || !inputs || !times;
    for (i64 s = 0; s < count && !failed; s++) {
        float *input = inputs + s % 2 * room * dim, *last_input = inputs + (s + 1) % 2 * room * dim;
        double *own = times + s % 2 * 2 * room, *last = times + (s + 1) % 2 * 2 * room;
        i64 offsets[2] = {0, write_tokens(t, first + s, input, own, own + room)}, kept = 0;
        while (kept < before && kept + 1 < offsets[1] && own[kept] == last[kept] && own[room + kept] == last[room + kept] &&
               !memcmp(input + kept * dim, last_input + kept * dim, 4 * dim))
            kept++;
        kept -= kept % ROWS;
        before = offsets[1];
        memcpy(x + kept * dim, input + kept * dim, 4 * (before - kept) * dim);
        failed = group_states(n, x, room, kept, offsets, 1, own, own + room, out + (first + s) * dim);
    }
    free(x), free(inputs), free(times);
    return failed;
}

/* From histories to `tempo`'s last states. Each history is whole, or has more than max_length steps. `alike` says that
   neighbours often begin alike. */
int tempo_states(i64 threads, const i64 *items, const i64 *times, const i64 *offsets, const i64 *lengths, const i64 *now,
                 i64 requests, i64 ahead, i64 alike, const float *profiles, const i64 *kinds, i64 fields,
                 const i64 *context, i64 contexts, const float *vectors, i64 n_vectors, const float *feedback,
                 const float *start, const float *features, const float *norm, const i64 *trusted, i64 baskets,
                 i64 with_time, i64 reads_gaps, i64 calendar, const float *weights, i64 layers, i64 dim, i64 heads,
                 i64 hidden, i64 gated, i64 max_length, i64 gaps, float *out) {
    const network n = {weights, layers, dim, heads, hidden, gated, max_length, gaps};
    const tokenizer t = {items, times, offsets, lengths, now, profiles, kinds, context, offsets[requests], fields, contexts,
                         vectors, feedback, start, features, norm, trusted, n_vectors, dim, max_length, baskets, with_time,
                         ahead, reads_gaps, calendar};
    i64 total = 0;
    for (i64 row = 0; row < requests; row++) total += most_tokens(&t, row);
    i64 size = alike ? 1 + requests / threads : group_size(requests, total);
    int failed = 0;
#pragma omp parallel for num_threads(threads) schedule(dynamic) reduction(| : failed) if (requests > size)
    for (i64 first = 0; first < requests; first += size)
        failed |= (alike ? states_in_turn : states_together)(&n, &t, first, requests - first < size ? requests - first : size, out);
    return failed;
}
