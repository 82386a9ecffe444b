/* When one name is ordered, tried again and renewed. It reads no clock and draws no random number.
 * Times are in ms since 1970. `unit_ms` is retry_interval, from which all waits are derived. */
#pragma once

#include "cli/acme/answers.h"
#include "cli/acme/chain.h"

struct schedule { /* all of it is stored, so that a restart changes nothing; all zeroes for a new name */
    int64_t attempts,
        attempted_ms;        /* the orders and refusals that count against the CA's limits, and the last */
    int64_t next_order_ms;   /* no new order before it */
    int64_t failures;        /* of any kind, in a row */
    int64_t next_contact_ms; /* no request at all before it */
    int64_t obtained_ms, renew_ms;
    int64_t window_start_ms, window_end_ms,
        next_window_ms; /* the CA's renewal information, and when to ask again */
};

enum task { TASK_ORDER, TASK_CHECK_WINDOW };

/* When an order should be placed, or an open one continued. */
int64_t schedule_order_time(const struct schedule *schedule, const struct issued *issued,
                            bool has_open_order);
/* False if nothing is due. */
bool schedule_due(const struct schedule *schedule, const struct issued *issued, bool has_open_order,
                  int64_t now_ms, enum task *task);

/* Call it, and store the result, before a new order is sent. Call it too after a refusal that came before
 * that. */
void schedule_count_attempt(struct schedule *schedule, const struct issued *issued, int64_t unit_ms,
                            int64_t now_ms);
void schedule_note_failure(struct schedule *schedule, int64_t retry_after_ms, int64_t unit_ms,
                           int64_t now_ms);
void schedule_note_success(struct schedule *schedule, const struct issued *issued, int64_t now_ms,
                           uint64_t random);
/* The operator has reloaded, perhaps after curing the fault, so a long back-off is cut short. */
void schedule_note_reload(struct schedule *schedule, int64_t unit_ms);
/* `window` is NULL if the CA gave none. */
void schedule_note_window(struct schedule *schedule, const struct issued *issued,
                          const struct acme_window *window, int64_t retry_after_ms, int64_t unit_ms,
                          int64_t now_ms, uint64_t random);
