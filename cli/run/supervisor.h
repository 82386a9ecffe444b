/* All the agents of one `cssl run`, and the one place where it waits: for signals, notifications and exits.
 */
#pragma once

#include "cli/run/child.h"

enum { FAMILY_MAX = 1 + 64 + 64 };

enum family_phase {
    FAMILY_STARTING, /* a death ends the run */
    FAMILY_RUNNING,  /* a death is followed by a restart */
    FAMILY_STOPPING,
};

struct family {
    struct launch launch;
    struct child children[FAMILY_MAX]; /* DAgents, then HAgents, then the GAgent */
    size_t count;
    enum family_phase phase;
    bool wants_reload, wants_upgrade, wants_stop, wants_stop_now;
    struct error failure; /* set if an agent ended badly while starting or stopping */
    int signals, notifications;
    char notify_socket[sizeof(struct sockaddr_un)];
    uint64_t watchdog_at_ms;
};

#define EACH_CHILD(child, family) \
    for (struct child *child = (family)->children; (child) < (family)->children + (family)->count; (child)++)

/* Takes over the signals, and opens the socket for notifications. Close it whatever happens. */
bool family_open(struct family *family, struct error *error);
/* Kills every agent that is left, and waits for it. */
void family_close(struct family *family);
/* Waits a short while at most, and deals with what has happened. */
void family_wait(struct family *family);
