#include "common/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define CAPACITY_MAX ((size_t)1 << 30)
enum { SMALLEST_SHIFT = 8, CACHED_SIZES = 12 }; /* 256 bytes to 512 KiB */

#ifdef CSSL_SANITIZED
#define CACHED_BYTES_PER_SIZE ((size_t)0) /* a cache would hide a use after free */
#else
#define CACHED_BYTES_PER_SIZE (512 * KIB)
#endif

struct spare_block {
    struct spare_block *next;
};

static _Thread_local struct free_list {
    struct spare_block *first;
    size_t bytes;
} free_lists[CACHED_SIZES];

static struct free_list *free_list_for(size_t capacity) {
    size_t index = (size_t)__builtin_ctzl(capacity) - SMALLEST_SHIFT;
    return index < CACHED_SIZES ? &free_lists[index] : NULL;
}

static uint8_t *block_take(size_t capacity) {
    struct free_list *free_list = free_list_for(capacity);
    if (!free_list || !free_list->first)
        return malloc(capacity);
    struct spare_block *block = free_list->first;
    free_list->first = block->next;
    free_list->bytes -= capacity;
    return (uint8_t *)block;
}

static void block_give_back(const struct buffer *buffer) {
    if (!buffer->data)
        return;
    if (buffer->secret)
        explicit_bzero(buffer->data, buffer->capacity);
    struct free_list *free_list = free_list_for(buffer->capacity);
    if (!free_list || free_list->bytes + buffer->capacity > CACHED_BYTES_PER_SIZE) {
        free(buffer->data);
        return;
    }
    struct spare_block *block = (void *)buffer->data;
    block->next = free_list->first;
    free_list->first = block;
    free_list->bytes += buffer->capacity;
}

void buffer_cache_clear(void) {
    for (struct free_list *free_list = free_lists; free_list < free_lists + CACHED_SIZES; free_list++) {
        while (free_list->first) {
            struct spare_block *block = free_list->first;
            free_list->first = block->next;
            free(block);
        }
        free_list->bytes = 0;
    }
}

uint8_t *buffer_make_room(struct buffer *buffer, size_t len) {
    size_t used = buffer_len(buffer);
    if (len > CAPACITY_MAX - used)
        return NULL;
    /* The contents move to the front only if that frees as many bytes as it copies, which keeps the cost per
     * byte constant. */
    if (buffer->data && used + len <= buffer->capacity && used <= buffer->start) {
        memcpy(buffer->data, buffer->data + buffer->start, used);
        if (buffer->secret)
            explicit_bzero(buffer->data + buffer->start, used);
    } else {
        size_t capacity = (size_t)1 << SMALLEST_SHIFT;
        while (capacity < used + MAX(len, used / 2))
            capacity *= 2;
        uint8_t *data = block_take(capacity);
        if (!data)
            return NULL;
        bytes_copy(data, buffer_bytes(buffer));
        block_give_back(buffer);
        buffer->data = data;
        buffer->capacity = (uint32_t)capacity;
    }
    buffer->start = 0;
    buffer->end = (uint32_t)used;
    return buffer->data + used;
}

bool buffer_append(struct buffer *buffer, struct bytes more) {
    if (more.len == 0)
        return true;
    uint8_t *room = buffer_reserve(buffer, more.len);
    if (!room)
        return false;
    bytes_copy(room, more);
    buffer_commit(buffer, more.len);
    return true;
}

bool buffer_printf(struct buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int len = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *room = len < 0 ? NULL : (char *)buffer_reserve(buffer, (size_t)len + 1);
    if (!room)
        return false;
    va_start(arguments, format);
    (void)vsnprintf(room, (size_t)len + 1, format, arguments);
    va_end(arguments);
    buffer_commit(buffer, (size_t)len);
    return true;
}

void buffer_consume(struct buffer *buffer, size_t len) {
    len = MIN(len, buffer_len(buffer));
    if (buffer->secret && len > 0)
        explicit_bzero(buffer->data + buffer->start, len);
    buffer->start += (uint32_t)len;
    if (buffer->start == buffer->end)
        buffer->start = buffer->end = 0;
}

void buffer_trim(struct buffer *buffer) {
    if (buffer_len(buffer) == 0)
        buffer_free(buffer);
}

void buffer_free(struct buffer *buffer) {
    block_give_back(buffer);
    *buffer = (struct buffer){ .secret = buffer->secret };
}
