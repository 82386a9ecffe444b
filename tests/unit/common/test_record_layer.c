/* What libssl would never send, and the limits. test_record_differential.c covers the rest. */
#include "tests/unit/support/unit.h"

#include "tests/unit/support/forge.h"

enum { GCM_13 = 0x1301, CHACHA_13 = 0x1303, GCM_12 = 0xc02b, CHACHA_12 = 0xcca9 };

#define B BYTES_LITERAL
#define KEY_UPDATE "\x18\0\0\1"

static uint8_t wire[RECORD_MAX], opened[RECORD_MAX];
static struct writer plaintext;
static struct tls_fault fault;

static struct record_layer layer_at(uint16_t suite, enum tls_side side, struct tls_cursor cursor) {
    struct tls_secrets secrets = forge_secrets(suite, RECORD_PLAINTEXT_MAX);
    struct record_layer layer;
    assert_true(record_layer_init(&layer, &secrets, side, &cursor));
    return layer;
}

static struct record_layer server_of(uint16_t suite) {
    return layer_at(suite, TLS_SERVER, (struct tls_cursor){ 0 });
}

static enum open_result open_record(struct record_layer *layer, struct record record) {
    plaintext = writer_of(opened, sizeof opened);
    fault = (struct tls_fault){ 0 };
    return record_layer_open(layer, &record, &plaintext, &fault);
}

/* In TLS 1.2 too, the content's last byte is its type. */
static enum open_result deliver(struct record_layer *layer, struct bytes content) {
    if (record_layer_is_tls13(layer))
        return open_record(layer, forge_record(layer, CONTENT_APPLICATION_DATA, content, wire));
    return open_record(
        layer, forge_record(layer, content.at[content.len - 1], bytes_first(content, content.len - 1), wire));
}

static void judges_authentic_records(void **state UNUSED) {
    const struct {
        const char *name;
        uint16_t suite;
        struct bytes records[5];
        enum open_result result; /* of the last */
        uint8_t alert;
    } rows[] = {
        { "padded data", GCM_13, { B("a\x17\0\0\0") }, OPENED, 0 },
        { "all padding", GCM_13, { B("\0\0\0") }, OPENED_INVALID, ALERT_UNEXPECTED_MESSAGE },
        { "no type", GCM_13, { B("") }, OPENED_INVALID, ALERT_UNEXPECTED_MESSAGE },
        { "unknown type", GCM_13, { B("a\x18") }, OPENED_INVALID, ALERT_UNEXPECTED_MESSAGE },
        { "change cipher spec", GCM_13, { B("\1\x14") }, OPENED_INVALID, ALERT_UNEXPECTED_MESSAGE },
        { "user_canceled, close", GCM_13, { B("\1\x5a\x15"), B("\1\0\x15") }, OPENED_CLOSE, 0 },
        { "an error called a warning", GCM_13, { B("\1\x28\x15") }, OPENED_ALERT, 40 },
        { "half an alert", GCM_13, { B("\1\x15") }, OPENED_INVALID, ALERT_DECODE_ERROR },
        { "two alerts in one", GCM_13, { B("\1\0\1\0\x15") }, OPENED_INVALID, ALERT_DECODE_ERROR },
        { "alert of level 3", GCM_13, { B("\3\0\x15") }, OPENED_INVALID, ALERT_ILLEGAL_PARAMETER },
        { "KeyUpdate in bytes",
          GCM_13,
          { B("\x18\x16"), B("\0\x16"), B("\0\x16"), B("\1\x16"), B("\1\x16") },
          OPENED,
          0 },
        { "KeyUpdate and more",
          GCM_13,
          { B(KEY_UPDATE "\0\x18\x16") },
          OPENED_INVALID,
          ALERT_UNEXPECTED_MESSAGE },
        { "KeyUpdate of kind 2",
          GCM_13,
          { B(KEY_UPDATE "\2\x16") },
          OPENED_INVALID,
          ALERT_ILLEGAL_PARAMETER },
        { "long KeyUpdate", GCM_13, { B("\x18\0\0\2\0\0\x16") }, OPENED_INVALID, ALERT_DECODE_ERROR },
        { "empty KeyUpdate", GCM_13, { B("\x18\0\0\0\x16") }, OPENED_INVALID, ALERT_DECODE_ERROR },
        { "data in a KeyUpdate",
          GCM_13,
          { B("\x18\0\x16"), B("a\x17") },
          OPENED_INVALID,
          ALERT_UNEXPECTED_MESSAGE },
        { "close in a KeyUpdate",
          GCM_13,
          { B("\x18\x16"), B("\1\0\x15") },
          OPENED_INVALID,
          ALERT_UNEXPECTED_MESSAGE },
        { "empty handshake", GCM_13, { B("\x16") }, OPENED_INVALID, ALERT_UNEXPECTED_MESSAGE },
        { "a client's ticket", GCM_13, { B("\4\0\0\1a\x16") }, OPENED_INVALID, ALERT_UNEXPECTED_MESSAGE },
        { "empty hello", GCM_12, { B("\1\0\0\0\x16") }, OPENED_INVALID, ALERT_DECODE_ERROR },
        { "KeyUpdate in 1.2",
          CHACHA_12,
          { B(KEY_UPDATE "\0\x16") },
          OPENED_INVALID,
          ALERT_UNEXPECTED_MESSAGE },
        { "change cipher spec in 1.2", GCM_12, { B("\1\x14") }, OPENED_INVALID, ALERT_UNEXPECTED_MESSAGE },
        { "warning in 1.2", GCM_12, { B("\1\x28\x15") }, OPENED, 0 },
        { "error in 1.2", GCM_12, { B("\2\x28\x15") }, OPENED_ALERT, 40 },
        { "fatal close in 1.2", GCM_12, { B("\2\0\x15") }, OPENED_ALERT, 0 },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct record_layer layer = server_of(rows[i].suite);
        enum open_result result = OPENED;
        size_t sent = 0;
        for (; sent < ARRAY_LEN(rows[i].records) && rows[i].records[sent].at; sent++) {
            assert_int_equal(result, OPENED);
            result = deliver(&layer, rows[i].records[sent]);
        }
        if (result != rows[i].result || fault.alert != rows[i].alert || layer.cursor.read.count != sent)
            fail_msg("%s: result %d, alert %d", rows[i].name, result, fault.alert);
    }
}

static void judges_a_servers_messages(void **state UNUSED) {
    const struct {
        const char *name;
        struct bytes record;
        uint16_t suite;
        uint8_t alert; /* or 0 if it is accepted */
    } rows[] = {
        { "two tickets", B("\4\0\0\1a\4\0\0\1b\x16"), GCM_13, 0 },
        { "empty ticket", B("\4\0\0\0\x16"), GCM_13, ALERT_DECODE_ERROR },
        { "CertificateRequest", B("\x0d\0\0\3\0\0\0\x16"), GCM_13, ALERT_UNEXPECTED_MESSAGE },
        { "HelloRequest in 1.3", B("\0\0\0\0\x16"), GCM_13, ALERT_UNEXPECTED_MESSAGE },
        { "two HelloRequests", B("\0\0\0\0\0\0\0\0\x16"), GCM_12, 0 },
        { "long HelloRequest", B("\0\0\0\1a\x16"), GCM_12, ALERT_DECODE_ERROR },
        { "ClientHello", B("\1\0\0\1a\x16"), GCM_12, ALERT_UNEXPECTED_MESSAGE },
        { "ticket in 1.2", B("\4\0\0\1a\x16"), GCM_12, ALERT_UNEXPECTED_MESSAGE },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct record_layer layer = layer_at(rows[i].suite, TLS_CLIENT, (struct tls_cursor){ 0 });
        bool accepted = deliver(&layer, rows[i].record) == OPENED && record_layer_at_boundary(&layer);
        if (accepted != (rows[i].alert == 0) || fault.alert != rows[i].alert ||
            layer.renegotiation_asked != (accepted && rows[i].suite == GCM_12))
            fail_msg("%s: alert %d", rows[i].name, fault.alert);
    }
    struct record_layer server = server_of(GCM_12);
    assert_int_equal(deliver(&server, B("\0\0\0\0\x16")), OPENED_INVALID);
}

static void refuses_every_changed_bit_and_a_replay(void **state UNUSED) {
    static const uint16_t suites[] = { GCM_13, CHACHA_13, GCM_12, CHACHA_12 };
    for (size_t i = 0; i < ARRAY_LEN(suites); i++) {
        struct record_layer layer = server_of(suites[i]);
        struct record record = forge_record(&layer, CONTENT_APPLICATION_DATA, B("secret\x17"), wire);
        for (size_t bit = 0; bit < 8 * record.whole.len; bit++) {
            wire[bit / 8] ^= 1 << bit % 8;
            struct bytes input = record.whole;
            struct record changed;
            memset(opened, 0, 16);
            if (record_take(&input, &changed) == RECORD_WHOLE)
                assert_int_equal(open_record(&layer, changed), OPENED_INVALID);
            assert_null(memchr(opened, 'e', 16));
            wire[bit / 8] ^= 1 << bit % 8;
        }
        assert_int_equal(open_record(&layer, record), OPENED);
        assert_int_equal(open_record(&layer, record), OPENED_INVALID);
        assert_int_equal(fault.alert, ALERT_BAD_RECORD_MAC);
    }
}

static void bounds_records_that_carry_nothing(void **state UNUSED) {
    const struct {
        uint16_t suite;
        struct bytes record;
        unsigned max;
    } rows[] = {
        { GCM_13, B("\x17"), EMPTY_RECORDS_IN_A_ROW_MAX },
        { GCM_12, B("\x17"), EMPTY_RECORDS_IN_A_ROW_MAX },
        { GCM_13, B("\1\x5a\x15"), WARNINGS_IN_A_ROW_MAX },
        { GCM_12, B("\1\x64\x15"), WARNINGS_IN_A_ROW_MAX },
        { GCM_13, B(KEY_UPDATE "\1\x16"), MESSAGES_IN_A_ROW_MAX },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct record_layer layer = server_of(rows[i].suite);
        for (int row = 0; row < 2; row++) {
            assert_int_equal(deliver(&layer, B("a\x17")), OPENED);
            for (unsigned sent = 0; sent < rows[i].max; sent++)
                assert_int_equal(deliver(&layer, rows[i].record), OPENED);
        }
        assert_int_equal(deliver(&layer, rows[i].record), OPENED_INVALID);
    }
}

static void bounds_the_generation_by_the_traffic(void **state UNUSED) {
    for (uint32_t earned = 0; earned < 2; earned++) {
        struct tls_position read = { KEY_UPDATES_FREE + earned - 1, 0,
                                     (uint64_t)earned * RECORDS_PER_KEY_UPDATE };
        struct record_layer layer = layer_at(GCM_13, TLS_SERVER, (struct tls_cursor){ .read = read });
        assert_int_equal(deliver(&layer, B(KEY_UPDATE "\0\x16")), OPENED);
        assert_int_equal(deliver(&layer, B(KEY_UPDATE "\0\x16")), OPENED_INVALID);
    }
}

static void bounds_the_length_of_a_record(void **state UNUSED) {
    static const struct {
        size_t len, padding;
        uint16_t suite, limit;
        bool fits;
    } rows[] = {
        { 16384, 0, GCM_13, 16384, true },  { 16385, 0, GCM_13, 16384, false },
        { 16384, 1, GCM_13, 16384, false }, { 16384, 0, GCM_12, 16384, true },
        { 16385, 0, GCM_12, 16384, false }, { 512, 0, GCM_13, 512, true },
        { 513, 0, GCM_13, 512, false },     { 513, 0, CHACHA_12, 512, false },
    };
    static uint8_t content[RECORD_BODY_MAX];
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct record_layer layer = server_of(rows[i].suite);
        layer.fragment_limit = rows[i].limit;
        memset(content, 0, sizeof content);
        content[rows[i].len] = CONTENT_APPLICATION_DATA;
        deliver(&layer, bytes_of(content, rows[i].len + 1 + rows[i].padding));
        assert_int_equal(plaintext.len, rows[i].fits ? rows[i].len : 0);
        assert_int_equal(fault.alert, rows[i].fits ? 0 : ALERT_RECORD_OVERFLOW);
    }
}

static struct bytes seal(struct record_layer *layer, struct bytes text) {
    static uint8_t room[2 * RECORD_MAX];
    struct writer out = writer_of(room, record_layer_sealed_max(layer, text.len));
    assert_true(record_layer_seal(layer, &text, 1, &out));
    return bytes_of(room, out.len);
}

static size_t open_all(struct record_layer *layer, struct bytes records) {
    size_t len = 0;
    for (struct record record; record_take(&records, &record) == RECORD_WHOLE; len += plaintext.len)
        assert_int_equal(open_record(layer, record), OPENED);
    return len;
}

static void answers_key_updates_once_and_only_in_front_of_data(void **state UNUSED) {
    struct record_layer server = server_of(GCM_13), client = layer_at(GCM_13, TLS_CLIENT, server.cursor);
    assert_int_equal(deliver(&server, B(KEY_UPDATE "\1\x16")), OPENED);
    assert_int_equal(deliver(&server, B(KEY_UPDATE "\x16")), OPENED);
    assert_false(record_layer_at_boundary(&server));
    assert_int_equal(deliver(&server, B("\0\x16")), OPENED);
    assert_true(record_layer_at_boundary(&server) && server.cursor.update_owed);
    assert_int_equal(seal(&server, B("")).len, 0);
    assert_int_equal(open_all(&client, seal(&server, B("data"))), 4);
    assert_int_equal(server.cursor.read.generation, 2);
    assert_int_equal(client.cursor.read.generation, 1);
    assert_false(server.cursor.update_owed || client.cursor.update_owed);
}

static void changes_a_worn_key_or_stops(void **state UNUSED) {
    static const uint8_t text[RECORD_PLAINTEXT_MAX + 1];
    struct tls_position worn = { .sequence = GCM_RECORDS_PER_KEY - 1 };
    struct record_layer server = layer_at(GCM_13, TLS_SERVER, (struct tls_cursor){ .write = worn });
    struct record_layer client = layer_at(GCM_13, TLS_CLIENT, (struct tls_cursor){ .read = worn });
    assert_int_equal(open_all(&client, seal(&server, bytes_of(text, sizeof text))), sizeof text);
    assert_true(client.cursor.read.generation == 1 && client.cursor.read.sequence == 1);

    server = layer_at(GCM_12, TLS_SERVER, (struct tls_cursor){ .write = worn });
    seal(&server, B("last"));
    struct writer out = writer_of(wire, sizeof wire);
    assert_false(record_layer_seal(&server, &B("more"), 1, &out));
    assert_true(record_layer_seal_alert(&server, ALERT_INTERNAL_ERROR, &out));
}

static void two_layers_at_one_cursor_use_different_explicit_nonces(void **state UNUSED) {
    struct record_layer first = server_of(GCM_12), second = server_of(GCM_12);
    uint8_t nonce[8];
    memcpy(nonce, seal(&first, B("a")).at + RECORD_HEADER_LEN, sizeof nonce);
    assert_memory_not_equal(nonce, seal(&second, B("a")).at + RECORD_HEADER_LEN, sizeof nonce);
    assert_memory_not_equal(nonce, seal(&first, B("a")).at + RECORD_HEADER_LEN, sizeof nonce);
}

static void ignores_what_follows_close_notify(void **state UNUSED) {
    struct record_layer layer = server_of(GCM_13);
    assert_int_equal(deliver(&layer, B("\1\0\x15")), OPENED_CLOSE);
    assert_int_equal(deliver(&layer, B("late\x17")), OPENED);
    assert_true(plaintext.len == 0 && layer.cursor.read.count == 2);
}

static void seals_nothing_without_room_or_keys(void **state UNUSED) {
    struct record_layer layer = server_of(GCM_13);
    struct writer out = writer_of(wire, 22);
    assert_false(record_layer_seal(&layer, &B("a"), 1, &out));
    assert_true(out.len == 0 && layer.cursor.write.sequence == 0);
    struct record record = forge_record(&layer, CONTENT_APPLICATION_DATA, B("a\x17"), wire);
    record_layer_wipe(&layer);
    assert_int_equal(open_record(&layer, record), OPENED_INVALID);
    out = writer_of(wire, sizeof wire);
    assert_false(record_layer_seal(&layer, &B("a"), 1, &out));
    assert_false(record_layer_seal_alert(&layer, ALERT_CLOSE_NOTIFY, &out));
}

static void refuses_an_absurd_start(void **state UNUSED) {
    static const struct {
        struct tls_secrets secrets;
        struct tls_cursor cursor;
    } rows[] = {
        { .secrets = { .version = TLS_VERSION_12, GCM_13, 16384, 32 } },
        { .secrets = { .version = TLS_VERSION_12, 0xc023, 16384, 32 } },
        { .secrets = { .version = TLS_VERSION_13, GCM_13, 16384, 48 } },
        { .secrets = { .version = TLS_VERSION_13, GCM_13, 0, 32 } },
        { .secrets = { .version = TLS_VERSION_13, GCM_13, 16385, 32 } },
        { { .version = TLS_VERSION_13, GCM_13, 16384, 32 }, { .read.generation = GENERATION_MAX + 1 } },
        { { .version = TLS_VERSION_13, GCM_13, 16384, 32 }, { .write.sequence = UINT64_MAX } },
        { { .version = TLS_VERSION_12, GCM_12, 16384, 20 }, { .write.generation = 1 } },
        { { .version = TLS_VERSION_12, GCM_12, 16384, 20 }, { .update_owed = true } },
    };
    struct record_layer layer;
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        if (record_layer_init(&layer, &rows[i].secrets, TLS_SERVER, &rows[i].cursor))
            fail_msg("row %zu was accepted", i);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(judges_authentic_records),
        cmocka_unit_test(judges_a_servers_messages),
        cmocka_unit_test(refuses_every_changed_bit_and_a_replay),
        cmocka_unit_test(bounds_records_that_carry_nothing),
        cmocka_unit_test(bounds_the_generation_by_the_traffic),
        cmocka_unit_test(bounds_the_length_of_a_record),
        cmocka_unit_test(answers_key_updates_once_and_only_in_front_of_data),
        cmocka_unit_test(changes_a_worn_key_or_stops),
        cmocka_unit_test(two_layers_at_one_cursor_use_different_explicit_nonces),
        cmocka_unit_test(ignores_what_follows_close_notify),
        cmocka_unit_test(seals_nothing_without_room_or_keys),
        cmocka_unit_test(refuses_an_absurd_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
