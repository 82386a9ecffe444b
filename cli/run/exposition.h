/* Merges the metrics of several agents, in Prometheus's text format, into one page. */
#pragma once

#include "common/base/buffer.h"

struct exposition {
    const char *agent; /* a valid node name */
    struct bytes text; /* as metrics_render writes it: each family opens with its HELP line */
};

/* Appends each family once, with an `agent` label on every sample. False without memory. */
MUST_CHECK bool exposition_merge(const struct exposition *parts, size_t count, struct buffer *out);
