/* The ACME client's schedule, its readers and its checks on a chain. */
#include "tests/unit/support/unit.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "cli/acme/schedule.h"
#include "common/trust/certificate.h"

#define MINUTE ((int64_t)60 * 1000)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define START (20000 * DAY)

/* Runs a name for `span_ms`, a minute at a time, and counts its orders. */
static unsigned count_orders(int64_t span_ms, bool succeed, bool reload) {
    struct schedule schedule = { 0 };
    struct issued issued = { 0 };
    unsigned orders = 0;
    enum task task;
    for (int64_t now = START; now < START + span_ms; now += MINUTE) {
        if (reload)
            schedule_note_reload(&schedule, MINUTE);
        if (!schedule_due(&schedule, &issued, false, now, &task))
            continue;
        orders++;
        schedule_count_attempt(&schedule, &issued, MINUTE, now);
        if (succeed) { /* with a certificate that is due at once, as under a clock that is 80 days fast */
            issued = (struct issued){ .starts_ms = now - 80 * DAY, .expires_ms = now + 10 * DAY };
            schedule_note_success(&schedule, &issued, now, 0);
        } else {
            schedule_note_failure(&schedule, 0, MINUTE, now);
        }
    }
    return orders;
}

static void no_fault_uses_up_a_rate_limit(void **state UNUSED) {
    assert_int_equal(count_orders(HOUR, false, false), 4);
    assert_in_range(count_orders(30 * DAY, false, false), 30, 36);
    assert_in_range(count_orders(HOUR, false, true), 4, 6);
    assert_in_range(count_orders(DAY, true, true), 5, 8);
}

static void renews_after_two_thirds_or_in_the_window(void **state UNUSED) {
    const struct issued issued = { START, START + 90 * DAY, "id" };
    struct schedule schedule = { 0 };
    enum task task;
    for (uint64_t random = 0; random < 100; random++) {
        schedule_note_success(&schedule, &issued, START, random * 0x9e3779b97f4a7c15);
        assert_in_range(schedule.renew_ms, START + 60 * DAY, START + 63 * DAY);
    }
    assert_true(schedule_due(&schedule, &issued, false, START, &task) && task == TASK_CHECK_WINDOW);
    struct acme_window window = { START + DAY, START + 2 * DAY, "" };
    schedule_note_window(&schedule, &issued, &window, 1000, MINUTE, START, HOUR);
    assert_true(schedule.renew_ms == START + DAY + HOUR && schedule.next_window_ms == START + MINUTE);
    schedule_note_window(&schedule, &issued, &window, 7 * DAY, MINUTE, START, 0);
    assert_true(schedule.renew_ms == START + DAY + HOUR && schedule.next_window_ms == START + DAY);
    schedule_note_window(&schedule, &issued, NULL, 0, MINUTE, START, 0);
    assert_true(schedule.renew_ms == START + DAY + HOUR && schedule.next_window_ms == START + 6 * HOUR);
    window.start_ms = START + 100 * DAY, window.end_ms = START + 101 * DAY;
    schedule_note_window(&schedule, &issued, &window, 0, MINUTE, START, 0);
    assert_true(schedule.renew_ms == START + 81 * DAY);
}

static void reads_times_and_waits(void **state UNUSED) {
    static const struct {
        const char *end;
        int64_t want_ms; /* after the start; 0 if the window is refused */
    } rows[] = {
        { "2030-01-01T01:00:00Z", HOUR },
        { "2030-01-01t00:00:01.5z", 1500 },
        { "2030-01-01T03:00:00+02:00", HOUR },
        { "2030-01-01T00:00:00-00:30", HOUR / 2 },
        { "2030-01-01T00:00:00Z", 0 },
        { "2030-01-01T01:00:00", 0 },
        { "soon", 0 },
    };
    struct arena arena = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct acme_window window;
        const char *body = arena_printf(
            &arena, "{\"suggestedWindow\":{\"start\":\"2030-01-01T00:00:00Z\",\"end\":\"%s\"}}", rows[i].end);
        if ((answer_window(&arena, bytes_of_text(body), &window) ? window.end_ms - window.start_ms : 0) !=
            rows[i].want_ms)
            fail_msg("%s", rows[i].end);
    }
    arena_free(&arena);
    assert_true(answer_retry_after_ms("120", 0) == 2 * MINUTE);
    assert_true(answer_retry_after_ms("Thu, 01 Jan 1970 02:00:00 GMT", HOUR) == HOUR);
    assert_true(answer_retry_after_ms("99999999999999999999999", 0) == 7 * DAY);
    assert_true(answer_retry_after_ms("-5", START) == 0 && answer_retry_after_ms("", START) == 0);
}

static void takes_nothing_unsafe_from_a_ca(void **state UNUSED) {
    struct arena arena = { 0 };
    struct acme_authorization authorization;
    assert_true(answer_authorization(
        &arena,
        BYTES_LITERAL(
            "{\"status\":\"expired\",\"challenges\":["
            "{\"type\":\"http-01\",\"status\":\"pending\",\"url\":\"https://a/1\",\"token\":\"../x\"},"
            "{\"type\":\"dns-01\",\"status\":\"pending\",\"url\":\"file:///x\",\"token\":\"x\"},"
            "{\"type\":\"new-01\",\"error\":{\"detail\":\"a\\n\\u001b[b\"}}]}"),
        &authorization));
    assert_true(authorization.status == ACME_INVALID && !authorization.challenges[CHALLENGE_HTTP].url &&
                !authorization.challenges[CHALLENGE_DNS].url);
    assert_string_equal(authorization.problem.detail, "a ?[b");
    arena_free(&arena);
}

static void accepts_only_a_whole_chain_for_our_name_and_key(void **state UNUSED) {
    const struct certificate_extension extensions[] = { { NID_subject_alt_name, "DNS:*.a.test" },
                                                        { NID_subject_key_identifier, "01:02:03" },
                                                        { NID_authority_key_identifier, "keyid:always" },
                                                        { 0 } };
    X509_NAME *subject = X509_NAME_new();
    X509 *leaf;
    EVP_PKEY *key, *other = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    struct error error;
    assert_true(certificate_name_add(subject, NID_commonName, "x") &&
                certificate_mint(
                    &(struct certificate_order){ .subject = subject, .days = 1, .extensions = extensions },
                    &leaf, &key, &error));
    assert_true(ASN1_INTEGER_set_uint64(X509_get_serialNumber(leaf), 0x87654321) &&
                X509_sign(leaf, key, EVP_sha256()));
    BIO *text = BIO_new(BIO_s_mem());
    assert_true(PEM_write_bio_X509(text, leaf) &&
                PEM_write_bio_PrivateKey(text, other, NULL, NULL, 0, NULL, NULL) &&
                PEM_write_bio_X509(text, leaf));
    char *at;
    size_t len = (size_t)BIO_get_mem_data(text, &at);
    struct issued issued;
    struct buffer bundle = { 0 };
    assert_false(chain_accept(bytes_of(at, len), other, "*.a.test", &issued, &bundle, &error));
    assert_false(chain_accept(bytes_of(at, len), key, "b.a.test", &issued, &bundle, &error));
    assert_false(chain_accept(bytes_of(at, len - 50), key, "*.a.test", &issued, &bundle, &error));
    assert_true(chain_accept(bytes_of(at, len), key, "*.a.test", &issued, &bundle, &error));
    assert_string_equal(issued.renewal_id, "AQID.AIdlQyE"); /* with the zero that keeps the serial positive */
    assert_true(buffer_append(&bundle, bytes_of("", 1)));
    assert_null(strstr(strstr((const char *)bundle.data, "BEGIN CERTIFICATE"), "PRIVATE KEY"));
    buffer_free(&bundle);
    BIO_free(text);
    X509_free(leaf);
    X509_NAME_free(subject);
    EVP_PKEY_free(key);
    EVP_PKEY_free(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_fault_uses_up_a_rate_limit),
        cmocka_unit_test(renews_after_two_thirds_or_in_the_window),
        cmocka_unit_test(reads_times_and_waits),
        cmocka_unit_test(takes_nothing_unsafe_from_a_ca),
        cmocka_unit_test(accepts_only_a_whole_chain_for_our_name_and_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
