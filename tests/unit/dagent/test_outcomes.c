/* Keeps the manual's list of outcomes in step with the code. */
#include "tests/unit/support/unit.h"

#include <stdio.h>

#include "common/config/text_file.h"
#include "dagent/proxy/outcome.h"

static void test_the_manual_lists_every_outcome_with_its_status(void **state UNUSED) {
    struct buffer page = { 0 };
    struct error error;
    if (!text_file_read(CSSL_SOURCE_DIR "/docs/http.md", MIB, &page, &error))
        fail_msg("%s", error.text);
    for (const struct outcome_info *outcome = outcomes; outcome < outcomes + OUTCOME_COUNT; outcome++) {
        char row[128];
        int len = outcome->status > 0
                      ? snprintf(row, sizeof row, "\n| `%s` | %u |", outcome->word, outcome->status)
                      : snprintf(row, sizeof row, "\n| `%s` |", outcome->word);
        if (!memmem(buffer_bytes(&page).at, buffer_len(&page), row, (size_t)len))
            fail_msg("docs/http.md lacks the row:%s", row);
    }
    buffer_free(&page);
}

static void test_every_400_says_what_was_wrong(void **state UNUSED) {
    for (enum parse_result refusal = PARSE_MALFORMED + 1; refusal < PARSE_RESULT_COUNT; refusal++)
        if (outcome_of_refusal(refusal) == OUTCOME_MALFORMED)
            assert_non_null(refusal_text(refusal));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_manual_lists_every_outcome_with_its_status),
        cmocka_unit_test(test_every_400_says_what_was_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
