/* The GAgent's state, and what the files of its shell ask of each other. */
#pragma once

#include "common/agent/agent.h"
#include "gagent/auto_role.h"
#include "gagent/core/dispatcher.h"
#include "gagent/deferred_reads.h"
#include "gagent/listeners.h"
#include "gagent/old_supervisor.h"
#include "gagent/status_page.h"

struct gagent { /* the control thread's */
    struct listeners *listeners;
    struct admission *admission;
    struct shared_limits limits;
    bool has_served; /* from then on it accepts, so that a client is told at once if it cannot be served */
    bool accepting;
    size_t revocations_known;
    uint64_t passing_deadline_ms; /* of an upgrade in place */
    struct auto_role auto_role;
    struct status_page status_page;
    struct old_supervisor old_supervisor;
};

struct gagent_worker {
    struct worker *worker;
    struct dispatcher *dispatcher;
    struct admission *admission;
    struct list acceptors, plain_clients;
    struct deferred_reads deferred_reads;
};

/* client.c: a flow for a new socket, or for a predecessor's. Both take the socket, even if they return NULL.
 */
struct flow *client_accept(struct gagent_worker *self, struct listener_settings *listener, int fd);
struct flow *client_inherit(struct gagent_worker *self, struct listener_settings *listener, int fd,
                            uint64_t number);
int client_socket_for_successor(const struct flow *flow);
void client_sockets_keep(struct worker *worker, void *context); /* undoes that, after a failed upgrade */

/* acceptors.c: makes the worker accept on exactly the sockets of the set, which may be NULL. */
void acceptors_set(struct gagent_worker *self, const struct listeners *listeners);
void acceptors_defer(struct deferred_reads *reads);
void acceptors_follow_listener(struct listener_settings *settings, const struct config *config,
                               const struct config_listener *listener);

/* restore.c */
bool restore_flow(struct agent *agent, struct slot *slot);

/* upgrade.c */
bool upgrade_pass_flows(struct worker *worker, int socket_fd);
bool upgrade_adopt_flow(struct worker *worker, struct upgrade_message *received);
