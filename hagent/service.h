/* The HAgent as a process: its certificates, its ticket keys and its workers. See struct agent_role. */
#pragma once

#include "common/agent/agent.h"
#include "hagent/acme_link.h"
#include "hagent/executor.h"
#include "hagent/ticket_ring.h"

struct service_worker {
    struct hagent_worker core; /* the worker's `state` */
    struct executor executor;
    struct service *service;
    struct deferred on_work;
    struct timer tick;
    uint64_t keys_version;
};

struct service { /* the agent's `state` */
    struct agent *agent;
    struct ticket_ring ring;
    struct handshake_totals totals;
    struct acme_link acme;
    pthread_mutex_t lock; /* between the control thread, which sets the next two, and the workers */
    struct ticket_keys *ticket_keys;
    _Atomic uint64_t keys_version;
    struct sites *sites, *previous_sites; /* prepare, stale and reload never overlap */
    uint64_t previous_needed_until_ms;
    struct service_worker workers[];
};

void *service_prepare(struct agent *agent, const struct config *config, struct error *error);
void service_discard(void *prepared);
bool service_stale(struct agent *agent);
bool service_start(struct agent *agent, void *prepared, struct error *error);
bool service_reload(struct agent *agent, const struct config *config, void *prepared, struct error *error);
void service_tick(struct agent *agent);
void service_stop(struct agent *agent);
bool service_can_serve(struct agent *agent);

uint32_t service_carrying(struct agent *agent);
void service_describe(struct agent *agent, json_t *status);
void service_warn(struct agent *agent, struct warnings *warnings);
bool service_render_metrics(struct agent *agent, struct buffer *out);

bool service_worker_start(struct worker *worker);
void service_worker_refresh(struct worker *worker);
void service_worker_cut(struct worker *worker);
void service_worker_stop(struct worker *worker);

/* Keeps the ticket ring in step with time, the ledger and the other HAgents, and publishes it to the workers.
 */
void key_sharing_advance(struct agent *agent);
/* Takes the fields of a ticket_key message. False if they are malformed. */
bool key_sharing_receive(struct service *service, struct bytes fields);

extern const struct channel_handler hagent_control_links;
