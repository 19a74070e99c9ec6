/* Walks over the events that each request can see. data/graph.py and retrieval/walks.py do the same in numpy. */
#include "common.h"

#define COLUMNS 8 /* of a vote */
#define TOGETHER 16 /* anchors whose windows are fetched at a time */

enum { USERS, ITEMS }; /* whose history is read */

typedef float votes __attribute__((vector_size(4 * COLUMNS), aligned(4), may_alias));
typedef int32_t marks __attribute__((vector_size(4 * COLUMNS), aligned(4), may_alias));

/* A row of Graph.addresses. */
typedef struct {
    i64 nodes[2];
    const i64 *time, *offsets[2];
    const int32_t *positions[2], *partner[2];
} Layer;

typedef struct {
    const Layer *layers;
    i64 count;
    const i64 *horizons; /* of one request */
} Graph;

typedef struct {
    int32_t layer, position;
} Event;

/* A node's visible events in one layer, and a place among them. */
typedef struct {
    const int32_t *start, *at, *end;
    const i64 *time;
    int32_t layer;
} Cursor;

INLINE i64 time_of(const Graph *graph, Event event) { return graph->layers[event.layer].time[event.position]; }

INLINE int32_t partner_of(const Graph *graph, int side, Event event) {
    return graph->layers[event.layer].partner[side][event.position];
}

INLINE const int32_t *first_from(const int32_t *start, const int32_t *end, i64 position) {
    if (start == end || end[-1] < position) return end;
    for (i64 size = end - start; size > 1; size -= size / 2) start += start[size / 2 - 1] < position ? size / 2 : 0;
    return start;
}

/* A cursor at the end of each layer in which the node has a visible event. Returns their number. */
INLINE int open_cursors(const Graph *graph, int side, i64 node, Cursor *cursors) {
    int open = 0;
    for (int number = 0; number < graph->count; number++) {
        const Layer *layer = graph->layers + number;
        if (node < 0 || node >= layer->nodes[side]) continue;
        const int32_t *start = layer->positions[side] + layer->offsets[side][node];
        const int32_t *end = layer->positions[side] + layer->offsets[side][node + 1];
        end = first_from(start, end, graph->horizons[number]);
        if (start < end) cursors[open++] = (Cursor){start, end, end, layer->time, number};
    }
    return open;
}

/* Moves the cursors to just before an event. At one instant, earlier layers come first. */
INLINE void seek(const Graph *graph, Cursor *cursors, int open, Event event) {
    for (Cursor *each = cursors; each < cursors + open; each++) {
        if (each->layer == event.layer) {
            each->at = first_from(each->start, each->end, event.position);
            continue;
        }
        i64 time = time_of(graph, event) + (each->layer < event.layer);
        const int32_t *high = each->end;
        for (each->at = each->start; each->at < high;) {
            const int32_t *middle = each->at + (high - each->at) / 2;
            if (each->time[*middle] < time) each->at = middle + 1;
            else high = middle;
        }
    }
}

/* Up to `most` events from the cursors on, the nearest first, in the direction 1 or -1. Returns their number. */
INLINE i64 read_events(const Cursor *cursors, int open, int direction, i64 most, Event *events) {
    int back = direction < 0;
    if (open == 1) {
        i64 left = back ? cursors->at - cursors->start : cursors->end - cursors->at;
        i64 count = left < most ? left : most;
        for (i64 n = 0; n < count; n++) events[n] = (Event){cursors->layer, cursors->at[direction * n - back]};
        return count;
    }
    const int32_t *at[open + 1];
    for (int n = 0; n < open; n++) at[n] = cursors[n].at;
    for (i64 count = 0; count < most; count++) {
        int nearest = -1;
        i64 nearest_time = 0;
        for (int n = 0; n < open; n++) {
            if (at[n] == (back ? cursors[n].start : cursors[n].end)) continue;
            i64 time = cursors[n].time[at[n][-back]];
            if (nearest >= 0 && (time >= nearest_time) != back) continue;
            nearest = n;
            nearest_time = time;
        }
        if (nearest < 0) return count;
        events[count] = (Event){cursors[nearest].layer, at[nearest][-back]};
        at[nearest] += direction;
    }
    return most;
}

INLINE i64 latest_events(const Graph *graph, int side, i64 node, i64 most, Event *events) {
    Cursor cursors[graph->count];
    return read_events(cursors, open_cursors(graph, side, node, cursors), -1, most, events);
}

/* Numbers codes in the order in which they first come. */
typedef struct {
    int32_t *table, *codes; /* the table holds a number plus 1 */
    int bits, count;        /* bits is 0 where every code has its own place */
} Numbering;

INLINE int bits_for(i64 codes) { return 65 - __builtin_clzll(codes | 1); }

INLINE Numbering new_numbering(int32_t *table, int32_t *codes, i64 most) {
    memset(table, 0, sizeof *table << bits_for(most));
    return (Numbering){table, codes, bits_for(most), 0};
}

/* For codes below `end`, of which at most `most` come. */
INLINE Numbering new_bounded_numbering(int32_t *table, int32_t *codes, i64 most, i64 end) {
    if (end > 1 << bits_for(most)) return new_numbering(table, codes, most);
    memset(table, 0, sizeof *table * end);
    return (Numbering){table, codes, 0, 0};
}

INLINE int32_t *place_of(const Numbering *numbering, int32_t code) {
    if (!numbering->bits) return numbering->table + code;
    uint32_t at = (uint32_t)code * 2654435769u >> (32 - numbering->bits);
    while (numbering->table[at] && numbering->codes[numbering->table[at] - 1] != code)
        at = (at + 1) & ((1u << numbering->bits) - 1);
    return numbering->table + at;
}

/* Without a branch, since whether a code is new cannot be foreseen. */
INLINE int32_t number_of(Numbering *numbering, int32_t code) {
    int32_t *place = place_of(numbering, code), is_new = !*place;
    numbering->count += is_new;
    *place |= numbering->count & -is_new;
    numbering->codes[*place - 1] = code;
    return *place - 1;
}

/* Keeps the `most` highest keys that it is offered, highest first. Of equal ones, the first to come stays ahead. */
INLINE i64 offer(double *keys, int32_t *numbers, i64 count, i64 most, double key, int32_t number) {
    if (count == most && key <= keys[most - 1]) return count;
    i64 at = count < most ? count++ : most - 1;
    for (; at && keys[at - 1] < key; at--) {
        keys[at] = keys[at - 1];
        numbers[at] = numbers[at - 1];
    }
    keys[at] = key;
    numbers[at] = number;
    return count;
}

/* Someone else's event of a seed, which is one of the request's latest items. */
typedef struct {
    double weight;
    Event event;
    int32_t user, seed, last_seed;
} Anchor;

/* The arrays of a Walk, and one thread's scratch space. */
typedef struct {
    i64 seeds, neighbours, reach, companions, visit;
    const i64 *users_of_seed;
    const double *seed_weights;
    const votes *by_seed, *by_step, *ageing;
    i64 most_anchors;
    Anchor *anchors, *strongest;
    Event *events;
    double *keys;
    int32_t *table, *users, *numbers;
} Walk;

/* Each other user's latest event of each seed. With `neighbours`, a user's anchors add up in their first. */
static i64 find_anchors(const Graph *graph, const Walk *walk, const i64 *seeds, i64 query_user) {
    i64 found = 0;
    Numbering users = new_numbering(walk->table, walk->users, walk->most_anchors);
    for (int seed = 0; seed < walk->seeds; seed++) {
        i64 count = latest_events(graph, ITEMS, seeds[seed], walk->users_of_seed[seed], walk->events);
        double weight = walk->seed_weights[seed] / sqrt(count + 10.0);
        i64 first = walk->neighbours ? 0 : found;
        for (i64 n = 0; n < count; n++)
            __builtin_prefetch(graph->layers[walk->events[n].layer].partner[ITEMS] + walk->events[n].position);
        if (!walk->neighbours) users = new_numbering(walk->table, walk->users, count);
        for (i64 n = 0; n < count; n++) {
            int32_t user = partner_of(graph, ITEMS, walk->events[n]);
            if (user == query_user) continue;
            Anchor *anchor = walk->anchors + first + number_of(&users, user);
            if (anchor == walk->anchors + found) {
                *anchor = (Anchor){weight, walk->events[n], user, seed, seed};
                found++;
            } else if (anchor->last_seed != seed) {
                anchor->weight += weight;
                anchor->last_seed = seed;
            }
        }
    }
    return found;
}

static i64 keep_strongest(const Walk *walk, i64 found) {
    i64 kept = 0;
    for (i64 n = 0; n < found; n++)
        kept = offer(walk->keys, walk->numbers, kept, walk->neighbours, walk->anchors[n].weight, n);
    for (i64 n = 0; n < kept; n++) walk->strongest[n] = walk->anchors[walk->numbers[n]];
    return kept;
}

/* How many of the first seeds, other than the anchor's item, stand among the events. */
INLINE int companions_in(const Graph *graph, const Walk *walk, const i64 *seeds, i64 own, i64 count) {
    uint32_t found = 0;
    for (i64 n = 0; n < count; n++) {
        int32_t item = partner_of(graph, USERS, walk->events[n]);
        for (int seed = 0; seed < walk->companions; seed++)
            found |= (uint32_t)(item == seeds[seed] && item != own) << seed;
    }
    return __builtin_popcount(found);
}

/* Brings what `vote` will read of the first layer into the cache. The anchors' searches take turns, so that their waits
   for memory overlap. */
static void fetch_windows(const Graph *graph, const Walk *walk, const Anchor *anchors, i64 count) {
    const Layer *layer = graph->layers;
    const int32_t *start[TOGETHER], *at[TOGETHER], *end[TOGETHER];
    int32_t sizes[TOGETHER], positions[TOGETHER], longest = 0, known = 0;
    for (const Anchor *each = anchors; each < anchors + count; each++) {
        if (each->event.layer) continue;
        at[known] = start[known] = layer->positions[USERS] + layer->offsets[USERS][each->user];
        end[known] = layer->positions[USERS] + layer->offsets[USERS][each->user + 1];
        __builtin_prefetch(end[known] - 1);
        sizes[known] = walk->neighbours ? 1 : end[known] - start[known];
        longest = sizes[known] > longest ? sizes[known] : longest;
        positions[known++] = each->event.position;
    }
    for (; longest > 1; longest -= longest / 2)
        for (int n = 0; n < known; n++) {
            int32_t half = sizes[n] / 2;
            at[n] += at[n][half] <= positions[n] ? half : 0;
            sizes[n] -= half;
        }
    for (int n = 0; n < known; n++) {
        const int32_t *middle = walk->neighbours ? end[n] : at[n];
        const int32_t *last = end[n] - middle > walk->reach ? middle + walk->reach + 1 : end[n];
        for (const int32_t *each = middle - start[n] > walk->reach ? middle - walk->reach : start[n]; each < last; each++) {
            __builtin_prefetch(layer->partner[USERS] + *each);
            if (!walk->companions) __builtin_prefetch(layer->time + *each);
        }
    }
}

/* Adds the votes of the events in one anchor's window. Returns the anchor's weight. */
static float vote(const Graph *graph, const Walk *walk, Anchor anchor, const i64 *seeds, i64 now, Numbering *items,
                  votes *sums) {
    Cursor cursors[graph->count];
    int open = open_cursors(graph, USERS, anchor.user, cursors);
    i64 reach = walk->reach, behind = 0, count = 0, point = 0; /* the anchor's steps before where reading starts */
    if (walk->neighbours) count = behind = read_events(cursors, open, -1, reach, walk->events);
    seek(graph, cursors, open, anchor.event);
    double weight = anchor.weight;
    if (walk->neighbours) {
        i64 length = 0;
        for (int n = 0; n < open; n++) {
            length += cursors[n].end - cursors[n].start;
            point += cursors[n].end - cursors[n].at;
        }
        weight *= weight / sqrt(length);
    } else {
        behind = read_events(cursors, open, -1, reach, walk->events);
        count = behind + read_events(cursors, open, 1, reach + 1, walk->events + behind);
    }
    if (walk->companions) weight *= companions_in(graph, walk, seeds, seeds[anchor.seed], count);
    if (!weight) return 0;

    i64 anchor_time = time_of(graph, anchor.event);
    votes weights = walk->by_seed[anchor.seed] * (float)weight;
    for (i64 n = 0; n < count; n++) {
        i64 step = point + (n < behind ? -1 - n : n - behind);
        if (!step) continue;
        step = step < -reach ? -reach : step > reach ? reach : step;
        i64 time = time_of(graph, walk->events[n]);
        int is_later = llabs(time - anchor_time) > walk->visit;
        votes aged = 1.f + *walk->ageing * (float)(now > time ? now - time : 0);
        int known = items->count;
        int32_t number = number_of(items, partner_of(graph, USERS, walk->events[n]));
        votes before = (votes)((marks)sums[number] & -(number != known));
        sums[number] = before + weights * walk->by_step[2 * (step + reach) + is_later] / (aged * aged);
    }
    return weight;
}

/* Divides each column by its best eligible sum plus the prior, and lists the eligible items with the most in all. */
static void finish(const Walk *walk, const Numbering *items, votes *sums, const uint8_t *eligible, float prior,
                   i64 n_best, i64 *best) {
    votes top = {0};
    for (int n = 0; n < items->count; n++) {
        marks higher = (sums[n] > top) & -(eligible[items->codes[n]] != 0);
        top = (votes)((higher & (marks)sums[n]) | (~higher & (marks)top));
    }
    votes scale = 1.f / (top + prior);
    i64 kept = 0;
    for (int n = 0; n < items->count; n++) {
        sums[n] *= scale;
        double total = 0;
        for (int column = 0; column < COLUMNS; column++) total += sums[n][column];
        if (eligible[items->codes[n]]) kept = offer(walk->keys, walk->numbers, kept, n_best, total, n);
    }
    for (i64 n = 0; n < n_best; n++) best[n] = n < kept ? items->codes[walk->numbers[n]] : -1;
}

/* seeds [requests, seed_stride] are the newest first, and -1 for none. Each request gets `counts` of its `width` places
   in `codes` and `shares`, and a row of `best`. */
int walk_graph(i64 threads, const Layer *layers, i64 n_layers, const i64 *horizons, i64 requests, const i64 *users,
               const i64 *now, const i64 *seeds, i64 seed_stride, const uint8_t *eligible, i64 n_items, i64 n_seeds,
               i64 neighbours, i64 reach, i64 companions, i64 visit, const i64 *users_of_seed,
               const double *seed_weights, const votes *by_seed, const votes *by_step, const votes *ageing, i64 width,
               i64 *counts, int32_t *codes, votes *shares, i64 n_best, i64 *best) {
    i64 most_anchors = 0;
    for (i64 seed = 0; seed < n_seeds; seed++) most_anchors += users_of_seed[seed];
    int failed = 0;
#pragma omp parallel num_threads(threads) if (requests > 4) reduction(| : failed)
    {
        Walk walk = {n_seeds, neighbours, reach,   companions, visit,       users_of_seed,
                     seed_weights, by_seed, by_step, ageing,     most_anchors};
        walk.anchors = malloc((most_anchors + neighbours) * sizeof(Anchor));
        walk.strongest = walk.anchors + most_anchors;
        walk.events = malloc((most_anchors + 2 * reach + 1) * sizeof(Event));
        walk.keys = malloc((neighbours + n_best) * sizeof(double));
        walk.users = malloc((most_anchors + neighbours + n_best) * sizeof(int32_t));
        walk.numbers = walk.users + most_anchors;
        walk.table = malloc(sizeof(int32_t) << bits_for(most_anchors > width ? most_anchors : width));
        failed = !walk.anchors || !walk.events || !walk.keys || !walk.users || !walk.table;
#pragma omp for schedule(dynamic, 4)
        for (i64 row = 0; row < requests; row++) {
            if (failed) continue;
            Graph graph = {layers, n_layers, horizons + row * n_layers};
            const i64 *own_seeds = seeds + row * seed_stride;
            i64 found = find_anchors(&graph, &walk, own_seeds, users[row]);
            if (neighbours) found = keep_strongest(&walk, found);
            i64 most_items = found * 2 * reach < width ? found * 2 * reach : width;
            Numbering items = new_bounded_numbering(walk.table, codes + row * width, most_items, n_items);
            float prior = 0;
            for (i64 n = 0; n < found; n++) {
                const Anchor *anchor = (neighbours ? walk.strongest : walk.anchors) + n;
                if (n % TOGETHER == 0) fetch_windows(&graph, &walk, anchor, found - n < TOGETHER ? found - n : TOGETHER);
                float weight = vote(&graph, &walk, *anchor, own_seeds, now[row], &items, shares + row * width);
                prior = weight / 2 > prior ? weight / 2 : prior;
            }
            finish(&walk, &items, shares + row * width, eligible + row * n_items, prior, n_best, best + row * n_best);
            counts[row] = items.count;
        }
        free(walk.anchors), free(walk.events), free(walk.keys), free(walk.users), free(walk.table);
    }
    return failed;
}

/* out [requests, columns, n] gets the shares of `items` [requests, n], and 0 for those without votes. */
int shares_at(i64 threads, i64 requests, i64 width, const i64 *counts, const int32_t *codes, const votes *shares,
              const i64 *items, i64 n, i64 columns, float *out) {
    (void)threads;
    int32_t *table = malloc((sizeof(int32_t) << bits_for(4 * n)) + 2 * n * sizeof(int32_t));
    if (!table) return 1;
    int32_t *wanted = table + (1 << bits_for(4 * n)), *found = wanted + n;
    for (i64 row = 0; row < requests; row++) {
        Numbering numbering = new_numbering(table, wanted, 4 * n); /* roomy, since most look-ups miss */
        for (i64 place = 0; place < n; place++) found[number_of(&numbering, items[row * n + place])] = -1;
        for (i64 each = 0; each < counts[row]; each++) {
            int32_t number = *place_of(&numbering, codes[row * width + each]);
            if (number) found[number - 1] = each;
        }
        for (i64 place = 0; place < n; place++) {
            int32_t each = found[number_of(&numbering, items[row * n + place])];
            for (i64 column = 0; column < columns; column++)
                out[(row * columns + column) * n + place] = each < 0 ? 0 : shares[row * width + each][column];
        }
    }
    free(table);
    return 0;
}

/* For the `most` latest events of each of `items` [requests, n], out [requests, 4, n] gets: the mean, the faded mean
   and the greatest of the other users' products with the request's query, and the faded share of the query user. */
int compare_audiences(i64 threads, const Layer *layers, i64 n_layers, const i64 *horizons, i64 requests,
                      const i64 *users, const i64 *items, i64 n, i64 most, const float *fading, const int16_t *queries,
                      const int8_t *vectors, i64 n_vectors, i64 dim, float *out) {
#pragma omp parallel for num_threads(threads) schedule(dynamic, 4) if (requests > 4)
    for (i64 row = 0; row < requests; row++) {
        Graph graph = {layers, n_layers, horizons + row * n_layers};
        const int16_t *query = queries + row * dim;
        Event events[most];
        for (i64 place = 0; place < n; place++) {
            i64 count = latest_events(&graph, ITEMS, items[row * n + place], most, events);
            int32_t sum = 0, greatest = 0, others = 0;
            float faded = 0, own = 0;
            for (i64 back = 0; back < count; back++) {
                int32_t user = partner_of(&graph, ITEMS, events[back]), product = 0;
                if (user == users[row]) own += fading[back];
                if (user == users[row] || user >= n_vectors) continue;
                for (i64 d = 0; d < dim; d++) product += query[d] * (int16_t)vectors[user * dim + d];
                others += product != 0;
                sum += product;
                faded += fading[back] * product;
                greatest = product > greatest ? product : greatest;
            }
            float values[4] = {sum / (others + 2.f), faded, greatest, own};
            for (int column = 0; column < 4; column++) out[(row * 4 + column) * n + place] = values[column];
        }
    }
    return 0;
}

INLINE void read_vector(float *to, i64 item, const int32_t *rows, i64 n_rows, const int8_t *vectors, i64 n_vectors, i64 dim) {
    i64 row = item >= 0 && item < n_rows && rows[item] >= 0 && rows[item] < n_vectors ? rows[item] : 0;
    for (i64 j = 0; j < dim; j++) to[j] = vectors[row * dim + j];
}

/* The vectors of each request's `latest` items [requests, length] are summed under two sets of `fading` weights, and
   scaled to the length 1 / unit. out [requests, 2, bands, n] gets their products with the vectors of `items`
   [requests, n], up to each of the `ends`. An item's vector is the one that its entry of `rows` names. */
int band_products(i64 threads, const i64 *latest, i64 requests, i64 length, const float *fading, const i64 *items, i64 n,
                  const int32_t *rows, i64 n_rows, const int8_t *vectors, i64 n_vectors, const i64 *ends, i64 bands,
                  i64 unit, float *out) {
    i64 dim = ends[bands - 1];
#pragma omp parallel for num_threads(threads) schedule(static) if (requests > 4)
    for (i64 request = 0; request < requests; request++) {
        float profiles[2][dim], scales[2], read[dim];
        memset(profiles, 0, sizeof profiles);
        for (i64 back = 0; back < length; back++) {
            read_vector(read, latest[request * length + back], rows, n_rows, vectors, n_vectors, dim);
            for (int set = 0; set < 2; set++) add_scaled(profiles[set], fading[set * length + back], read, dim);
        }
        for (int set = 0; set < 2; set++)
            scales[set] = 1 / (unit * (sqrtf(dot_product(profiles[set], profiles[set], dim)) + 1e-12f));
        for (i64 place = 0; place < n; place++) {
            read_vector(read, items[request * n + place], rows, n_rows, vectors, n_vectors, dim);
            for (int set = 0; set < 2; set++) {
                float sum = 0, *own = out + (request * 2 + set) * bands * n + place;
                for (i64 band = 0, start = 0; band < bands; start = ends[band++]) {
                    sum += dot_product(profiles[set] + start, read + start, ends[band] - start);
                    own[band * n] = sum * scales[set];
                }
            }
        }
    }
    return 0;
}
