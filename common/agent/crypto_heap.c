#include "common/agent/crypto_heap.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    FINE_STEP = 16,
    COARSE_STEP = 512, /* for blocks larger than this */
    CACHED_MAX = 32 * 1024,
    SIZE_CLASS_COUNT = COARSE_STEP / FINE_STEP + CACHED_MAX / COARSE_STEP,
};

#ifdef CSSL_SANITIZED
#define BYTES_PER_SIZE_CLASS ((size_t)0) /* a cache would hide a use after free */
#else
#define BYTES_PER_SIZE_CLASS (512 * KIB)
#endif

struct heap_block {
    struct heap_block *next; /* in the free list of its size class */
    size_t len;              /* as asked for; only this much needs wiping */
    max_align_t data[];
};

static _Thread_local struct {
    enum { CACHE_UNUSED, CACHE_OPEN, CACHE_CLOSED } state;
    struct size_class {
        struct heap_block *first;
        size_t bytes;
    } size_classes[SIZE_CLASS_COUNT];
} cache;

static pthread_key_t thread_end;

static size_t capacity_for(size_t len) {
    size_t step = len <= COARSE_STEP ? FINE_STEP : COARSE_STEP;
    return (len + step - 1) & ~(step - 1);
}

static struct size_class *size_class_for(size_t capacity) {
    if (capacity <= COARSE_STEP)
        return &cache.size_classes[capacity / FINE_STEP];
    return capacity <= CACHED_MAX ? &cache.size_classes[COARSE_STEP / FINE_STEP + capacity / COARSE_STEP - 1]
                                  : NULL;
}

static void cache_close(void *unused UNUSED) {
    cache.state = CACHE_CLOSED; /* OpenSSL's own destructors may run after this one */
    for (struct size_class *size_class = cache.size_classes;
         size_class < cache.size_classes + SIZE_CLASS_COUNT; size_class++) {
        while (size_class->first) {
            struct heap_block *block = size_class->first;
            size_class->first = block->next;
            free(block);
        }
    }
}

static bool cache_is_open(void) {
    if (cache.state == CACHE_UNUSED)
        cache.state = pthread_setspecific(thread_end, &cache) == 0 ? CACHE_OPEN : CACHE_CLOSED;
    return cache.state == CACHE_OPEN;
}

static void *heap_allocate(size_t len, const char *file UNUSED, int line UNUSED) {
    if (len > SIZE_MAX / 2)
        return NULL;
    size_t capacity = capacity_for(len);
    struct size_class *size_class = size_class_for(capacity);
    struct heap_block *block = size_class ? size_class->first : NULL;
    if (block) {
        size_class->first = block->next;
        size_class->bytes -= sizeof *block + capacity;
    } else if (!(block = malloc(sizeof *block + capacity))) {
        return NULL;
    }
    block->len = len;
    return block->data;
}

static void heap_free(void *data, const char *file UNUSED, int line UNUSED) {
    if (!data)
        return;
    struct heap_block *block = CONTAINER_OF(data, struct heap_block, data);
    explicit_bzero(data, block->len);
    size_t capacity = capacity_for(block->len);
    struct size_class *size_class = size_class_for(capacity);
    if (!size_class || size_class->bytes + sizeof *block + capacity > BYTES_PER_SIZE_CLASS ||
        !cache_is_open()) {
        free(block);
        return;
    }
    block->next = size_class->first;
    size_class->first = block;
    size_class->bytes += sizeof *block + capacity;
}

static void *heap_resize(void *data, size_t len, const char *file, int line) {
    void *moved = len > 0 ? heap_allocate(len, file, line) : NULL;
    if (!moved && len > 0)
        return NULL;
    if (moved && data)
        memcpy(moved, data, MIN(len, CONTAINER_OF(data, struct heap_block, data)->len));
    heap_free(data, file, line);
    return moved;
}

bool crypto_heap_install(void) {
    return pthread_key_create(&thread_end, cache_close) == 0 &&
           CRYPTO_set_mem_functions(heap_allocate, heap_resize, heap_free) == 1;
}
