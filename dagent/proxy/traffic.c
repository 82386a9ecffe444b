#include "dagent/proxy/traffic.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/metrics.h"
#include "common/config/config.h"

enum {
    SHOWN_MAX = 1000, /* names of one kind; all further ones that have had traffic are added up as OTHERS */
    SHARDS = 16,      /* so that workers seldom write to the same memory */
    CLASSES = 6,
};
#define OTHERS "(others)"

enum cell {
    CELL_CLASSES, /* unanswered, 1xx, ... 5xx */
    CELL_BYTES_IN = CELL_CLASSES + CLASSES,
    CELL_BYTES_OUT,
    CELL_RELAYS,
    CELL_DURATIONS,
    CELL_COUNT = CELL_DURATIONS + HISTOGRAM_CELLS,
};

struct traffic {
    char name[CONFIG_NAME_SIZE]; /* first, so that a name serves as a key */
    enum traffic_kind kind;
    size_t references; /* under the lock */
    struct list node;  /* among the shown or the others, once it has had traffic */
    bool shown;
    _Atomic(_Atomic int64_t *) shards[SHARDS];
};

struct totals {
    char name[CONFIG_NAME_SIZE];
    int64_t cells[CELL_COUNT];
};

static struct registry {
    const char *label, *plural;
    void *tree;
    struct list shown, others;
    size_t shown_count;
} registries[TRAFFIC_KINDS] = { { .label = "listener", .plural = "listeners" },
                                { .label = "route", .plural = "routes" },
                                { .label = "backend", .plural = "backends" } };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((constructor)) static void registries_init(void) {
    for (size_t i = 0; i < TRAFFIC_KINDS; i++) {
        list_init(&registries[i].shown);
        list_init(&registries[i].others);
    }
}

static int name_compare(const void *a, const void *b) {
    return strcmp(a, b);
}

static struct traffic *traffic_find(enum traffic_kind kind, const char *name) {
    pthread_mutex_lock(&lock);
    struct traffic **found = tfind(name, &registries[kind].tree, name_compare);
    struct traffic *traffic = found ? *found : NULL;
    if (traffic)
        traffic->references++;
    pthread_mutex_unlock(&lock);
    return traffic;
}

struct traffic *traffic_acquire(enum traffic_kind kind, const char *name) {
    struct traffic *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return NULL;
    (void)snprintf(fresh->name, sizeof fresh->name, "%s", name);
    fresh->kind = kind;
    pthread_mutex_lock(&lock);
    struct traffic **found = tsearch(fresh, &registries[kind].tree, name_compare);
    struct traffic *traffic = found ? *found : NULL;
    if (traffic)
        traffic->references++;
    pthread_mutex_unlock(&lock);
    if (traffic != fresh)
        free(fresh);
    return traffic;
}

void traffic_release(struct traffic *traffic) {
    if (!traffic)
        return;
    struct registry *registry = &registries[traffic->kind];
    pthread_mutex_lock(&lock);
    bool unused = --traffic->references == 0;
    if (unused) {
        tdelete(traffic, &registry->tree, name_compare);
        registry->shown_count -= traffic->shown;
        list_remove(&traffic->node);
    }
    pthread_mutex_unlock(&lock);
    if (!unused)
        return;
    for (size_t i = 0; i < SHARDS; i++)
        free(traffic->shards[i]);
    free(traffic);
}

/* NULL without memory. */
static _Atomic int64_t *traffic_add_shard(struct traffic *traffic, unsigned shard) {
    struct registry *registry = &registries[traffic->kind];
    pthread_mutex_lock(&lock);
    if (!traffic->shards[shard])
        traffic->shards[shard] = calloc(CELL_COUNT, sizeof(_Atomic int64_t));
    if (!list_linked(&traffic->node)) {
        traffic->shown = registry->shown_count < SHOWN_MAX;
        registry->shown_count += traffic->shown;
        list_append(traffic->shown ? &registry->shown : &registry->others, &traffic->node);
    }
    pthread_mutex_unlock(&lock);
    return traffic->shards[shard];
}

static void cell_add(_Atomic int64_t *cell, uint64_t amount) {
    if (amount > 0)
        atomic_fetch_add_explicit(cell, (int64_t)amount, memory_order_relaxed);
}

void traffic_count(struct traffic *traffic, const struct traffic_sample *sample) {
    static _Atomic unsigned threads;
    static _Thread_local unsigned thread;
    if (thread == 0)
        thread = ++threads;
    _Atomic int64_t *cells = traffic->shards[thread % SHARDS];
    if (!cells && !(cells = traffic_add_shard(traffic, thread % SHARDS)))
        return;
    cell_add(&cells[sample->kind == SAMPLE_RELAY ? CELL_RELAYS
                                                 : CELL_CLASSES + MIN(sample->status / 100, CLASSES - 1)],
             1);
    cell_add(&cells[CELL_BYTES_IN], sample->bytes_in);
    cell_add(&cells[CELL_BYTES_OUT], sample->bytes_out);
    if (sample->kind == SAMPLE_FINISHED) {
        cell_add(&cells[CELL_DURATIONS + histogram_bucket(sample->duration_us)], 1);
        cell_add(&cells[CELL_DURATIONS + HISTOGRAM_SUM_CELL], sample->duration_us);
    }
}

void traffic_count_by_name(enum traffic_kind kind, struct bytes name, const struct traffic_sample *sample) {
    char text[CONFIG_NAME_SIZE];
    struct traffic *traffic =
        name.len > 0 && bytes_to_text(name, text, sizeof text) ? traffic_find(kind, text) : NULL;
    if (traffic)
        traffic_count(traffic, sample);
    traffic_release(traffic);
}

static void totals_add(struct totals *totals, const struct traffic *traffic) {
    for (size_t shard = 0; shard < SHARDS; shard++) {
        _Atomic int64_t *cells = traffic->shards[shard];
        for (size_t i = 0; cells && i < CELL_COUNT; i++)
            totals->cells[i] += atomic_load_explicit(&cells[i], memory_order_relaxed);
    }
}

/* A copy, so that no worker waits for the lock while text is made. The caller frees it; NULL without memory.
 */
static struct totals *registry_totals(struct registry *registry, size_t *count) {
    *count = 0;
    pthread_mutex_lock(&lock);
    struct totals *totals = calloc(registry->shown_count + 1, sizeof *totals);
    if (totals) {
        LIST_EACH (node, &registry->shown) {
            const struct traffic *traffic = CONTAINER_OF(node, struct traffic, node);
            memcpy(totals[*count].name, traffic->name, sizeof traffic->name);
            totals_add(&totals[(*count)++], traffic);
        }
        LIST_EACH (node, &registry->others)
            totals_add(&totals[*count], CONTAINER_OF(node, struct traffic, node));
        if (!list_empty(&registry->others))
            memcpy(totals[(*count)++].name, OTHERS, sizeof OTHERS);
    }
    pthread_mutex_unlock(&lock);
    return totals;
}

static const struct family {
    enum metric_kind kind;
    const char *suffix, *help;
    enum cell first;
    const char *series[CLASSES + 1]; /* a further label for each cell from the first on */
} families[] = {
    { METRIC_COUNTER,
      "requests_total",
      "HTTP requests, by the class of the final status that the client was sent.",
      CELL_CLASSES,
      { ",status=\"none\"", ",status=\"1xx\"", ",status=\"2xx\"", ",status=\"3xx\"", ",status=\"4xx\"",
        ",status=\"5xx\"" } },
    { METRIC_COUNTER,
      "bytes_total",
      "Bytes of finished bodies and relays, from (in) and to (out) clients.",
      CELL_BYTES_IN,
      { ",direction=\"in\"", ",direction=\"out\"" } },
    { METRIC_COUNTER,
      "relays_total",
      "Connections in tcp mode, and tunnels, that have ended.",
      CELL_RELAYS,
      { "" } },
    { METRIC_HISTOGRAM,
      "request_duration_seconds",
      "From a request's first byte to its response's last.",
      CELL_DURATIONS,
      { NULL } },
};

static bool family_render(struct buffer *out, const struct family *family, const char *name,
                          const char *label, const struct totals *totals) {
    struct buffer labels = { 0 };
    bool ok = buffer_printf(&labels, "%s=\"", label) && metrics_render_label(&labels, totals->name) &&
              buffer_append(&labels, bytes_of("\"", 2));
    const char *text = (const char *)buffer_bytes(&labels).at;
    const int64_t *cells = totals->cells + family->first;
    if (ok && family->kind == METRIC_HISTOGRAM)
        ok = histogram_render(out, name, text, cells);
    for (size_t i = 0; ok && family->series[i]; i++)
        ok = buffer_printf(out, "%s{%s%s} %" PRId64 "\n", name, text, family->series[i], cells[i]);
    buffer_free(&labels);
    return ok;
}

bool traffic_render_metrics(struct buffer *out) {
    bool ok = true;
    for (struct registry *registry = registries; ok && registry < registries + TRAFFIC_KINDS; registry++) {
        size_t count;
        struct totals *totals = registry_totals(registry, &count);
        ok = totals != NULL;
        for (const struct family *family = families; ok && family < families + ARRAY_LEN(families);
             family++) {
            char name[64];
            (void)snprintf(name, sizeof name, "cssl_%s_%s", registry->label, family->suffix);
            ok = metrics_render_heading(out, family->kind, name, family->help);
            for (size_t i = 0; ok && i < count; i++)
                ok = family_render(out, family, name, registry->label, &totals[i]);
        }
        free(totals);
    }
    return ok;
}

static json_t *totals_describe(const struct totals *totals) {
    const int64_t *cells = totals->cells;
    json_int_t requests = 0;
    for (size_t i = 0; i < CLASSES; i++)
        requests += cells[CELL_CLASSES + i];
    return json_pack("{ss sI sI sI sI sI sf}", "name", totals->name, "requests", requests, "errors",
                     (json_int_t)cells[CELL_CLASSES + 5], "relays", (json_int_t)cells[CELL_RELAYS],
                     "bytes_in", (json_int_t)cells[CELL_BYTES_IN], "bytes_out",
                     (json_int_t)cells[CELL_BYTES_OUT], "seconds",
                     (double)cells[CELL_DURATIONS + HISTOGRAM_SUM_CELL] / 1e6);
}

json_t *traffic_describe(void) {
    json_t *all = json_object();
    for (struct registry *registry = registries; registry < registries + TRAFFIC_KINDS; registry++) {
        size_t count;
        struct totals *totals = registry_totals(registry, &count);
        json_t *items = json_array();
        for (size_t i = 0; i < count; i++)
            json_array_append_new(items, totals_describe(&totals[i]));
        json_object_set_new(all, registry->plural, items);
        free(totals);
    }
    return all;
}
