/* A cluster in memory: the three agents' real cores between libssl clients and a made-up backend. One seed
 * decides every choice, so a schedule can be run again. Time passes only when nothing else can happen. */
#pragma once

#include <openssl/ssl.h>

#include "dagent/session/replication.h"
#include "dagent/session/worker.h"
#include "gagent/core/dispatcher.h"
#include "hagent/worker.h"

enum { FIRST_GAGENT = 0, FIRST_HAGENT = 2, FIRST_DAGENT = 4, NODES = 7, WORKERS = 2, LINKS_PER_PEER_MAX = 2 };
enum { CLIENTS_MAX = 16, REQUESTS_MAX = 6, BODY_MAX = 1200 * 1024, HEAD_MAX = 512 };

struct node { /* an agent, through all its restarts */
    struct peer self;
    bool up;
    uint64_t start_ms, thaw_ms, duty_ends_ms;
    struct scheduler scheduler;
    struct dispatcher *dispatcher; /* of a GAgent */
    struct listener_settings *listeners[2];
    struct hagent_worker core; /* of an HAgent */
    struct table *table;       /* of a DAgent */
    struct dagent_worker *workers[WORKERS];
    struct replication replication;
    bool recheck_due[WORKERS];
};

struct end { /* of a link */
    struct channel channel;
    struct node *node;
    struct end *other;
    const struct channel_handler *handler;
    void *context;
    bool open, failure_injected; /* by the schedule, not by a core */
    BUF_MEM *wire;               /* towards this end */
    size_t taken, arrived;
    uint64_t held_until_ms, eof_ms, silent_ms;
    uint64_t *redial_ms; /* at the dialler */
};

struct link {
    struct list node;
    struct end ends[2]; /* the dialler's first */
};

struct request { /* in tcp mode the only one, and its two bodies are the two streams */
    bool unsafe, delivered;
    size_t up, down;
    unsigned arrivals;
};

enum ending {
    ENDS_AFTER_REPLY, /* by close_notify */
    ENDS_BY_HALF_CLOSE,
    ENDS_BY_LEAVING, /* it closes its socket behind its last byte */
    ENDS_BY_HEADER,
    ENDS_BY_IDLING,
    ENDINGS,
};

struct client {
    unsigned index;
    struct node *gagent;
    SSL *ssl;

    /* Its script. */
    bool tcp, pipelines;
    enum ending ending;
    struct request requests[REQUESTS_MAX];
    unsigned request_count, read_pauses_left, updates_left;
    size_t capacity; /* of its socket */
    uint8_t host;    /* the end of its address */

    /* Its progress. */
    uint64_t writes_at_ms, reads_at_ms;
    unsigned written, answered, settled_after; /* a KeyUpdate may be in flight until so many are answered */
    size_t sent, received, head_len;           /* of the current request and response */
    char head[HEAD_MAX];
    bool in_body, refused, sent_close, received_close;

    /* Its TCP connection. */
    struct flow *flow; /* NULL before the accept and after the GAgent's close */
    bool connected, closed, aborted, server_fin, server_reset, readable, writable;

    /* What the monitor knows. */
    bool may_fail;      /* something has happened that the design lets fail it */
    bool interrupted;   /* it has lost a DAgent in mid-request */
    bool push_in_doubt; /* a push of its session may have died with an HAgent */
    bool output_since_cursor, handed_over;
    uint64_t handed_over_ms, served_by;
    uint32_t served_epoch;
};

struct world {
    uint64_t seed, random, now_ms;
    bool tracing, short_of_memory;
    const struct config *config;
    struct dispatcher_settings settings;
    size_t link_capacity;
    unsigned links_per_peer; /* from a GAgent to each DAgent */
    unsigned exposed;        /* a bit for each DAgent whose links carry records bare */
    struct node nodes[NODES];
    struct node *acting;
    /* NULL, or a DAgent that the schedule spares, so that every session has somewhere to go. */
    struct node *survivor;
    unsigned faults_left, steps_per_fault;
    uint64_t recovered_ms, handshakes_safe_ms, all_safe_ms;
    uint64_t redial_ms[NODES][NODES][LINKS_PER_PEER_MAX]; /* UINT64_MAX while the dialler has its link */
    struct list links, upstreams;
    struct client clients[CLIENTS_MAX];
    unsigned client_count, serial;
};

extern struct world world;

/* clang-format off */
#define COVERAGE_POINTS(X) \
    X(CLIENT_SERVED, "clients served in full") X(CLIENT_CUT, "clients visibly cut") \
    X(SURVIVED_AT_REST, "links lost at rest") X(SURVIVED_IN_REQUEST, "clients served after a replay") \
    X(REFUSED_502, "requests answered 502") X(KEY_UPDATE, "key updates") X(CONGESTION, "congested links") \
    X(SUPERSEDED, "links superseded") X(LATE_FRAME, "frames delivered late") X(FORGED_FRAME, "forged frames") \
    X(EXPOSED_RECORD, "exposed records")
/* clang-format on */

enum coverage_point { /* what the schedules must bring about, or they prove nothing */
#define AS_ENUM(NAME, text) SAW_##NAME,
                      COVERAGE_POINTS(AS_ENUM)
#undef AS_ENUM
                          COVERAGE_POINT_COUNT
};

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

/* faults.c */
void fault_inject(void);
void faults_tick(void);

/* node.c */
void nodes_prepare(void);
void nodes_release(void);
void nodes_plan(bool all_replicas);
void nodes_offer(void);
void nodes_tick(void);
void node_stop(struct node *node);
void node_serve(struct node *node, struct end *end);
bool node_idle(const struct node *node);

static inline bool node_runs(const struct node *node) {
    return node->up && world.now_ms >= node->thaw_ms;
}

/* link.c */
void links_offer(void);
void links_tick(void);
void links_crash(struct node *node);
void links_free(void);
/* The other end hears of it only after `unnoticed_ms`. */
void end_give_up(struct end *end, uint64_t unnoticed_ms);
/* The open end at `node` of one of its links to `peer`, or NULL. */
struct end *end_between(const struct node *node, const struct node *peer);

/* client.c */
void clients_prepare(void);
void clients_release(void);
void clients_plan(void);
void clients_offer(void);
bool clients_done(void);
void clients_check_delivery(void);
/* The bytes of a request's body, or of its response's. */
const uint8_t *body_of(const struct client *client, const struct request *request, bool down);

/* socket.c */
void socket_offer(struct client *client);

/* backend.c */
void backend_offer(void);

/* monitor.c */
void monitor_reset(void);
void monitor_on_wire(const struct end *from, const struct frame *frame);
void monitor_on_arrival(const struct end *to, const struct frame *frame);
void monitor_on_close(const struct end *end);
void monitor_mark_may_fail(void);
bool monitor_session_is_new(const struct client *client);
