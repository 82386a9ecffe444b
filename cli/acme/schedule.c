#include "cli/acme/schedule.h"

/* In units, which are minutes by default. */
enum {
    BACK_OFF_MAX = 24 * 60,
    BACK_OFF_NEAR_EXPIRY = 60,
    BACK_OFF_AFTER_RELOAD = 15,
    OUTAGE_WAIT_MAX = 10,
    WINDOW_RETRY = 6 * 60, /* RFC 9773, 4.3.3 */
    WINDOW_WAIT_MAX = 24 * 60,
};

enum { OUTAGE_FIRST_DIVISOR = 60, JITTER_DIVISOR = 30 };

int64_t schedule_order_time(const struct schedule *schedule, const struct issued *issued,
                            bool has_open_order) {
    if (has_open_order)
        return schedule->next_contact_ms;
    int64_t wanted_ms = issued->expires_ms ? schedule->renew_ms : 0;
    return MAX(wanted_ms, MAX(schedule->next_order_ms, schedule->next_contact_ms));
}

bool schedule_due(const struct schedule *schedule, const struct issued *issued, bool has_open_order,
                  int64_t now_ms, enum task *task) {
    *task = now_ms >= schedule_order_time(schedule, issued, has_open_order) ? TASK_ORDER : TASK_CHECK_WINDOW;
    return *task == TASK_ORDER ||
           (issued->renewal_id[0] && now_ms < MIN(schedule->renew_ms, issued->expires_ms) &&
            now_ms >= MAX(schedule->next_window_ms, schedule->next_contact_ms));
}

/* Waits of 1, 4, 16 and 64 minutes allow four orders in the first hour; Let's Encrypt allows five that fail.
 * While a certificate is running out, the wait stays short enough for several more tries. */
void schedule_count_attempt(struct schedule *schedule, const struct issued *issued, int64_t unit_ms,
                            int64_t now_ms) {
    int64_t longest_ms = BACK_OFF_MAX * unit_ms;
    if (issued->expires_ms > now_ms)
        longest_ms = MIN(longest_ms, MAX((issued->expires_ms - now_ms) / 4, BACK_OFF_NEAR_EXPIRY * unit_ms));
    schedule->next_order_ms = now_ms + MIN(unit_ms << 2 * MIN(schedule->attempts, 6), longest_ms);
    schedule->attempts++;
    schedule->attempted_ms = now_ms;
}

/* Asking a CA that is down uses no rate limit, so this wait starts at a second and ends at ten minutes. */
void schedule_note_failure(struct schedule *schedule, int64_t retry_after_ms, int64_t unit_ms,
                           int64_t now_ms) {
    int64_t wait_ms =
        MIN((unit_ms << MIN(schedule->failures, 10)) / OUTAGE_FIRST_DIVISOR, OUTAGE_WAIT_MAX * unit_ms);
    schedule->next_contact_ms = now_ms + MAX(wait_ms, retry_after_ms);
    schedule->failures++;
}

/* If certificates fall due as soon as they are issued, as with a wrong clock or a confused CA, the back-off
 * goes on growing although every order succeeds. */
void schedule_note_success(struct schedule *schedule, const struct issued *issued, int64_t now_ms,
                           uint64_t random) {
    int64_t lifetime_ms = issued->expires_ms - issued->starts_ms;
    bool too_soon = schedule->obtained_ms && now_ms - schedule->obtained_ms < lifetime_ms / 10;
    *schedule = (struct schedule){
        .attempts = too_soon ? schedule->attempts : 0,
        .attempted_ms = schedule->attempted_ms,
        .next_order_ms = too_soon ? schedule->next_order_ms : 0,
        .obtained_ms = now_ms,
        .renew_ms = issued->starts_ms + lifetime_ms * 2 / 3 +
                    (int64_t)(random % (uint64_t)(lifetime_ms / JITTER_DIVISOR + 1)),
    };
}

void schedule_note_reload(struct schedule *schedule, int64_t unit_ms) {
    if (schedule->failures > 0)
        schedule->next_order_ms =
            MIN(schedule->next_order_ms, schedule->attempted_ms + BACK_OFF_AFTER_RELOAD * unit_ms);
}

/* RFC 9773, 4.2. The time is drawn once for each window; drawing at every check would favour its start. */
void schedule_note_window(struct schedule *schedule, const struct issued *issued,
                          const struct acme_window *window, int64_t retry_after_ms, int64_t unit_ms,
                          int64_t now_ms, uint64_t random) {
    int64_t wait_ms = retry_after_ms > 0 ? retry_after_ms : WINDOW_RETRY * unit_ms;
    schedule->next_window_ms = now_ms + MAX(MIN(wait_ms, WINDOW_WAIT_MAX * unit_ms), unit_ms);
    if (!window ||
        (window->start_ms == schedule->window_start_ms && window->end_ms == schedule->window_end_ms))
        return;
    schedule->window_start_ms = window->start_ms;
    schedule->window_end_ms = window->end_ms;
    int64_t drawn_ms = window->start_ms + (int64_t)(random % (uint64_t)(window->end_ms - window->start_ms));
    int64_t latest_ms = issued->expires_ms - (issued->expires_ms - issued->starts_ms) / 10;
    schedule->renew_ms = MIN(drawn_ms, latest_ms); /* no advice may let the certificate expire */
}
