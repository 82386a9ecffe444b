/* Copies of the table between DAgents, over control channels. A DAgent asks each peer when they are linked,
 * and again when it has missed pushes, so that a restart or a partition loses no standby copy. */
#pragma once

#include "common/base/scheduler.h"
#include "dagent/session/table.h"

struct copier {
    struct agenda *agenda;
    struct table *table;
    void (*on_added)(void *context); /* at the end of a turn in which sessions came */
    void *context;
    struct list peers;
    struct timer soon;
    struct chore announce;
    _Atomic uint32_t awaited; /* copies asked for and not complete; any thread may read it */
};

/* The context of its callbacks is the copier. */
extern const struct channel_handler copier_channels;

void copier_init(struct copier *copier, struct agenda *agenda, struct table *table, void (*on_added)(void *),
                 void *context);
void copier_stop(struct copier *copier); /* once its channels have closed */
void copier_copy_again(struct copier *copier);
