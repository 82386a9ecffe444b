/* Requests and responses apart from any version's syntax. All text is borrowed from whoever parsed it. */
#pragma once

#include "common/base/bytes.h"

enum { FIELDS_MAX = 256, FIELDS_ADDED_MAX = 16, BODY_VIEWS_MAX = 16 };

enum http_version { HTTP_10, HTTP_11, HTTP_2 };

enum field_kind {
    FIELD_PLAIN,
    FIELD_COOKIE,
    FIELD_EXPECT,
    /* What a proxy says about its client. */
    FIELD_FORWARDED_FOR,
    FIELD_FORWARDED_PROTO,
    FIELD_FORWARDING,
    FIELD_IDENTITY,
    /* From here on, fields belong to one hop. None is passed on: each hop's are written afresh. */
    FIELD_HOP,
    FIELD_HOST,
    FIELD_CONTENT_LENGTH,
    FIELD_TRANSFER_ENCODING,
    FIELD_CONNECTION,
    FIELD_UPGRADE,
    FIELD_TE,
};

struct field {
    struct bytes name, value;
    enum field_kind kind;
};

struct fields { /* large: set `count` rather than zeroing it */
    size_t count;
    struct field items[FIELDS_MAX + FIELDS_ADDED_MAX];
};

enum body_framing {
    FRAMING_NONE,
    FRAMING_LENGTH,
    FRAMING_STREAM, /* of unknown length, with a marked end: chunks, or HTTP/2 frames */
    FRAMING_CLOSE,  /* ended by closing the connection */
};

#define LENGTH_UNSTATED UINT64_MAX

struct request {
    enum http_version version;
    struct bytes method;
    struct bytes target;    /* path and query, or "*". The path of an absolute target may be empty */
    struct bytes authority; /* empty only in HTTP/1.0 */
    struct bytes upgrade;   /* the protocols that the client offers to switch to */
    enum body_framing framing;
    uint64_t length;
    bool keep_alive, expects_continue, takes_trailers;
    struct fields *fields;
};

struct response {
    unsigned status;
    struct bytes reason;
    struct bytes upgrade;
    enum body_framing framing;
    uint64_t length; /* stated also where no body follows, as for HEAD */
    bool keep_alive;
    struct fields *fields;
};

/* The next stretch of a body. Start it with body_clear. */
struct body {
    size_t count, len;
    bool last;
    struct fields *trailers; /* NULL unless it is the last, and there are some */
    struct bytes views[BODY_VIEWS_MAX];
};

static inline void body_clear(struct body *body, bool last) {
    body->count = body->len = 0;
    body->last = last;
    body->trailers = NULL;
}

static inline void body_add(struct body *body, struct bytes view) {
    if (view.len == 0)
        return;
    body->views[body->count++] = view;
    body->len += view.len;
}

static inline bool field_is_end_to_end(const struct field *field) {
    return field->kind < FIELD_HOP;
}

enum field_kind field_kind_of(struct bytes name);
/* Adds a field that was received. False if there are FIELDS_MAX already. */
MUST_CHECK bool fields_add(struct fields *fields, struct bytes name, struct bytes value);
/* The value of the first field of that name, or an empty view. */
struct bytes fields_find(const struct fields *fields, struct bytes name);
/* Drops all that a trailer section must not say: framing, routing and identity (RFC 9110, 6.5.1). */
void fields_keep_plain(struct fields *fields);

bool method_is_safe(struct bytes method); /* RFC 9110, 9.2.1 */

static inline bool method_is_head(struct bytes method) {
    return bytes_equal(method, BYTES_LITERAL("HEAD"));
}

static inline bool status_has_body(unsigned status) {
    return status >= 200 && status != 204 && status != 304;
}
