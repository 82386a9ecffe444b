#include "dagent/proxy/sticky.h"

#include "dagent/backend/cookie.h"
#include "dagent/proxy/syntax.h"

uint64_t sticky_server(const struct config_backend *backend, const struct fields *request_fields) {
    uint64_t server = 0;
    for (size_t i = 0; i < request_fields->count && server == 0; i++) { /* HTTP/2 sends each cookie apart */
        if (text_same(request_fields->items[i].name, BYTES_LITERAL("cookie")))
            server = sticky_cookie_find(backend, request_fields->items[i].value);
    }
    return server;
}

bool sticky_tie(const struct config_backend *backend, uint64_t server, struct fields *response_fields) {
    struct sticky_cookie *cookie = fields_allocate(response_fields, sizeof *cookie);
    return cookie && sticky_cookie_format(backend, server, cookie) &&
           fields_append(response_fields, BYTES_LITERAL("Set-Cookie"), bytes_of_text(cookie->text));
}
