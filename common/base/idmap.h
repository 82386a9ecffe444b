/* An intrusive hash table for 64-bit keys that a client cannot choose. All zeroes is an empty table. */
#pragma once

#include "common/base/util.h"

struct idmap_node {
    struct idmap_node *next;
    uint64_t key;
};

struct idmap {
    struct idmap_node **buckets;
    size_t bucket_count, count;
};

struct idmap_node *idmap_find(const struct idmap *map, uint64_t key);
/* The key must be absent. False without memory. */
MUST_CHECK bool idmap_insert(struct idmap *map, struct idmap_node *node);
/* Accepts a node that is not in the table. */
void idmap_remove(struct idmap *map, struct idmap_node *node);
/* `visit` may remove the node that it is given, but may neither remove another nor insert. */
void idmap_each(const struct idmap *map, void (*visit)(struct idmap_node *, void *), void *context);
/* Frees the buckets; the caller frees the nodes. */
void idmap_free(struct idmap *map);
