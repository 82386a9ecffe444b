/* An upgrade in place leaves `cssl run` as it is, and that of release 0.1.0 expects its GAgent to serve the
 * metrics of all agents. Under such a supervisor the GAgent starts the metrics server, and gives it the
 * --metrics socket. */
#pragma once

#include "common/agent/agent.h"
#include "common/agent/metrics_process.h"

struct old_supervisor { /* all zeroes under any other */
    struct metrics_process server;
    char *agents, *programs_folder;
};

bool old_supervisor_start(struct old_supervisor *self, struct agent *agent, struct error *error);
void old_supervisor_tick(struct old_supervisor *self);
void old_supervisor_stop(struct old_supervisor *self);
