/* A growing byte queue. All zeroes is an empty buffer; its owner enforces the limit on its length. */
#pragma once

#include "common/base/bytes.h"

struct buffer {
    uint8_t *data;
    uint32_t start, end, capacity;
    bool secret; /* wipe every byte that is consumed, moved or freed */
};

static inline size_t buffer_len(const struct buffer *buffer) {
    return buffer->end - buffer->start;
}

static inline struct bytes buffer_bytes(const struct buffer *buffer) {
    return buffer->data ? bytes_of(buffer->data + buffer->start, buffer_len(buffer)) : (struct bytes){ 0 };
}

MUST_CHECK uint8_t *buffer_make_room(struct buffer *buffer, size_t len); /* only for buffer_reserve */

/* Room for `len` more bytes, or NULL without memory. It may move the contents. */
MUST_CHECK static inline uint8_t *buffer_reserve(struct buffer *buffer, size_t len) {
    bool fits = buffer->data && len <= buffer->capacity - buffer->end;
    return fits ? buffer->data + buffer->end : buffer_make_room(buffer, len);
}

/* Adds the first `len` bytes of the reserved room to the contents. */
static inline void buffer_commit(struct buffer *buffer, size_t len) {
    buffer->end += (uint32_t)len;
}

MUST_CHECK bool buffer_append(struct buffer *buffer, struct bytes more);
MUST_CHECK bool buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Drops bytes from the front, and keeps the memory. */
void buffer_consume(struct buffer *buffer, size_t len);
/* Gives the memory back if the buffer is empty. A per-thread cache makes that and the next use cheap. */
void buffer_trim(struct buffer *buffer);
/* Empties the buffer and gives the memory back; it may be used again. */
void buffer_free(struct buffer *buffer);
/* Frees the calling thread's cache; a thread calls it before it ends. */
void buffer_cache_clear(void);
