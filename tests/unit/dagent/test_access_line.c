#include "tests/unit/support/unit.h"

#include <jansson.h>

#include "dagent/log/access_line.h"

static const char *format(enum access_log_format kind, const struct access_entry *entry,
                          uint64_t duration_us) {
    static char line[ACCESS_LINE_MAX + 1];
    struct writer out = writer_of(line, ACCESS_LINE_MAX);
    access_line_put(&out, kind, entry, (struct access_moment){ UINT64_C(1700000000007000), duration_us });
    assert_false(out.overrun);
    line[out.len] = '\0';
    return line;
}

static void writes_both_formats(void **state UNUSED) {
    struct connection_info info = { .number = 0xabc,
                                    .client = { .version = 4, .ip = { 192, 0, 2, 1 }, .port = 5 },
                                    .session = { .version = TLS_VERSION_13, .suite = 0x1301 } };
    struct access_entry entry = {
        .info = &info, .target = BYTES_LITERAL("/\"\\\n\xff"), .status = 200, .bytes_out = 9
    };
    assert_string_equal(
        format(ACCESS_LOG_TEXT, &entry, 12),
        "2023-11-14T22:13:20.007Z conn=0000000000000abc client=\"192.0.2.1:5\" tls=\"TLSv1.3\" "
        "cipher=\"TLS_AES_128_GCM_SHA256\" target=\"/\\x22\\x5c\\x0a\\xff\" status=200 bytes_in=0 "
        "bytes_out=9 duration_us=12\n");
    json_t *parsed = json_loads(format(ACCESS_LOG_JSON, &entry, 12), JSON_REJECT_DUPLICATES, NULL);
    assert_string_equal(json_string_value(json_object_get(parsed, "target")), "/\"\\\n\xc3\xbf");
    assert_string_equal(json_string_value(json_object_get(parsed, "conn")), "0000000000000abc");
    assert_int_equal(json_integer_value(json_object_get(parsed, "status")), 200);
    json_decref(parsed);
}

static void the_longest_entry_of_any_byte_is_one_valid_line(void **state UNUSED) {
    static char filler[2 * ACCESS_LINE_MAX];
    struct bytes text = bytes_of(filler, sizeof filler - 1);
    struct connection_info info = { .client = { .version = 6, .port = UINT16_MAX },
                                    .session = { .version = TLS_VERSION_12,
                                                 .suite = 0xcca9,
                                                 .listener = text,
                                                 .sni = text,
                                                 .client_subject = text } };
    memset(info.client.ip, 0xff, sizeof info.client.ip);
    struct access_entry entry = { &info,      text,       text, text,   text,   text,   text,   UINT_MAX,
                                  UINT64_MAX, UINT64_MAX, 0,    filler, filler, filler, filler, filler };
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        memset(filler, byte, text.len);
        const char *line = format(ACCESS_LOG_TEXT, &entry, UINT64_MAX);
        assert_string_equal(strchr(line, '\n'), "\n");
        json_t *parsed = json_loads(format(ACCESS_LOG_JSON, &entry, UINT64_MAX),
                                    JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
        assert_non_null(json_object_get(parsed, "user_agent"));
        json_decref(parsed);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(writes_both_formats),
        cmocka_unit_test(the_longest_entry_of_any_byte_is_one_valid_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
