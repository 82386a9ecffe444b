/* Upgrade in place: relayed connections pass to the successor with their backend sockets, and wait there
 * until their GAgent attaches them. Any thread may call these. */
#pragma once

#include <pthread.h>

#include "common/agent/agent.h"
#include "dagent/session/worker.h"

struct inheritance {
    pthread_mutex_t lock;
    struct list waiting; /* the oldest first */
    struct idmap by_session;
    _Atomic uint32_t count;
};

void inheritance_init(struct inheritance *inheritance);
/* Resets the backend connections that came before `before_ms`, by the monotonic clock, and are still here. */
void inheritance_expire(struct inheritance *inheritance, uint64_t before_ms);
void inheritance_free(struct inheritance *inheritance);

/* In the old process. */
bool inheritance_pass(struct agent *agent, uint64_t successor, struct conduit *stream);
/* In the new one. */
void inheritance_receive(struct inheritance *inheritance, struct parcel *parcel);
bool inheritance_take(struct inheritance *inheritance, struct session_id id, struct relay_state *relay);
