/* What we add to nghttp2's HPACK: long values, saved tables, and encoders that start afresh. */
#include "tests/unit/support/unit.h"

#include <stdlib.h>

#include "common/base/varint.h"
#include "dagent/http2/hpack.h"

enum { LIMIT = 256 * 1024 };

static void add(struct header_list *list, const char *name, struct bytes value) {
    assert_true(header_list_add(list, (struct header){ bytes_of_text(name), value, false }, SIZE_MAX));
}

static void expect_round_trip(struct hpack_encoder *encoder, struct hpack_decoder *decoder,
                              struct header_list *list) {
    struct buffer block = { 0 };
    struct header_list decoded = { 0 };
    assert_true(hpack_encode(encoder, list, &block));
    assert_int_equal(hpack_decode(decoder, buffer_bytes(&block), LIMIT, &decoded), H2_FAULT_NONE);
    assert_true(bytes_equal(buffer_bytes(&decoded.text), buffer_bytes(&list->text)));
    header_list_free(&decoded);
    header_list_free(list);
    buffer_free(&block);
}

/* The encoder takes Huffman's code only where it is shorter, so the rare bytes are mixed with common ones. */
static void test_values_beyond_64_kib(void **state UNUSED) {
    static uint8_t value[200 * 1024];
    static const struct {
        size_t len;
        unsigned rare_every;
    } rows[] = { { 65536, 1 },   { 65537, 1 },   { 100000, 1 },  { 110001, 40 },
                 { 110002, 41 }, { 110003, 17 }, { 204800, 999 } };
    for (size_t row = 0; row < ARRAY_LEN(rows); row++) {
        struct hpack_encoder encoder = { .table_size = HPACK_TABLE_SIZE };
        struct hpack_decoder decoder = { 0 };
        for (size_t i = 0; i < rows[row].len; i++)
            value[i] = i % rows[row].rare_every == 0 ? (uint8_t)(i / rows[row].rare_every)
                                                     : (uint8_t) "aeiost0/"[i % 8];
        for (int round = 0; round < 2; round++) {
            struct header_list list = { 0 };
            add(&list, "before", BYTES_LITERAL("1"));
            add(&list, "long", bytes_of(value, rows[row].len));
            add(&list, "after", BYTES_LITERAL("2"));
            expect_round_trip(&encoder, &decoder, &list);
        }
        hpack_encoder_free(&encoder);
        hpack_decoder_free(&decoder);
    }
}

static enum http2_fault decode_long(struct hpack_decoder *decoder, struct bytes prefix, bool is_huffman,
                                    uint8_t last_byte) {
    static uint8_t block[70100];
    struct writer out = writer_of(block, sizeof block);
    struct header_list list = { 0 };
    memset(block, 0, sizeof block); /* in Huffman's code, five zero bits are the digit 0 */
    put_bytes(&out, prefix);
    put_u8(&out, is_huffman ? 0xff : 0x7f);
    put_varint(&out, 70001 - 0x7f);
    block[out.len + 70000] = last_byte;
    enum http2_fault fault = hpack_decode(decoder, bytes_of(block, out.len + 70001), LIMIT, &list);
    header_list_free(&list);
    return fault;
}

static void test_a_long_value_is_checked_like_a_short_one(void **state UNUSED) {
    static const struct {
        uint8_t last_byte;
        enum http2_fault fault;
    } rows[] = { { 0x07, H2_FAULT_NONE }, { 0x06, H2_FAULT_COMPRESSION }, { 0xff, H2_FAULT_COMPRESSION } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct hpack_decoder decoder = { 0 };
        assert_int_equal(decode_long(&decoder, BYTES_LITERAL("\0\1n"), true, rows[i].last_byte),
                         rows[i].fault);
        hpack_decoder_free(&decoder);
    }
}

static void test_a_long_indexed_value_empties_the_table(void **state UNUSED) {
    for (int indexed = 0; indexed < 2; indexed++) {
        struct hpack_decoder decoder = { 0 };
        struct header_list list = { 0 };
        struct bytes prefix = indexed ? BYTES_LITERAL("\x40\1k\1v\x40\1n") : BYTES_LITERAL("\x40\1k\1v\0\1n");
        assert_int_equal(decode_long(&decoder, prefix, false, 0), H2_FAULT_NONE);
        assert_int_equal(hpack_decode(&decoder, BYTES_LITERAL("\xbe"), LIMIT, &list),
                         indexed ? H2_FAULT_COMPRESSION : H2_FAULT_NONE);
        header_list_free(&list);
        hpack_decoder_free(&decoder);
    }
}

static void move_decoder(struct hpack_decoder *decoder) {
    uint8_t saved[2 * HPACK_TABLE_SIZE];
    struct writer out = writer_of(saved, sizeof saved);
    hpack_decoder_save(decoder, &out);
    hpack_decoder_free(decoder);
    struct reader in = reader_of(bytes_of(saved, out.len));
    assert_true(hpack_decoder_load(decoder, &in));
}

static void test_either_side_may_drop_its_memory_between_blocks(void **state UNUSED) {
    static const char filler[1500];
    struct hpack_encoder encoder = { .table_size = HPACK_TABLE_SIZE };
    struct hpack_decoder decoder = { 0 };
    unsigned seed = 1;
    for (unsigned round = 0; round < 3000; round++) {
        struct header_list list = { 0 };
        for (int count = 1 + rand_r(&seed) % 80; count > 0; count--) {
            char name[] = { (char)('a' + rand_r(&seed) % 9), '\0' };
            add(&list, name,
                bytes_of(filler, rand_r(&seed) % 200 == 0 ? sizeof filler : (size_t)rand_r(&seed) % 7));
        }
        expect_round_trip(&encoder, &decoder, &list);
        int choice = rand_r(&seed) % 8;
        if (choice & 1)
            hpack_decoder_shrink(&decoder);
        if (choice & 2)
            move_decoder(&decoder);
        if (choice == 4)
            hpack_encoder_free(&encoder);
        hpack_encoder_limit(&encoder, HPACK_TABLE_SIZE - round / 500 * 800);
    }
    hpack_encoder_free(&encoder);
    hpack_decoder_free(&decoder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_beyond_64_kib),
        cmocka_unit_test(test_a_long_value_is_checked_like_a_short_one),
        cmocka_unit_test(test_a_long_indexed_value_empties_the_table),
        cmocka_unit_test(test_either_side_may_drop_its_memory_between_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
