/* Any answer to a health check. The first byte picks the protocol and the size of the pieces. */
#include <stdlib.h>

#include "dagent/health/check_protocol.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct reader in = reader_of(bytes_of(data, size));
    uint8_t choice = take_u8(&in);
    struct config_backend backend = { .protocol = choice & 1 ? BACKEND_HTTP2 : BACKEND_HTTP1,
                                      .check = (choice & 3) == 3 ? CHECK_GRPC : CHECK_HTTP,
                                      .check_path.text = "/",
                                      .healthy_statuses.bits = { [3] = UINT64_MAX } };
    struct check_protocol *check = check_protocol_new(&backend, &(struct server){ 0 });
    struct buffer reply = { 0 };
    struct error error = { "" };
    enum check_verdict verdict = check_protocol_advance(check, (struct bytes){ 0 }, false, &reply, &error);
    while (verdict == VERDICT_PENDING && in.rest.len > 0)
        verdict = check_protocol_advance(check, take_bytes(&in, MIN(in.rest.len, 1 + choice / 2U)), false,
                                         &reply, &error);
    if (verdict == VERDICT_PENDING)
        verdict = check_protocol_advance(check, (struct bytes){ 0 }, true, &reply, &error);
    if (verdict == VERDICT_PENDING || (verdict == VERDICT_FAILED) != (error.text[0] != '\0'))
        abort();
    buffer_free(&reply);
    check_protocol_free(check);
    return 0;
}
