/* The table for retry and blame. */
#include "tests/unit/support/unit.h"

#include "dagent/proxy/retry.h"

static void test_what_may_have_run_is_never_repeated_or_called_refused(void **state UNUSED) {
    for (enum fault fault = 0; fault <= FAULT_NO_MEMORY; fault++) {
        for (unsigned bits = 0; bits < 1 << 9; bits++) {
            struct failure failure = {
                .fault = fault, .sent = bits & 1, .heard = bits & 2, .reused = bits & 4, .code = bits >> 5
            };
            struct circumstances circumstances = { .safe = bits & 8, .held = bits & 16, .attempts = 1 };
            struct verdict verdict = retry_judge(&failure, &circumstances);
            bool unprocessed =
                !failure.heard && (!failure.sent || fault == FAULT_REFUSED || fault == FAULT_GOING_AWAY);
            assert_true(!verdict.retry ||
                        (circumstances.held && !failure.heard && (unprocessed || circumstances.safe)));
            assert_true(verdict.code != RESET_REFUSED || unprocessed);
            assert_true(outcomes[verdict.outcome].status >= 502);
            circumstances.attempts = 32;
            assert_false(retry_judge(&failure, &circumstances).retry);
        }
    }
}

static void test_blame(void **state UNUSED) {
    static const struct {
        const char *name;
        struct failure failure;
        bool excused;
        enum blame blame;
    } rows[] = {
        { "a new connection closes", { .fault = FAULT_CLOSED, .sent = true }, false, BLAME_SERVER },
        { "it closes on a stalled upload", { .fault = FAULT_CLOSED, .sent = true }, true, BLAME_NOBODY },
        { "an idle one closes",
          { .fault = FAULT_CLOSED, .sent = true, .reused = true },
          false,
          BLAME_NOBODY },
        { "it closes within a response",
          { .fault = FAULT_CLOSED, .sent = true, .heard = true },
          false,
          BLAME_PERHAPS },
        { "it is retired", { .fault = FAULT_GOING_AWAY, .sent = true, .reused = true }, false, BLAME_NOBODY },
        { "it is retired unused", { .fault = FAULT_GOING_AWAY, .sent = true }, false, BLAME_SERVER },
        { "a reset",
          { .fault = FAULT_RESET, .sent = true, .reused = true, .code = RESET_INTERNAL_ERROR },
          false,
          BLAME_SERVER },
        { "a deadline's reset",
          { .fault = FAULT_RESET, .sent = true, .code = RESET_CANCEL },
          false,
          BLAME_PERHAPS },
        { "a reset for a request that the server finds malformed",
          { .fault = FAULT_RESET, .sent = true, .code = 0x1 },
          false,
          BLAME_PERHAPS },
        { "a timeout", { .fault = FAULT_TIMEOUT, .sent = true }, false, BLAME_PERHAPS },
        { "a timeout without a client", { .fault = FAULT_TIMEOUT, .sent = true }, true, BLAME_NOBODY },
        { "garbage", { .fault = FAULT_MALFORMED, .sent = true, .heard = true }, true, BLAME_SERVER },
        { "a large head",
          { .fault = FAULT_MALFORMED, .sent = true, .heard = true, .refusal = PARSE_HEAD_TOO_LARGE },
          false,
          BLAME_PERHAPS },
        { "our own lack of memory", { .fault = FAULT_NO_MEMORY, .sent = true }, false, BLAME_NOBODY },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct circumstances circumstances = { .excused = rows[i].excused, .attempts = 1 };
        enum blame blame = retry_judge(&rows[i].failure, &circumstances).blame;
        if (blame != rows[i].blame)
            fail_msg("%s: got %d", rows[i].name, blame);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_may_have_run_is_never_repeated_or_called_refused),
        cmocka_unit_test(test_blame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
