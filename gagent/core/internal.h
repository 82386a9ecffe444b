/* What the files of the GAgent's core ask of each other. */
#pragma once

#include "common/base/log.h"
#include "common/base/metrics.h"
#include "common/tls/record_layer.h"
#include "gagent/core/client.h"
#include "gagent/core/dispatcher.h"

#define KEPT_MAX (64 * KIB) /* of an HTTP/1 client's records, for a replay */

static inline uint64_t flow_number(const struct flow *flow) {
    return flow->by_number.key;
}

static inline uint64_t flow_now_ms(const struct flow *flow) {
    return flow->dispatcher->scheduler->now_ms;
}

/* A time that all workers agree on. */
static inline uint64_t dispatcher_shared_ms(const struct dispatcher *dispatcher) {
    return dispatcher->scheduler->now_ms + dispatcher->scheduler->phase_ms;
}

/* The process's total, under the present settings. */
static inline struct buffer_total *dispatcher_buffers(const struct dispatcher *dispatcher) {
    struct buffer_total *total = &dispatcher->limits->buffers;
    if (total->max != dispatcher->settings.buffered_max)
        total->max = dispatcher->settings.buffered_max;
    return total;
}

/* Where the next frame for its DAgent goes, which has a payload of `len` bytes. */
static inline struct channel *flow_channel(struct flow *flow, size_t len) {
    return stream_path_channel(&flow->path, flow->link->channel, len, flow_now_ms(flow));
}

/* Whether its DAgent has a stream for it on its link, or is about to. */
static inline bool flow_has_stream(const struct flow *flow) {
    return flow->link && flow_has_session(flow);
}

/* For an attach, once the window has started. */
static inline uint32_t flow_backlog(const struct flow *flow) {
    return (uint32_t)(buffer_len(&flow->output) + WINDOW - flow->window.size);
}

static inline struct bytes flow_unsent(const struct flow *flow) {
    return bytes_after(buffer_bytes(&flow->kept), flow->kept_sent);
}

/* As far as the GAgent can tell: nothing has gone either way since the cursor. */
static inline bool flow_at_rest(const struct flow *flow) {
    return flow->protocol != PROTOCOL_OPAQUE && flow->cursor_state == CURSOR_AT_REST &&
           flow->sent_until == flow->cursor.read.count;
}

static inline bool flow_cursor_is_stale(const struct flow *flow) {
    return flow->cursor_state == CURSOR_STALE || flow->cursor_state == CURSOR_BASE_LOST;
}

static inline bool flow_lost_input(const struct flow *flow) {
    return flow->kept_from > flow->cursor.read.count;
}

/* Whether a DAgent of release 0.1.0, which knows only cursors, could not go on with it. */
static inline bool flow_needs_checkpoints(const struct flow *flow) {
    return flow->cursor_state == CURSOR_CHECKPOINT || flow->base.len > 0;
}

static inline struct bytes sealed_part_bytes(struct sealed_part part) {
    return bytes_of(part.at, part.len);
}

/* state.c: a transition that is not allowed is a bug, and cuts the flow. */
void flow_set_state(struct flow *flow, enum flow_state to);

/* flow.c */
/* Leaves its agent, and closes once `last_bytes` and the output before them are sent. */
void flow_close(struct flow *flow, struct bytes last_bytes);
void flow_finish(struct flow *flow);
/* While the GAgent drains: closes it as soon as that fails no request. */
void flow_drain(struct flow *flow);
void flows_reap(struct deferred *deferred);

/* input.c */
enum destination { REFUSE, HOLD, TO_HAGENT, TO_DAGENT };

struct run { /* of records that go the same way */
    struct bytes records;
    uint32_t count;
    bool refused; /* the record behind it is out of place */
};

/* The longest run at the front of `records` that goes to `destination`, and starts within `budget` bytes. */
struct run dispatch_run(const struct flow *flow, struct bytes records, enum destination destination,
                        size_t budget);
bool flow_wants_input(const struct flow *flow);
/* Drops what was not yet sent, and treats the client as gone. */
/* Like flow_reject_input, but the client is sent that fatal alert where an agent can seal it. */
void flow_reject_record(struct flow *flow, enum tls_alert alert, const char *why);
void flow_reject_input(struct flow *flow, const char *why);

/* output.c */
void output_send(struct flow *flow, struct bytes records, bool more);
/* Has a FIN follow the output. */
void output_end(struct flow *flow);
void output_drop(struct flow *flow);
/* Counts output that a predecessor has left. */
void output_resume(struct flow *flow);
/* Shrinks the windows of flows that have slowed down, and enforces max_buffered. */
void output_review(struct dispatcher *dispatcher);

/* handshake.c */
/* Links that a handshake needs are about to return, so for a moment hellos wait instead of being refused. */
void handshake_expect_links(struct dispatcher *dispatcher);
void handshake_start(struct flow *flow);
void handshake_forward(struct flow *flow);
bool handshake_on_frame(struct dispatcher *dispatcher, struct peer_link *link, const struct frame *frame);
void handshake_on_link_lost(struct flow *flow);

/* stream.c */
void stream_forward(struct flow *flow);
/* Accounts for records that were read straight into the channel. */
void stream_sent_directly(struct flow *flow, struct channel *channel, struct run run);
bool stream_may_send(const struct flow *flow);
void stream_request(struct flow *flow, enum request_kind kind);
void stream_ask_to_close(struct flow *flow);
bool stream_on_frame(struct dispatcher *dispatcher, struct peer_link *link, const struct frame *frame);

/* checkpoint.c. `base` is NULL if the flow's base stays as it is. */
/* Takes a cursor from the DAgent. False, and the flow is cut, if the cursor cannot be true. */
bool checkpoint_take(struct flow *flow, const struct tls_cursor *cursor, enum flow_cursor kind,
                     const struct bytes *base, struct bytes state);
bool checkpoint_store(struct flow *flow, const struct bytes *base,
                      struct bytes state); /* false without memory */
/* Whether max_buffered lets the flow hold so much. */
bool checkpoint_fits(const struct flow *flow, size_t base_len, size_t state_len, size_t kept_len);
void checkpoint_account(struct flow *flow);

/* move.c */
void move_attach(struct flow *flow);
void move_on_answer(struct flow *flow, const struct msg_answer *answer);
/* Notes what the network may have seen on the flow's link, which has ended. */
void move_note_loss(struct flow *flow, const struct channel *channel);
bool move_can_fail_over(const struct flow *flow);
/* Gives up its stream for good: attaches it anew at its cursor, or cuts it. */
void move_fail_over(struct flow *flow);
/* If its DAgent wants no work, asks to leave. */
void move_if_unfit(struct flow *flow);
void move_review_links(struct dispatcher *dispatcher);
void move_rebalance(struct dispatcher *dispatcher);

/* reattach.c */
/* Whether that DAgent would keep its streams, and answer again, if the channel ended. */
bool reattach_is_possible(const struct channel *channel);
void reattach_on_link_lost(struct flow *flow, const struct channel *channel);
/* For an unlinked flow that is in no list: attaches it again, fails it over, or lets it wait. */
void reattach_try(struct flow *flow);
bool reattach_on_frame(struct flow *flow, const struct frame *frame);
void reattach_on_unreachable(struct dispatcher *dispatcher, uint64_t name_hash);
/* Once all unlinked flows have been tried: tells the DAgents on new links that no more will come. */
void reattach_end_rounds(struct dispatcher *dispatcher);

/* slot.c: a read, a write or a change of state marks the slot busy, and flow_advance ends with this. */
void flow_slot_save(struct flow *flow);

/* peer_link.c */
enum fitness { FIT, FIT_IN_RESERVE, FIT_SUSPECT, FIT_LEAVING, UNFIT };
enum fitness peer_link_fitness(const struct peer_link *link);
/* Whether its peer has the session, has not refused it, and understands its checkpoint. */
bool peer_link_can_take(const struct peer_link *link, const struct flow *flow);
/* Whether another DAgent could take the flow, and reaches more of its listener's backends, none less. So a
 * backend that is down everywhere counts against no DAgent. */
bool peer_link_lacks_backends(const struct peer_link *link, const struct flow *flow);
/* The best link of that role for the flow that is at least as fit as `worst`, or NULL. */
struct peer_link *peer_link_choose(struct flow *flow, enum role role, enum fitness worst);
/* Whether some DAgent lacks FEATURE_CHECKPOINTS, and no other but the flow's own could take it. */
bool peer_link_only_old_left(const struct flow *flow);
bool peer_link_exists(const struct flow *flow, enum role role, enum fitness worst);
struct peer_link *peer_link_to_instance(const struct dispatcher *dispatcher, uint64_t instance);
/* The instance that has replaced the link's peer and is linked, or 0. */
uint64_t peer_link_successor(const struct dispatcher *dispatcher, const struct peer_link *link);
/* Whether a DAgent that could take the flow has been replaced, and its successor is not linked yet. */
bool peer_link_successor_due(const struct flow *flow);
/* The bits of the DAgents that are not among `pushed_to`, which is as in handshake_done. */
uint64_t peer_links_lacking(const struct dispatcher *dispatcher, struct bytes pushed_to);
void peer_link_note_loss(struct dispatcher *dispatcher, const struct channel *channel);
/* Whether a replica of the flow's session has lately lost its links, and has none again yet. */
bool peer_link_may_return(const struct flow *flow);
void peer_link_take(struct peer_link *link, struct flow *flow);
void peer_link_leave(struct flow *flow);
/* The flow of that number, if it is on this link. */
struct flow *peer_link_flow(const struct dispatcher *dispatcher, const struct peer_link *link,
                            uint64_t number);

/* leases.c */
void lease_release(struct dispatcher *dispatcher, struct session_id id, struct bytes replicas);
void lease_renew(struct flow *flow);
void leases_flush(struct dispatcher *dispatcher);
