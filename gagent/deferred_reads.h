/* While hellos queue at the HAgents, a new client gains nothing from being read at once, and waking for each
 * of its packets would take the CPU from them in crumbs. So the listening sockets and the new clients then
 * wait in an event base of their own, which is looked at whenever an HAgent answers, and every 10 ms. */
#pragma once

#include "common/loop/loop.h"
#include "gagent/core/dispatcher.h"

struct deferred_reads {
    struct loop *loop;
    const struct dispatcher *dispatcher;
    struct event_base *base;
    struct event overdue; /* an HAgent may be slow to answer, or never do */
    struct deferred look;
    bool occupied;
    bool crowded;
    bool behind; /* a listening socket has more clients than a turn takes, so the next look is due at once */
    void (*on_change)(struct deferred_reads *); /* of `crowded`; it places the listening sockets */
};

MUST_CHECK bool deferred_reads_init(struct deferred_reads *deferred_reads, struct loop *loop,
                                    struct dispatcher *dispatcher,
                                    void (*on_change)(struct deferred_reads *));
void deferred_reads_free(
    struct deferred_reads *deferred_reads); /* accepts a zeroed one; it must hold no event */

/* Moves an event, pending or not, to where it now belongs. False if it is lost for lack of memory. */
MUST_CHECK bool deferred_reads_place(struct deferred_reads *deferred_reads, struct event *event,
                                     bool newcomer);
