/* Requests and responses apart from any version's syntax. All text is borrowed from whoever parsed it. */
#pragma once

#include "common/base/buffer.h"

enum { FIELDS_ON_STACK = 64, BODY_VIEWS_MAX = 16 };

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
    bool never_indexed; /* HPACK must keep it out of its table on the next hop too (RFC 7541, 6.2.3) */
};

/* A list that grows, so that only the size of a head limits the number of its fields. All zeroes is an empty
 * one, which needs fields_free. */
struct fields {
    size_t count, capacity;
    struct field *items;
    struct fields_memory *memory; /* what fields_allocate has handed out */
};

/* Declares a list that starts on the stack, and is freed when its scope ends. */
#define LOCAL_FIELDS(name)                                                                    \
    struct field name##_room[FIELDS_ON_STACK];                                                \
    __attribute__((cleanup(fields_free))) struct fields name = { .capacity = FIELDS_ON_STACK, \
                                                                 .items = name##_room }

enum body_framing {
    FRAMING_NONE,
    FRAMING_LENGTH,
    FRAMING_STREAM, /* of unknown length, with a marked end: chunks, or HTTP/2 frames */
    FRAMING_CLOSE,  /* ended by closing the connection */
};

#define LENGTH_UNSTATED UINT64_MAX

enum replay {
    REPLAY_NONE,
    REPLAY_IF_SAFE,   /* a lost DAgent may have sent the request on already */
    REPLAY_FORBIDDEN, /* the same, and it must not go again even if its method is safe */
};

struct request {
    enum http_version version;
    struct bytes method;
    struct bytes target;    /* path and query, or "*". The path of an absolute target may be empty */
    struct bytes authority; /* empty if an HTTP/1.x client named no host */
    struct bytes upgrade;   /* the protocols that the client offers to switch to */
    enum body_framing framing;
    uint64_t length;
    enum replay replay;
    bool keep_alive, expects_continue, takes_trailers;
    bool target_never_indexed, authority_never_indexed; /* as for a field */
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

/* The next piece of a body. Start it with body_clear. */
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
/* Whether the name is a token, and the value is one that span_value accepts (RFC 9110, 5.1 and 5.5). */
bool field_valid(struct bytes name, struct bytes value);

void fields_free(struct fields *fields); /* leaves an empty list */
/* Memory for a name or a value, which lasts as long as the list. NULL without memory. */
MUST_CHECK void *fields_allocate(struct fields *fields, size_t size);
/* Adds a field whose syntax the caller has checked. False without memory. */
MUST_CHECK bool fields_push(struct fields *fields, struct field field);
/* The same, and works out the field's kind. */
MUST_CHECK bool fields_add(struct fields *fields, struct bytes name, struct bytes value);

/* Checked edits, which borrow their text. False without memory, if the field is not valid, or if it belongs
 * to one hop. fields_set first removes all fields of that name. */
MUST_CHECK bool fields_append(struct fields *fields, struct bytes name, struct bytes value);
MUST_CHECK bool fields_set(struct fields *fields, struct bytes name, struct bytes value);
void fields_remove(struct fields *fields, struct bytes name);

/* The value of the first field of that name, or an empty view. */
struct bytes fields_find(const struct fields *fields, struct bytes name);
/* Drops all that a trailer section must not say: framing, routing and identity (RFC 9110, 6.5.1). */
void fields_keep_plain(struct fields *fields);
/* Makes the empty list `copy` hold the end-to-end fields, with text of its own. `texts` are further views
 * that are moved into the copy's memory. False without memory. */
MUST_CHECK bool fields_copy(struct fields *copy, const struct fields *fields, struct bytes *const *texts,
                            size_t text_count);

bool method_is_safe(struct bytes method); /* RFC 9110, 9.2.1 */

static inline bool method_is_head(struct bytes method) {
    return bytes_equal(method, BYTES_LITERAL("HEAD"));
}

static inline bool status_has_body(unsigned status) {
    return status >= 200 && status != 204 && status != 304;
}

const char *status_reason(unsigned status); /* "" if it is not a common one */
