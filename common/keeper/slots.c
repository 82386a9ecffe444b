/* The region is cut into chunks, each of slots of one size. Of a chunk's head, only that size is trusted by
 * the next process, which works out the rest again. */
#include "common/keeper/slots.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/base/hash.h"
#include "common/base/list.h"

struct chunk {
    _Atomic uint32_t slot_size; /* 0 in a chunk that was never used; so are all behind it */
    uint16_t used;
    uint16_t first_free; /* no slot before this index is free */
    struct list node;    /* among the chunks with room, or the empty ones */
    uint32_t padding;    /* which aligns the content of each slot */
    uint8_t slots[];
};

enum {
    CHUNK_ROOM = (SLOTS_CHUNK_SIZE - offsetof(struct chunk, slots)) / 8 * 8,
    SIZE_STEP = 8,
    FINE_SIZE_MAX = 256, /* larger slots come in fewer sizes */
};

struct found {
    struct slot **at; /* an entry is NULL once it has been offered */
    size_t count, lost;
};

struct slots {
    uint8_t *region;
    size_t chunks_max, chunks_made;
    size_t (*grow)(void *context);
    void *grow_context;
    pthread_mutex_t lock; /* for the chunks' heads, and for a mark's change from or to SLOT_FREE */
    struct list empty, with_room[CHUNK_ROOM / SIZE_STEP + 1];
    struct found found[SLOT_KIND_COUNT];
    _Atomic uint64_t refused;
};

_Static_assert((offsetof(struct chunk, slots) + sizeof(struct slot)) % 8 == 0, "content must be aligned");
_Static_assert(sizeof(struct slot) + SLOT_CONTENT_MAX <= CHUNK_ROOM, "the largest slot must fit a chunk");

static size_t size_for(size_t len) {
    size_t size = sizeof(struct slot) + len, step = SIZE_STEP;
    for (size_t bound = FINE_SIZE_MAX; size > bound; bound *= 2)
        step = bound / 8;
    return MIN(roundup(size, step), (size_t)CHUNK_ROOM);
}

static struct chunk *chunk_at(const struct slots *slots, size_t index) {
    return (struct chunk *)(void *)(slots->region + index * SLOTS_CHUNK_SIZE);
}

static struct chunk *chunk_of(const struct slots *slots, const struct slot *slot) {
    return chunk_at(slots, (size_t)((const uint8_t *)slot - slots->region) / SLOTS_CHUNK_SIZE);
}

static size_t capacity(const struct chunk *chunk) {
    return CHUNK_ROOM / chunk->slot_size;
}

static struct slot *slot_at(struct chunk *chunk, size_t index) {
    return (struct slot *)(void *)(chunk->slots + index * chunk->slot_size);
}

/* It finds stray writes, and is no defence against a process that has been taken over. */
static uint32_t checksum(const struct slot *slot) {
    uint64_t sum = (uint64_t)(uint32_t)slot->fd << 32 | (uint64_t)slot->kind << 16 | slot->len, word;
    size_t at = 0;
    for (; at + sizeof word <= slot->len; at += sizeof word) {
        memcpy(&word, slot->content + at, sizeof word);
        sum = hash_mix(sum) ^ word;
    }
    word = 0;
    memcpy(&word, slot->content + at, slot->len - at);
    return (uint32_t)hash_mix(hash_mix(sum) ^ word);
}

static void wipe_behind_mark(struct slot *slot, size_t size) {
    explicit_bzero((uint8_t *)slot + sizeof slot->mark, size - sizeof slot->mark);
}

static void file_chunk(struct slots *slots, struct chunk *chunk) {
    list_remove(&chunk->node);
    if (chunk->used == 0)
        list_append(&slots->empty, &chunk->node);
    else if (chunk->used < capacity(chunk))
        list_append(&slots->with_room[chunk->slot_size / SIZE_STEP], &chunk->node);
}

/* An empty chunk holds only zeros, so it can take any size. */
static struct chunk *chunk_with_room(struct slots *slots, size_t size) {
    struct list *with_room = &slots->with_room[size / SIZE_STEP];
    if (!list_empty(with_room))
        return CONTAINER_OF(with_room->next, struct chunk, node);
    if (list_empty(&slots->empty) && slots->chunks_made == slots->chunks_max && slots->grow)
        slots->chunks_max = slots->grow(slots->grow_context) / SLOTS_CHUNK_SIZE;
    struct chunk *chunk;
    if (!list_empty(&slots->empty))
        chunk = CONTAINER_OF(slots->empty.next, struct chunk, node);
    else if (slots->chunks_made < slots->chunks_max)
        memset(chunk = chunk_at(slots, slots->chunks_made++), 0, SLOTS_CHUNK_SIZE); /* in case of damage */
    else
        return NULL;
    chunk->slot_size = (uint32_t)size;
    chunk->first_free = 0;
    return chunk;
}

struct slot *slot_new(struct slots *slots, enum slot_kind kind, size_t len) {
    if (!slots)
        return NULL;
    struct slot *slot = NULL;
    pthread_mutex_lock(&slots->lock);
    struct chunk *chunk = len <= SLOT_CONTENT_MAX ? chunk_with_room(slots, size_for(len)) : NULL;
    if (chunk) {
        do
            slot = slot_at(chunk, chunk->first_free++);
        while (slot->mark != SLOT_FREE);
        slot_mark_busy(slot);
        slot->kind = (uint8_t)kind;
        slot->len = (uint16_t)len;
        slot->fd = -1;
        if (++chunk->used == 1 || chunk->used == capacity(chunk))
            file_chunk(slots, chunk);
    } else {
        slots->refused++;
    }
    pthread_mutex_unlock(&slots->lock);
    return slot;
}

void slot_mark_saved(struct slot *slot) {
    slot->checksum = checksum(slot);
    atomic_store_explicit(&slot->mark, SLOT_SAVED, memory_order_release);
}

void slot_free(struct slots *slots, struct slot **slot) {
    if (!*slot)
        return;
    struct chunk *chunk = chunk_of(slots, *slot);
    size_t size = chunk->slot_size, index = (size_t)((uint8_t *)*slot - chunk->slots) / size;
    slot_mark_busy(*slot);
    wipe_behind_mark(*slot, size);
    pthread_mutex_lock(&slots->lock);
    (*slot)->mark = SLOT_FREE;
    chunk->first_free = (uint16_t)MIN(chunk->first_free, index);
    if (chunk->used-- == capacity(chunk) || chunk->used == 0)
        file_chunk(slots, chunk);
    pthread_mutex_unlock(&slots->lock);
    *slot = NULL;
}

bool slot_save(struct slots *slots, struct slot **slot, enum slot_kind kind, int fd, struct bytes content) {
    if (!slots)
        return false;
    size_t size = size_for(content.len), has = *slot ? chunk_of(slots, *slot)->slot_size : 0;
    if (content.len > SLOT_CONTENT_MAX || size > has || size <= has / 2)
        slot_free(slots, slot);
    if (!*slot && !(*slot = slot_new(slots, kind, content.len)))
        return false;
    struct slot *to = *slot;
    slot_mark_busy(to);
    if (to->len > content.len)
        explicit_bzero(to->content + content.len, to->len - content.len);
    to->kind = (uint8_t)kind;
    to->len = (uint16_t)content.len;
    to->fd = fd;
    bytes_copy(to->content, content);
    slot_mark_saved(to);
    return true;
}

static bool is_intact(const struct slot *slot, size_t size) {
    return slot_is_saved(slot) && slot->kind < SLOT_KIND_COUNT && sizeof *slot + slot->len <= size &&
           slot->checksum == checksum(slot);
}

static void check_chunk(struct slots *slots, struct chunk *chunk) {
    size_t size = chunk->slot_size;
    if (size < sizeof(struct slot) || size != size_for(size - sizeof(struct slot))) {
        explicit_bzero(chunk->slots, CHUNK_ROOM);
        chunk->slot_size = size = CHUNK_ROOM;
    }
    chunk->used = chunk->first_free = 0;
    chunk->node = (struct list){ 0 };
    for (size_t i = 0; i < capacity(chunk); i++) {
        struct slot *slot = slot_at(chunk, i);
        if (is_intact(slot, size)) {
            slots->found[slot->kind].count++;
            chunk->used++;
            continue;
        }
        if (slot->mark != SLOT_FREE && slot->kind < SLOT_KIND_COUNT)
            slots->found[slot->kind].lost++;
        slot->mark = SLOT_FREE;
        wipe_behind_mark(slot, size);
    }
    file_chunk(slots, chunk);
}

static bool list_found(struct slots *slots) {
    for (struct found *found = slots->found; found < slots->found + SLOT_KIND_COUNT; found++) {
        if (!(found->at = calloc(found->count + 1, sizeof(struct slot *))))
            return false;
        found->count = 0;
    }
    for (size_t c = 0; c < slots->chunks_made; c++) {
        for (size_t i = 0; i < capacity(chunk_at(slots, c)); i++) {
            struct slot *slot = slot_at(chunk_at(slots, c), i);
            if (slot_is_saved(slot))
                slots->found[slot->kind].at[slots->found[slot->kind].count++] = slot;
        }
    }
    return true;
}

struct slots *slots_open(void *region, size_t size) {
    struct slots *slots = calloc(1, sizeof *slots);
    if (!slots)
        return NULL;
    slots->region = region;
    slots->chunks_max = size / SLOTS_CHUNK_SIZE;
    pthread_mutex_init(&slots->lock, NULL);
    list_init(&slots->empty);
    for (size_t i = 0; i < ARRAY_LEN(slots->with_room); i++)
        list_init(&slots->with_room[i]);
    while (slots->chunks_made < slots->chunks_max && chunk_at(slots, slots->chunks_made)->slot_size != 0)
        check_chunk(slots, chunk_at(slots, slots->chunks_made++));
    if (list_found(slots))
        return slots;
    slots_close(slots);
    return NULL;
}

void slots_let_grow(struct slots *slots, size_t (*grow)(void *context), void *context) {
    slots->grow = grow;
    slots->grow_context = context;
}

void slots_close(struct slots *slots) {
    if (!slots)
        return;
    for (size_t kind = 0; kind < SLOT_KIND_COUNT; kind++)
        free(slots->found[kind].at);
    pthread_mutex_destroy(&slots->lock);
    free(slots);
}

void slots_restore(struct slots *slots, enum slot_kind kind, bool (*take)(struct slot *slot, void *context),
                   void *context) {
    if (!slots)
        return;
    struct found *found = &slots->found[kind];
    for (size_t i = 0; i < found->count; i++) {
        struct slot *slot = found->at[i];
        found->at[i] = NULL;
        if (!take(slot, context))
            slot_free(slots, &slot);
    }
    free(found->at);
    found->at = NULL;
    found->count = 0;
}

void slots_each_found(const struct slots *slots, void (*visit)(const struct slot *slot, void *context),
                      void *context) {
    for (size_t kind = 0; slots && kind < SLOT_KIND_COUNT; kind++)
        for (size_t i = 0; i < slots->found[kind].count; i++)
            if (slots->found[kind].at[i])
                visit(slots->found[kind].at[i], context);
}

size_t slots_lost(const struct slots *slots, enum slot_kind kind) {
    return slots ? slots->found[kind].lost : 0;
}

uint64_t slots_refused(const struct slots *slots) {
    return slots ? slots->refused : 0;
}
