/* Runs an HAgent worker's handshakes on the calling thread, in place of its executor. */
#pragma once

#include "hagent/worker.h"

/* Runs the most urgent step. False if there was none. */
static inline bool hagent_worker_run_step(struct hagent_worker *core) {
    for (enum step_kind kind = 0; kind < STEP_KINDS; kind++) {
        struct handshake *handshake = hagent_worker_dequeue(core, kind);
        if (handshake) {
            handshake_step(handshake);
            hagent_worker_complete(core, handshake);
            return true;
        }
    }
    return false;
}
