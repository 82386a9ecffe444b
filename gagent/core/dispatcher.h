/* One worker's share of the GAgent: its flows, and its links to HAgents and DAgents. */
#pragma once

#include <pthread.h>

#include "common/base/token_bucket.h"
#include "common/config/config.h"
#include "common/keeper/slots.h"
#include "common/tls/record.h"
#include "gagent/core/flow.h"

#define CLIENT_READ_MAX (256 * KIB)

struct peer_link { /* a channel to an HAgent or a DAgent, and the flows on it */
    struct list node;
    struct channel *channel; /* its `streams` counts the flows */
    struct list flows;
    struct blocked_streams blocked;
    uint64_t bit;                    /* for a flow's `tried`; all links to one process share it */
    bool primary;                    /* of the links to one process, the one that carries leases */
    bool reattached_all;             /* every flow that waited for this link has had its turn */
    struct buffer released, renewed; /* session IDs not yet sent */
};

struct dispatcher_settings {
    enum agent_balance balance;
    uint32_t session_lease;
    uint32_t handshake_rate; /* this limit and the next are the whole process's */
    uint64_t buffered_max;
    bool draining;
};

struct shared_limits { /* what all workers of a process draw on */
    struct buffer_total buffers;
    pthread_mutex_t lock; /* for `handshakes` */
    struct token_bucket handshakes;
};

#define SHARED_LIMITS_INIT ((struct shared_limits){ .lock = PTHREAD_MUTEX_INITIALIZER })

enum { LOST_DAGENTS_MAX = 16 };

struct dispatcher {
    struct scheduler *scheduler;
    struct dispatcher_settings settings;
    struct slots *slots; /* set by the shell, or NULL without a keeper */
    struct idmap flows;
    uint64_t next_number;
    struct list links[AGENT_ROLE_COUNT];
    unsigned links_made;
    _Atomic bool can_serve; /* it has an HAgent and a DAgent; any thread may read this */
    struct list listeners, waiting, gone;
    struct shared_limits *limits, own_limits; /* its own until dispatcher_share_limits */
    struct buffer_account output;             /* of all flows */
    struct windows windows;
    struct lost_dagent { /* whose last link has ended unexpectedly, and which may yet return */
        uint64_t name_hash, until_ms;
    } lost[LOST_DAGENTS_MAX];
    uint64_t hellos_wait_until_ms;
    uint32_t unanswered_hellos;    /* the flows in FLOW_HELLO_SENT */
    struct deferred *after_hagent; /* optional: it runs at the end of a turn in which an HAgent has spoken */
    struct timer tick, redial_wait;
    struct deferred reap, reconsider, resume;
    uint8_t scratch[RECORD_MAX + CLIENT_READ_MAX];
};

/* The context of its callbacks is the dispatcher. */
extern const struct channel_handler dispatcher_channels;

/* `first_number` is random, so that no two workers or processes number a flow alike. NULL without memory. */
struct dispatcher *dispatcher_new(struct scheduler *scheduler, const struct dispatcher_settings *settings,
                                  uint64_t first_number);
/* Before it has a flow, and before any worker runs. */
void dispatcher_share_limits(struct dispatcher *dispatcher, struct shared_limits *limits);
void dispatcher_free(struct dispatcher *dispatcher); /* once its channels have closed */

/* The listener of that name, made if need be; the caller sets its timeouts, and later leaves it. NULL without
 * memory. */
struct listener_settings *dispatcher_listener(struct dispatcher *dispatcher, struct bytes name);
void listener_settings_unref(struct listener_settings *listener);

static inline uint32_t listener_name_hash(const char *name) {
    return (uint32_t)hash_bytes(bytes_of_text(name), 0);
}

/* Whether it has an agent of that role for a new connection. */
bool dispatcher_has(const struct dispatcher *dispatcher, enum role role);
void dispatcher_cut_all(struct dispatcher *dispatcher, const char *why);
/* Cuts every flow whose keys the node has held. `roles` is an enum role_set. */
void dispatcher_revoke(struct dispatcher *dispatcher, uint64_t name_hash, unsigned roles);

/* Takes in a flow whose members a predecessor has supplied, over `channel` if it has an agent. The flow does
 * nothing until the end of the first turn. */
void flow_resume(struct flow *flow, struct channel *channel);
