/* Passes handshakes from a worker to the thread that runs their next step, and back. It has no
 * lock, because the idle thread may lose the CPU for seconds, at any point. All zeroes is an empty work
 * queue. */
#pragma once

#include "hagent/worker.h"

enum { WORK_QUEUE_SLOTS = 32 }; /* of each kind: more than a slice of the cheapest steps */

struct work_queue {
    struct work_queue_ring {
        _Atomic uint64_t taken, pushed;
        struct handshake *_Atomic slots[WORK_QUEUE_SLOTS];
    } rings[STEP_KINDS];
    struct handshake *_Atomic stepped; /* a stack */
};

/* For the worker alone. */
bool work_queue_has_room(const struct work_queue *queue, enum step_kind kind);
void work_queue_push(struct work_queue *queue, enum step_kind kind, struct handshake *handshake);
/* All that have been returned, in that order, linked by `next`. */
struct handshake *work_queue_collect(struct work_queue *queue);

/* For any thread. */
bool work_queue_has_work(const struct work_queue *queue);
struct handshake *work_queue_take(struct work_queue *queue); /* the most urgent, or NULL */
void work_queue_return(struct work_queue *queue, struct handshake *handshake);
