/* When a worker runs steps itself instead of waking its idle thread, and for how long. It reads no clock.
 *
 * A low rate of handshakes is cheaper and quicker without a second thread, so the worker may spend a tenth of
 * its time on steps. It may spend none while the idle thread is busy and gets the CPU (a storm), and half
 * while the idle thread wants the CPU and does not get it (starvation). */
#pragma once

#include "common/base/util.h"

enum {
    CPU_BUDGET_WINDOW_US = 10 * 1000, /* the idle thread's use of the CPU is measured over this time */
    /* How long a finding of starvation or of a storm holds, unless the other is found first. A starved thread
       is seldom tried again, because the handshake that it takes may wait long. */
    CPU_BUDGET_STARVED_HOLD_US = 10 * 1000 * 1000,
    CPU_BUDGET_STORM_HOLD_US = 200 * 1000,
    CPU_BUDGET_CREDIT_MAX_US = 10 * 1000,
};

struct cpu_budget_sample {
    uint64_t now_us;
    uint64_t cpu_us, awake_us; /* how long the idle thread has had a CPU, and has wanted one */
};

struct cpu_budget {                  /* zero it */
    struct cpu_budget_sample window; /* as it began */
    uint64_t spent_in_window_us, starved_until_us, storm_until_us, credited_at_us;
    int64_t credit_us;
};

void cpu_budget_begin_window(struct cpu_budget *budget, const struct cpu_budget_sample *sample);
void cpu_budget_end_window(struct cpu_budget *budget, const struct cpu_budget_sample *sample);

/* Whether the worker should run a slice now. */
bool cpu_budget_is_due(struct cpu_budget *budget, uint64_t now_us);
void cpu_budget_spend(struct cpu_budget *budget, uint64_t cpu_us);
