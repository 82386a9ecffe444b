/* Views of bytes, and the one place where reading and writing them is bounds-checked. */
#pragma once

#include <string.h>

#include "common/base/util.h"

struct bytes { /* borrows, never owns */
    const uint8_t *at;
    size_t len;
};

#define BYTES_LITERAL(text) ((struct bytes){ (const uint8_t *)(text), sizeof(text) - 1 })
/* The arguments of a "%.*s". */
#define BYTES_PRINT(view) (int)(view).len, (view).at ? (const char *)(view).at : ""

static inline struct bytes bytes_of(const void *at, size_t len) {
    return (struct bytes){ at, len };
}

static inline struct bytes bytes_of_text(const char *text) {
    return bytes_of(text, text ? strlen(text) : 0);
}

static inline struct bytes bytes_after(struct bytes view, size_t skip) {
    return skip < view.len ? bytes_of(view.at + skip, view.len - skip) : (struct bytes){ 0 };
}

static inline struct bytes bytes_first(struct bytes view, size_t len) {
    return bytes_of(view.at, MIN(len, view.len));
}

static inline bool bytes_equal(struct bytes a, struct bytes b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.at, b.at, a.len) == 0);
}

static inline bool bytes_start_with(struct bytes view, const char *prefix) {
    return bytes_equal(bytes_first(view, strlen(prefix)), bytes_of_text(prefix));
}

static inline void bytes_copy(void *to, struct bytes from) {
    if (from.len > 0)
        memcpy(to, from.at, from.len);
}

/* Makes a C string; false if the view does not fit or holds a NUL. */
static inline bool bytes_to_text(struct bytes view, char *text, size_t size) {
    if (view.len >= size || (view.len > 0 && memchr(view.at, 0, view.len)))
        return false;
    bytes_copy(text, view);
    text[view.len] = '\0';
    return true;
}

/* After an overrun every read yields zero, so test the flag once, before trusting any value. */
struct reader {
    struct bytes rest;
    bool overrun;
};

static inline struct reader reader_of(struct bytes view) {
    return (struct reader){ .rest = view };
}

static inline struct bytes take_bytes(struct reader *in, size_t len) {
    in->overrun = in->overrun || len > in->rest.len;
    if (in->overrun || len == 0)
        return (struct bytes){ 0 };
    struct bytes taken = bytes_of(in->rest.at, len);
    in->rest = bytes_of(in->rest.at + len, in->rest.len - len);
    return taken;
}

/* Numbers are big-endian. Once unrolled, the loop here and in put_number compiles to one byte swap. */
static inline uint64_t take_number(struct reader *in, size_t width) {
    struct bytes digits = take_bytes(in, width);
    if (digits.len < width)
        return 0;
    uint64_t value = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < width; i++)
        value = value << 8 | digits.at[i];
    return value;
}

/* After an overrun nothing more is written. A writer that is given no buffer only counts the bytes. */
struct writer {
    uint8_t *at;
    size_t len, size;
    bool overrun;
};

static inline struct writer writer_of(void *at, size_t size) {
    return (struct writer){ .at = at, .size = size };
}

static inline void put_bytes(struct writer *out, struct bytes view) {
    out->overrun = out->overrun || view.len > out->size - out->len;
    if (out->overrun)
        return;
    if (out->at)
        bytes_copy(out->at + out->len, view);
    out->len += view.len;
}

static inline void put_number(struct writer *out, uint64_t value, size_t width) {
    uint8_t digits[8];
#pragma GCC unroll 8
    for (size_t i = 0; i < width; i++)
        digits[i] = (uint8_t)(value >> 8 * (width - 1 - i));
    put_bytes(out, bytes_of(digits, width));
}

#define DEFINE_NUMBER(bits)                                                    \
    static inline uint##bits##_t take_u##bits(struct reader *in) {             \
        return (uint##bits##_t)take_number(in, (bits) / 8);                    \
    }                                                                          \
    static inline void put_u##bits(struct writer *out, uint##bits##_t value) { \
        put_number(out, value, (bits) / 8);                                    \
    }
DEFINE_NUMBER(8)
DEFINE_NUMBER(16)
DEFINE_NUMBER(32)
DEFINE_NUMBER(64)
#undef DEFINE_NUMBER
