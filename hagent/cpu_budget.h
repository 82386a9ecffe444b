/* When a worker runs steps itself instead of waking its idle thread, and for how long. It reads no clock.
 *
 * A trickle of handshakes disturbs nobody, and is cheaper and quicker without a second thread: for that the
 * worker has a tenth of the time. It has none while the idle thread is hard at work, which is a storm, and
 * half while that thread starves. */
#pragma once

#include "common/base/util.h"

enum {
    RELIEF_WINDOW_US = 10 * 1000, /* the idle thread is judged over so long */
    /* A verdict stands so long, unless the other replaces it. Trying a starved thread again costs the
     * handshake that it takes a long wait, so that is done seldom. */
    RELIEF_STARVED_HOLD_US = 10 * 1000 * 1000,
    RELIEF_STORM_HOLD_US = 200 * 1000,
    RELIEF_CREDIT_MAX_US = 10 * 1000,
};

struct relief_sample {
    uint64_t now_us;
    uint64_t cpu_us, awake_us; /* how long the idle thread has had a CPU, and has wanted one */
};

struct relief {                  /* zero it */
    struct relief_sample window; /* as it began */
    uint64_t spent_in_window_us, starved_until_us, storm_until_us, credited_at_us;
    int64_t credit_us;
};

void relief_begin_window(struct relief *relief, const struct relief_sample *sample);
void relief_end_window(struct relief *relief, const struct relief_sample *sample);

/* Whether the worker should run a slice now. */
bool relief_is_due(struct relief *relief, uint64_t now_us);
void relief_spend(struct relief *relief, uint64_t cpu_us);
