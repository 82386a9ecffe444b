/* The worker's state for one handshake, from the GAgent's handshake_begin to its success or failure. */
#pragma once

#include "common/base/idmap.h"
#include "hagent/stats.h"
#include "hagent/worker.h"

struct gagent_peer {
    struct list node;
    struct hagent_worker *core;
    struct channel *channel;
    struct idmap handshakes;
};

struct handshake_context {
    struct handshake handshake; /* while in_progress, only the thread that runs the step may use it */
    struct gagent_peer *gagent; /* NULL once the handshake is over, though a step may still be running */
    struct idmap_node by_stream;
    struct list node; /* in one of the worker's lists, unless it is in_progress */
    struct timer deadline;
    struct buffer arrived; /* the records that came since the last step began */
    struct ip_port client;
    uint64_t began_at_us, ready_at_us;
    uint32_t timeout_ms, received;
    uint16_t version; /* 0 until the hello is answered */
    bool http, in_progress, in_hello_queue, input_ended, input_overflowed;
};

static inline struct handshake_context *handshake_context_of(struct list *node) {
    return CONTAINER_OF(node, struct handshake_context, node);
}

static inline uint64_t hagent_worker_now_us(const struct hagent_worker *core) {
    return core->now_us ? core->now_us() : core->scheduler->now_ms * 1000;
}

void handshake_context_begin(struct gagent_peer *gagent, const struct msg_handshake_begin *begin,
                             struct bytes records);
/* Each of the following may free the handshake. */
void handshake_context_receive(struct handshake_context *ctx, struct bytes records, bool last);
/* The GAgent has forgotten the stream, and needs no answer. */
void handshake_context_abandon(struct handshake_context *ctx, const char *reason);
/* For a reason of our own. If the client has had no answer yet, the GAgent may try another HAgent. */
void handshake_context_refuse(struct handshake_context *ctx, const char *reason);
