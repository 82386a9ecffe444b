/* Any answer to a health check. The first byte picks the protocol and the size of the pieces. */
#include <stdlib.h>

#include "dagent/backend/check_protocol.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct reader in = reader_of(bytes_of(data, size));
    uint8_t choice = take_u8(&in);
    struct config_backend backend = { .protocol = choice & 1 ? BACKEND_HTTP2 : BACKEND_HTTP1,
                                      .check = CHECK_HTTP };
    struct check_protocol *check = check_protocol_new(&backend, &(struct server){ 0 });
    struct buffer reply = { 0 };
    struct error error = { "" };
    enum check_protocol_verdict verdict = check_protocol_advance(check, (struct bytes){ 0 }, &reply, &error);
    while (verdict == CHECK_PROTOCOL_PENDING && in.rest.len > 0)
        verdict =
            check_protocol_advance(check, take_bytes(&in, MIN(in.rest.len, 1 + choice / 2U)), &reply, &error);
    if ((verdict == CHECK_PROTOCOL_FAILED) != (error.text[0] != '\0'))
        abort();
    buffer_free(&reply);
    check_protocol_free(check);
    return 0;
}
