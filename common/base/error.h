/* An error message that is passed up to the caller who reports it. The text names the object, the fault and
 * the cure. */
#pragma once

#include "common/base/util.h"

struct error {
    char text[1024];
};

/* Each returns false, so that a caller can write `return error_set(...)`. */
bool error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts text, such as "file:line: ", in front of what is there. */
bool error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* The reason for the oldest error in OpenSSL's queue, which this empties. */
const char *error_openssl_reason(void);
