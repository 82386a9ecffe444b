/* Gives the proxy core its back ends. */
#include "dagent/proxy/back.h"

extern const struct back http1_back, http2_back;

const struct back *const back_ends[] = { [BACKEND_HTTP1] = &http1_back, [BACKEND_HTTP2] = &http2_back };
