#include "common/base/metrics.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { THREAD_ROWS = 64, CELLS = 512 };

static const uint64_t bucket_bounds_us[] = { 100,   250,    500,    1000,   2500,    5000,    10000,   25000,
                                             50000, 100000, 250000, 500000, 1000000, 2500000, 10000000 };
enum { BOUNDS = ARRAY_LEN(bucket_bounds_us) };
_Static_assert(BOUNDS + 1 == HISTOGRAM_SUM_CELL, "one cell for each bound, and one for the rest");

static _Alignas(64) _Atomic int64_t cells[THREAD_ROWS][CELLS];
static _Atomic unsigned rows_taken;
static _Thread_local _Atomic int64_t *own_row;
static unsigned cells_taken;
static struct metric *metrics; /* sorted by name, so that those of one name are neighbours */

void metric_register(struct metric *metric) {
    metric->cell = cells_taken;
    cells_taken += metric->kind == METRIC_HISTOGRAM ? HISTOGRAM_CELLS : 1;
    if (cells_taken > CELLS)
        abort(); /* at program start, so no build with too many metrics passes a test */
    struct metric **at = &metrics;
    while (*at && strcmp((*at)->name, metric->name) <= 0)
        at = &(*at)->next;
    metric->next = *at;
    *at = metric;
}

static void cell_add(unsigned cell, int64_t amount) {
    if (!own_row)
        own_row = cells[rows_taken++ % THREAD_ROWS];
    atomic_fetch_add_explicit(&own_row[cell], amount, memory_order_relaxed);
}

static int64_t cell_sum(unsigned cell) {
    int64_t sum = 0;
    for (unsigned row = 0, rows = MIN(rows_taken, THREAD_ROWS); row < rows; row++)
        sum += atomic_load_explicit(&cells[row][cell], memory_order_relaxed);
    return sum;
}

void metric_add(const struct metric *metric, int64_t amount) {
    cell_add(metric->cell, amount);
}

unsigned histogram_bucket(uint64_t microseconds) {
    unsigned bucket = 0;
    while (bucket < BOUNDS && microseconds > bucket_bounds_us[bucket])
        bucket++;
    return bucket;
}

void metric_observe(const struct metric *metric, uint64_t microseconds) {
    cell_add(metric->cell + histogram_bucket(microseconds), 1);
    cell_add(metric->cell + HISTOGRAM_SUM_CELL, (int64_t)microseconds);
}

int64_t metric_value(const struct metric *metric) {
    return cell_sum(metric->cell);
}

int64_t metrics_total_with(const char *name, const char *label) {
    int64_t total = 0;
    for (const struct metric *metric = metrics; metric; metric = metric->next)
        if (strcmp(metric->name, name) == 0 && strstr(metric->labels, label))
            total += cell_sum(metric->cell + (metric->kind == METRIC_HISTOGRAM ? HISTOGRAM_SUM_CELL : 0));
    return total;
}

int64_t metrics_total(const char *name) {
    return metrics_total_with(name, "");
}

bool metrics_render_heading(struct buffer *out, enum metric_kind kind, const char *name, const char *help) {
    static const char *const kinds[] = { "counter", "gauge", "histogram" };
    return buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kinds[kind]);
}

bool metrics_render_label(struct buffer *out, const char *value) {
    bool ok = true;
    for (const unsigned char *c = (const unsigned char *)value; ok && *c; c++)
        ok = buffer_printf(out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c < ' ' || *c > '~' ? '?' : *c);
    return ok;
}

static bool render_name(struct buffer *out, const char *name, const char *suffix, const char *labels) {
    return *labels ? buffer_printf(out, "%s%s{%s} ", name, suffix, labels)
                   : buffer_printf(out, "%s%s ", name, suffix);
}

bool histogram_render(struct buffer *out, const char *name, const char *labels,
                      const int64_t values[HISTOGRAM_CELLS]) {
    int64_t count = 0;
    bool ok = true;
    for (unsigned bucket = 0; ok && bucket <= BOUNDS; bucket++) {
        count += values[bucket];
        ok = buffer_printf(out, "%s_bucket{%s%sle=\"", name, labels, *labels ? "," : "") &&
             (bucket < BOUNDS ? buffer_printf(out, "%g", (double)bucket_bounds_us[bucket] / 1e6)
                              : buffer_printf(out, "+Inf")) &&
             buffer_printf(out, "\"} %" PRId64 "\n", count);
    }
    return ok && render_name(out, name, "_sum", labels) &&
           buffer_printf(out, "%.6f\n", (double)values[HISTOGRAM_SUM_CELL] / 1e6) &&
           render_name(out, name, "_count", labels) && buffer_printf(out, "%" PRId64 "\n", count);
}

static bool render_histogram(struct buffer *out, const struct metric *metric) {
    int64_t values[HISTOGRAM_CELLS];
    for (unsigned i = 0; i < HISTOGRAM_CELLS; i++)
        values[i] = cell_sum(metric->cell + i);
    return histogram_render(out, metric->name, metric->labels, values);
}

bool metrics_render(struct buffer *out) {
    const char *family = "";
    bool ok = true;
    for (const struct metric *metric = metrics; ok && metric; metric = metric->next) {
        if (strcmp(family, metric->name) != 0)
            ok = metrics_render_heading(out, metric->kind, metric->name, metric->help);
        family = metric->name;
        if (metric->kind == METRIC_HISTOGRAM)
            ok = ok && render_histogram(out, metric);
        else
            ok = ok && render_name(out, metric->name, "", metric->labels) &&
                 buffer_printf(out, "%" PRId64 "\n", metric_value(metric));
    }
    return ok;
}
