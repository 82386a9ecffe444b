/* A request's path as backends may read it. They differ: some decode %2F or decode twice, take a backslash
 * for a slash, drop ";parameters" or final dots, or ignore case. Routes are chosen by the standard reading,
 * and a route that guards a path also looks at the loosest one. */
#pragma once

#include "common/base/buffer.h"

struct request_path {
    /* RFC 3986, 6.2.2: decoded once but for %2F and %25, and without dot segments or empty ones. */
    struct bytes exact;
    /* Decoded until nothing changes, and split, cut and trimmed as any known backend would. Compare it
     * without regard to case. */
    struct bytes loose;
    unsigned plain_segments; /* how many at the start have only one reading */
    bool is_path;            /* false for the "*" of OPTIONS, and in tcp mode */
    bool unpredictable;      /* some backend may read it as a quite different path, as with "/a/..;/b" */
    bool may_name_host;      /* it starts with "//", so a URL parser takes its first segment for a host */
    struct buffer memory;
};

/* `target` may have a query, and must outlast the path. False without memory; call path_free either way. */
MUST_CHECK bool path_read(struct bytes target, struct request_path *path);

static inline void path_free(struct request_path *path) {
    if (path->memory.data)
        buffer_free(&path->memory);
}

/* Takes the next segment that is not empty. At the end, the result is empty. */
struct bytes path_next_segment(struct bytes *rest);
/* Whether `prefix`, which has no final slash, is the path or whole segments at its start. */
bool path_has_prefix(struct bytes path, struct bytes prefix);

/* Appends the target without the first `segments` of its standard reading; the rest keeps the client's
 * spelling. What is appended is empty, or starts with "?" or with exactly one slash. False without memory. */
MUST_CHECK bool path_strip(struct bytes target, unsigned segments, struct buffer *out);
