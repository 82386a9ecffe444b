/* An intrusive, circular, doubly linked list. A zeroed node is in no list; a head needs list_init. */
#pragma once

#include "common/base/util.h"

struct list {
    struct list *next, *prev;
};

static inline void list_init(struct list *head) {
    head->next = head->prev = head;
}

static inline bool list_empty(const struct list *head) {
    return head->next == head;
}

static inline bool list_linked(const struct list *node) {
    return node->next != NULL;
}

static inline void list_remove(struct list *node) { /* accepts a node that is in no list */
    if (!node->next)
        return;
    node->prev->next = node->next;
    node->next->prev = node->prev;
    node->next = node->prev = NULL;
}

static inline void list_append(struct list *head, struct list *node) { /* takes it out of its old list */
    list_remove(node);
    node->prev = head->prev;
    node->next = head;
    head->prev->next = node;
    head->prev = node;
}

static inline struct list *list_pop(struct list *head) { /* the first node, or NULL */
    struct list *node = head->next;
    if (node == head)
        return NULL;
    head->next = node->next;
    node->next->prev = head;
    node->next = node->prev = NULL;
    return node;
}

/* Moves every node to the new head `to`, so that a loop over them ends even if it adds to `from`. */
static inline void list_take_all(struct list *to, struct list *from) {
    list_init(to);
    if (list_empty(from))
        return;
    *to = *from;
    to->next->prev = to->prev->next = to;
    list_init(from);
}

/* The body may remove `node`, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `node` is declared here */
#define LIST_EACH(node, head)                                                          \
    for (struct list *node = (head)->next, *node##_after = node->next; node != (head); \
         node = node##_after, node##_after = node->next)
/* NOLINTEND(bugprone-macro-parentheses) */
