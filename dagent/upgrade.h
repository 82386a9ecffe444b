/* Upgrade in place: relayed connections pass to the successor with their backend sockets, and wait there
 * until their GAgent attaches them. Those that a crashed process has left wait in the same way. Any thread
 * may call these. */
#pragma once

#include <pthread.h>

#include "common/agent/agent.h"
#include "dagent/session/worker.h"

struct relay_upgrade {
    pthread_mutex_t lock;
    struct list waiting; /* the oldest first */
    struct idmap by_session;
    _Atomic uint32_t count;
    struct slots *slots;
};

void relay_upgrade_init(struct relay_upgrade *relays, struct slots *slots);
/* Resets the backend connections that came before `before_ms`, by the monotonic clock, and are still here. */
void relay_upgrade_expire(struct relay_upgrade *relays, uint64_t before_ms);
void relay_upgrade_free(struct relay_upgrade *relays);

/* In the old process. Without `may_use_tls`, a relay to a TLS backend stays. */
bool relay_upgrade_pass(struct agent *agent, uint64_t successor, bool may_use_tls,
                        struct client_stream *stream);
/* In the new one. */
void relay_upgrade_receive(struct relay_upgrade *relays, struct upgrade_message *received);
bool relay_upgrade_restore(struct relay_upgrade *relays, struct slot *slot); /* true if it takes the slot */
bool relay_upgrade_take(struct relay_upgrade *relays, struct session_id id, struct relay_state *relay);
/* Resets the backend connection of a relay that has no slot. */
void relay_upgrade_drop(struct relay_state *relay);
