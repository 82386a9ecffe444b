#include "cli/run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/agent/listening.h"
#include "common/agent/notify.h"
#include "common/base/clock.h"

enum { EXIT_CANNOT_RUN = 127, WORDS_MAX = 12 };

struct command_line {
    struct path program, config, bind, metrics;
    const char *words[WORDS_MAX];
};

void child_init(struct child *child, enum role role, unsigned index) {
    *child = (struct child){
        .role = role, .name = run_dir_agent_name(role, index), .lifeline = -1, .successor = -1
    };
}

static bool socket_address(struct path *address, const struct child *child, const struct run_dir *dir,
                           const char *kind, struct error *error) {
    return path_format(address, error, "unix:%s",
                       run_dir_socket(dir, child->role, child->name.text, kind).text);
}

static bool compose(struct command_line *line, const struct child *child, const struct launch *launch,
                    struct error *error) {
    const char **word = line->words;
    if (child->role == ROLE_ACME) {
        const char *const words[] = { line->program.text, "acme",           "-c", line->config.text,
                                      "--name",           child->name.text, NULL };
        memcpy((void *)word, words, sizeof words);
        return path_format(&line->program, error, "%s/cssl", launch->programs.text) &&
               path_format(&line->config, error, "%s/cssl.conf", launch->dir->path.text);
    }
    const char *const fixed[] = { line->program.text, "-c",     line->config.text, "--name",
                                  child->name.text,   "--bind", line->bind.text };
    for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
        *word++ = fixed[i];
    if (launch->workers) {
        *word++ = "--workers";
        *word++ = launch->workers;
    }
    if (launch->metrics) {
        *word++ = "--metrics";
        *word++ = line->metrics.text;
    }
    *word = NULL;
    return path_format(&line->program, error, "%s/cssl-%s", launch->programs.text, role_name(child->role)) &&
           path_format(&line->config, error, "%s/cssl.conf", launch->dir->path.text) &&
           socket_address(&line->bind, child, launch->dir, "link", error) &&
           socket_address(&line->metrics, child, launch->dir, "metrics", error);
}

/* The pipe becomes standard input, which successors inherit, and sends SIGKILL to the group when its other
 * end closes; see F_SETSIG in fcntl(2). PR_SET_PDEATHSIG would not reach a successor. */
static bool tie_to_parent(int lifeline) {
    return setpgid(0, 0) == 0 && dup2(lifeline, STDIN_FILENO) == STDIN_FILENO &&
           fcntl(STDIN_FILENO, F_SETFD, 0) == 0 && fcntl(STDIN_FILENO, F_SETOWN, -getpid()) == 0 &&
           fcntl(STDIN_FILENO, F_SETSIG, SIGKILL) == 0 && fcntl(STDIN_FILENO, F_SETFL, O_ASYNC) == 0;
}

static bool set_environment(const struct child *child, const struct launch *launch) {
    static const char *const ours_alone[] = { "WATCHDOG_USEC", "WATCHDOG_PID" };
    for (size_t i = 0; i < ARRAY_LEN(ours_alone); i++)
        unsetenv(ours_alone[i]);
    return setenv("NOTIFY_SOCKET", run_dir_notify_socket(launch->dir).text, true) == 0 &&
           setenv(KEEPER_VARIABLE, "1", true) == 0 &&
           (!launch->dir->several_users || setenv(OPEN_SOCKETS_VARIABLE, "1", true) == 0) &&
           setenv("STATE_DIRECTORY", run_dir_state(launch->dir, child->role).text, true) == 0;
}

static _Noreturn void become_agent(const struct child *child, const struct launch *launch,
                                   const struct command_line *line, int lifeline) {
    sigset_t none;
    sigemptyset(&none);
    (void)signal(SIGTTOU, SIG_IGN); /* it logs to our terminal from a background group */
    if (tie_to_parent(lifeline) && set_environment(child, launch) &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execv(line->program.text, (char *const *)line->words);
    log_error("cannot run %s: %s; install it beside cssl", line->program.text, strerror(errno));
    _exit(EXIT_CANNOT_RUN);
}

bool child_spawn(struct child *child, const struct launch *launch, struct error *error) {
    struct command_line line;
    int lifeline[2];
    child->started_ms = clock_monotonic_ms();
    if (!compose(&line, child, launch, error))
        return false;
    if (pipe2(lifeline, O_CLOEXEC) != 0)
        return error_set(error, "cannot start %s: %s; raise the limit on open files", child->name.text,
                         strerror(errno));
    pid_t pid = fork();
    if (pid == 0)
        become_agent(child, launch, &line, lifeline[0]);
    int cause = errno;
    close(lifeline[0]);
    if (pid < 0) {
        close(lifeline[1]);
        return error_set(error, "cannot start %s: %s; raise the limit on tasks", child->name.text,
                         strerror(cause));
    }
    (void)setpgid(pid, pid); /* on both sides, so that the group exists whichever runs first */
    child->pid = child->group = pid;
    child->lifeline = lifeline[1];
    run_dir_note_pid(launch->dir, child->name.text, pid);
    return true;
}

static void close_if_open(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* We may be root, and will send it signals. */
static bool is_in_group(const struct child *child, pid_t pid) {
    return pid > 0 && getpgid(pid) == child->group;
}

/* The end of a process that has a keeper is the keeper's to judge. */
static void adopt(struct child *child, const struct run_dir *dir, pid_t successor, pid_t keeper) {
    if (!is_in_group(child, successor))
        return;
    close_if_open(&child->successor);
    child->keeper = is_in_group(child, keeper) ? keeper : 0;
    if (child->keeper == 0)
        child->successor = (int)syscall(SYS_pidfd_open, successor, 0);
    child->pid = successor;
    run_dir_note_pid(dir, child->name.text, successor);
}

static void forget_progress(struct child *child) {
    child->ready = false;
    child->upgrade = VERDICT_FAILED;
}

static enum verdict verdict_of(const char *value) {
    return strcmp(value, "ok") == 0 ? VERDICT_OK : VERDICT_FAILED;
}

void child_hear(struct child *child, const struct run_dir *dir, char *message) {
    pid_t keeper = 0;
    for (char *value; (value = strsep(&message, "\n"));) {
        const char *key = strsep(&value, "=");
        if (!value)
            continue;
        if (strcmp(key, "READY") == 0)
            child->ready = true;
        else if (strcmp(key, "X_CSSL_ACME") == 0)
            child->wants_acme = true;
        else if (strcmp(key, "X_CSSL_KEEPER") == 0)
            keeper = (pid_t)strtol(value, NULL, 10);
        else if (strcmp(key, "X_CSSL_STARTING") == 0)
            forget_progress(child);
        else if (strcmp(key, "MAINPID") == 0)
            adopt(child, dir, (pid_t)strtol(value, NULL, 10), keeper);
        else if (strcmp(key, "X_CSSL_UPGRADE") == 0)
            child->upgrade = verdict_of(value);
    }
}

bool child_successor_ended(const struct child *child) {
    return poll(&(struct pollfd){ .fd = child->successor, .events = POLLIN }, 1, 0) == 1;
}

bool child_group_alive(const struct child *child) {
    return child->group != 0 && kill(-child->group, 0) == 0;
}

void child_reap(struct child *child, const struct run_dir *dir) {
    if (child->group == 0)
        return;
    close_if_open(&child->lifeline);
    close_if_open(&child->successor);
    run_dir_note_pid(dir, child->name.text, 0);
    child->pid = child->group = child->keeper = 0;
    forget_progress(child);
}
