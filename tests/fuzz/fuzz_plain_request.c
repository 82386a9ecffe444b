/* Any input on port 80: how it is split does not matter, and no byte of it becomes more than text in the
 * answer. */
#include <stdlib.h>

#include "gagent/plain_request.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_answer(struct bytes answer, unsigned lines_wanted) {
    const uint8_t *end = memmem(answer.at, answer.len, "\r\n\r\n", 4);
    unsigned lines = 1;
    for (const uint8_t *at = answer.at; at < end; at++) {
        if (at[0] == '\r' && at[1] == '\n') {
            lines++;
            at++;
        } else if (*at < ' ' || *at > '~' || strchr("<>\"\\", *at)) {
            abort();
        }
    }
    if (lines != lines_wanted)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct plain_request whole, split;
    bool complete = plain_request_parse(bytes_of(data, size), 0, &whole);
    size_t seen = size / 2;
    if (complete != (plain_request_parse(bytes_of(data, seen), 0, &split) ||
                     plain_request_parse(bytes_of(data, size), seen, &split)))
        abort();
    if (!complete)
        return 0;
    if (whole.refusal != split.refusal ||
        (whole.host.len > 0 && memchr(whole.host.at, '@', whole.host.len)) ||
        (whole.token.len > 0 &&
         (memchr(whole.token.at, '/', whole.token.len) || memchr(whole.token.at, '.', whole.token.len))))
        abort();
    struct buffer out = { 0 };
    struct plain_answer answer = { .status = whole.refusal ? whole.refusal : 308, .https_port = 8443 };
    if (plain_answer_write(&out, &whole, &answer))
        check_answer(buffer_bytes(&out), whole.refusal ? 5 : 6);
    buffer_free(&out);
    return 0;
}
