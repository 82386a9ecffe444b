/* The fields of one header block, uncompressed and in their order, pseudo-fields included. */
#pragma once

#include "common/base/buffer.h"

struct header { /* borrows */
    struct bytes name, value;
    bool never_indexed; /* RFC 7541, 6.2.3 */
};

struct header_list { /* owns its text; all zeroes is an empty one */
    struct buffer text;
    uint32_t size;    /* as HTTP/1.1 would write it, including what was dropped */
    uint32_t largest; /* the same for its largest field */
    bool truncated;   /* it passed the limit, and the fields from there on were dropped */
};

struct header_prefix { /* stands before each name and value in the text */
    uint32_t name_len, value_len, never_indexed;
};

/* False without memory. */
MUST_CHECK static inline bool header_list_add(struct header_list *list, struct header header, size_t limit) {
    struct header_prefix prefix = { (uint32_t)header.name.len, (uint32_t)header.value.len,
                                    header.never_indexed };
    size_t len = header.name.len + header.value.len;
    uint32_t size = (uint32_t)(len + sizeof ": \r\n" - 1);
    list->size += size;
    list->largest = MAX(list->largest, size);
    list->truncated = list->size > limit;
    if (list->truncated)
        return true;
    uint8_t *room = buffer_reserve(&list->text, sizeof prefix + len);
    if (!room)
        return false;
    memcpy(room, &prefix, sizeof prefix);
    bytes_copy(room + sizeof prefix, header.name);
    bytes_copy(room + sizeof prefix + header.name.len, header.value);
    buffer_commit(&list->text, sizeof prefix + len);
    return true;
}

static inline struct reader header_list_reader(const struct header_list *list) {
    return reader_of(buffer_bytes(&list->text));
}

/* False at the end of the list. */
static inline bool header_list_next(struct reader *in, struct header *header) {
    struct header_prefix prefix = { 0 };
    bytes_copy(&prefix, take_bytes(in, sizeof prefix));
    header->name = take_bytes(in, prefix.name_len);
    header->value = take_bytes(in, prefix.value_len);
    header->never_indexed = prefix.never_indexed;
    return !in->overrun;
}

static inline bool header_is_pseudo(const struct header *header) {
    return header->name.len > 0 && header->name.at[0] == ':';
}

static inline bool header_list_empty(const struct header_list *list) {
    return list->size == 0;
}

static inline void header_list_free(struct header_list *list) { /* it may be used again */
    buffer_free(&list->text);
    *list = (struct header_list){ 0 };
}

/* `from` is left empty. */
static inline void header_list_move(struct header_list *to, struct header_list *from) {
    header_list_free(to);
    *to = *from;
    *from = (struct header_list){ 0 };
}
