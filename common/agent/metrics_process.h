/* Starts `cssl serve-metrics`, the process behind the --metrics address of `cssl run`. It is a process of its
 * own because `cssl run` may be root, and a GAgent should not read the key holders' metrics. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

#define METRICS_COMMAND "serve-metrics"

/* Its descriptors. It exits when the lifeline, a pipe, is closed at the other end. */
enum { METRICS_LISTENER_FD = 0, METRICS_LIFELINE_FD = 3 };

struct metrics_process {
    int listener; /* -1 if there is no such address */
    int lifeline; /* open while `pid` is not 0 */
    pid_t pid;
    uint64_t started_ms;
};

/* Starts it unless it runs, at most once a second; call it often. `agents` has lines of NAME=PATH, each the
 * Unix socket of an agent's metrics, and the GAgent's first. `user`, unless NULL, is whom it becomes. */
void metrics_process_keep_running(struct metrics_process *process, const char *programs_folder,
                                  const char *agents, const char *user);
void metrics_process_stop(struct metrics_process *process);
