#include "hagent/work_queue.h"

bool tray_has_room(const struct tray *tray, enum step_kind kind) {
    return tray->rows[kind].laid - tray->rows[kind].taken < TRAY_SLOTS;
}

void tray_lay(struct tray *tray, enum step_kind kind, struct handshake *handshake) {
    struct tray_row *row = &tray->rows[kind];
    row->slots[row->laid % TRAY_SLOTS] = handshake;
    row->laid++;
}

struct handshake *tray_collect(struct tray *tray) {
    struct handshake *in_order = NULL;
    for (struct handshake *handshake = atomic_exchange(&tray->stepped, NULL), *below; handshake;
         handshake = below) {
        below = handshake->next;
        handshake->next = in_order;
        in_order = handshake;
    }
    return in_order;
}

bool tray_has_work(const struct tray *tray) {
    for (const struct tray_row *row = tray->rows; row < tray->rows + STEP_KINDS; row++)
        if (row->taken != row->laid)
            return true;
    return false;
}

struct handshake *tray_take(struct tray *tray) {
    for (struct tray_row *row = tray->rows; row < tray->rows + STEP_KINDS; row++) {
        for (uint64_t taken = row->taken; taken < row->laid;) {
            /* The slot is refilled only after `taken` has moved on, and then the exchange fails. */
            struct handshake *handshake = row->slots[taken % TRAY_SLOTS];
            if (atomic_compare_exchange_weak(&row->taken, &taken, taken + 1))
                return handshake;
        }
    }
    return NULL;
}

void tray_return(struct tray *tray, struct handshake *handshake) {
    struct handshake *top = tray->stepped;
    do
        handshake->next = top;
    while (!atomic_compare_exchange_weak(&tray->stepped, &top, handshake));
}
