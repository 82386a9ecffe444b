/* Reads new clients in batches while the HAgents have a backlog of hellos.
 *
 * Such a client has to wait anyway, and waking for each of its packets costs ten times the context switches.
 * So the listening sockets and the new clients then wait in a second event base, which is polled whenever an
 * HAgent answers, and at least every 10 ms. Established clients are always read at once. */
#pragma once

#include "common/loop/loop.h"
#include "gagent/core/dispatcher.h"

enum deferral {
    DEFERRAL_OFF,
    DEFERRAL_ON,
    DEFERRAL_ENDING, /* memory was too short to move every event back, so the second base is still polled */
};

struct deferred_reads {
    struct loop *loop;
    const struct dispatcher *dispatcher;
    struct event_base *base;
    struct event overdue; /* an HAgent may be slow to answer, or never do */
    struct deferred poll;
    enum deferral state;
    bool more_to_accept;                       /* than a turn takes, so the next poll is due at once */
    void (*on_start)(struct deferred_reads *); /* it places the listening sockets */
};

MUST_CHECK bool deferred_reads_init(struct deferred_reads *reads, struct loop *loop,
                                    struct dispatcher *dispatcher, void (*on_start)(struct deferred_reads *));
void deferred_reads_free(struct deferred_reads *reads); /* it must hold no event */

/* Moves a read event, pending or not, to the base where it now belongs. False if it is lost for lack of
 * memory. */
MUST_CHECK bool deferred_reads_place(struct deferred_reads *reads, struct event *event, bool is_new_client);
