/* Starts the successor of an upgrade in place from a short-lived process in between, the launcher. Once that
 * has exited, the kernel makes the successor a child of the supervisor, which so learns at once if it dies,
 * however long the old process goes on. */
#pragma once

#include <spawn.h>

#include "common/base/util.h"

struct launcher {
    pid_t pid;
    int fd; /* a socket to it */
};

/* As posix_spawn: yields 0 or an errno. After a success, call one of the two below. */
int launcher_spawn(struct launcher *launcher, pid_t *successor, const char *program,
                   const posix_spawn_file_actions_t *actions, char *const *argv, char *const *environment);
/* Leaves the successor to the supervisor. */
void launcher_release(struct launcher *launcher);
/* Ends the successor, unless it has ended, and yields its wait status. */
int launcher_kill(struct launcher *launcher);
