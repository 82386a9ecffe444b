#include "common/wire/window.h"

#include "common/base/metrics.h"

enum { PERIOD_MIN_MS = 100, ROUND_TRIPS_PER_PERIOD = 4 };
#define CREDIT_STEP_MIN (WINDOW_MIN / 2)
#define BYTES_PER_US_OF_ROUND_TRIP 512 /* enough for 4 Gbit/s */

DEFINE_GAUGE(growth_bytes, "cssl_window_growth_bytes", "",
             "Bytes by which the windows of fast streams exceed their minimum.")

static bool is_adaptive(const struct channel *channel) {
    return channel->peer.features & FEATURE_ADAPTIVE_WINDOWS;
}

static void set_size(struct window *window, struct windows *windows, uint32_t size) {
    int64_t growth = (int64_t)MAX(size, WINDOW_MIN) - (int64_t)MAX(window->size, WINDOW_MIN);
    window->size = size;
    window->peak = MAX((uint32_t)window->peak, size) & INT32_MAX;
    if (!window->adaptive || growth == 0)
        return;
    windows->total->granted += (uint64_t)growth;
    metric_add(&growth_bytes, growth);
    if (size > WINDOW_MIN && !list_linked(&window->grown))
        list_append(&windows->grown, &window->grown);
    else if (size <= WINDOW_MIN)
        list_remove(&window->grown);
}

void window_start(struct window *window, struct windows *windows, const struct channel *channel) {
    window_stop(window, windows);
    window->adaptive = is_adaptive(channel);
    set_size(window, windows, window->adaptive ? WINDOW_MIN : WINDOW);
}

void window_resume(struct window *window, struct windows *windows, uint32_t size, uint32_t peak) {
    window_stop(window, windows);
    window->adaptive = true;
    window->peak = MIN(peak, WINDOW_MAX) & INT32_MAX;
    set_size(window, windows, MIN(MAX(size, WINDOW_MIN), WINDOW_MAX));
}

void window_stop(struct window *window, struct windows *windows) {
    set_size(window, windows, 0);
    *window = (struct window){ .peak = window->peak }; /* what it let in may still be held */
}

static bool credit_is_due(const struct window *window) {
    return window->owed >= (int32_t)MAX(window->size / 4, CREDIT_STEP_MIN);
}

bool window_count(struct window *window, size_t len) {
    window->owed += (int32_t)len;
    window->drained = (uint32_t)MIN(window->drained + len, INT32_MAX);
    return credit_is_due(window);
}

/* Over several round trips, a stream that only its window holds back drains more than that window. */
static size_t drained_lately(struct window *window, const struct channel *channel, uint64_t now_ms) {
    uint32_t period_ms = MAX(ROUND_TRIPS_PER_PERIOD * channel->peer.round_trip_us / 1000, PERIOD_MIN_MS);
    uint32_t age_ms = (uint32_t)now_ms - window->period_start_ms;
    if (age_ms >= period_ms) {
        window->drained_before = (uint32_t)((uint64_t)window->drained * period_ms / age_ms);
        window->drained = 0;
        window->period_start_ms = (uint32_t)now_ms;
    }
    return (size_t)window->drained + window->drained_before;
}

static uint32_t next_size(struct window *window, const struct windows *windows, const struct channel *channel,
                          size_t backlog, uint64_t now_ms) {
    if (!window->adaptive || !is_adaptive(channel)) /* the peer may have been rolled back since */
        return WINDOW;
    size_t drained = drained_lately(window, channel, now_ms);
    size_t wanted = WINDOW_MIN + drained - MIN(drained, backlog);
    /* Whole steps spare small requests any resizing, and all streams a change for each jitter of the link. */
    size_t useful =
        WINDOW + (size_t)channel->peer.round_trip_us * BYTES_PER_US_OF_ROUND_TRIP / WINDOW * WINDOW;
    size_t affordable = window->size + buffer_total_spare_credit(windows->total);
    return (uint32_t)(MIN(MIN(wanted, affordable), MIN(useful, WINDOW_MAX)) / WINDOW_MIN * WINDOW_MIN);
}

void window_update(struct window *window, struct windows *windows, struct channel *channel, uint64_t stream,
                   size_t backlog, uint64_t now_ms) {
    uint32_t size = next_size(window, windows, channel, backlog, now_ms);
    window->owed += (int32_t)size - (int32_t)window->size;
    set_size(window, windows, size);
    if (credit_is_due(window))
        msg_credit_send(channel, &(struct msg_credit){ stream, (uint32_t)window->owed }, NO_PAYLOAD);
    else if (window->owed < 0 && is_adaptive(channel))
        msg_revoke_credit_send(channel, &(struct msg_revoke_credit){ stream, (uint32_t)-window->owed },
                               NO_PAYLOAD);
    else
        return;
    window->owed = 0;
}
