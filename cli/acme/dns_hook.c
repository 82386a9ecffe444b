#include "cli/acme/dns_hook.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HOOK_TIMEOUT_MS = 10 * 60 * 1000, STOPPING_GRACE_MS = 2000, EXIT_CHECK_MS = 20 };

/* The hook gets a process group of its own, so that a timeout also ends what it has started. Returns an
 * errno. */
static int spawn(char *const *words, pid_t *pid) {
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    sigdelset(&all, SIGTTOU); /* it may log to a terminal from the background */
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);
    int cause = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    cause = cause ? cause : posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    cause = cause ? cause : posix_spawn(pid, words[0], &actions, &attributes, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return cause;
}

/* False if the hook had to be killed. */
static bool await_exit(const struct job *job, pid_t pid, int *status) {
    uint64_t deadline_ms = clock_monotonic_ms() + HOOK_TIMEOUT_MS;
    pid_t ended;
    while ((ended = waitpid(pid, status, WNOHANG)) == 0) {
        if (job->jobs->stopping)
            deadline_ms = MIN(deadline_ms, clock_monotonic_ms() + STOPPING_GRACE_MS);
        if (clock_monotonic_ms() >= deadline_ms) {
            kill(-pid, SIGKILL);
            waitpid(pid, status, 0);
            break;
        }
        (void)poll(NULL, 0, EXIT_CHECK_MS);
    }
    return ended == pid;
}

bool dns_hook_run(struct job *job, const char *action, const char *name, const char *value,
                  struct error *error) {
    const char *program = job->config->acme.dns_hook.text;
    const char *record = arena_printf(&job->arena, "_acme-challenge.%s", name);
    if (!record)
        return error_set(error, "out of memory");
    const char *const words[] = { program, action, record, value, NULL };
    pid_t pid;
    int status = 0, cause = spawn((char *const *)words, &pid);
    if (cause)
        return error_set(error, "cannot run the dns_hook %s: %s; check its path, its mode and its #! line",
                         program, strerror(cause));
    if (!await_exit(job, pid, &status))
        return error_set(error, "the dns_hook %s did not %s %s within 10 minutes; try it by hand", program,
                         action, record);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 0)
        return true;
    return error_set(
        error, "the dns_hook %s could not %s %s: it ended with %s %d; its output is in the ACME client's log",
        program, action, record, WIFEXITED(status) ? "status" : "signal",
        WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}
