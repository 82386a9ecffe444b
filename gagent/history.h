/* The last minutes of the whole cluster's counters, for the status page's charts. They are kept here, so that
 * they outlive an agent that dies. */
#pragma once

#include <jansson.h>

#include "common/base/util.h"

enum { HISTORY_STEP_MS = 2000, HISTORY_POINTS = 150 };

struct history {                         /* all zeroes at first */
    json_t *points;                      /* oldest first; each has the growth of every counter in one step */
    json_t *growth;                      /* the point that is being gathered */
    json_t *readings, *earlier_readings; /* of this step and the last, by the agent's instance */
};

/* An agent's counters, once in each step. Its first reading counts as no growth. */
void history_add(struct history *history, uint64_t instance, json_t *counters);
void history_step(struct history *history);
json_t *history_describe(const struct history *history);
void history_free(struct history *history);
