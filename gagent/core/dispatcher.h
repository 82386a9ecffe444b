/* One worker's share of the GAgent: its flows, and its links to HAgents and DAgents. */
#pragma once

#include "common/config/config.h"
#include "common/tls/record.h"
#include "gagent/core/flow.h"

#define CLIENT_READ_MAX (256 * KIB)

struct peer_link { /* a channel to an HAgent or a DAgent, and the flows on it */
    struct list node;
    struct channel *channel; /* its `streams` counts the flows */
    struct list flows, blocked;
    uint64_t bit;                    /* for a flow's `tried` */
    bool primary;                    /* of the links to one process, the one that carries leases */
    struct buffer released, renewed; /* session IDs not yet sent */
};

struct dispatcher_settings {
    enum agent_balance balance;
    uint32_t session_lease;
    uint32_t handshake_rate; /* this worker's share of the limits */
    uint64_t buffered_max;
    bool draining;
};

struct dispatcher {
    struct scheduler *scheduler;
    struct dispatcher_settings settings;
    struct idmap flows;
    uint64_t next_number;
    struct list links[AGENT_ROLE_COUNT];
    unsigned links_made;
    _Atomic bool can_serve; /* it has an HAgent and a DAgent; any thread may read this */
    struct list listeners, waiting, stalled, gone;
    uint64_t buffered;          /* the sum of all flows' output */
    uint64_t checkpointed;      /* and of what they hold for failover; see checkpoint.c */
    uint64_t handshake_permits; /* in thousandths */
    uint64_t permits_at_ms;
    struct timer tick;
    struct deferred reap, reconsider, resume;
    uint8_t scratch[RECORD_MAX + CLIENT_READ_MAX];
};

/* The context of its callbacks is the dispatcher. */
extern const struct channel_handler dispatcher_channels;

/* `first_number` is random, so that no two workers or processes number a flow alike. NULL without memory. */
struct dispatcher *dispatcher_new(struct scheduler *scheduler, const struct dispatcher_settings *settings,
                                  uint64_t first_number);
void dispatcher_free(struct dispatcher *dispatcher); /* once its channels have closed */

/* The listener of that name, made if need be; the caller sets its timeouts, and later leaves it. NULL without
 * memory. */
struct listener_settings *dispatcher_listener(struct dispatcher *dispatcher, struct bytes name);
void listener_settings_unref(struct listener_settings *listener);

/* Whether it has an agent of that role for a new connection. */
bool dispatcher_has(const struct dispatcher *dispatcher, enum role role);
void dispatcher_cut_all(struct dispatcher *dispatcher, const char *why);
/* Cuts every flow whose keys the node has held. `roles` is an enum role_set. */
void dispatcher_revoke(struct dispatcher *dispatcher, uint64_t name_hash, unsigned roles);

/* Takes in a flow whose members a predecessor has supplied, over `channel` if it has an agent. The flow does
 * nothing until the end of the first turn. */
void flow_resume(struct flow *flow, struct channel *channel);
