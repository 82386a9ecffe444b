/* The store in which a working process leaves what the next one needs after a crash. It lies in memory that
 * outlives the process, and is right wherever a kill falls: a slot is either saved in full, or not found.
 *
 * Mark a connection's slot busy before anything that changes the connection, such as a read or a write, and
 * save it again once the process holds none of its bytes. Free a slot before closing its descriptor.
 *
 * Any thread may call these, but only one at a time for one slot. A NULL store, as in a process without a
 * keeper, saves nothing, and a NULL slot is one that has not been saved yet. */
#pragma once

#include <stdatomic.h>

#include "common/base/bytes.h"

enum slot_kind { /* slots are restored in this order */
                 SLOT_IDENTITY,
                 SLOT_DUTY,
                 SLOT_CONFIG,
                 SLOT_LISTENING,
                 SLOT_ROLE_FIRST,
                 SLOT_SHARED = SLOT_ROLE_FIRST, /* what many slots of a role refer to, such as a name */
                 SLOT_SESSION,
                 SLOT_FLOW,
                 SLOT_RELAY,
                 SLOT_PART, /* more of a connection whose own slot is of a kind above */
                 SLOT_KIND_COUNT,
};

enum slot_mark { SLOT_FREE, SLOT_BUSY, SLOT_SAVED };

struct slot { /* it takes these 12 bytes and its content, rounded up to a multiple of 8 */
    _Atomic uint8_t mark;
    uint8_t kind;
    uint16_t len;
    int32_t fd; /* which stays open for the next process, or -1 */
    uint32_t checksum;
    uint8_t content[]; /* at a multiple of 8 */
};

enum { SLOTS_CHUNK_SIZE = 16384, SLOT_CONTENT_MAX = 16000 };

struct slots;

/* `region` is aligned as by malloc, and holds zeros or what an earlier store left. It is used from its start,
 * a chunk at a time, and the rest is never touched. Slots that are busy or damaged are wiped. NULL without
 * memory. */
struct slots *slots_open(void *region, size_t size);
/* When the region is full, `grow` may make more of the memory behind it usable, and yields its size. */
void slots_let_grow(struct slots *slots, size_t (*grow)(void *context), void *context);
/* Leaves the region as it is. */
void slots_close(struct slots *slots);

/* Makes `*slot`, or moves it if it is too small, and saves the content. If there is no room, it frees the
 * slot and yields false: the connection goes on, but would not outlive a crash. */
bool slot_save(struct slots *slots, struct slot **slot, enum slot_kind kind, int fd, struct bytes content);
/* For content that is kept nowhere else, and changed in place while the slot is busy. A new slot is busy,
 * holds zeros and names no descriptor. NULL if there is no room. */
struct slot *slot_new(struct slots *slots, enum slot_kind kind, size_t len);
void slot_mark_saved(struct slot *slot);
/* Wipes it, and sets `*slot` to NULL. */
void slot_free(struct slots *slots, struct slot **slot);

static inline void slot_mark_busy(struct slot *slot) {
    if (slot)
        atomic_store_explicit(&slot->mark, SLOT_BUSY, memory_order_relaxed);
    /* A killed process loses no store that it has made, so only the compiler could change the order. */
    atomic_signal_fence(memory_order_seq_cst);
}

static inline bool slot_is_saved(const struct slot *slot) {
    return slot && atomic_load_explicit(&slot->mark, memory_order_relaxed) == SLOT_SAVED;
}

static inline struct bytes slot_content(const struct slot *slot) {
    return bytes_of(slot->content, slot->len);
}

/* Calls `take` once for each slot of that kind that slots_open found, and frees those that it refuses. A slot
 * that is taken stays saved, and is the caller's. `take` may save and free slots. */
void slots_restore(struct slots *slots, enum slot_kind kind, bool (*take)(struct slot *slot, void *context),
                   void *context);
/* Shows each slot that slots_open found and that has not been offered to `take` yet. */
void slots_each_found(const struct slots *slots, void (*visit)(const struct slot *slot, void *context),
                      void *context);
/* How many of that kind slots_open wiped. */
size_t slots_lost(const struct slots *slots, enum slot_kind kind);
/* How often there has been no room. */
uint64_t slots_refused(const struct slots *slots);
