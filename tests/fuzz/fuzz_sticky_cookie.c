/* Any Cookie field. It must not hide a cookie of ours that comes before it. */
#include <stdlib.h>

#include "common/base/buffer.h"
#include "dagent/backend/cookie.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config_backend backend = { .name = "app" };
    sticky_cookie_find(&backend, bytes_of(data, size));
    struct sticky_cookie cookie;
    struct buffer field = { 0 };
    if (!sticky_cookie_format(&backend, 42, &cookie) || !buffer_printf(&field, "%s;", cookie.text) ||
        !buffer_append(&field, bytes_of(data, size)) ||
        sticky_cookie_find(&backend, buffer_bytes(&field)) != 42)
        abort();
    buffer_free(&field);
    return 0;
}
