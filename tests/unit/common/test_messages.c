/* The bytes of every message and upgrade message, which a neighbouring release depends on. A field's sample
 * value comes from its name, so that swapping two fields of one kind shows too. */
#include "tests/unit/support/unit.h"

#include <stdio.h>
#include <unistd.h>

#include "common/base/hash.h"
#include "common/link/upgrade_message.h"
#include "common/wire/messages.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
static const struct {
    const char *hex; /* a new field adds to its end, and nothing else in it may ever change */
    const char *name;
    size_t first_len; /* how many bytes it had in the release that brought it, if it has grown since */
} golden[UINT8_MAX + 1] = {
#include "tests/unit/common/golden_messages.inc"
};

#define SAMPLE_u8(n) (uint8_t)(n)
#define SAMPLE_u16(n) (uint16_t)(n)
#define SAMPLE_u32(n) (uint32_t)(n)
#define SAMPLE_u64(n) (n)
#define SAMPLE_flag(n) ((n) % 3 > 0)
#define SAMPLE_blob(n) bytes_of(&"abcdefghijklmnopqrstuvwxyz"[(n) % 24], 2)
#define SAMPLE_optional_u8 SAMPLE_u8
#define SAMPLE_optional_u16 SAMPLE_u16
#define SAMPLE_optional_u32 SAMPLE_u32
#define SAMPLE_optional_u64 SAMPLE_u64
#define SAMPLE_optional_flag SAMPLE_flag
#define SAMPLE_optional_ip_port SAMPLE_ip_port
#define SAMPLE_optional_blob SAMPLE_blob
#define SAMPLE_session_id(n)                          \
    {                                                 \
        { (uint8_t)(n), [SESSION_ID_LEN - 1] = 0xff } \
    }
#define SAMPLE_cursor(n) \
    { { 1, 2, 3 }, { 4, 5, 6 }, true }
#define SAMPLE_ip_port(n) \
    { (n) % 2 ? 4 : 6, { 10, 0, 0, (uint8_t)(n) }, 443 }
#define AS_SAMPLE(kind, name) .name = SAMPLE_##kind(seed_of(#name)),

/* A field that has been renamed keeps its sample, so that the pinned bytes never change. */
static uint64_t seed_of(const char *name) {
    static const struct {
        const char *now, *first;
    } renamed[] = { { "owner_seed", "lineage_seed" },
                    { "owner_id", "lineage" },
                    { "link_index", "lane" },
                    { "replicas", "holders" } };
    for (size_t i = 0; i < ARRAY_LEN(renamed); i++)
        if (strcmp(name, renamed[i].now) == 0)
            name = renamed[i].first;
    return hash_bytes(bytes_of_text(name), 0);
}

/* Encodes the sample if `from` is NULL, and otherwise what it decodes to. */
typedef bool recoder(const struct bytes *from, struct writer *out);

#define AS_RECODER(name, NAME, ...)                                           \
    static bool recode_##name(const struct bytes *from, struct writer *out) { \
        struct msg_##name message = { NAME##_FIELDS(AS_SAMPLE) };             \
        if (from)                                                             \
            memset(&message, 0, sizeof message);                              \
        if (from && !msg_##name##_decode(*from, &message))                    \
            return false;                                                     \
        msg_##name##_encode(out, &message);                                   \
        return true;                                                          \
    }
MESSAGES(AS_RECODER)
UPGRADE_MESSAGES(AS_RECODER)

static const struct row {
    const char *name;
    uint8_t number;
    recoder *recode;
} rows[] = {
#define AS_UPGRADE_MESSAGE_ROW(name, NAME, number) { #name, number, recode_##name },
#define AS_MESSAGE_ROW(name, NAME, number, senders, receivers) AS_UPGRADE_MESSAGE_ROW(name, NAME, number)
    MESSAGES(AS_MESSAGE_ROW) UPGRADE_MESSAGES(AS_UPGRADE_MESSAGE_ROW)
};

static struct bytes sample_of(const struct row *row, uint8_t room[KIB]) {
    struct writer out = writer_of(room, KIB);
    assert_true(row->recode(NULL, &out) && !out.overrun);
    return bytes_of(room, out.len);
}

static void encodes_each_as_it_always_has(void **state UNUSED) {
    size_t wrong = 0, pinned = 0;
    for (const struct row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
        uint8_t room[KIB];
        char hex[2 * KIB + 1];
        struct bytes sample = sample_of(row, room);
        for (size_t i = 0; i < sample.len; i++)
            snprintf(hex + 2 * i, 3, "%02x", sample.at[i]);
        const char *want = golden[row->number].hex;
        if (!want || strcmp(want, hex) != 0 || strcmp(golden[row->number].name, row->name) != 0) {
            printf("[%u] = { \"%s\", \"%s\" },\n", row->number, hex, row->name);
            wrong++;
        }
    }
    for (size_t i = 0; i < ARRAY_LEN(golden); i++)
        pinned += golden[i].hex != NULL;
    assert_int_equal(wrong, 0);
    assert_int_equal(pinned, ARRAY_LEN(rows));
}

static bool is_zero(struct bytes view) {
    return view.len == 0 || (view.at[0] == 0 && is_zero(bytes_after(view, 1)));
}

/* What an older release sends ends early, and the fields that it lacks must read as zero. */
static void decodes_each_from_older_and_newer_releases_but_never_cut_short(void **state UNUSED) {
    for (const struct row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
        uint8_t room[KIB] = { 0 }, again[KIB];
        struct bytes sample = sample_of(row, room);
        size_t first_len = golden[row->number].first_len ? golden[row->number].first_len : sample.len;
        for (size_t len = 0; len <= sample.len + 9; len++) {
            struct bytes fields = bytes_of(room, len), known = bytes_first(sample, len);
            struct writer out = writer_of(again, sizeof again);
            bool ok = row->recode(&fields, &out);
            struct bytes decoded = bytes_of(again, out.len);
            bool must_decode = len == first_len || len >= sample.len;
            if (ok ? len < first_len || !bytes_equal(bytes_first(decoded, len), known) ||
                         !is_zero(bytes_after(decoded, len))
                   : must_decode)
                fail_msg("%s with %zu of %zu bytes", row->name, len, sample.len);
        }
    }
}

static void refuses_an_address_of_an_unknown_family(void **state UNUSED) {
    struct reader in = reader_of(BYTES_LITERAL("\5address and port, and more"));
    take_ip_port(&in);
    assert_true(in.overrun);
}

#define UPGRADE_MESSAGE BYTES_LITERAL("\x81\0\0\1\0\0\0\x13\2\0\0\0\1\0\0\0\0\0\0\0\2\0\0\0\0abc")

static void an_upgrade_message_keeps_its_layout_and_carries_a_descriptor(void **state UNUSED) {
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    struct bytes parts[UPGRADE_MESSAGE_PARTS] = { BYTES_LITERAL("a"), { 0 }, BYTES_LITERAL("bc") };
    struct msg_upgrade_step step = { STEP_TAKEN };
    uint8_t sent[KIB];
    assert_true(msg_upgrade_step_pass(pair[0], &step, parts, -1));
    assert_true(bytes_equal(bytes_of(sent, (size_t)read(pair[1], sent, sizeof sent)), UPGRADE_MESSAGE));

    struct upgrade_message received = NO_UPGRADE_MESSAGE;
    assert_true(msg_upgrade_step_pass(pair[0], &step, parts, pair[0]) &&
                upgrade_message_receive(pair[1], &received));
    assert_true(received.type == MSG_UPGRADE_STEP && bytes_equal(received.parts[2], parts[2]));
    assert_true(write(received.fd, "x", 1) == 1 && read(pair[1], sent, 1) == 1);
    upgrade_message_free(&received);
    close(pair[0]);
    close(pair[1]);
}

static void an_upgrade_message_that_is_cut_short_is_refused(void **state UNUSED) {
    for (size_t len = 0; len <= UPGRADE_MESSAGE.len; len++) {
        int pair[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
        assert_int_equal(write(pair[0], UPGRADE_MESSAGE.at, len), len);
        close(pair[0]);
        struct upgrade_message received = NO_UPGRADE_MESSAGE;
        assert_int_equal(upgrade_message_receive(pair[1], &received), len == UPGRADE_MESSAGE.len);
        upgrade_message_free(&received);
        close(pair[1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encodes_each_as_it_always_has),
        cmocka_unit_test(decodes_each_from_older_and_newer_releases_but_never_cut_short),
        cmocka_unit_test(refuses_an_address_of_an_unknown_family),
        cmocka_unit_test(an_upgrade_message_keeps_its_layout_and_carries_a_descriptor),
        cmocka_unit_test(an_upgrade_message_that_is_cut_short_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
