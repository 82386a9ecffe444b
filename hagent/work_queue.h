/* Where a worker lays out handshakes for itself or its idle thread to step, and finds them again. It has no
 * lock, because the idle thread may lose the CPU for seconds, at any point. All zeroes is an empty tray. */
#pragma once

#include "hagent/worker.h"

enum { TRAY_SLOTS = 32 }; /* of each kind: more than a slice of the cheapest steps */

struct tray {
    struct tray_row {
        _Atomic uint64_t taken, laid;
        struct handshake *_Atomic slots[TRAY_SLOTS];
    } rows[STEP_KINDS];
    struct handshake *_Atomic stepped; /* a stack */
};

/* For the worker alone. */
bool tray_has_room(const struct tray *tray, enum step_kind kind);
void tray_lay(struct tray *tray, enum step_kind kind, struct handshake *handshake);
/* All that have been returned, in that order, linked by `next`. */
struct handshake *tray_collect(struct tray *tray);

/* For any thread. */
bool tray_has_work(const struct tray *tray);
struct handshake *tray_take(struct tray *tray); /* the most urgent, or NULL */
void tray_return(struct tray *tray, struct handshake *handshake);
