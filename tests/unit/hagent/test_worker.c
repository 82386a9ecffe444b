/* The core between a scripted GAgent, a DAgent's channel and libssl as the client. */
#include "tests/unit/support/unit.h"

#include <openssl/pem.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/metrics.h"
#include "common/tls/record_layer.h"
#include "hagent/executor.h"
#include "hagent/stats.h"
#include "hagent/ticket_ring.h"
#include "hagent/worker.h"
#include "tests/unit/hagent/far_end.h"
#include "tests/unit/support/hagent_step.h"
#include "tests/unit/support/libssl_peer.h"

#define TLS13 "TLS_AES_128_GCM_SHA256"
#define TLS12 "ECDHE-ECDSA-CHACHA20-POLY1305"

enum { QUEUE_MAX = 3, TIMEOUT_MS = 10000 };

static char folder[] = "/tmp/cssl-handshaker-XXXXXX";
static struct self_signed site, users[2];
static const struct config *config;
static struct sites *sites;
static struct ticket_keys *ticket_keys;

static struct scheduler scheduler;
static struct hagent_worker core;
static struct far_end gagent, dagent, script;
static struct buffer hello;

static void write_pem(const char *name, const struct self_signed *identities, size_t count) {
    FILE *file = fopen(name, "w");
    for (size_t i = 0; i < count; i++)
        assert_true(PEM_write_X509(file, identities[i].certificate));
    assert_true(identities != &site || PEM_write_PrivateKey(file, site.key, NULL, NULL, 0, NULL, NULL));
    assert_int_equal(fclose(file), 0);
}

static int load(void **state UNUSED) {
    log_threshold = LEVEL_ERROR;
    site = self_signed_new(false, BYTES_LITERAL("site.test"));
    users[0] = self_signed_new(false, BYTES_LITERAL("Zo\xc3\xab, A"));
    users[1] = self_signed_new(false, BYTES_LITERAL("admin\0.test"));
    assert_true(mkdtemp(folder) && chdir(folder) == 0);
    write_pem("site.pem", &site, 1);
    write_pem("users.pem", users, ARRAY_LEN(users));
    struct error error = { "" };
    config =
        config_parse(BYTES_LITERAL("[cluster]\nmax_handshake_queue = 3\n[backend app]\nserver = 127.0.0.1:1\n"
                                   "[listener web]\naddress = 127.0.0.1:2\ncertificate = site.pem\n"
                                   "backend = app\nclient_auth = optional\nclient_ca = users.pem\n"
                                   "[listener raw]\naddress = 127.0.0.1:3\ncertificate = site.pem\n"
                                   "backend = app\nmode = tcp\n"),
                     "cssl.conf", &error);
    if (!config || !(sites = sites_load(config, handshake_tune, NULL, &error)))
        fail_msg("%s", error.text);
    struct ticket_ring ring = { 0 };
    ticket_ring_advance(&ring, &(struct ticket_ring_settings){ .rotation_ms = 1000, .lifetime_ms = 1000 });
    ticket_keys = ticket_ring_snapshot(&ring);
    ticket_ring_free(&ring);
    return unlink("site.pem") || unlink("users.pem") || chdir("/") || rmdir(folder);
}

static int unload(void **state UNUSED) {
    ticket_keys_unref(ticket_keys);
    sites_unref(sites);
    config_unref(config);
    self_signed_free(&site);
    self_signed_free(&users[0]);
    self_signed_free(&users[1]);
    return 0;
}

static SSL *client_new(const char *suite) {
    SSL_CTX *context = libssl_context(suite);
    SSL *client = libssl_peer_new(context, false);
    SSL_CTX_free(context);
    assert_true(SSL_set_tlsext_host_name(client, "site.test"));
    return client;
}

static int set_up(void **state UNUSED) {
    scheduler_init(&scheduler);
    core = (struct hagent_worker){ .scheduler = &scheduler };
    hagent_worker_init(&core);
    hagent_worker_configure(&core, config, sites);
    hagent_worker_set_ticket_keys(&core, ticket_keys);
    far_end_init(&gagent, ROLE_GAGENT, "g1", 1);
    far_end_init(&dagent, ROLE_DAGENT, "d1", 2);
    far_end_init(&script, ROLE_HAGENT, "h1", 3);
    SSL *client = client_new(TLS13);
    SSL_do_handshake(client);
    libssl_peer_drain(client, &hello);
    SSL_free(client);
    return !hagent_worker_links.on_open(&core, &gagent.channel) ||
           !hagent_worker_links.on_open(&core, &dagent.channel);
}

static int tear_down(void **state UNUSED) {
    hagent_worker_links.on_close(&core, &gagent.channel);
    if (dagent.channel.owner)
        hagent_worker_links.on_close(&core, &dagent.channel);
    hagent_worker_free(&core);
    far_end_free(&gagent);
    far_end_free(&dagent);
    far_end_free(&script);
    buffer_free(&hello);
    return core.has_dagent || core.open || core.hellos || handshake_stats_read().open ||
           handshake_stats_read().queued;
}

static bool play_script(void) {
    struct frame frame = far_end_next(&script);
    return hagent_worker_links.on_frame(&core, &gagent.channel, &frame);
}

static bool begin(uint64_t stream, const char *listener, struct bytes records) {
    struct msg_handshake_begin message = { .stream = stream, .listener = bytes_of_text(listener) };
    msg_handshake_begin_send(&script.channel, &message, records);
    return play_script();
}

static void send_up(uint64_t stream, struct bytes records, bool last) {
    msg_handshake_up_send(&script.channel, &(struct msg_handshake_up){ stream, last }, records);
    assert_true(play_script());
}

static void send_abort(uint64_t stream) {
    msg_handshake_abort_send(&script.channel, &(struct msg_handshake_abort){ stream }, NO_PAYLOAD);
    assert_true(play_script());
}

static struct frame expect(uint8_t type, uint64_t stream) {
    struct frame frame = far_end_next(&gagent);
    struct reader fields = reader_of(frame.fields);
    assert_int_equal(frame.type, type);
    assert_int_equal(take_u64(&fields), stream);
    return frame;
}

static struct bytes expect_failure(uint64_t stream, bool retry) {
    struct frame frame = expect(MSG_HANDSHAKE_FAILED, stream);
    struct msg_handshake_failed failed;
    assert_true(msg_handshake_failed_decode(frame.fields, &failed) && failed.retry == retry);
    return frame.payload;
}

static void expect_step(uint8_t type, uint64_t stream) {
    assert_true(hagent_worker_run_step(&core));
    expect(type, stream);
}

static void wait_ms(uint64_t span) {
    for (uint64_t end = scheduler.now_ms + span; scheduler.now_ms < end;)
        scheduler_tick(&scheduler);
}

struct result {
    struct msg_handshake_done done;
    struct msg_session session;
    struct buffer sent;
    unsigned flights; /* the server's */
};

/* The client writes `request` as soon as it can, which may be right behind its Finished. */
static struct result shake_hands(SSL *client, const char *listener, struct bytes request) {
    struct result result = { 0 };
    struct frame frame;
    do {
        size_t before = buffer_len(&result.sent);
        if (SSL_do_handshake(client) == 1 && request.len > 0)
            assert_true(SSL_write(client, request.at, (int)request.len) > 0);
        libssl_peer_drain(client, &result.sent);
        if (before == 0)
            assert_true(begin(7, listener, buffer_bytes(&result.sent)));
        else
            send_up(7, bytes_after(buffer_bytes(&result.sent), before), false);
        assert_true(hagent_worker_run_step(&core));
        frame = far_end_next(&gagent);
        libssl_peer_feed(client, frame.payload);
        struct msg_handshake_down down;
        if (frame.type == MSG_HANDSHAKE_DOWN && ++result.flights)
            assert_true(msg_handshake_down_decode(frame.fields, &down) &&
                        down.tls13 == (SSL_get_max_proto_version(client) == TLS1_3_VERSION));
    } while (frame.type == MSG_HANDSHAKE_DOWN);
    assert_int_equal(frame.type, MSG_HANDSHAKE_DONE);
    assert_true(msg_handshake_done_decode(frame.fields, &result.done));
    assert_true(msg_session_decode(far_end_next(&dagent).fields, &result.session));
    assert_memory_equal(&result.done.id, &result.session.id, sizeof result.done.id);
    assert_int_equal(SSL_do_handshake(client), 1);
    return result;
}

/* Does what a DAgent would with the push, and yields how much plaintext the client sent. */
static size_t carry_on(SSL *client, struct result *result) {
    const struct msg_session *session = &result->session;
    struct tls_secrets secrets = { .version = session->version,
                                   session->suite,
                                   session->fragment_limit,
                                   (uint8_t)session->client_secret.len };
    bytes_copy(secrets.client, session->client_secret);
    bytes_copy(secrets.server, session->server_secret);
    assert_true(session->read_sequence == result->done.cursor.read.sequence &&
                session->write_sequence == result->done.cursor.write.sequence);
    struct record_layer layer;
    assert_true(record_layer_init(&layer, &secrets, TLS_SERVER, &result->done.cursor));
    assert_int_equal(SSL_write(client, "!", 1), 1);
    libssl_peer_drain(client, &result->sent);
    static uint8_t room[RECORD_MAX];
    struct bytes rest = bytes_after(buffer_bytes(&result->sent), result->done.consumed);
    size_t len = 0;
    for (struct record record; record_take(&rest, &record) == RECORD_WHOLE;) {
        struct writer out = writer_of(room, sizeof room);
        assert_int_equal(record_layer_open(&layer, &record, &out, &(struct tls_fault){ 0 }), OPENED);
        len += out.len;
    }
    struct writer out = writer_of(room, sizeof room);
    assert_true(record_layer_seal(&layer, &BYTES_LITERAL("reply"), 1, &out));
    libssl_peer_feed(client, bytes_of(room, out.len));
    assert_int_equal(SSL_read(client, room, sizeof room), 5);
    buffer_free(&result->sent);
    return len - 1;
}

static void hands_over_full_and_resumed_sessions_with_the_clients_identity(void **state UNUSED) {
    static const char *const suites[] = { TLS13, TLS12 };
    for (size_t i = 0; i < ARRAY_LEN(suites); i++) {
        SSL_SESSION *ticket = NULL;
        for (int resumed = 0; resumed < 2; resumed++) {
            SSL *client = client_new(suites[i]);
            assert_true(SSL_use_cert_and_key(client, users[0].certificate, users[0].key, NULL, 1));
            assert_true(SSL_set_session(client, ticket));
            struct result result = shake_hands(client, "web", BYTES_LITERAL("GET"));
            assert_true(result.session.resumed == resumed && result.done.movable);
            assert_int_equal(result.session.owner, gagent.channel.peer.owner_id);
            assert_true(bytes_equal(result.session.sni, BYTES_LITERAL("site.test")));
            assert_true(bytes_equal(result.session.listener, BYTES_LITERAL("web")));
            assert_true(bytes_equal(result.session.client_subject, BYTES_LITERAL("CN=Zo\\C3\\AB\\, A")));
            assert_true(bytes_equal(result.session.client_common_name, BYTES_LITERAL("Zo\xc3\xab, A")));
            assert_true(bytes_equal(result.session.client_serial, BYTES_LITERAL("1A2B")));
            assert_int_equal(result.session.client_sha256.len, 32);
            assert_int_equal(carry_on(client, &result), i == 0 || resumed ? 3 : 0);
            SSL_SESSION_free(ticket);
            ticket = resumed ? NULL : SSL_get1_session(client);
            SSL_shutdown(client);
            SSL_free(client);
        }
    }
}

static void drops_a_common_name_with_a_control_character(void **state UNUSED) {
    SSL *client = client_new(TLS13);
    assert_true(SSL_use_cert_and_key(client, users[1].certificate, users[1].key, NULL, 1));
    struct result result = shake_hands(client, "web", NO_PAYLOAD);
    assert_int_equal(result.session.client_common_name.len, 0);
    assert_true(bytes_equal(result.session.client_subject, BYTES_LITERAL("CN=admin\\00.test")));
    carry_on(client, &result);
    SSL_free(client);
}

static void only_http1_is_movable(void **state UNUSED) {
    static const struct {
        const char *listener, *alpn;
        bool movable;
    } rows[] = { { "web", "\x08http/1.1", true }, { "web", "\x02h2", false }, { "raw", "", false } };
    hagent_worker_set_ticket_keys(&core, NULL);
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        SSL *client = client_new(TLS13);
        struct bytes alpn = bytes_of_text(rows[i].alpn);
        assert_int_equal(SSL_set_alpn_protos(client, alpn.at, (unsigned)alpn.len), 0);
        struct result result = shake_hands(client, rows[i].listener, NO_PAYLOAD);
        assert_true(result.done.movable == rows[i].movable &&
                    bytes_equal(result.session.alpn, bytes_after(alpn, 1)));
        assert_true(result.session.write_sequence == 0 && result.session.client_sha256.len == 0);
        carry_on(client, &result);
        SSL_free(client);
    }
}

static void data_behind_a_retried_handshake_does_not_count_against_it(void **state UNUSED) {
    static const uint8_t upload[2 * HAGENT_HANDSHAKE_BYTES_MAX];
    SSL *client = client_new(TLS13);
    assert_true(SSL_set1_groups_list(client, "ffdhe2048:X25519"));
    struct result result = shake_hands(client, "web", bytes_of(upload, sizeof upload));
    assert_int_equal(result.flights, 2);
    assert_int_equal(carry_on(client, &result), sizeof upload);
    SSL_free(client);
}

static void ends_a_hello_that_never_ends(void **state UNUSED) {
    assert_true(begin(1, "web", BYTES_LITERAL("\x16\3\1\0\4\1\1\0\0")));
    size_t sent = 0;
    for (; buffer_len(&gagent.channel.out) == 0; sent += 6) {
        send_up(1, BYTES_LITERAL("\x16\3\1\0\1a"), false);
        hagent_worker_run_step(&core);
    }
    assert_in_range(sent, HAGENT_HANDSHAKE_BYTES_MAX - 16, HAGENT_HANDSHAKE_BYTES_MAX);
    expect_failure(1, false);
}

static void answers_a_bad_hello_with_an_alert(void **state UNUSED) {
    assert_true(begin(1, "web", BYTES_LITERAL("\x16\3\1\0\5\1\0\0\1a")));
    assert_true(hagent_worker_run_step(&core));
    assert_int_equal(expect_failure(1, false).at[0], CONTENT_ALERT);
    send_up(1, buffer_bytes(&hello), false); /* frames that crossed the failure */
    send_abort(1);
    assert_false(hagent_worker_run_step(&core));
}

static void refuses_what_another_hagent_may_serve(void **state UNUSED) {
    assert_true(begin(9, "new", buffer_bytes(&hello)));
    expect_failure(9, true);
    for (uint64_t stream = 0; stream <= QUEUE_MAX; stream++)
        assert_true(begin(stream, "web", buffer_bytes(&hello)));
    expect_failure(QUEUE_MAX, true);
    assert_false(begin(0, "web", buffer_bytes(&hello)));
    expect_step(MSG_HANDSHAKE_DOWN, 0);
    hagent_worker_links.on_close(&core, &dagent.channel);
    assert_true(begin(9, "web", buffer_bytes(&hello)));
    expect_failure(9, true);
    hagent_worker_cut(&core);
    for (int i = 0; i < QUEUE_MAX; i++) {
        struct msg_handshake_failed failed;
        assert_true(msg_handshake_failed_decode(far_end_next(&gagent).fields, &failed));
        assert_int_equal(failed.retry, failed.stream != 0);
    }
}

static void finishes_before_it_starts_and_spares_those_who_left(void **state UNUSED) {
    for (uint64_t stream = 0; stream < 3; stream++)
        assert_true(begin(stream, "web", buffer_bytes(&hello)));
    expect_step(MSG_HANDSHAKE_DOWN, 0);
    send_up(0, BYTES_LITERAL("\x15\3\3\0\2\2\x28"), false);
    expect_step(MSG_HANDSHAKE_FAILED, 0);
    struct handshake *in_progress = hagent_worker_dequeue(&core, STEP_HELLO);
    send_abort(1);
    handshake_step(in_progress);
    assert_null(in_progress->ssl);
    hagent_worker_complete(&core, in_progress);
    send_up(2, NO_PAYLOAD, true);
    expect_failure(2, false);
    assert_false(hagent_worker_run_step(&core));
}

static void a_fin_behind_finished_does_not_fail_the_handshake(void **state UNUSED) {
    SSL *client = client_new(TLS13);
    struct buffer flight = { 0 };
    SSL_do_handshake(client);
    libssl_peer_drain(client, &flight);
    assert_true(begin(1, "web", buffer_bytes(&flight)) && begin(2, "web", buffer_bytes(&flight)));
    assert_true(hagent_worker_run_step(&core));
    libssl_peer_feed(client, expect(MSG_HANDSHAKE_DOWN, 1).payload);
    expect_step(MSG_HANDSHAKE_DOWN, 2);
    buffer_free(&flight);
    SSL_do_handshake(client);
    libssl_peer_drain(client, &flight);
    struct bytes rest = buffer_bytes(&flight);
    struct record first;
    assert_int_equal(record_take(&rest, &first), RECORD_WHOLE);

    send_up(1, first.whole, false);
    struct handshake *in_progress = hagent_worker_dequeue(&core, STEP_UNDER_WAY);
    send_up(1, rest, true);
    handshake_step(in_progress);
    hagent_worker_complete(&core, in_progress);
    expect_step(MSG_HANDSHAKE_DONE, 1);
    send_up(2, first.whole, true);
    expect_step(MSG_HANDSHAKE_FAILED, 2);
    buffer_free(&flight);
    SSL_free(client);
}

static void serves_the_newest_only_while_clients_give_up_in_the_queue(void **state UNUSED) {
    for (uint64_t stream = 0; stream < 3; stream++)
        assert_true(begin(stream, "web", buffer_bytes(&hello)));
    wait_ms(1000);
    expect_step(MSG_HANDSHAKE_DOWN, 0);
    send_abort(1);
    assert_true(begin(3, "web", buffer_bytes(&hello)));
    expect_step(MSG_HANDSHAKE_DOWN, 3);
    wait_ms(2000);
    assert_true(begin(4, "web", buffer_bytes(&hello)));
    expect_step(MSG_HANDSHAKE_DOWN, 2);
}

static void sheds_stale_hellos_and_ends_old_handshakes(void **state UNUSED) {
    assert_true(begin(1, "web", buffer_bytes(&hello)));
    wait_ms(TIMEOUT_MS / 2 + SCHEDULER_TICK_MS);
    assert_true(begin(2, "web", buffer_bytes(&hello)));
    assert_true(hagent_worker_run_step(&core));
    expect_failure(1, true);
    expect(MSG_HANDSHAKE_DOWN, 2);
    wait_ms(TIMEOUT_MS);
    assert_int_equal(far_end_next(&gagent).type, 0);
    wait_ms(HANDSHAKE_GRACE_MS + 2 * SCHEDULER_TICK_MS);
    expect_failure(2, false);
}

/* The totals stand for other workers of the process. */
static void the_slowest_client_makes_room(void **state UNUSED) {
    core.workers = HANDSHAKES_OPEN_MAX / 2;
    core.totals->open = HANDSHAKES_OPEN_MAX - 3;
    for (uint64_t stream = 0; stream < 4; stream++) {
        assert_true(begin(stream, "web", buffer_bytes(&hello)));
        if (stream == 3)
            expect_failure(0, false);
        expect_step(MSG_HANDSHAKE_DOWN, stream);
    }
    core.totals->open += 10;
    hagent_worker_shed(&core);
    expect_failure(1, false);
    assert_int_equal(core.open, 2);
}

static void the_queue_s_limit_is_the_process_s(void **state UNUSED) {
    core.workers = 16;
    core.totals->hellos = 1;
    for (uint64_t stream = 0; stream < 3; stream++)
        assert_true(begin(stream, "web", buffer_bytes(&hello)));
    expect_failure(2, true);
    assert_int_equal(core.hellos, 2);
}

static void a_failed_allocation_ends_one_handshake_at_most(void **state UNUSED) {
    assert_true(buffer_reserve(&script.channel.out, 16 * KIB) &&
                buffer_reserve(&gagent.channel.out, 16 * KIB));
    struct buffer flight = { 0 };
    assert_non_null(buffer_reserve(&flight, 16 * KIB));
    bool struck = true;
    for (unsigned successes = 0; struck; successes++) {
        SSL *client = client_new(TLS13);
        buffer_free(&dagent.channel.out);
        dagent.channel.failure = NULL;
        allocation_fail_after(successes);
        struct frame frame = { 0 };
        do {
            buffer_consume(&flight, SIZE_MAX);
            SSL_do_handshake(client);
            libssl_peer_drain(client, &flight);
            if (frame.type)
                send_up(1, buffer_bytes(&flight), false);
            else
                assert_true(begin(1, "web", buffer_bytes(&flight)));
            hagent_worker_run_step(&core);
            frame = far_end_next(&gagent);
            libssl_peer_feed(client, frame.payload);
        } while (frame.type == MSG_HANDSHAKE_DOWN);
        struck = allocation_fail_stop();
        assert_true(frame.type == MSG_HANDSHAKE_DONE || (struck && frame.type == MSG_HANDSHAKE_FAILED));
        assert_int_equal(far_end_count(&dagent, MSG_SESSION), frame.type == MSG_HANDSHAKE_DONE);
        assert_int_equal(core.open, 0);
        SSL_free(client);
    }
    buffer_free(&flight);
}

static void the_idle_thread_runs_steps_and_wakes_the_worker(void **state UNUSED) {
    struct loop *loop = loop_new();
    struct executor executor = { .budget.credit_us = INT64_MIN / 2 }; /* the worker may run nothing */
    core.now_us = clock_monotonic_us;
    assert_true(loop && executor_start(&executor, &core, loop));
    int64_t steps_before = metrics_total("cssl_handshake_steps_total");
    for (uint64_t stream = 0; stream < 2; stream++) {
        assert_true(begin(stream, "web", buffer_bytes(&hello)));
        executor_notify(&executor);
        for (scheduler_run_deferred(&loop->scheduler); executor.in_progress > 0;
             scheduler_run_deferred(&loop->scheduler))
            event_base_loop(loop->base, EVLOOP_ONCE);
        expect(MSG_HANDSHAKE_DOWN, stream);
    }
    int policy = 0;
    assert_int_equal(pthread_getschedparam(executor.thread, &policy, &(struct sched_param){ 0 }), 0);
    assert_int_equal(policy, SCHED_IDLE);
    assert_true(begin(2, "web", buffer_bytes(&hello)));
    executor_notify(&executor);
    scheduler_run_deferred(&loop->scheduler);
    executor_stop(&executor); /* while a handshake is dequeued */
    assert_true(executor.in_progress == 0 && core.open == 0);
    assert_in_range(metrics_total("cssl_handshake_steps_total") - steps_before, 2, 3);
    loop_free(loop);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(hands_over_full_and_resumed_sessions_with_the_clients_identity),
        TEST(drops_a_common_name_with_a_control_character),
        TEST(only_http1_is_movable),
        TEST(data_behind_a_retried_handshake_does_not_count_against_it),
        TEST(ends_a_hello_that_never_ends),
        TEST(answers_a_bad_hello_with_an_alert),
        TEST(refuses_what_another_hagent_may_serve),
        TEST(finishes_before_it_starts_and_spares_those_who_left),
        TEST(a_fin_behind_finished_does_not_fail_the_handshake),
        TEST(serves_the_newest_only_while_clients_give_up_in_the_queue),
        TEST(sheds_stale_hellos_and_ends_old_handshakes),
        TEST(the_slowest_client_makes_room),
        TEST(the_queue_s_limit_is_the_process_s),
        TEST(the_idle_thread_runs_steps_and_wakes_the_worker),
        TEST(a_failed_allocation_ends_one_handshake_at_most),
    };
    return cmocka_run_group_tests(tests, load, unload);
}
