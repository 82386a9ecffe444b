#include "common/agent/metrics_process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/trust/file.h"

enum { RESTART_MS = 1000 };

/* Yields an errno, or 0. */
static int spawn(struct metrics_process *process, const char *const *words) {
    int lifeline[2];
    posix_spawn_file_actions_t actions;
    if (pipe2(lifeline, O_CLOEXEC) != 0)
        return errno;
    int code = posix_spawn_file_actions_init(&actions);
    if (code == 0) {
        bool planned =
            posix_spawn_file_actions_adddup2(&actions, process->listener, METRICS_LISTENER_FD) == 0 &&
            posix_spawn_file_actions_adddup2(&actions, lifeline[0], METRICS_LIFELINE_FD) == 0;
        code = planned ? posix_spawn(&process->pid, words[0], &actions, NULL, (char *const *)words, environ)
                       : ENOMEM;
        posix_spawn_file_actions_destroy(&actions);
    }
    close(lifeline[0]);
    process->lifeline = lifeline[1];
    if (code != 0) {
        close(lifeline[1]);
        process->pid = 0;
    }
    return code;
}

void metrics_process_keep_running(struct metrics_process *process, const char *programs_folder,
                                  const char *agents, const char *user) {
    /* The caller may have collected the exit already, and then waitpid fails. */
    if (process->pid != 0 && waitpid(process->pid, NULL, WNOHANG) != 0) {
        log_error("the metrics server has ended; starting it again");
        close(process->lifeline);
        process->pid = 0;
    }
    if (process->listener < 0 || process->pid != 0 || clock_monotonic_ms() < process->started_ms + RESTART_MS)
        return;
    process->started_ms = clock_monotonic_ms();
    struct path program;
    struct error error;
    int code = path_format(&program, &error, "%s/cssl", programs_folder)
                   ? spawn(process, (const char *[]){ program.text, METRICS_COMMAND, agents, user, NULL })
                   : ENAMETOOLONG;
    if (code != 0)
        log_error("cannot run %s to serve metrics: %s; install it beside the agents", program.text,
                  strerror(code));
}

void metrics_process_stop(struct metrics_process *process) {
    if (process->pid == 0)
        return;
    close(process->lifeline);
    if (waitpid(process->pid, NULL, WNOHANG) == 0 && kill(process->pid, SIGKILL) == 0)
        waitpid(process->pid, NULL, 0);
    process->pid = 0;
    process->started_ms = 0;
}
