#include "hagent/work_queue.h"

bool work_queue_has_room(const struct work_queue *queue, enum step_kind kind) {
    return queue->rings[kind].pushed - queue->rings[kind].taken < WORK_QUEUE_SLOTS;
}

void work_queue_push(struct work_queue *queue, enum step_kind kind, struct handshake *handshake) {
    struct work_queue_ring *ring = &queue->rings[kind];
    ring->slots[ring->pushed % WORK_QUEUE_SLOTS] = handshake;
    ring->pushed++;
}

struct handshake *work_queue_collect(struct work_queue *queue) {
    struct handshake *in_order = NULL;
    for (struct handshake *handshake = atomic_exchange(&queue->stepped, NULL), *below; handshake;
         handshake = below) {
        below = handshake->next;
        handshake->next = in_order;
        in_order = handshake;
    }
    return in_order;
}

bool work_queue_has_work(const struct work_queue *queue) {
    for (const struct work_queue_ring *ring = queue->rings; ring < queue->rings + STEP_KINDS; ring++)
        if (ring->taken != ring->pushed)
            return true;
    return false;
}

struct handshake *work_queue_take(struct work_queue *queue) {
    for (struct work_queue_ring *ring = queue->rings; ring < queue->rings + STEP_KINDS; ring++) {
        for (uint64_t taken = ring->taken; taken < ring->pushed;) {
            /* The slot is refilled only after `taken` has moved on, and then the exchange fails. */
            struct handshake *handshake = ring->slots[taken % WORK_QUEUE_SLOTS];
            if (atomic_compare_exchange_weak(&ring->taken, &taken, taken + 1))
                return handshake;
        }
    }
    return NULL;
}

void work_queue_return(struct work_queue *queue, struct handshake *handshake) {
    struct handshake *top = queue->stepped;
    do
        handshake->next = top;
    while (!atomic_compare_exchange_weak(&queue->stepped, &top, handshake));
}
