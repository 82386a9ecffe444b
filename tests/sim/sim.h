/* A cluster in memory: the three agents' real cores between libssl clients and a made-up backend. One seed
 * decides every choice, so a schedule can be run again. Time passes only when nothing else can happen. */
#pragma once

#include <openssl/ssl.h>
#include <regex.h>

#include "dagent/session/replication.h"
#include "dagent/session/worker.h"
#include "gagent/core/dispatcher.h"
#include "hagent/worker.h"

/* A member is an address of the cluster. Each DAgent member has a second node, for its upgrade in place. */
enum {
    FIRST_GAGENT = 0,
    FIRST_HAGENT = 2,
    FIRST_DAGENT = 4,
    MEMBERS = 7,
    NODES = 2 * MEMBERS - FIRST_DAGENT
};
enum { WORKERS = 2, LINKS_PER_PEER_MAX = 2, SLOTS_MEMORY_SIZE = 8 * SLOTS_CHUNK_SIZE };
enum { CLIENTS_MAX = 16, REQUESTS_MAX = 6, BODY_MAX = 1200 * 1024, HEAD_MAX = 1024, VERSIONS_MAX = 4 };

struct node { /* an agent's process, through all its restarts */
    struct peer self;
    unsigned member;
    bool up;
    uint64_t start_ms, thaw_ms, duty_ends_ms;
    uint64_t redial_ms[MEMBERS][LINKS_PER_PEER_MAX]; /* UINT64_MAX while it has that link */
    struct scheduler scheduler;

    struct dispatcher *dispatcher; /* of a GAgent */
    struct listener_settings *listeners[2];
    bool upgrade_due;
    uint64_t frozen_ms; /* in all */
    uint64_t accepts_ms;

    struct slots *slots; /* under a keeper */
    void *slots_memory;
    void *slots_left; /* that memory as it was at the kill, until the next process starts */
    bool killed;      /* in this step */

    struct hagent_worker core; /* of an HAgent */

    struct table *table; /* of a DAgent */
    struct dagent_worker *workers[WORKERS];
    struct replication replication;
    bool recheck_due[WORKERS];
    struct node *twin;           /* its predecessor or successor, while both are up */
    uint64_t successor_instance; /* once it is being replaced */
    uint64_t busy_ms;            /* when it last carried something */
};

struct wire { /* one direction of a TCP connection */
    struct end *to;
    BUF_MEM *bytes;
    size_t taken, arrived;
    uint64_t delayed_until_ms;
};

enum { MAIN, BULK, WIRES };

struct end { /* of a link */
    struct channel channel, bulk_channel;
    struct node *node;
    struct end *other;
    const struct channel_handler *handler;
    void *context;
    bool open, failure_injected; /* by the schedule, not by a core */
    bool is_reset;               /* by a fault after which a new link comes at once */
    struct wire wires[WIRES];    /* towards this end */
    uint64_t held_until_ms, eof_ms, silent_ms, unused_ms;
    uint64_t *redial_ms; /* at the dialler, unless the link is retired */
};

struct link {
    struct list node;
    struct end ends[2]; /* the dialler's first */
};

enum request_type {
    GET,
    DOWNLOAD, /* a GET whose response has a strong ETag */
    POST,
    /* With these two, the bodies are the two directions of a relay. */
    TUNNEL, /* a GET with Upgrade, which is its connection's last request */
    RAW,    /* all of a connection in tcp mode */
};

struct request {
    enum request_type type;
    size_t up, down; /* the lengths of the two bodies */

    /* At the client. */
    size_t received;
    unsigned received_version;
    bool may_fail;    /* in HTTP/2, where a request can fail alone */
    bool interrupted; /* it was open when its connection lost a DAgent */

    /* At the backend. */
    unsigned arrivals, version;
    bool body_begun, delivered;
};

static inline bool request_is_relayed(const struct request *request) {
    return request->type == TUNNEL || request->type == RAW;
}

enum ending {
    ENDS_AFTER_REPLY, /* by close_notify */
    ENDS_BY_HALF_CLOSE,
    ENDS_BY_LEAVING, /* it closes its socket after its last byte */
    ENDS_BY_HEADER,
    ENDS_BY_IDLING,
    ENDINGS,
};

struct client;

struct client_protocol { /* what a client speaks inside TLS */
    void (*plan)(struct client *client);
    bool (*wants_to_write)(const struct client *client);
    void (*write_some)(struct client *client);
    void (*on_plaintext)(struct client *client, struct bytes plaintext);
    void (*on_close_notify)(struct client *client);
    /* Marks what the design lets fail, judging from the client's side. */
    void (*on_dagent_lost)(struct client *client, bool exposed);
    void (*release)(struct client *client);
};

extern const struct client_protocol http1_client, http2_client;

struct client {
    unsigned index;
    struct node *gagent;
    SSL *ssl;

    /* Its script. */
    const struct client_protocol *protocol;
    bool pipelines; /* it does not wait for one response before its next request */
    enum ending ending;
    struct request
        requests[REQUESTS_MAX + 1]; /* the last is never made, so that `answered` is always an index */
    unsigned request_count, read_pauses_left, updates_left;
    size_t capacity; /* of its socket */
    uint8_t host;    /* the end of its address */

    /* Its progress. */
    uint64_t writes_at_ms, reads_at_ms;
    unsigned written, answered;
    unsigned settled_after; /* a KeyUpdate may be in flight until so many requests are answered */
    bool sent_close, received_close;
    struct {
        size_t sent, head_len; /* of the current request and response */
        char head[HEAD_MAX];
        bool in_body, refused, waits_for_switch;
    } http1;
    struct http2_client *http2;

    /* Its TCP connection. */
    uint64_t number;   /* of its flow */
    bool orphaned;     /* its GAgent has been killed, and the next has yet to start */
    struct flow *flow; /* NULL before the accept and after the GAgent's close */
    bool connected, closed, aborted, server_fin, server_reset, readable, writable;

    /* What the monitor knows. */
    bool may_fail;      /* something has happened that the design lets fail it */
    bool interrupted;   /* it has lost a DAgent in mid-request */
    bool push_in_doubt; /* a push of its session may have died with an HAgent */
    bool output_since_rest, handed_over;
    unsigned losses; /* of DAgents, since one last sent it a record */
    uint64_t handed_over_ms, served_by;
    uint32_t served_epoch;
    struct link_loss {
        bool pending;   /* it has neither been attached again nor failed over yet */
        bool noticed;   /* by its GAgent */
        bool fatal;     /* the design lets it fail if it has to fail over */
        bool disturbed; /* something has happened that may keep it from being attached again */
    } link_loss;
    bool lost_frames;
    bool lacks_cursor; /* since it was restored from a slot */
    uint64_t restored_ms;
};

static inline bool client_ends_in_relay(const struct client *client) {
    return client->request_count > 0 && request_is_relayed(&client->requests[client->request_count - 1]);
}

/* What a schedule makes likely, so that rare coincidences take few schedules. The seed's remainder picks it.
 */
/* clang-format off */
#define FOCUSES(X) X(ANY) X(HTTP2) X(DOWNLOADS) X(TUNNELS) X(UPLOADS) X(UPGRADES) X(SOLE_REPLICA) X(FORGERY) X(SEALING) X(KILLS)

enum focus {
#define AS_ENUM(NAME) FOCUS_##NAME,
    FOCUSES(AS_ENUM)
#undef AS_ENUM
    FOCUS_COUNT
};
/* clang-format on */

struct world {
    uint64_t seed, random, now_ms;
    enum focus focus;
    bool tracing, short_of_memory;
    unsigned failing_allocation; /* while short of memory */
    const regex_t *wanted;       /* NULL, or the violation that a mutant is to show */
    const struct config *config;
    struct dispatcher_settings settings;
    size_t link_capacity;
    unsigned links_per_peer; /* from a GAgent to each DAgent */
    /* Each has a bit for a DAgent member: its links seal no record; they seal every record; it starts without
     * the features of this release. */
    unsigned exposed, sealed, old_members;
    bool gagents_lie;
    struct node nodes[NODES];
    struct node *members[MEMBERS]; /* the process that answers at each address */
    struct node *acting;
    /* NULL, or a node of the DAgent that faults spare, so that every session has somewhere to go. */
    struct node *survivor;
    unsigned faults_left, steps_per_fault;
    /* 0, or a process of that role is killed after so many more steps, reads and writes. */
    unsigned kill_countdown;
    enum role kill_role;
    unsigned only_kill; /* 0, or the schedule's one fault is a kill with this countdown */
    bool kill_was_due;  /* before the clients were done */
    /* Few steps have a response under way, so some schedules aim their faults at a DAgent that has just
     * written. */
    bool aims_faults;
    struct node *writer;
    /* Until these times the cluster may lack a link, a new client may fail, and any client may fail. */
    uint64_t recovered_ms, handshakes_safe_ms, all_safe_ms;
    /* Until these times an upgrade of any DAgent, and one of the survivor, may be under way. */
    uint64_t upgraded_ms, survivor_upgraded_ms;
    bool has_asked_to_move;
    struct list links, upstreams, passed_relays;
    struct client clients[CLIENTS_MAX];
    unsigned client_count, serial;
};

extern struct world world;

/* When every GAgent can next notice what happens now. */
static inline uint64_t world_noticed_ms(void) {
    return MAX(world.now_ms, MAX(world.nodes[FIRST_GAGENT].thaw_ms, world.nodes[FIRST_GAGENT + 1].thaw_ms));
}

static inline bool is_survivor(const struct node *node) {
    return world.survivor && node->member == world.survivor->member;
}

/* clang-format off */
/* What the schedules must bring about, or they prove nothing. */
#define COVERAGE_POINTS(X) \
    X(CLIENT_SERVED,       "clients served in full") \
    X(CLIENT_CUT,          "clients visibly cut") \
    X(SURVIVED_AT_REST,    "links lost at rest") \
    X(SURVIVED_IN_REQUEST, "clients served after a replay") \
    X(REFUSED_502,         "requests answered 502") \
    X(KEY_UPDATE,          "key updates") \
    X(CONGESTION,          "congested links") \
    X(BULK_FRAME,          "frames over a bulk link") \
    X(SUPERSEDED,          "links superseded") \
    X(LATE_FRAME,          "frames delivered late") \
    X(FORGED_FRAME,        "forged frames") \
    X(EXPOSED_RECORD,      "exposed records") \
    X(BARE_FRAME,          "frames whose first record alone was sealed") \
    X(TUNNEL,              "tunnels opened") \
    X(GAGENT_FROZEN,       "freezes of a GAgent") \
    X(FLOW_PASSED,         "flows passed to a GAgent's successor") \
    X(RELAY_PASSED,        "relays resumed by a DAgent's successor") \
    X(HTTP2_FAILOVER,      "failovers that an HTTP/2 connection had to survive") \
    X(STREAM_SURVIVED,     "HTTP/2 streams served after a failover") \
    X(STREAM_CUT,          "HTTP/2 streams reset alone") \
    X(RANGE_SERVED,        "downloads continued by a range") \
    X(RANGE_IGNORED,       "downloads sent again in full") \
    X(DOWNLOAD_CHANGED,    "downloads that changed meanwhile") \
    X(REATTACHED,          "connections that went on over a new link, and could not have failed over") \
    X(RECORDS_RESENT,      "reattaches with records sent again") \
    X(FLOW_RESTORED,       "flows restored from a slot") \
    X(RELAY_RESTORED,      "relays restored from a slot") \
    X(KILL_IN_STEP,        "kills at a read or a write") \
    X(LIE,                 "attaches with a lie in them")

enum coverage_point {
#define AS_ENUM(NAME, text) SAW_##NAME,
    COVERAGE_POINTS(AS_ENUM)
#undef AS_ENUM
    COVERAGE_POINT_COUNT
};
/* clang-format on */

extern uint64_t coverage[COVERAGE_POINT_COUNT];

/* world.c */
void world_run(uint64_t seed);
uint64_t random_below(uint64_t below);
/* Mostly all of it, and otherwise 1 to `len`. */
size_t random_piece(size_t len);
/* Says that `act` could happen now, in the process of `node` unless that is NULL. */
void offer(struct node *node, void (*act)(void *), void *argument);
void trace(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1, 2);

static inline bool one_in(uint64_t count) {
    return random_below(count) == 0;
}

/* Mostly true under that focus, and otherwise once in `count`. */
static inline bool favoured(enum focus focus, uint64_t count) {
    return world.focus == focus ? !one_in(4) : one_in(count);
}

/* faults.c */
/* At that DAgent, or with NULL at any agent. */
void fault_inject(struct node *dagent);
void faults_tick(void);
/* A reattach has gone on the wire. */
void faults_on_reattach(struct end *from);
/* The DAgent lacks links for a moment. If it is the survivor in an outage, a client may have nowhere to go.
 */
void faults_note_relink(const struct node *dagent);
/* Mostly one that has work. */
struct node *faults_busy_node(enum role role);
/* What a GAgent that lies makes of an attach on its way. */
void faults_falsify(struct msg_attach *attach);

/* node.c */
void nodes_prepare(void);
void nodes_release(void);
void nodes_plan(unsigned replicas); /* 1, 2, or 0 for all */
void nodes_offer(void);
void nodes_tick(void);
void node_start(struct node *node);
void node_stop(struct node *node);
/* A GAgent's core alone. */
bool node_start_dispatcher(struct node *node);
void node_stop_dispatcher(struct node *node);
void node_recheck_workers(void *node, bool all);
void node_serve(struct node *node, struct end *end);
bool node_idle(const struct node *node);

static inline bool node_runs(const struct node *node) {
    return node->up && world.now_ms >= node->thaw_ms;
}

/* upgrade_gagent.c */
void gagent_upgrade_offer(struct node *node);

/* kill.c */
/* A moment at which a kill may fall: between two steps, with NULL for both, or when the node has just read or
 * written for that client. */
void kill_point(struct node *node, const struct client *in_hand);

/* upgrade_dagent.c */
void dagent_upgrade_begin(struct node *node);
void dagent_upgrade_tick(struct node *node);
void dagent_upgrade_on_stop(struct node *node);
void dagent_upgrade_offer(void);
bool dagent_upgrade_pass_relay(void *node, uint64_t successor, struct client_stream *stream);
/* One that the process has found in a slot. */
void dagent_upgrade_add_relay(struct node *node, struct session_id id, const struct relay_state *relay);
void dagent_upgrade_drop_relay(struct relay_state *relay);
bool dagent_upgrade_take_relay(void *node, struct session_id id, struct relay_state *relay);

/* link.c */
void links_offer(void);
void links_tick(void);
void links_crash(struct node *node);
void links_free(void);
/* Reports all frames that are under way between the node and its peers as lost. */
void links_on_kill(const struct node *node);
/* Without `redial_ms`, it is the link between the two processes of an upgrade. */
void link_dial(struct node *from, struct node *to, uint64_t *redial_ms);
/* The other end hears of it only after `unnoticed_ms`. */
void end_give_up(struct end *end, uint64_t unnoticed_ms);
/* Breaks the link's bulk link, at both ends. */
void end_break_bulk(struct end *end);
/* The open end at `node` of one of its links to `peer`, or NULL. */
struct end *end_between(const struct node *node, const struct node *peer);

/* client.c */
void clients_prepare(void);
void clients_release(void);
void clients_plan(void);
void clients_offer(void);
bool clients_done(void);
void clients_check_delivery(void);
const uint8_t *request_body(const struct client *client, const struct request *request);
const uint8_t *response_body(const struct client *client, const struct request *request, unsigned version);
/* For the protocols. */
void client_send(struct client *client, struct bytes plaintext);
void client_send_close_notify(struct client *client);
void client_maybe_update_key(struct client *client, bool in_request);
void client_think(struct client *client);
void client_check_body(struct client *client, struct request *request, struct bytes piece);
void client_on_served(struct client *client);

/* socket.c */
void socket_offer(struct client *client);
/* The client's socket leaves its flow, which can then be freed without the client noticing, and joins a new
 * one. */
void socket_detach(struct client *client);
void socket_inherit(struct client *client, struct listener_settings *listener, uint64_t number);

/* backend.c */
void backend_offer(void);
/* Resets a connection that upstream_export has given up. */
void backend_reset(int fd);
/* Whether the node relays for the client, and has nothing left to send to the server. */
bool backend_has_quiet_relay(const struct node *node, const struct client *client);
/* The node's connections leave it, and wait for backend_keep or backend_reset_unkept. */
void backend_on_kill(const struct node *node);
void backend_keep(int fd, bool kept);
void backend_reset_unkept(void);

/* survival.c */
void survival_on_link_lost(struct client *client, const struct end *end);
void survival_on_gagent_killed(struct client *client);
void survival_on_dagent_killed(struct client *client, const struct node *dagent, bool must_go_on);
void survival_on_other_fault(void);
void survival_on_frame_lost(const struct frame *frame);
void survival_on_stream_lost(uint64_t stream);
void survival_on_frame(struct client *client, const struct frame *frame);
void survival_on_close(struct client *client);
void survival_on_step(void);

/* monitor.c */
void monitor_reset(void);
void monitor_on_wire(const struct end *from, const struct frame *frame);
void monitor_on_arrival(const struct end *to, const struct frame *frame);
void monitor_on_close(const struct end *end);
void monitor_mark_may_fail(void);
bool monitor_session_is_new(const struct client *client);
