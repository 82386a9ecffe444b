/* Inside the handshaker: one stream's stay, from its handshake_begin to its one way out. */
#pragma once

#include "common/base/idmap.h"
#include "hagent/stats.h"
#include "hagent/worker.h"

struct gagent_peer {
    struct list node;
    struct handshaker *handshaker;
    struct channel *channel;
    struct idmap visits;
};

struct visit {
    struct handshake handshake; /* the borrower's while it is lent */
    struct gagent_peer *gagent; /* NULL once the visit is over, though it may still be lent */
    struct idmap_node by_stream;
    struct list node; /* in one of the handshaker's lists, unless it is lent */
    struct timer deadline;
    struct buffer arrived; /* since it was last lent */
    struct ip_port client;
    uint64_t began_at_us, ready_at_us;
    uint32_t timeout_ms, received;
    uint16_t version; /* 0 until the hello is answered */
    bool http, lent, in_hello_queue, input_ended, input_overflowed;
};

static inline struct visit *visit_of(struct list *node) {
    return CONTAINER_OF(node, struct visit, node);
}

static inline uint64_t handshaker_now_us(const struct handshaker *handshaker) {
    return handshaker->now_us ? handshaker->now_us() : handshaker->agenda->now_ms * 1000;
}

void visit_begin(struct gagent_peer *gagent, const struct msg_handshake_begin *begin, struct bytes records);
/* Each of the rest may free the visit. */
void visit_receive(struct visit *visit, struct bytes records, bool last);
/* The GAgent has forgotten the stream, and needs no answer. */
void visit_abandon(struct visit *visit, const char *reason);
/* For a reason of our own. If the client has had no answer yet, the GAgent may try another HAgent. */
void visit_turn_away(struct visit *visit, const char *reason);
