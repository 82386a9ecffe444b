/* The HTTP proxy between a client and servers that live in memory, for tests and fuzz targets.
 *
 * It defines the client_stream_ and upstream_ functions, and aborts where the proxy breaks their contracts.
 * It is a header so that only a program that includes it gets these in place of the real ones. It allocates
 * nothing.
 */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "dagent/log/access_log.h"
#include "dagent/session/protocols.h"
#include "dagent/tcp/relay.h"

#define RIG_REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

enum { TAPE_MAX = 1 << 20, RIG_SERVERS_MAX = 8, RIG_ROOM = 256 * 1024 };

struct tape { /* what one side was sent, and a NUL */
    size_t len, writes;
    char *text;
};

#define FAKE_SERVER_FIELDS \
    struct tape got;       \
    bool stalled;
#include "tests/unit/support/fake_upstream.h"

struct client_stream {
    const struct protocol *protocol;
    void *state;
    struct tape got;
    size_t room, overdraft;
    unsigned probes;
    enum write_end then; /* of the last write */
    bool paused, shut, ended, unlinked;
};

struct rig_gagent { /* what it keeps for a failover */
    bool keeps_checkpoints;
    struct tape base, state, input; /* the input is all since the base */
    size_t delivered;               /* how much of that the protocol has had */
    bool exact;                     /* nothing has been written since the state */
    bool idle;                      /* the last message was a rebase that said so */
    unsigned writes_left;           /* unless it is 0: after so many more, the link is lost */
    bool link_lost;                 /* writes and checkpoints go nowhere, and the DAgent does not know */
    struct checkpoint checkpoint;
};

static struct rig {
    struct rig_gagent gagent;
    struct client_stream client;
    struct upstream servers[RIG_SERVERS_MAX];
    size_t server_count;
    struct worker_context worker_context;
    struct connection_info info;
    const char *outcome; /* of the last line in the access log */
    unsigned log_lines;
    bool refuses_connections; /* the test ends each new connection itself */
} rig;

static struct scheduler rig_scheduler;
static char rig_tapes[1 + RIG_SERVERS_MAX][TAPE_MAX + 1], rig_gagent_tapes[3][TAPE_MAX + 1];

static inline void tape_clear(struct tape *tape) {
    tape->len = tape->writes = 0;
    tape->text[0] = '\0';
}

static inline struct bytes tape_bytes(const struct tape *tape) {
    return bytes_of(tape->text, tape->len);
}

static inline size_t tape_record(struct tape *tape, const struct bytes *parts, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        struct bytes fitting = bytes_first(parts[i], TAPE_MAX - tape->len);
        bytes_copy(tape->text + tape->len, fitting);
        tape->len += fitting.len;
        total += parts[i].len;
    }
    tape->text[tape->len] = '\0';
    tape->writes++;
    return total;
}

/* NOLINTBEGIN(misc-definitions-in-headers) */
void client_stream_serve(struct client_stream *stream, const struct protocol *protocol, void *state) {
    stream->protocol = protocol;
    stream->state = state;
}

struct worker_context *client_stream_context(const struct client_stream *stream UNUSED) {
    return &rig.worker_context;
}

void client_stream_info(const struct client_stream *stream UNUSED, struct connection_info *info) {
    *info = rig.info;
}

bool client_stream_is_linked(const struct client_stream *stream) {
    return !stream->unlinked;
}

size_t client_stream_room(struct client_stream *stream) {
    return stream->room;
}

void client_stream_write(struct client_stream *stream, const struct bytes *parts, size_t part_count,
                         enum write_end then) {
    if (stream->ended || rig.gagent.link_lost)
        return;
    rig.gagent.exact = rig.gagent.idle = false;
    rig.gagent.link_lost = rig.gagent.writes_left > 0 && --rig.gagent.writes_left == 0;
    size_t len = tape_record(&stream->got, parts, part_count);
    RIG_REQUIRE(len == 0 || !stream->shut);
    stream->overdraft += len - MIN(len, stream->room);
    RIG_REQUIRE(stream->overdraft <= CLIENT_STREAM_SLACK);
    stream->room -= MIN(len, stream->room);
    stream->then = then;
    stream->shut = stream->shut || then == WRITE_SHUT;
    stream->ended = then == WRITE_CLOSE || then == WRITE_CUT;
}

bool client_stream_keeps_checkpoints(const struct client_stream *stream UNUSED) {
    return rig.gagent.keeps_checkpoints;
}

bool client_stream_awaits_replay(const struct client_stream *stream UNUSED) {
    return rig.gagent.delivered < rig.gagent.input.len;
}

const struct checkpoint *client_stream_checkpoint(const struct client_stream *stream UNUSED) {
    return &rig.gagent.checkpoint;
}

static inline void rig_keep(struct tape *tape, struct bytes part, size_t max) {
    RIG_REQUIRE(part.len <= max);
    tape_clear(tape);
    tape_record(tape, &part, 1);
}

void client_stream_write_checkpoint(struct client_stream *stream, const struct bytes *parts,
                                    size_t part_count, struct bytes state) {
    bool arrives = rig.gagent.keeps_checkpoints && !stream->ended && !rig.gagent.link_lost;
    client_stream_write(stream, parts, part_count, WRITE_MORE);
    if (arrives)
        rig_keep(&rig.gagent.state, state, CHECKPOINT_STATE_MAX);
    rig.gagent.exact = rig.gagent.exact || arrives;
}

bool client_stream_rebase(struct client_stream *stream, struct bytes base, struct bytes state, bool idle) {
    struct rig_gagent *gagent = &rig.gagent;
    if (!gagent->keeps_checkpoints || stream->ended)
        return false;
    if (gagent->link_lost)
        return true;
    rig_keep(&gagent->base, base, CHECKPOINT_BASE_MAX);
    rig_keep(&gagent->state, state, CHECKPOINT_STATE_MAX);
    gagent->input.len -= gagent->delivered;
    memmove(gagent->input.text, gagent->input.text + gagent->delivered, gagent->input.len);
    gagent->delivered = 0;
    gagent->exact = true;
    gagent->idle = idle;
    return true;
}

void client_stream_probe(struct client_stream *stream) {
    stream->probes++;
}

void client_stream_pause(struct client_stream *stream, bool paused) {
    stream->paused = paused;
}

static struct upstream *fake_server_accept(struct backend_worker *worker UNUSED,
                                           const struct upstream_options *options) {
    struct upstream *server = rig.servers;
    while (server < rig.servers + rig.server_count &&
           (server->fate != FATE_POOLED || options->reuse == REUSE_NEVER))
        server++;
    if (server == rig.servers + RIG_SERVERS_MAX)
        return NULL;
    bool reused = server < rig.servers + rig.server_count;
    if (!reused) {
        server->got.text = rig_tapes[++rig.server_count];
        tape_clear(&server->got);
    }
    *server = (struct upstream){ .server_hash = 1 + (uint64_t)(server - rig.servers),
                                 .connected = reused,
                                 .reused = reused,
                                 .got = server->got };
    return server;
}

static struct upstream *fake_server_next_shared(struct upstream *previous) {
    struct upstream *next = previous ? previous + 1 : rig.servers;
    return next < rig.servers + rig.server_count ? next : NULL;
}

static void fake_server_receive(struct upstream *upstream, const struct bytes *parts, size_t part_count) {
    size_t len = tape_record(&upstream->got, parts, part_count);
    upstream->backlog += upstream->stalled ? len : 0;
}

static void fake_server_notice_end(struct upstream *upstream UNUSED) { /* the test looks at its fate */
}

bool relay_take_over(struct client_stream *stream, struct upstream *upstream,
                     const struct config_backend *backend UNUSED, const enum input_end *input_end UNUSED) {
    fake_give_up(upstream, FATE_RELAYED);
    stream->protocol = NULL;
    return true;
}

void access_log_write(struct access_log_writer *writer UNUSED, const struct access_entry *entry) {
    rig.outcome = entry->outcome;
    rig.log_lines++;
}
/* NOLINTEND(misc-definitions-in-headers) */

static inline void rig_close_client(void) {
    const struct protocol *protocol = rig.client.protocol;
    rig.client.protocol = NULL;
    rig.client.ended = true;
    if (protocol)
        protocol->on_close(rig.client.state);
}

/* Ends the turn, and lets new connections succeed. */
static inline void rig_turn(void) {
    do {
        scheduler_run_deferred(&rig_scheduler);
        if (rig.client.ended)
            rig_close_client();
        for (struct upstream *server = rig.servers; server < rig.servers + rig.server_count; server++) {
            if (server->fate == FATE_OPEN && !server->connected && !rig.refuses_connections) {
                server->connected = true;
                server->handler->on_connected(server->owner);
            }
        }
    } while (!list_empty(&rig_scheduler.deferred));
}

static inline void rig_wait(unsigned ms) {
    for (unsigned passed = 0; passed < ms; passed += SCHEDULER_TICK_MS) {
        scheduler_tick(&rig_scheduler);
        rig_turn();
    }
}

/* The texts are added to [listener web] and [backend app]; the second may go on with further sections. */
static inline const struct config *rig_config(const char *listener, const char *backend) {
    char text[2048];
    struct error error;
    snprintf(text, sizeof text,
             "[listener web]\naddress = 127.0.0.1:443\nbackend = app\n%s\n"
             "[backend app]\nserver = 192.0.2.80:80\n%s\n",
             listener, backend);
    const struct config *config = config_parse(bytes_of_text(text), "/rig.conf", &error);
    if (!config)
        fprintf(stderr, "%s\n", error.text);
    RIG_REQUIRE(config);
    return config;
}

/* It takes the reference. The test then starts a protocol on `rig.client`. */
static inline void rig_open(const struct config *config) {
    log_threshold = LEVEL_ERROR;
    scheduler_init(&rig_scheduler);
    rig = (struct rig){
        .gagent = { .base.text = rig_gagent_tapes[0],
                    .state.text = rig_gagent_tapes[1],
                    .input.text = rig_gagent_tapes[2],
                    .exact = true,
                    .checkpoint.may_repeat = true },
        .client = { .got.text = rig_tapes[0], .room = RIG_ROOM },
        .worker_context = { .scheduler = &rig_scheduler, .config = config, .access_log = (void *)&rig },
        .info = { .client = { 4, { 192, 0, 2, 1 }, 50000 },
                  .local = { 4, { 127, 0, 0, 1 }, 443 },
                  .session = { .listener = BYTES_LITERAL("web"), .sni = BYTES_LITERAL("a.test") } },
    };
    tape_clear(&rig.client.got);
}

static inline void rig_server_ends(struct upstream *server, enum upstream_end end) {
    if (server->fate == FATE_OPEN && server->handler && !server->ended) {
        server->ended = true;
        server->handler->on_end(server->owner, end);
    }
    rig_turn();
}

/* Requires that the proxy then holds no connection and no timer. */
static inline void rig_close(void) {
    rig_close_client();
    rig_turn();
    for (struct upstream *server = rig.servers; server < rig.servers + rig.server_count; server++) {
        rig_server_ends(server, UPSTREAM_RESET); /* connections to HTTP/2 servers outlive their clients */
        RIG_REQUIRE(server->fate != FATE_OPEN);
    }
    for (size_t i = 0; i < SCHEDULER_SLOTS; i++)
        RIG_REQUIRE(list_empty(&rig_scheduler.slots[i]));
    config_unref(rig.worker_context.config);
}

/* The protocol loses all its state. The test then calls rig_resume. */
static inline void rig_crash(void) {
    RIG_REQUIRE(rig.gagent.exact);
    rig_close_client();
    rig_turn();
}

/* Starts the protocol from the GAgent's checkpoint. The test then calls rig_replay. */
static inline bool rig_resume(bool (*serve)(struct client_stream *), bool may_repeat) {
    struct rig_gagent *gagent = &rig.gagent;
    rig.client = (struct client_stream){ .got = rig.client.got, .room = RIG_ROOM };
    gagent->delivered = gagent->writes_left = 0;
    gagent->link_lost = false;
    gagent->checkpoint =
        (struct checkpoint){ tape_bytes(&gagent->base), tape_bytes(&gagent->state), may_repeat };
    bool served = serve(&rig.client);
    gagent->checkpoint = (struct checkpoint){ .may_repeat = true };
    return served;
}

/* Delivers up to `max` bytes of the kept input again. Returns whether any is left. */
static inline bool rig_replay(size_t max) {
    struct bytes piece = bytes_first(bytes_after(tape_bytes(&rig.gagent.input), rig.gagent.delivered), max);
    rig.gagent.delivered += piece.len;
    if (rig.client.protocol && !rig.client.ended && piece.len > 0)
        rig.client.protocol->on_data(rig.client.state, piece, true);
    rig_turn();
    return rig.gagent.delivered < rig.gagent.input.len;
}

static inline void rig_client_sends(struct bytes data, bool replayed) {
    if (rig.gagent.keeps_checkpoints) {
        size_t len = tape_record(&rig.gagent.input, &data, 1);
        rig.gagent.delivered += len;
        rig.gagent.exact = rig.gagent.exact && rig.gagent.delivered == rig.gagent.input.len;
        rig.gagent.delivered = rig.gagent.input.len;
    }
    if (rig.client.protocol && !rig.client.ended && data.len > 0)
        rig.client.protocol->on_data(rig.client.state, data, replayed);
    rig_turn();
}

static inline void rig_client_ends(enum input_end end) {
    if (rig.client.protocol)
        rig.client.protocol->on_input_end(rig.client.state, end);
    rig_turn();
}

static inline void rig_client_reads(void) {
    bool was_full = rig.client.room == 0;
    rig.client.room = RIG_ROOM;
    rig.client.overdraft = 0;
    if (was_full && rig.client.protocol)
        rig.client.protocol->on_room(rig.client.state);
    rig_turn();
}

/* Returns what the proxy has not taken. Once it has let go of the connection, it takes no more. */
static inline struct bytes rig_server_sends(struct upstream *server, struct bytes data) {
    while (data.len > 0 && server->fate == FATE_OPEN && server->handler && !server->paused) {
        size_t room = server->handler->room ? server->handler->room(server->owner) : SIZE_MAX;
        struct bytes piece = bytes_first(data, MIN(room, UPSTREAM_READ_MAX));
        data = bytes_after(data, piece.len);
        server->paused = room == 0;
        if (!server->paused)
            server->handler->on_data(server->owner, piece);
    }
    rig_turn();
    return data;
}

static inline void rig_server_reads(struct upstream *server) {
    bool had_backlog = server->backlog > 0;
    server->backlog = 0;
    server->stalled = false;
    if (had_backlog && server->fate == FATE_OPEN)
        server->handler->on_drained(server->owner);
    rig_turn();
}
