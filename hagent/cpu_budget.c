#include "hagent/cpu_budget.h"

enum {
    STARVED_ONE_IN = 2, /* the worker's shares of the time */
    TRICKLE_ONE_IN = 10,
    PROGRESS_ONE_IN = 3, /* the idle thread's, of what the worker's own steps leave */
    STARVED_WAIT_MIN_US = 3000,
};

void relief_begin_window(struct relief *relief, const struct relief_sample *sample) {
    relief->window = *sample;
    relief->spent_in_window_us = 0;
}

void relief_end_window(struct relief *relief, const struct relief_sample *sample) {
    int64_t elapsed_us = (int64_t)(sample->now_us - relief->window.now_us);
    int64_t own_us = MIN((int64_t)relief->spent_in_window_us, elapsed_us / STARVED_ONE_IN);
    int64_t wanted_us = (int64_t)(sample->awake_us - relief->window.awake_us) - own_us;
    int64_t got_us = (int64_t)(sample->cpu_us - relief->window.cpu_us);
    if (got_us * PROGRESS_ONE_IN >= elapsed_us - own_us) {
        relief->starved_until_us = 0;
        relief->storm_until_us = sample->now_us + RELIEF_STORM_HOLD_US;
    } else if (wanted_us >= STARVED_WAIT_MIN_US && got_us * PROGRESS_ONE_IN < wanted_us) {
        relief->starved_until_us = sample->now_us + RELIEF_STARVED_HOLD_US;
        relief->storm_until_us = 0;
    }
}

bool relief_is_due(struct relief *relief, uint64_t now_us) {
    uint64_t one_in = now_us < relief->starved_until_us ? STARVED_ONE_IN : TRICKLE_ONE_IN;
    int64_t earned_us = (int64_t)((now_us - relief->credited_at_us) / one_in);
    relief->credit_us = MIN(relief->credit_us + earned_us, RELIEF_CREDIT_MAX_US);
    relief->credited_at_us = now_us;
    return now_us >= relief->storm_until_us && relief->credit_us > 0;
}

void relief_spend(struct relief *relief, uint64_t cpu_us) {
    relief->credit_us -= (int64_t)cpu_us;
    relief->spent_in_window_us += cpu_us;
}
