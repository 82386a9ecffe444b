/* One end of a libssl connection is exported to our record layer, and the other must never notice. */
#include "tests/unit/support/unit.h"

#include "common/base/hash.h"
#include "common/tls/export.h"
#include "common/tls/record_layer.h"
#include "tests/unit/support/libssl_peer.h"

enum { SEEDS = 12, MOVES_PER_SEED = 80, MESSAGE_MAX = 3 * RECORD_PLAINTEXT_MAX + 2 };

static struct self_signed ecdsa, rsa;
static uint8_t noise[2 * MESSAGE_MAX];

static struct run {
    const char *suite;
    uint64_t seed, draws;
    SSL *libssl;
    enum tls_side side; /* ours */
    struct tls_secrets secrets;
    struct record_layer layer;
    struct buffer to_us, to_libssl, we_expect, libssl_expects;
    uint64_t records_opened, records_sealed;
    bool closed;
} run;

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (!(condition))                                                           \
            fail_msg("%s, seed %u: %s", run.suite, (unsigned)run.seed, #condition); \
    } while (0)

static size_t draw(size_t limit) {
    return (size_t)(hash_mix(run.seed << 32 | ++run.draws) % limit);
}

static struct bytes draw_message(void) {
    size_t limit = run.secrets.fragment_limit;
    size_t lens[] = { 1 + draw(40), 1 + draw(2000), limit - 1 + draw(3), 3 * limit - 1 + draw(3),
                      1 + draw(MESSAGE_MAX) };
    size_t len = lens[draw(ARRAY_LEN(lens))];
    return bytes_of(noise + draw(MESSAGE_MAX), len);
}

static void pass(SSL *from, SSL *to) {
    struct buffer records = { 0 };
    libssl_peer_drain(from, &records);
    libssl_peer_feed(to, buffer_bytes(&records));
    buffer_free(&records);
}

static void shake_hands(void) {
    SSL_CTX *server_context = libssl_context(run.suite), *client_context = libssl_context(run.suite);
    self_signed_use(strstr(run.suite, "RSA") ? &rsa : &ecdsa, server_context);
    tls_export_enable(server_context);
    tls_export_enable(client_context);
    SSL_CTX_set_num_tickets(server_context, draw(6));
    SSL *server = libssl_peer_new(server_context, true), *client = libssl_peer_new(client_context, false);
    SSL_CTX_free(server_context);
    SSL_CTX_free(client_context);
    size_t fragment_code = run.seed % 3 == 0 ? 1 + draw(4) : 0;
    CHECK(SSL_set_tlsext_max_fragment_length(client, (uint8_t)fragment_code));

    SSL *exported = run.side == TLS_SERVER ? server : client;
    run.libssl = run.side == TLS_SERVER ? client : server;
    struct tls_export export = { 0 };
    CHECK(tls_export_begin(exported, &export));
    for (int flight = 0; flight < 3; flight++) {
        SSL_do_handshake(client);
        pass(client, server);
        SSL_do_handshake(server);
        pass(server, client);
    }
    struct error error;
    CHECK(tls_export_finish(exported, &export, &error));
    CHECK(export.secrets.fragment_limit == (fragment_code ? 256 << fragment_code : RECORD_PLAINTEXT_MAX));
    char *unread = NULL; /* a client's tickets */
    long unread_len = BIO_get_mem_data(SSL_get_rbio(exported), &unread);
    CHECK(buffer_append(&run.to_us, bytes_of(unread, (size_t)unread_len)));
    SSL_free(exported);
    run.secrets = export.secrets;
    CHECK(record_layer_init(&run.layer, &run.secrets, run.side, &export.cursor));
}

static void match(struct buffer *expected, struct bytes got) {
    CHECK(bytes_equal(bytes_first(buffer_bytes(expected), got.len), got));
    buffer_consume(expected, got.len);
}

static void we_read(size_t arrived) {
    struct bytes input = bytes_first(buffer_bytes(&run.to_us), arrived);
    size_t len = input.len;
    for (struct record record; record_take(&input, &record) == RECORD_WHOLE; run.records_opened++) {
        struct writer out = writer_of(malloc(record.whole.len), record.whole.len);
        struct tls_fault fault;
        enum open_result result = record_layer_open(&run.layer, &record, &out, &fault);
        CHECK(result == OPENED || result == OPENED_CLOSE);
        run.closed = result == OPENED_CLOSE;
        match(&run.we_expect, bytes_of(out.at, out.len));
        free(out.at);
    }
    buffer_consume(&run.to_us, len - input.len);
}

static int libssl_reads(size_t arrived) {
    struct buffer plaintext = { 0 };
    libssl_peer_feed(run.libssl, bytes_first(buffer_bytes(&run.to_libssl), arrived));
    buffer_consume(&run.to_libssl, arrived);
    int reason = libssl_peer_read(run.libssl, &plaintext);
    match(&run.libssl_expects, buffer_bytes(&plaintext));
    buffer_free(&plaintext);
    return reason;
}

static void we_write(bool then_close) {
    struct bytes message = draw_message(), rest = message, parts[5];
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        parts[i] = bytes_first(rest, i + 1 == ARRAY_LEN(parts) ? rest.len : draw(2) * draw(rest.len + 1));
        rest = bytes_after(rest, parts[i].len);
    }
    size_t max = record_layer_sealed_max(&run.layer, message.len);
    struct writer out = writer_of(malloc(max), max);
    CHECK(record_layer_seal(&run.layer, parts, ARRAY_LEN(parts), &out) && !run.layer.cursor.update_owed);
    CHECK(!then_close || record_layer_seal_alert(&run.layer, ALERT_CLOSE_NOTIFY, &out));
    struct bytes sealed = bytes_of(out.at, out.len);
    CHECK(buffer_append(&run.to_libssl, sealed) && buffer_append(&run.libssl_expects, message));
    for (struct record record; record_take(&sealed, &record) == RECORD_WHOLE;)
        run.records_sealed++;
    free(out.at);
}

static void libssl_writes(void) {
    struct bytes message = draw_message();
    bool may_pad = run.secrets.version == TLS_VERSION_13;
    CHECK(SSL_set_block_padding(run.libssl, may_pad && draw(2) ? 1 + draw(500) : 0));
    CHECK(SSL_write(run.libssl, message.at, (int)message.len) == (int)message.len);
    CHECK(buffer_append(&run.we_expect, message));
    libssl_peer_drain(run.libssl, &run.to_us);
}

static void libssl_updates_key(void) {
    if (run.secrets.version != TLS_VERSION_13)
        return;
    CHECK(SSL_key_update(run.libssl, draw(2) ? SSL_KEY_UPDATE_REQUESTED : SSL_KEY_UPDATE_NOT_REQUESTED));
    CHECK(SSL_do_handshake(run.libssl) == 1);
    libssl_peer_drain(run.libssl, &run.to_us);
}

static void we_move(bool by_snapshot) {
    if (!record_layer_at_boundary(&run.layer))
        return;
    struct tls_cursor cursor = run.layer.cursor;
    if (by_snapshot)
        record_layer_snapshot(&run.layer, run.side, &run.secrets, &cursor);
    record_layer_wipe(&run.layer);
    CHECK(record_layer_init(&run.layer, &run.secrets, run.side, &cursor));
}

static void make_a_move(void) {
    switch (draw(8)) {
    case 0:
    case 1:
        we_write(false);
        break;
    case 2:
    case 3:
        libssl_writes();
        break;
    case 4:
        we_read(draw(buffer_len(&run.to_us) + 1));
        break;
    case 5:
        CHECK(libssl_reads(draw(buffer_len(&run.to_libssl) + 1)) == SSL_ERROR_WANT_READ);
        break;
    case 6:
        libssl_updates_key();
        break;
    default:
        we_move(draw(4) == 0);
    }
}

static void close_both_ways(void) {
    CHECK(libssl_reads(SIZE_MAX) == SSL_ERROR_WANT_READ);
    CHECK(SSL_shutdown(run.libssl) == 0);
    libssl_peer_drain(run.libssl, &run.to_us);
    we_read(SIZE_MAX);
    CHECK(run.closed && buffer_len(&run.we_expect) == 0);
    we_write(true);
    CHECK(libssl_reads(SIZE_MAX) == SSL_ERROR_ZERO_RETURN && buffer_len(&run.libssl_expects) == 0);
    CHECK(run.layer.cursor.read.count == run.records_opened &&
          run.layer.cursor.write.count == run.records_sealed);
}

static void agrees_with_libssl(void **suite) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        run = (struct run){ .suite = *suite, .seed = seed, .side = seed % 2 ? TLS_CLIENT : TLS_SERVER };
        shake_hands();
        for (int i = 0; i < MOVES_PER_SEED; i++)
            make_a_move();
        close_both_ways();
        SSL_free(run.libssl);
        record_layer_wipe(&run.layer);
        buffer_free(&run.to_us);
        buffer_free(&run.to_libssl);
        buffer_free(&run.we_expect);
        buffer_free(&run.libssl_expects);
    }
}

static void refuses_to_export_what_it_cannot_carry(void **state UNUSED) {
    static const struct {
        const char *suite, *complaint;
    } rows[] = {
        { "ECDHE-ECDSA-AES128-SHA256", "cannot carry" },
        { "TLS_AES_128_CCM_SHA256", "cannot carry" },
        { "TLS_AES_128_GCM_SHA256", "did not give up" }, /* since tls_export_enable is left out */
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        SSL_CTX *context = libssl_context(rows[i].suite);
        self_signed_use(&ecdsa, context);
        SSL *server = libssl_peer_new(context, true), *client = libssl_peer_new(context, false);
        struct tls_export export = { 0 };
        struct error error;
        assert_true(tls_export_begin(server, &export));
        assert_false(tls_export_finish(server, &export, &error));
        for (int flight = 0; flight < 2; flight++) {
            SSL_do_handshake(client);
            pass(client, server);
            SSL_do_handshake(server);
            pass(server, client);
        }
        assert_false(tls_export_finish(server, &export, &error));
        assert_non_null(strstr(error.text, rows[i].complaint));
        SSL_free(server);
        SSL_free(client);
        SSL_CTX_free(context);
    }
}

#define SUITE_TEST(name) \
    { name, agrees_with_libssl, NULL, NULL, (void *)(name) }

int main(void) {
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = i % 7 < 2 ? 0 : (uint8_t)hash_mix(i); /* zeroes at a record's end look like padding */
    ecdsa = self_signed_new(false, BYTES_LITERAL("site.test"));
    rsa = self_signed_new(true, BYTES_LITERAL("site.test"));
    const struct CMUnitTest tests[] = {
        SUITE_TEST("TLS_AES_128_GCM_SHA256"),        SUITE_TEST("TLS_AES_256_GCM_SHA384"),
        SUITE_TEST("TLS_CHACHA20_POLY1305_SHA256"),  SUITE_TEST("ECDHE-ECDSA-AES128-GCM-SHA256"),
        SUITE_TEST("ECDHE-ECDSA-AES256-GCM-SHA384"), SUITE_TEST("ECDHE-ECDSA-CHACHA20-POLY1305"),
        SUITE_TEST("ECDHE-RSA-AES128-GCM-SHA256"),   SUITE_TEST("ECDHE-RSA-AES256-GCM-SHA384"),
        SUITE_TEST("ECDHE-RSA-CHACHA20-POLY1305"),   cmocka_unit_test(refuses_to_export_what_it_cannot_carry),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    self_signed_free(&ecdsa);
    self_signed_free(&rsa);
    return failures;
}
