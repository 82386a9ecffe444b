/* A depot between stubs: a GAgent with two channels, another GAgent and an HAgent. It supplies protocols.h as
 * an echo, so one file of a program includes it. */
#pragma once

#include "dagent/protocols.h"
#include "dagent/session/stream.h"
#include "tests/unit/support/forge.h"
#include "tests/unit/support/stub_channel.h"

enum { RIG_LEASE_MS = 15000, RIG_SESSIONS_MAX = 64, RIG_SUITE = 0x1301 };
enum { G1, G1_AGAIN, G2, H1, RIG_PEERS };
enum rig_protocol { RIG_NONE, RIG_HTTP1, RIG_LOST_REQUEST, RIG_HTTP2, RIG_RELAY };

static struct {
    struct agenda agenda;
    struct table *table;
    struct depot *depot;
    struct stub_channel peers[RIG_PEERS];
    enum rig_protocol protocol; /* the last to start */
    unsigned copies_asked, conduits;
    size_t replayed, fresh;
    bool copying;
} rig;

static inline void echo_data(void *conduit, struct bytes plaintext, bool replayed) {
    *(replayed ? &rig.replayed : &rig.fresh) += plaintext.len;
    conduit_write(conduit, &plaintext, 1,
                  plaintext.at[plaintext.len - 1] == '\n' ? CONDUIT_REST : CONDUIT_MORE);
}

static inline void echo_end(void *conduit, enum input_end end) {
    conduit_finish(conduit, end == INPUT_CLOSED);
}

static inline void echo_room(void *conduit UNUSED) {
}

static inline void echo_close(void *conduit UNUSED) {
    rig.conduits--;
}

static inline bool echo_serve(struct conduit *conduit, enum rig_protocol protocol) {
    static const struct protocol echo = {
        .on_data = echo_data, .on_input_end = echo_end, .on_room = echo_room, .on_close = echo_close
    };
    conduit_serve(conduit, &echo, conduit);
    rig.protocol = protocol;
    rig.conduits++;
    return true;
}

bool http1_serve(struct conduit *conduit) {
    return echo_serve(conduit, RIG_HTTP1);
}

void http1_answer_lost_request(struct conduit *conduit) { /* like the real one, it answers later */
    echo_serve(conduit, RIG_LOST_REQUEST);
}

bool http2_serve(struct conduit *conduit) {
    return echo_serve(conduit, RIG_HTTP2);
}

bool relay_serve(struct conduit *conduit) {
    return echo_serve(conduit, RIG_RELAY);
}

bool relay_resume(struct conduit *conduit, struct relay_state *relay UNUSED) {
    return echo_serve(conduit, RIG_RELAY);
}

static inline void rig_recheck_others(void *context UNUSED, bool all UNUSED) {
}

static inline void rig_copy_again(void *context UNUSED) {
    rig.copies_asked++;
}

static inline bool rig_copying(void *context UNUSED) {
    return rig.copying;
}

static inline bool rig_take_relay(void *context UNUSED, struct session_id id UNUSED,
                                  struct relay_state *relay UNUSED) {
    return false;
}

static inline void rig_link(size_t index) {
    static const char *const names[] = { "g1", "g1", "g2", "h1" };
    stub_init(&rig.peers[index], ROLE_DAGENT, index == H1 ? ROLE_HAGENT : ROLE_GAGENT, names[index]);
    stub_open(&rig.peers[index], &depot_channels, rig.depot);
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
    agenda_init(&rig.agenda);
    rig.table = table_new();
    table_configure(rig.table, RIG_LEASE_MS, RIG_SESSIONS_MAX);
    struct depot_hooks hooks = {
        rig_recheck_others, rig_copy_again, rig_copying, NULL, rig_take_relay, NULL
    };
    rig.depot =
        depot_new(&(struct surroundings){ .agenda = &rig.agenda, .config = config }, rig.table, &hooks);
    for (size_t i = 0; i < RIG_PEERS; i++)
        rig_link(i);
}

static inline void rig_stop(void) {
    for (size_t i = 0; i < RIG_PEERS; i++)
        stub_close(&rig.peers[i]);
    if (rig.depot->parked_bytes != 0 || rig.depot->parked_count != 0)
        abort();
    depot_free(rig.depot);
    table_free(rig.table);
    if (rig.conduits != 0 || metrics_total("cssl_sessions") != 0 || depot_streams_total() != 0)
        abort();
}

static inline void rig_wait(uint64_t ms) {
    agenda_finish_turn(&rig.agenda);
    for (uint64_t until_ms = rig.agenda.now_ms + ms; rig.agenda.now_ms < until_ms;) {
        agenda_tick(&rig.agenda);
        agenda_finish_turn(&rig.agenda);
    }
    table_sweep(rig.table, rig.agenda.now_ms);
}

static inline bool rig_play(size_t peer) {
    bool sound = stub_play(&rig.peers[peer]);
    agenda_finish_turn(&rig.agenda);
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
                                   .alpn = bytes_of_text(alpn) };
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
    size_t most = record_layer_sealed_max(client, text.len);
    struct writer out = writer_of(msg_records_up_reserve(&rig.peers[peer].script, &up, most), most);
    if (!out.at || !record_layer_seal(client, &text, 1, &out))
        abort();
    msg_records_up_commit(&rig.peers[peer].script, &up, out.len);
}
