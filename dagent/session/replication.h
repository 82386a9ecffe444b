/* Copies of the table between DAgents, over control channels. A DAgent asks each peer when they are linked,
 * and again when it has missed pushes, so that a restart or a partition loses no standby copy. */
#pragma once

#include "common/base/scheduler.h"
#include "dagent/session/table.h"

struct replication {
    struct scheduler *scheduler;
    struct table *table;
    void (*on_added)(void *context); /* at the end of a turn in which sessions came */
    void *context;
    struct list peers;
    struct timer soon;
    struct deferred announce;
    _Atomic uint32_t awaited; /* copies asked for and not complete; any thread may read it */
};

/* The context of its callbacks is the replication. */
extern const struct channel_handler replication_channels;

void replication_init(struct replication *replication, struct scheduler *scheduler, struct table *table,
                      void (*on_added)(void *), void *context);
void replication_stop(struct replication *replication); /* once its channels have closed */
void replication_copy_again(struct replication *replication);
/* For a DAgent that has been replaced: gives its successor the exclusive sessions that are not attached.
 * True if more remain to be given. */
bool replication_give_exclusive(struct replication *replication, uint64_t own_name_hash);
/* The instance of the process that is to replace this one, if it is known to have that feature; or else 0. */
uint64_t replication_successor_with(const struct replication *replication, enum feature feature);
