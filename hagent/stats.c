#include "hagent/stats.h"

#include <stdatomic.h>

#include "common/base/metrics.h"
#include "common/tls/state.h"

#define DEFINE_OUTCOME(variable, version, outcome)                                                       \
    DEFINE_COUNTER(variable, "cssl_handshakes_total", "version=\"" version "\",outcome=\"" outcome "\"", \
                   "Handshakes that have ended.")

DEFINE_OUTCOME(ok_13, "1.3", "ok")
DEFINE_OUTCOME(ok_12, "1.2", "ok")
DEFINE_OUTCOME(failed_13, "1.3", "failed")
DEFINE_OUTCOME(failed_12, "1.2", "failed")
DEFINE_OUTCOME(failed_early, "none", "failed")
DEFINE_OUTCOME(abandoned_13, "1.3", "abandoned")
DEFINE_OUTCOME(abandoned_12, "1.2", "abandoned")
DEFINE_OUTCOME(abandoned_early, "none", "abandoned")
DEFINE_OUTCOME(refused, "none", "refused")

DEFINE_COUNTER(resumptions, "cssl_handshakes_resumed_total", "", "Completed handshakes that used a ticket.")
DEFINE_GAUGE(open_now, "cssl_handshakes_open", "", "Handshakes that are queued or under way.")
DEFINE_GAUGE(queued_now, "cssl_handshake_queue", "", "Hellos that wait for their answer.")
DEFINE_HISTOGRAM(queue_delay, "cssl_handshake_queue_delay_seconds", "", "How long hellos waited for the CPU.")
DEFINE_HISTOGRAM(duration, "cssl_handshake_duration_seconds", "",
                 "From the hello to the push, for completed handshakes.")

static const struct {
    const struct metric *tls13, *tls12, *early;
} outcomes[OUTCOME_COUNT] = {
    [OUTCOME_OK] = { &ok_13, &ok_12, &ok_12 },
    [OUTCOME_FAILED] = { &failed_13, &failed_12, &failed_early },
    [OUTCOME_ABANDONED] = { &abandoned_13, &abandoned_12, &abandoned_early },
    [OUTCOME_REFUSED] = { &refused, &refused, &refused },
};

/* A drain waits for this. The gauge is a sum over threads, and so can be off while they count. */
static _Atomic int64_t open_count;

void handshake_stats_begin(void) {
    open_count++;
    metric_add(&open_now, 1);
}

void handshake_stats_end(enum handshake_outcome outcome, uint16_t version) {
    open_count--;
    metric_add(&open_now, -1);
    metric_add(version == TLS_VERSION_13   ? outcomes[outcome].tls13
               : version == TLS_VERSION_12 ? outcomes[outcome].tls12
                                           : outcomes[outcome].early,
               1);
}

void handshake_stats_completion(bool resumed, uint64_t duration_us) {
    if (resumed)
        metric_add(&resumptions, 1);
    metric_observe(&duration, duration_us);
}

void handshake_stats_queue(int change) {
    metric_add(&queued_now, change);
}

void handshake_stats_queue_delay(uint64_t delay_us) {
    metric_observe(&queue_delay, delay_us);
}

struct handshake_stats handshake_stats_read(void) {
    return (struct handshake_stats){
        .completed = metric_value(&ok_13) + metric_value(&ok_12),
        .resumed = metric_value(&resumptions),
        .failed = metric_value(&failed_13) + metric_value(&failed_12) + metric_value(&failed_early),
        .open = open_count,
        .queued = metric_value(&queued_now),
    };
}
