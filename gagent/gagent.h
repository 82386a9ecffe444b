/* The GAgent's state, and what the files of its shell ask of each other. */
#pragma once

#include "common/agent/agent.h"
#include "gagent/core/dispatcher.h"
#include "gagent/deferred_reads.h"
#include "gagent/listeners.h"

struct gagent { /* the control thread's */
    struct listeners *listeners;
    struct admission *admission;
    bool has_served; /* from then on it accepts, so that a client is told at once if it cannot be served */
    bool accepting;
    size_t revocations_known;
};

struct gagent_worker {
    struct worker *worker;
    struct dispatcher *dispatcher;
    struct admission *admission;
    struct list acceptors;
    struct lobby lobby;
};

/* client.c: a flow for a new socket, or for a predecessor's. Both take the socket, even if they return NULL.
 */
struct flow *client_accept(struct gagent_worker *self, struct door *door, int fd);
struct flow *client_inherit(struct gagent_worker *self, struct door *door, int fd, uint64_t number);
int client_socket(const struct flow *flow);

/* acceptors.c: makes the worker accept on exactly the sockets of the set, which may be NULL. */
void acceptors_set(struct gagent_worker *self, const struct listeners *listeners);

void acceptors_follow_lobby(struct lobby *lobby);

/* handover.c */
bool handover_pass(struct worker *worker, int socket_fd);
bool handover_adopt(struct worker *worker, struct parcel *parcel);
