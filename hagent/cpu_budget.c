#include "hagent/cpu_budget.h"

enum {
    STARVED_ONE_IN = 2, /* the worker's shares of the time */
    TRICKLE_ONE_IN = 10,
    PROGRESS_ONE_IN = 3, /* the idle thread's, of what the worker's own steps leave */
    STARVED_WAIT_MIN_US = 3000,
};

void cpu_budget_begin_window(struct cpu_budget *budget, const struct cpu_budget_sample *sample) {
    budget->window = *sample;
    budget->spent_in_window_us = 0;
}

void cpu_budget_end_window(struct cpu_budget *budget, const struct cpu_budget_sample *sample) {
    int64_t elapsed_us = (int64_t)(sample->now_us - budget->window.now_us);
    int64_t own_us = MIN((int64_t)budget->spent_in_window_us, elapsed_us / STARVED_ONE_IN);
    int64_t wanted_us = (int64_t)(sample->awake_us - budget->window.awake_us) - own_us;
    int64_t got_us = (int64_t)(sample->cpu_us - budget->window.cpu_us);
    if (got_us * PROGRESS_ONE_IN >= elapsed_us - own_us) {
        budget->starved_until_us = 0;
        budget->storm_until_us = sample->now_us + CPU_BUDGET_STORM_HOLD_US;
    } else if (wanted_us >= STARVED_WAIT_MIN_US && got_us * PROGRESS_ONE_IN < wanted_us) {
        budget->starved_until_us = sample->now_us + CPU_BUDGET_STARVED_HOLD_US;
        budget->storm_until_us = 0;
    }
}

bool cpu_budget_is_due(struct cpu_budget *budget, uint64_t now_us) {
    uint64_t one_in = now_us < budget->starved_until_us ? STARVED_ONE_IN : TRICKLE_ONE_IN;
    int64_t earned_us = (int64_t)((now_us - budget->credited_at_us) / one_in);
    budget->credit_us = MIN(budget->credit_us + earned_us, CPU_BUDGET_CREDIT_MAX_US);
    budget->credited_at_us = now_us;
    return now_us >= budget->storm_until_us && budget->credit_us > 0;
}

void cpu_budget_spend(struct cpu_budget *budget, uint64_t cpu_us) {
    budget->credit_us -= (int64_t)cpu_us;
    budget->spent_in_window_us += cpu_us;
}
