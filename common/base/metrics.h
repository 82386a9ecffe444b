/* Prometheus metrics. Each is defined beside the code that counts it; threads count in separate cells. */
#pragma once

#include "common/base/buffer.h"

enum metric_kind { METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM };

struct metric {
    enum metric_kind kind;
    const char *name;
    const char *labels; /* constant text such as `outcome="ok"`; metrics may share a name */
    const char *help;
    unsigned cell;
    struct metric *next;
};

#define DEFINE_METRIC(variable, kind, name, labels, help)                  \
    static struct metric variable = { kind, name, labels, help, 0, NULL }; \
    __attribute__((constructor)) static void variable##_register(void) {   \
        metric_register(&(variable));                                      \
    }
#define DEFINE_COUNTER(variable, name, labels, help) \
    DEFINE_METRIC(variable, METRIC_COUNTER, name, labels, help)
#define DEFINE_GAUGE(variable, name, labels, help) DEFINE_METRIC(variable, METRIC_GAUGE, name, labels, help)
#define DEFINE_HISTOGRAM(variable, name, labels, help) \
    DEFINE_METRIC(variable, METRIC_HISTOGRAM, name, labels, help)

/* Every limit counts its refusals under one name. */
#define DEFINE_LIMIT_COUNTER(variable, limit)                                    \
    DEFINE_COUNTER(variable, "cssl_limit_refusals_total", "limit=\"" limit "\"", \
                   "Times that a limit refused or ended something.")

void metric_register(struct metric *metric); /* before any thread starts */
void metric_add(const struct metric *metric, int64_t amount);
/* For histograms, which are exposed in seconds. */
void metric_observe(const struct metric *metric, uint64_t microseconds);
int64_t metric_value(const struct metric *metric);
/* The sum of all metrics of that name. A histogram counts as the sum of what it has observed. */
int64_t metrics_total(const char *name);
/* The same, of those that have the label, such as `outcome="ok"`. */
int64_t metrics_total_with(const char *name, const char *label);

/* Appends every defined metric in the text exposition format. */
MUST_CHECK bool metrics_render(struct buffer *out);
/* For metrics whose labels come from the config: the HELP and TYPE lines, and an escaped label value. */
MUST_CHECK bool metrics_render_heading(struct buffer *out, enum metric_kind kind, const char *name,
                                       const char *help);
MUST_CHECK bool metrics_render_label(struct buffer *out, const char *value);

/* For such a histogram. Its cells are a count for each bucket, and then the sum in microseconds. */
enum { HISTOGRAM_SUM_CELL = 16, HISTOGRAM_CELLS };
unsigned histogram_bucket(uint64_t microseconds);
MUST_CHECK bool histogram_render(struct buffer *out, const char *name, const char *labels,
                                 const int64_t values[HISTOGRAM_CELLS]);
