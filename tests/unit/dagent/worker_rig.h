/* A worker between stubs: a GAgent with two channels, another GAgent and an HAgent. It supplies protocols.h
 * as an echo, so one file of a program includes it. */
#pragma once

#include <stdio.h>

#include "dagent/session/protocols.h"
#include "dagent/session/relay_slot.h"
#include "dagent/session/stream.h"
#include "tests/unit/support/forge.h"
#include "tests/unit/support/stub_channel.h"

enum { RIG_LEASE_MS = 15000, RIG_SESSIONS_MAX = 64, RIG_SUITE = 0x1301, RIG_BACKEND_FD = 99 };
enum { G1, G1_AGAIN, G2, H1, RIG_PEERS };
enum rig_protocol { RIG_NONE, RIG_HTTP1, RIG_LOST_REQUEST, RIG_HTTP2, RIG_RELAY };

static struct {
    struct scheduler scheduler;
    struct table *table;
    struct dagent_worker *worker;
    struct stub_channel peers[RIG_PEERS];
    enum rig_protocol protocol; /* the last to start */
    unsigned copies_asked, streams;
    size_t replayed, fresh;
    bool copying;
    bool silent;                  /* the echo only counts */
    struct msg_session session;   /* the flags of the next push */
    struct client_stream *stream; /* the last to start */
    char resumed_from[64];        /* its checkpoint, as "base/state" */
    struct slots *slots;
    void (*before_echo)(void);
    bool holds_bytes;        /* a relay says so */
    struct relay_state left; /* the relay that a crashed process has left, if `slot` is set */
    struct session_id left_id;
    unsigned relays_dropped;
} rig;

static inline void echo_data(void *stream, struct bytes plaintext, bool replayed) {
    *(replayed ? &rig.replayed : &rig.fresh) += plaintext.len;
    if (rig.before_echo)
        rig.before_echo();
    if (!rig.silent)
        client_stream_write(stream, &plaintext, 1,
                            plaintext.at[plaintext.len - 1] == '\n' ? WRITE_REST : WRITE_MORE);
}

static inline void echo_end(void *stream, enum input_end end) {
    client_stream_finish(stream, end == INPUT_CLOSED);
}

static inline void echo_room(void *stream UNUSED) {
}

static inline void echo_close(void *stream UNUSED) {
    rig.streams--;
}

static inline bool echo_describe(void *stream UNUSED, struct relay_state *relay) {
    relay->backend_fd = RIG_BACKEND_FD;
    return !rig.holds_bytes;
}

static inline bool echo_serve(struct client_stream *stream, enum rig_protocol protocol) {
    static const struct protocol echo = {
        .on_data = echo_data, .on_input_end = echo_end, .on_room = echo_room, .on_close = echo_close
    };
    static const struct protocol relay = { .on_data = echo_data,
                                           .on_input_end = echo_end,
                                           .on_room = echo_room,
                                           .describe = echo_describe,
                                           .on_close = echo_close };
    client_stream_serve(stream, protocol == RIG_RELAY ? &relay : &echo, stream);
    rig.protocol = protocol;
    rig.stream = stream;
    const struct checkpoint *checkpoint = client_stream_checkpoint(stream);
    (void)snprintf(rig.resumed_from, sizeof rig.resumed_from, "%.*s/%.*s", BYTES_PRINT(checkpoint->base),
                   BYTES_PRINT(checkpoint->state));
    rig.streams++;
    return true;
}

bool http1_serve(struct client_stream *stream) {
    return echo_serve(stream, RIG_HTTP1);
}

void http1_answer_lost_request(struct client_stream *stream) { /* like the real one, it answers later */
    echo_serve(stream, RIG_LOST_REQUEST);
}

bool http2_serve(struct client_stream *stream) {
    return echo_serve(stream, RIG_HTTP2);
}

bool relay_serve(struct client_stream *stream) {
    return echo_serve(stream, RIG_RELAY);
}

bool relay_resume(struct client_stream *stream, struct relay_state *relay UNUSED) {
    return echo_serve(stream, RIG_RELAY);
}

static inline void rig_recheck_others(void *context UNUSED, bool all UNUSED) {
}

static inline void rig_copy_again(void *context UNUSED) {
    rig.copies_asked++;
}

static inline bool rig_copying(void *context UNUSED) {
    return rig.copying;
}

static inline bool rig_take_relay(void *context UNUSED, struct session_id id, struct relay_state *relay) {
    bool found = rig.left.slot && memcmp(&id, &rig.left_id, sizeof id) == 0;
    if (found && relay) {
        *relay = rig.left;
        rig.left.slot = NULL;
    }
    return found;
}

static inline void rig_drop_relay(struct relay_state *relay UNUSED) {
    rig.relays_dropped++;
}

static inline bool rig_restore(struct slot *slot, void *context UNUSED) {
    return slot->kind == SLOT_SESSION ? table_restore(rig.table, slot)
                                      : !rig.left.slot && relay_slot_restore(slot, &rig.left_id, &rig.left);
}

/* Right after rig_start: keeps slots in the region, and goes on with what it holds. */
static inline void rig_use_slots(void *region, size_t size) {
    rig.slots = slots_open(region, size);
    table_use_slots(rig.table, rig.slots);
    slots_restore(rig.slots, SLOT_SESSION, rig_restore, NULL);
    slots_restore(rig.slots, SLOT_RELAY, rig_restore, NULL);
}

static inline void rig_link(size_t index) {
    static const char *const names[] = { "g1", "g1", "g2", "h1" };
    stub_init(&rig.peers[index], ROLE_DAGENT, index == H1 ? ROLE_HAGENT : ROLE_GAGENT, names[index]);
    stub_open(&rig.peers[index], &dagent_worker_channels, rig.worker);
}

static inline void rig_start(void) {
    static const struct config *config;
    if (!config)
        config =
            config_parse(BYTES_LITERAL("[backend app]\nserver = 127.0.0.1:1\n"
                                       "[listener web]\naddress = 127.0.0.1:2\nbackend = app\n"
                                       "[listener raw]\naddress = 127.0.0.1:3\nbackend = app\nmode = tcp\n"),
                         "cssl.conf", &(struct error){ "" });
    log_threshold = LEVEL_ERROR;
    memset(&rig, 0, sizeof rig);
    scheduler_init(&rig.scheduler);
    rig.table = table_new();
    table_configure(rig.table, RIG_LEASE_MS, RIG_SESSIONS_MAX);
    struct dagent_worker_hooks hooks = { rig_recheck_others, rig_copy_again, rig_copying, NULL,
                                         rig_take_relay,     rig_drop_relay, NULL };
    rig.worker = dagent_worker_new(&(struct worker_context){ .scheduler = &rig.scheduler, .config = config },
                                   rig.table, &hooks);
    for (size_t i = 0; i < RIG_PEERS; i++)
        rig_link(i);
}

static inline void rig_stop(void) {
    for (size_t i = 0; i < RIG_PEERS; i++)
        stub_close(&rig.peers[i]);
    if (rig.worker->parked_bytes != 0 || rig.worker->parked_count != 0)
        abort();
    dagent_worker_free(rig.worker);
    table_free(rig.table);
    slot_free(rig.slots, &rig.left.slot);
    slots_close(rig.slots);
    if (rig.streams != 0 || metrics_total("cssl_sessions") != 0 || dagent_worker_streams_total() != 0)
        abort();
}

static inline void rig_wait(uint64_t ms) {
    scheduler_run_deferred(&rig.scheduler);
    for (uint64_t until_ms = rig.scheduler.now_ms + ms; rig.scheduler.now_ms < until_ms;) {
        scheduler_tick(&rig.scheduler);
        scheduler_run_deferred(&rig.scheduler);
    }
    table_sweep(rig.table, rig.scheduler.now_ms);
}

static inline bool rig_play(size_t peer) {
    bool sound = stub_play(&rig.peers[peer]);
    scheduler_run_deferred(&rig.scheduler);
    return sound;
}

/* Pushes a session of the first GAgent's, whose ID is `number` and then zeroes. */
static inline void rig_push(uint8_t number, const char *listener, const char *alpn) {
    struct tls_secrets secrets = forge_secrets(RIG_SUITE, RECORD_PLAINTEXT_MAX);
    struct msg_session session = { .id = { { number } },
                                   .owner = node_name_hash("g1"),
                                   .version = secrets.version,
                                   .suite = secrets.suite,
                                   .fragment_limit = secrets.fragment_limit,
                                   .client_secret = bytes_of(secrets.client, secrets.secret_len),
                                   .server_secret = bytes_of(secrets.server, secrets.secret_len),
                                   .listener = bytes_of_text(listener),
                                   .alpn = bytes_of_text(alpn),
                                   .signed_cursors = rig.session.signed_cursors,
                                   .exclusive = rig.session.exclusive };
    msg_session_send(&rig.peers[H1].script, &session, NO_PAYLOAD);
    rig_play(H1);
}

/* The client of every session, at its start. */
static inline struct record_layer rig_client(void) {
    struct tls_secrets secrets = forge_secrets(RIG_SUITE, RECORD_PLAINTEXT_MAX);
    struct record_layer client;
    if (!record_layer_init(&client, &secrets, TLS_CLIENT, &(struct tls_cursor){ .update_owed = false }))
        abort();
    return client;
}

/* Adds the client's next records to the peer's script. */
static inline void rig_say(size_t peer, uint64_t stream, struct record_layer *client, struct bytes text) {
    struct msg_records_up up = { stream };
    size_t max = record_layer_sealed_max(client, text.len);
    struct writer out = writer_of(msg_records_up_reserve(&rig.peers[peer].script, &up, max), max);
    if (!out.at || !record_layer_seal(client, &text, 1, &out))
        abort();
    msg_records_up_commit(&rig.peers[peer].script, &up, out.len);
}
