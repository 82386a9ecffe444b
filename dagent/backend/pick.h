/* A worker's view of the current server set, and picking a server from it. */
#pragma once

#include "dagent/backend/context.h"

struct pick {
    struct worker_server
        *server; /* with a place counted for the caller; NULL if there is none, or no memory */
    struct balance_choice choice;
};

/* Switches to the newest server set, and closes idle connections that it has no use for. */
void pick_follow_set(struct backend_worker *worker);
/* Lets go of every server. */
void pick_leave_set(struct backend_worker *worker);

/* `pool` is of the worker's set. */
struct pick pick_server(struct backend_worker *worker, const struct pool *pool,
                        const struct balance_query *query);
/* The worker's entry for a server of that pool. NULL without memory. */
struct worker_server *pick_entry(struct backend_worker *worker, const struct pool *pool,
                                 const struct pool_server *member);
