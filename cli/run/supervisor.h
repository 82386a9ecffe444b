/* All the agents of one `cssl run`, and the one place where it waits for signals and exits. */
#pragma once

#include "cli/run/child.h"
#include "common/agent/metrics_process.h"

enum { SUPERVISOR_MAX = 2 + 64 + 64 };

enum supervisor_phase {
    SUPERVISOR_STARTING, /* a death ends the run */
    SUPERVISOR_RUNNING,  /* a death is followed by a restart */
    SUPERVISOR_STOPPING,
};

struct supervisor {
    struct launch launch;
    struct child children[SUPERVISOR_MAX]; /* DAgents, then HAgents, the GAgent, and the ACME client */
    size_t count;
    enum supervisor_phase phase;
    bool wants_reload, wants_upgrade, wants_stop, wants_stop_now;
    struct error failure; /* set if an agent ended badly while starting or stopping */
    pid_t reloader;       /* the process that runs a reload, while `reload` is awaited */
    enum verdict reload;
    int signals, notifications;
    uint64_t watchdog_at_ms;
    struct metrics_process metrics;
    struct buffer metrics_agents; /* the list that it is started with */
    const char *metrics_user;
};

#define EACH_CHILD(child, supervisor)                  \
    for (struct child *child = (supervisor)->children; \
         (child) < (supervisor)->children + (supervisor)->count; (child)++)

/* Takes over the signals. Close it whatever happens. */
bool supervisor_open(struct supervisor *supervisor, struct error *error);
/* Opens the socket for notifications, in the run dir. */
bool supervisor_listen(struct supervisor *supervisor, struct error *error);
/* Kills every agent that is left, and waits for it. */
void supervisor_close(struct supervisor *supervisor);
/* Waits a short while at most, and deals with what has happened. */
void supervisor_wait(struct supervisor *supervisor);
