/* A reader of HTTP/1.1 that shares no code with ours and forgives nothing, to judge what we write. */
#pragma once

#include <ctype.h>
#include <strings.h>

#include "common/base/hash.h"
#include "tests/unit/support/proxy_rig.h"

struct strict_message {
    struct bytes line;
    uint64_t head_hash, body_hash, length;
    unsigned lengths, codings, hosts;
};

static inline uint64_t strict_hash(uint64_t hash, struct bytes data) { /* the same however it is split */
    for (size_t i = 0; i < data.len; i++)
        hash = hash_mix(hash + data.at[i] + 1);
    return hash;
}

static inline struct bytes strict_line(struct bytes *in) {
    size_t len = 0;
    while (len < in->len && in->at[len] != '\r') {
        RIG_REQUIRE(in->at[len] != '\0' && !strchr("\n\v\f", in->at[len]));
        len++;
    }
    RIG_REQUIRE(len + 1 < in->len && in->at[len + 1] == '\n');
    struct bytes line = bytes_first(*in, len);
    *in = bytes_after(*in, len + 2);
    return line;
}

static inline size_t strict_token(struct bytes text) {
    size_t len = 0;
    while (len < text.len && (isalnum(text.at[len]) || strchr("!#$%&'*+-.^_`|~", text.at[len])))
        len++;
    RIG_REQUIRE(len > 0);
    return len;
}

static inline uint64_t strict_number(struct bytes digits, unsigned base) {
    uint64_t value = 0;
    RIG_REQUIRE(digits.len > 0 && digits.len <= (base == 10 ? 19 : 16) &&
                (digits.at[0] != '0' || digits.len == 1));
    for (size_t i = 0; i < digits.len; i++) {
        RIG_REQUIRE(base == 10 ? isdigit(digits.at[i]) : isxdigit(digits.at[i]));
        value = value * base +
                (uint64_t)(isdigit(digits.at[i]) ? digits.at[i] - '0' : (digits.at[i] | 32) - 'a' + 10);
    }
    return value;
}

static inline bool strict_named(struct bytes name, const char *text) {
    return name.len == strlen(text) && strncasecmp((const char *)name.at, text, name.len) == 0;
}

static inline void strict_fields(struct bytes *in, struct strict_message *message) {
    for (struct bytes line; (line = strict_line(in)).len > 0;) {
        struct bytes name = bytes_first(line, strict_token(line)), value = bytes_after(line, name.len + 2);
        RIG_REQUIRE(bytes_equal(bytes_first(bytes_after(line, name.len), 2), BYTES_LITERAL(": ")));
        RIG_REQUIRE(value.len == 0 || (!isblank(value.at[0]) && !isblank(value.at[value.len - 1])));
        message->hosts += strict_named(name, "host");
        if (strict_named(name, "content-length")) {
            message->lengths++;
            message->length = strict_number(value, 10);
        } else if (strict_named(name, "transfer-encoding")) {
            message->codings++;
            RIG_REQUIRE(bytes_equal(value, BYTES_LITERAL("chunked")));
        }
    }
}

/* We write a head in one piece, so it must be complete. */
static inline struct strict_message strict_head(struct bytes *in) {
    struct bytes start = *in;
    struct strict_message message = { .line = strict_line(in) };
    strict_fields(in, &message);
    RIG_REQUIRE(message.lengths + message.codings <= 1);
    message.head_hash = strict_hash(0, bytes_first(start, start.len - in->len));
    return message;
}

/* Whether the body is complete. Without a length or chunks, there is none. */
static inline bool strict_body(struct bytes *in, struct strict_message *message) {
    if (message->codings == 0) {
        struct bytes content = bytes_first(*in, message->length);
        message->body_hash = strict_hash(0, content);
        *in = bytes_after(*in, content.len);
        return content.len == message->length;
    }
    while (in->len > 0) {
        uint64_t size = strict_number(strict_line(in), 16);
        if (size == 0) {
            struct strict_message trailers = { 0 };
            strict_fields(in, &trailers);
            RIG_REQUIRE(trailers.lengths + trailers.codings + trailers.hosts == 0);
            return true;
        }
        RIG_REQUIRE(size <= in->len);
        message->body_hash = strict_hash(message->body_hash, bytes_first(*in, size));
        *in = bytes_after(*in, size);
        RIG_REQUIRE(strict_line(in).len == 0);
    }
    return false;
}
