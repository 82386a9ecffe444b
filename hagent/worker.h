/* The HAgent's core, one per worker: frames from GAgents in, frames to GAgents and DAgents out. It knows no
 * socket, clock or thread. The caller dequeues the handshakes that have input, runs a step of each on any
 * thread, and hands them back. */
#pragma once

#include "common/base/scheduler.h"
#include "hagent/handshake.h"
#include "hagent/pusher.h"

#define HAGENT_HANDSHAKE_BYTES_MAX (128 * KIB)

enum {
    /* Per process, unless max_handshake_queue asks for more. At the limit, the handshake whose client has
       been silent longest is closed. */
    HANDSHAKES_OPEN_MAX = 16384,
    HANDSHAKE_GRACE_MS = 1000, /* on top of handshake_timeout, which is the GAgent's to enforce */
};

enum step_kind { STEP_UNDER_WAY, STEP_HELLO, STEP_KINDS }; /* the more urgent first */

struct handshake_totals { /* of all workers, since the limits are the process's */
    _Atomic size_t open, hellos;
};

/* Zero it, fill in the first group, then call hagent_worker_init and hagent_worker_configure. */
struct hagent_worker {
    struct scheduler *scheduler;
    unsigned workers;                /* how many share the process's limits; 0 counts as 1 */
    struct handshake_totals *totals; /* optional for a worker that is alone */
    struct deferred *on_work;        /* optional: scheduled when a handshake can be dequeued */
    uint64_t (*now_us)(void);        /* optional: a finer time than the scheduler's */

    const struct config *config;
    struct sites *sites;
    struct ticket_keys *ticket_keys;
    struct pusher pusher;
    atomic_bool has_dagent; /* any thread may read it */
    struct list gagents;
    struct list ready[STEP_KINDS], awaiting_client; /* each with the oldest first */
    size_t open, hellos;
    struct handshake_totals own_totals;
    uint64_t lifo_until_us; /* until then the newest hello is served first; see next_hello */
};

/* Its context is the worker. */
extern const struct channel_handler hagent_worker_links;

void hagent_worker_init(struct hagent_worker *core);
/* For new handshakes; it takes references of its own. Load `sites` with handshake_tune. */
void hagent_worker_configure(struct hagent_worker *core, const struct config *config, struct sites *sites);
/* Without keys, which is how it starts, it neither issues nor accepts tickets. */
void hagent_worker_set_ticket_keys(struct hagent_worker *core, struct ticket_keys *keys);
/* Closes silent handshakes while the process is over its limit and this worker over its share. Call it often.
 */
void hagent_worker_shed(struct hagent_worker *core);
/* Fails every handshake. */
void hagent_worker_cut(struct hagent_worker *core);
/* After its channels have closed and every dequeued handshake has been completed. */
void hagent_worker_free(struct hagent_worker *core);

/* The next handshake to call handshake_step on, or NULL. Pass each to hagent_worker_complete afterwards. */
struct handshake *hagent_worker_dequeue(struct hagent_worker *core, enum step_kind kind);
void hagent_worker_complete(struct hagent_worker *core, struct handshake *handshake);
