/* Heartbeats, and the decision that a silent peer is gone. */
#include <netinet/tcp.h>

#include "common/base/clock.h"
#include "common/link/internal.h"

enum {
    BEATS_PER_SECOND = 1000 / BEAT_MS,
    SUSPECT_AFTER_BEATS = 1 * BEATS_PER_SECOND,
    DEAD_AFTER_BEATS = 2 * BEATS_PER_SECOND,
    /* The side that dialled decides on failover; the other only has to clean up. */
    ABANDONED_AFTER_BEATS = 15 * BEATS_PER_SECOND,
    PAUSED_GAGENT_BEATS = GAGENT_PAUSE_MAX_MS / BEAT_MS,
    UNAUTHENTICATED_BEATS = 5 * BEATS_PER_SECOND,
    RETIRED_UNUSED_BEATS = 1 * BEATS_PER_SECOND,
    ROUND_TRIP_MAX_US = 1000 * 1000,
    TRIM_EVERY_MS = 2000,
};

static void report_peer_change(struct link *link) {
    if (link->watcher)
        link->watcher(link->watcher_context, link, NULL);
    if (link->host->handler->on_peer_change)
        link->host->handler->on_peer_change(link->host->context, &link->channel);
}

void heartbeat_send(struct link *link) {
    const struct link_self *self = link->host->self;
    uint64_t now_us = clock_monotonic_us();
    struct msg_heartbeat heartbeat = {
        .duty = self->duty,
        .busy_permille = self->busy_permille,
        .carrying = self->carrying,
        .backends_down = self->backends_down,
        .features = FEATURES_OWN,
        .link_id = link->id,
        .clock_us = now_us,
        .echo_us = link->peer_clock_us ? link->peer_clock_us + (now_us - link->peer_clock_at_us) : 0,
    };
    msg_heartbeat_send(&link->channel, &heartbeat, NO_PAYLOAD);
}

/* A sample that is too long may only show a queue or a stall, so the estimate falls at once and rises slowly.
 */
static void measure_round_trip(struct link *link, const struct msg_heartbeat *heartbeat) {
    uint64_t now_us = clock_monotonic_us();
    bool first = link->peer_clock_us == 0 && heartbeat->clock_us != 0;
    link->peer_clock_us = heartbeat->clock_us;
    link->peer_clock_at_us = now_us;
    if (first) /* so that the peer need not wait a beat for its first sample */
        heartbeat_send(link);
    if (heartbeat->echo_us == 0 || heartbeat->echo_us >= now_us)
        return;
    uint32_t sample = (uint32_t)MIN(now_us - heartbeat->echo_us, ROUND_TRIP_MAX_US);
    uint32_t *estimate = &link->channel.peer.round_trip_us;
    *estimate = *estimate == 0 || sample < *estimate ? sample : *estimate + (sample - *estimate) / 16;
}

bool heartbeat_on_frame(struct link *link, const struct frame *frame) {
    struct msg_heartbeat heartbeat;
    if (!msg_heartbeat_decode(frame->fields, &heartbeat))
        return false;
    if (link->main) {
        bulk_link_on_heartbeat(link);
        return true;
    }
    measure_round_trip(link, &heartbeat);
    link->peer_link_id = heartbeat.link_id;
    struct peer *peer = &link->channel.peer;
    bool changed = peer->duty != heartbeat.duty;
    peer->duty = heartbeat.duty;
    peer->features = heartbeat.features;
    peer->busy_permille = MIN(heartbeat.busy_permille, 1000);
    peer->carrying = heartbeat.carrying;
    peer->backends_down = heartbeat.backends_down;
    if (changed)
        report_peer_change(link);
    return true;
}

void heartbeat_note_input(struct link *link) {
    link->silent_beats = link->excused_beats = 0;
    if (link->channel.peer.suspect) {
        link->channel.peer.suspect = false;
        report_peer_change(link);
    }
}

/* If the peer's kernel acknowledges what we send, its process still exists and is only paused. */
static bool peer_machine_answers(const struct link *link) {
    struct tcp_info info;
    return link->address.any.sa_family == AF_UNIX ||
           (getsockopt(link->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }) == 0 &&
            info.tcpi_retransmits == 0);
}

static bool silent_too_long(const struct link *link) {
    const struct channel *channel = &link->channel;
    unsigned silent = link->silent_beats;
    if (link->state == LINK_CONNECTING)
        return silent > DEAD_AFTER_BEATS;
    /* A busy peer takes its handshakes in turn. To give up and dial again would only add to its work. */
    if (link->state != LINK_OPEN)
        return silent > (channel->dialled ? ABANDONED_AFTER_BEATS : UNAUTHENTICATED_BEATS);
    if (link->bulk_of != 0 && channel->dialled) /* its main link decides on failover */
        return silent > ABANDONED_AFTER_BEATS;
    /* After an outage on our side the links recover one by one, as TCP retransmits after ever longer pauses.
     */
    if (channel->dialled && !channel->peer.upgrade_peer)
        return silent > MIN(DEAD_AFTER_BEATS + 2 * link->excused_beats, ABANDONED_AFTER_BEATS);
    return silent > ABANDONED_AFTER_BEATS &&
           (channel->peer.role != ROLE_GAGENT || silent > PAUSED_GAGENT_BEATS || !peer_machine_answers(link));
}

void heartbeat_on_timer(struct timer *timer) {
    struct link *link = CONTAINER_OF(timer, struct link, beat);
    struct channel *channel = &link->channel;
    struct scheduler *scheduler = &link->host->loop->scheduler;
    timer_repeat(scheduler, timer, BEAT_MS);
    renewal_check(link);
    link->silent_beats++;
    if (channel->indispensable)
        link->excused_beats = link->silent_beats;
    if (silent_too_long(link)) {
        link->given_up = true;
        link_fail(link, "no answer for %u ms", (link->silent_beats - 1) * BEAT_MS);
    }
    if (link->state != LINK_OPEN)
        return;
    heartbeat_send(link);
    if (link->bulk_of != 0)
        return;
    bulk_link_on_beat(link);
    if (link->silent_beats > SUSPECT_AFTER_BEATS && !channel->peer.suspect) {
        channel->peer.suspect = true;
        report_peer_change(link);
    }
    if (scheduler->now_ms % TRIM_EVERY_MS < BEAT_MS)
        shared_ring_trim(link);
    link->unused_beats = channel->retired && channel->streams == 0 ? link->unused_beats + 1 : 0;
    if (link->unused_beats > RETIRED_UNUSED_BEATS)
        link_fail(link, "it is retired");
}
