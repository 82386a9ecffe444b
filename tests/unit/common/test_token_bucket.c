#include "tests/unit/support/unit.h"

#include "common/base/token_bucket.h"

static unsigned take_all(struct token_bucket *bucket, uint64_t now_ms) {
    unsigned taken = 0;
    while (token_bucket_take(bucket, (struct token_rate){ .per_second = 4, .burst = 10 }, now_ms))
        taken++;
    return taken;
}

static void gives_a_burst_and_then_the_rate(void **state UNUSED) {
    static const struct {
        uint64_t now_ms;
        uint32_t given, wanted;
    } rows[] = { { 0, 0, 10 },   { 249, 0, 0 },  { 250, 0, 1 },    { 100, 0, 0 },
                 { 1250, 0, 4 }, { 1250, 3, 3 }, { 1250, 99, 10 }, { UINT64_MAX, 0, 10 } };
    struct token_bucket bucket = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        token_bucket_give(&bucket, rows[i].given);
        if (take_all(&bucket, rows[i].now_ms) != rows[i].wanted)
            fail_msg("row %zu", i);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = { cmocka_unit_test(gives_a_burst_and_then_the_rate) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
