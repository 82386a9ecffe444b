/* Any target: no reading keeps a dot segment, and whatever a reading puts under a guard is refused. */
#include <stdlib.h>

#include "common/config/path.h"
#include "common/config/routing.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct config *guarded_config(void) {
    static const struct config *config;
    struct error error;
    if (!config)
        config = config_parse(
            BYTES_LITERAL("[backend a]\nserver = a:1\n[listener web]\naddress = :1\nbackend = a\n"
                          "[route guard]\npath = /a/b\nallow = ::1\n"
                          "[route strip]\npath = /s\nstrip_path = yes\n"
                          "[route home]\npath = /r\nredirect = /\n"),
            "/fuzz.conf", &error);
    return config;
}

static void check_reading(struct bytes reading) {
    for (struct bytes segment; (segment = path_next_segment(&reading)).len > 0;)
        if (bytes_equal(segment, BYTES_LITERAL(".")) || bytes_equal(segment, BYTES_LITERAL("..")))
            abort();
}

/* A redirect to "/" must stay on this site. */
static void check_location(const struct route_match *match, struct bytes target) {
    struct buffer location = { 0 };
    if (routing_location(match, target, &location)) {
        struct bytes text = buffer_bytes(&location);
        if (!bytes_start_with(text, "/") || bytes_start_with(text, "//") || memchr(text.at, '\\', text.len) ||
            memchr(text.at, '\n', text.len))
            abort();
    }
    buffer_free(&location);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const struct config *config = guarded_config();
    struct route_query query = { .target = bytes_of(data, size) };
    struct route_match match;
    struct request_path path;
    enum route_verdict verdict = routing_match(config, config->listeners, &query, &match);
    if (path_read(query.target, &path)) {
        check_reading(path.exact);
        check_reading(path.loose);
        bool guarded = path.unpredictable || path_has_prefix(path.exact, BYTES_LITERAL("/a/b")) ||
                       path_has_prefix(path.loose, BYTES_LITERAL("/a/b")) ||
                       path_has_prefix(path.exact, BYTES_LITERAL("/s/a/b"));
        if (guarded && verdict == ROUTE_FOUND)
            abort();
    }
    if (verdict == ROUTE_FOUND && match.redirect)
        check_location(&match, query.target);
    path_free(&path);
    return 0;
}
