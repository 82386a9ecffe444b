#include "tests/unit/support/unit.h"

#include "cli/run/exposition.h"

static void families_are_grouped_and_samples_labelled(void **state UNUSED) {
    static const struct {
        const char *name, *first, *second, *want;
    } rows[] = {
        { "shared family", "# HELP a x\n# TYPE a gauge\na 1\n",
          "# HELP a x\n# TYPE a gauge\na{k=\"v w\"} 2\n",
          "# HELP a x\n# TYPE a gauge\na{agent=\"g1\"} 1\na{agent=\"h1\",k=\"v w\"} 2\n" },
        { "one name starts another", "# HELP ab y\nab 1\n# HELP a x\na 2\n", "# HELP ab y\nab_sum 3\n",
          "# HELP a x\na{agent=\"g1\"} 2\n# HELP ab y\nab{agent=\"g1\"} 1\nab_sum{agent=\"h1\"} 3\n" },
        { "cut short", "", "# HELP a x\na 1\na{k=", "# HELP a x\na{agent=\"h1\"} 1\n" },
        { "no family", "a 1\n\n", "", "" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        const struct exposition parts[] = { { "g1", bytes_of_text(rows[i].first) },
                                            { "h1", bytes_of_text(rows[i].second) } };
        for (unsigned successes = 0, struck = true; struck; successes++) {
            struct buffer out = { 0 };
            allocation_fail_after(successes);
            bool whole = exposition_merge(parts, ARRAY_LEN(parts), &out);
            struck = allocation_fail_stop();
            if (whole == struck || (whole && !bytes_equal(buffer_bytes(&out), bytes_of_text(rows[i].want))))
                fail_msg("%s: got %.*s", rows[i].name, BYTES_PRINT(buffer_bytes(&out)));
            buffer_free(&out);
            buffer_cache_clear();
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = { cmocka_unit_test(families_are_grouped_and_samples_labelled) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
