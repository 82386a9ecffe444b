/* A flow: one client connection at the GAgent, from its accept to its close. It knows no socket or clock. */
#pragma once

#include "common/base/idmap.h"
#include "common/base/scheduler.h"
#include "common/wire/bulk.h"
#include "common/wire/window.h"

enum flow_state { /* state.c has the transitions */
                  FLOW_NEW,
                  FLOW_PROXY_HEADER, /* waits for a PROXY header */
                  FLOW_HELLO,        /* waits for the first record */
                  FLOW_HELLO_SENT, /* an HAgent has the hello, and has not answered; another could still take
                                      it */
                  FLOW_HANDSHAKE,  /* the HAgent has answered the client */
                  FLOW_WAITING,    /* has a session, and no DAgent */
                  FLOW_ATTACHING,  /* is at a DAgent, which may yet say that it lacks the session */
                  FLOW_ATTACHED,
                  FLOW_UNLINKED,    /* its link has ended, and its DAgent may be keeping the stream */
                  FLOW_REATTACHING, /* has asked that DAgent to go on over a new link */
                  FLOW_CLOSING,     /* sends what is left, then waits for the client's FIN */
                  FLOW_GONE,        /* is freed at the end of the turn */
                  FLOW_STATE_COUNT,
};

/* The numbers pass to a successor in an upgrade. */
enum flow_input { CLIENT_SENDING, CLIENT_ENDED, CLIENT_GONE };

enum flow_output {
    OUTPUT_OPEN,
    OUTPUT_FIN_DUE, /* after the output that is queued */
    OUTPUT_FIN_SENT,
    OUTPUT_FAILED, /* a write has failed, so further output is dropped */
};

enum flow_protocol {
    PROTOCOL_OPAQUE, /* its state is in the DAgent alone, so it cannot fail over */
    PROTOCOL_HTTP1,
    PROTOCOL_HTTP2, /* only while every agent on its path knows checkpoints */
};

enum flow_cursor {                 /* the numbers pass to a successor in an upgrade */
                   CURSOR_AT_REST, /* no request was open at the cursor, and the client has been sent nothing
                                      since */
                   CURSOR_STALE,   /* the client has been sent a record beyond the cursor */
                   CURSOR_CHECKPOINT, /* requests were open at the cursor, and the checkpoint describes them
                                       */
                   CURSOR_BASE_LOST,  /* there was no room for the base, so the cursor stays stale until the
                                         next one */
};

enum flow_detach {
    DETACH_NONE,
    DETACH_DECLINED, /* the DAgent was busy; it is asked again when the session is next at rest */
    DETACH_PENDING,  /* the answer is awaited, and input is held back meanwhile */
};

struct listener_settings { /* what flows need of their listener; it outlives a reload that removes the
                              listener */
    struct list node;
    char name[NODE_NAME_SIZE];
    uint32_t name_hash; /* as listener_name_hash */
    uint32_t handshake_timeout, idle_timeout, stream_timeout;
    uint64_t backends; /* the backend_bit of each that its clients can be routed to */
    uint32_t users;
};

struct sealed_part { /* of a checkpoint */
    uint8_t *at;
    uint32_t len;
};

struct flow {
    struct idmap_node by_number; /* the key is the stream's number, and names the connection in all logs */
    struct dispatcher *dispatcher;
    struct listener_settings *listener;
    struct ip_port client, local;
    uint8_t state;          /* enum flow_state */
    uint8_t input;          /* enum flow_input */
    uint8_t input_reported; /* the same, as far as its agent has been told */
    uint8_t output_state;   /* enum flow_output */
    uint8_t protocol;       /* enum flow_protocol */
    uint8_t cursor_state;   /* enum flow_cursor */
    uint8_t detach;         /* enum flow_detach */
    uint8_t attach_kind;    /* enum attach_kind */
    uint8_t failovers;      /* since the client was last sent a record */
    uint8_t alert;          /* that the client has earned by a bad record, or 0 */
    bool tls13;
    bool refused;         /* by a DAgent that has been further in the session */
    bool close_requested; /* of its present DAgent */
    bool reset_due;       /* the socket is to be closed with a reset */
    bool exposed;         /* a lost link may have shown the network records beyond the cursor */
    bool awaits_redial;   /* while unlinked: it does not fail over before the link has been tried again */
    bool restored;        /* from a slot, and its DAgent has yet to say what that lacks */
    uint16_t link_index;  /* of the link that it has lost */
    struct timer timer;
    struct slot *slot;  /* NULL without a keeper */
    uint64_t active_ms; /* when a byte last moved, or the timer was restarted */

    struct peer_link *link; /* its HAgent or DAgent, or NULL */
    struct list on_link;    /* in that link's flows, or among the dispatcher's waiting or gone */
    struct list blocked;    /* waits for its link's channel to drain */
    uint64_t tried;         /* a bit for each agent that could not serve it */
    uint64_t lacking;       /* the same for DAgents that its HAgent could not reach with the session */

    /* From the client. `kept` holds whole records: those sent to an agent since the cursor, so that another
     * can be given them again, and then those not yet sent. The three counts are as in the cursor. */
    struct buffer partial, kept;
    uint32_t kept_sent; /* bytes */
    int32_t credit;
    struct stream_path path;
    uint64_t kept_from, sent_until;
    uint64_t seen_until; /* a lost DAgent may have read the records before this count */

    /* To the client. */
    struct buffer output;
    struct buffer_holder holder; /* of `output` */
    struct window window;
    uint64_t received; /* the count of records that have come from DAgents */

    uint32_t epoch;
    uint32_t attach_epoch;         /* of the attach that began its present stream */
    uint32_t confirmed_generation; /* of the write key, as its DAgent has last been told */
    struct session_id id;
    struct tls_cursor cursor; /* from where another DAgent can go on */
    struct sealed_part checkpoint, base;
    uint32_t charged;       /* its part of the buffer total's `pinned` */
    struct buffer replicas; /* as in handshake_done */
    uint64_t hagent;        /* the hash of its name */
    union {
        uint64_t successor; /* the DAgent's instance at which a relay is to go on */
        struct {            /* the low halves of the DAgent's name hash and of the time */
            uint32_t node, since_ms;
        } unlinked;
    };
};

static inline bool flow_at_hagent(const struct flow *flow) {
    return flow->state == FLOW_HELLO_SENT || flow->state == FLOW_HANDSHAKE;
}

static inline bool flow_at_dagent(const struct flow *flow) {
    return flow->state == FLOW_ATTACHING || flow->state == FLOW_ATTACHED;
}

static inline bool flow_has_session(const struct flow *flow) {
    return flow->state >= FLOW_WAITING && flow->state <= FLOW_REATTACHING;
}

/* The shell's calls. `flow` is zeroed memory, which comes back through client_close, even if this fails. */
MUST_CHECK bool flow_init(struct flow *flow, struct dispatcher *dispatcher,
                          struct listener_settings *listener, uint64_t number);
void flow_begin(struct flow *flow, bool expect_proxy_header);

struct input_room {
    uint8_t *at;
    size_t len;
    uint8_t *start;          /* of the partial record that was put in front */
    struct channel *channel; /* whose queue it is in, or NULL */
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
/* Sets its timer by its state. */
void flow_arm(struct flow *flow);
