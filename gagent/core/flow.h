/* A flow: one client connection at the GAgent, from its accept to its close. It knows no socket or clock. */
#pragma once

#include "common/base/idmap.h"
#include "common/base/scheduler.h"
#include "common/wire/messages.h"

/* The numbers of these three enums pass to a successor in an upgrade. */
enum flow_phase {
    PHASE_PROXY,     /* waits for a PROXY header */
    PHASE_HELLO,     /* waits for the first record */
    PHASE_HANDSHAKE, /* at an HAgent */
    PHASE_WAITING,   /* has a session, and no DAgent */
    PHASE_DATA,      /* attached at a DAgent */
    PHASE_CLOSING,   /* sends what is left, then waits for the client's FIN */
    PHASE_GONE,      /* to be freed at the end of the turn */
    PHASE_COUNT,
};

enum flow_input { CLIENT_SENDING, CLIENT_ENDED, CLIENT_GONE };

enum flow_flag {
    FLOW_ANSWERED = 1 << 0, /* an HAgent has sent the client something */
    FLOW_TLS13 = 1 << 1,
    FLOW_HAS_SESSION = 1 << 2,         /* and so must release it */
    FLOW_MOVABLE = 1 << 3,             /* it speaks HTTP/1, and so comes to rest */
    FLOW_CONFIRMED = 1 << 4,           /* its DAgent has the session, so no miss can follow */
    FLOW_OUTPUT_SINCE_CURSOR = 1 << 5, /* the client has been sent a record beyond the cursor */
    FLOW_DETACHING = 1 << 6,           /* a DETACH awaits its answer, and input is held */
    FLOW_ASKED_TO_LEAVE = 1 << 7,
    FLOW_ASKED_TO_CLOSE = 1 << 8,
    FLOW_TOLD_ENDED = 1 << 9, /* its agent knows of CLIENT_ENDED */
    FLOW_TOLD_GONE = 1 << 10,
    FLOW_WRITE_FAILED = 1 << 11, /* writing to the client has failed */
    FLOW_FIN_DUE = 1 << 12,      /* behind the output */
    FLOW_FIN_SENT = 1 << 13,
    FLOW_RESET_DUE = 1 << 14,
};

struct listener_settings { /* what flows need of their listener; it outlives a reload that removes the
                              listener */
    struct list node;
    char name[NODE_NAME_SIZE];
    uint32_t handshake_timeout, idle_timeout, stream_timeout;
    uint32_t users;
};

struct flow {
    struct idmap_node by_number; /* the key is the stream's number, and names the connection in all logs */
    struct dispatcher *dispatcher;
    struct listener_settings *listener;
    struct ip_port client, local;
    uint8_t phase, input; /* enum flow_phase, enum flow_input */
    uint8_t attach_kind;
    uint32_t flags;
    struct timer timer;
    uint64_t active_ms; /* when a byte last moved, or the phase began */

    struct peer_link *link; /* its HAgent or DAgent, or NULL */
    struct list on_link;    /* in that link's flows, or among the dispatcher's waiting or gone */
    struct list blocked;    /* waits for its link's channel to drain */
    uint64_t tried;         /* a bit for each link that could not serve it */

    /* From the client. `kept` holds whole records: those sent to an agent since the cursor, so that another
     * can be given them again, and then those not yet sent. The three counts are as in the cursor. */
    struct buffer partial, kept;
    uint32_t kept_sent; /* bytes */
    int32_t credit;
    uint64_t kept_from, sent_until;
    uint64_t seen_until; /* so far a DAgent that was lost may have read */

    /* To the client. */
    struct buffer output;
    struct list stalled; /* in the dispatcher's list while there is output, the longest stalled first */
    uint32_t credit_owed;

    uint32_t epoch;
    struct session_id id;
    struct tls_cursor cursor; /* where the session was last at rest */
    struct buffer replicas;   /* as in handshake_done */
    uint64_t hagent;          /* the hash of its name */
    uint64_t successor;       /* the DAgent's instance at which a relay is to go on */
};

static inline bool flow_has(const struct flow *flow, unsigned flags) {
    return (flow->flags & flags) != 0;
}

/* The shell's calls. `flow` is zeroed memory, which comes back through client_close, even if this fails. */
MUST_CHECK bool flow_init(struct flow *flow, struct dispatcher *dispatcher,
                          struct listener_settings *listener, uint64_t number);
void flow_begin(struct flow *flow, bool expect_proxy_header);

struct input_room {
    uint8_t *at;
    size_t len;
    uint8_t *start; /* of the partial record that was put in front */
    bool in_channel;
};

/* Where the next read goes: straight into a link's queue, if it can. No room means that it must not read now.
 * Nothing else may happen between this and flow_on_input. */
struct input_room flow_input_room(struct flow *flow);
void flow_on_input(struct flow *flow, const struct input_room *room, size_t len);
void flow_on_input_end(struct flow *flow, bool by_fin);
void flow_on_writable(struct flow *flow);

/* Ends it now, with a reset. */
void flow_cut(struct flow *flow, const char *why);
/* Sends whatever can be sent, to the agent and to the client, and says what to wait for. */
void flow_advance(struct flow *flow);
/* Sets its timer by its phase. */
void flow_arm(struct flow *flow);
