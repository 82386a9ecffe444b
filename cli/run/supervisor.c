#include "cli/run/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/agent/notify.h"
#include "common/base/clock.h"

enum {
    WAIT_MS = 100,
    STEADY_WAIT_MS = 500,
    NOTIFICATIONS_PER_TURN = 1024,
    EARLY_DEATH_MS = 10000,
    BACK_OFF_FIRST_MS = 100,
    BACK_OFF_MAX_MS = 5000,
    REAP_WAIT_MS = 5000,
};

bool supervisor_listen(struct supervisor *supervisor, struct error *error) {
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    struct path path = run_dir_notify_socket(supervisor->launch.dir);
    bytes_to_text(bytes_of_text(path.text), address.sun_path, sizeof address.sun_path);
    unlink(path.text);
    int fd = supervisor->notifications = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Its folder decides who can reach it. */
    return (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) == 0 &&
            bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && chmod(path.text, 0666) == 0) ||
           error_set(error, "cannot make the socket %s: %s; name another --run-dir", path.text,
                     strerror(errno));
}

bool supervisor_open(struct supervisor *supervisor, struct error *error) {
    static const int numbers[] = { SIGCHLD, SIGHUP, SIGUSR1, SIGUSR2, SIGTERM, SIGINT };
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        sigaddset(&caught, numbers[i]);
    (void)signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, there would be no exit to collect */
    supervisor->notifications = supervisor->metrics.listener = -1;
    supervisor->signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    return (supervisor->signals >= 0 && sigprocmask(SIG_BLOCK, &caught, NULL) == 0 &&
            prctl(PR_SET_CHILD_SUBREAPER, 1) == 0) ||
           error_set(error, "cannot prepare to watch the agents: %s", strerror(errno));
}

static struct child *find_child(struct supervisor *supervisor, pid_t pid) {
    EACH_CHILD (child, supervisor)
        if (pid > 0 && child->pid == pid)
            return child;
    return NULL;
}

static bool take_notification(struct supervisor *supervisor) {
    char text[NOTIFY_MESSAGE_SIZE];
    pid_t sender;
    if (!notify_receive(supervisor->notifications, text, &sender))
        return false;
    EACH_CHILD (child, supervisor) {
        if (sender > 0 && (sender == child->pid || sender == child->keeper)) {
            child_hear(child, supervisor->launch.dir, text);
            break;
        }
    }
    return true;
}

static void take_notifications(struct supervisor *supervisor) {
    for (int i = 0; i < NOTIFICATIONS_PER_TURN && take_notification(supervisor); i++)
        continue;
}

/* An agent that is not ready may not catch the signal yet, and is only now opening its log. */
static void reopen_logs(struct supervisor *supervisor) {
    EACH_CHILD (child, supervisor)
        if (child->role == ROLE_DAGENT && child->ready && child->pid != 0)
            kill(child->pid, SIGUSR1);
}

static void take_signals(struct supervisor *supervisor) {
    for (struct signalfd_siginfo info; read(supervisor->signals, &info, sizeof info) == sizeof info;) {
        if (info.ssi_signo == SIGUSR1)
            reopen_logs(supervisor);
        supervisor->wants_reload |= info.ssi_signo == SIGHUP;
        supervisor->wants_upgrade |= info.ssi_signo == SIGUSR2;
        /* Not a second SIGTERM: wrappers such as timeout(1) send one to us and one to our group. */
        supervisor->wants_stop_now |= info.ssi_signo == SIGINT && supervisor->wants_stop;
        supervisor->wants_stop |= info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM;
    }
}

static uint64_t schedule_restart(struct child *child) {
    uint64_t now_ms = clock_monotonic_ms();
    if (now_ms - child->started_ms >= EARLY_DEATH_MS)
        child->early_deaths = 0;
    uint64_t delay_ms = child->early_deaths == 0 ? 0 : BACK_OFF_FIRST_MS << MIN(child->early_deaths - 1, 8);
    child->early_deaths++;
    child->restart_at_ms = now_ms + MIN(delay_ms, BACK_OFF_MAX_MS);
    return child->restart_at_ms - now_ms;
}

static void on_child_exit(struct supervisor *supervisor, struct child *child, const char *how,
                          bool as_asked) {
    if (supervisor->phase == SUPERVISOR_STOPPING) {
        child->pid = 0; /* a process that it replaced may still be finishing */
        if (!as_asked)
            error_set(&supervisor->failure, "%s %s while stopping", child->name.text, how);
        return;
    }
    child_reap(child, supervisor->launch.dir);
    if (supervisor->phase == SUPERVISOR_STARTING)
        error_set(&supervisor->failure, "%s could not start: it %s; its message is above", child->name.text,
                  how);
    else {
        uint64_t delay_ms = schedule_restart(child);
        LOG_AT(child->role == ROLE_ACME && as_asked ? LEVEL_INFO : LEVEL_ERROR,
               "%s %s; restarting it in %" PRIu64 " ms", child->name.text, how, delay_ms);
    }
}

static void take_exits(struct supervisor *supervisor) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        take_notifications(supervisor); /* its last message may name a successor */
        if (pid == supervisor->reloader)
            supervisor->reload = status == 0 ? VERDICT_OK : VERDICT_FAILED;
        EACH_CHILD (child, supervisor)
            if (child->keeper == pid) /* its working process is our child now, and goes on */
                child->keeper = 0;
        struct child *child = find_child(supervisor, pid);
        char how[48];
        (void)snprintf(how, sizeof how,
                       WIFEXITED(status) ? "exited with status %d" : "was killed by signal %d",
                       WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
        if (child)
            on_child_exit(supervisor, child, how,
                          WIFEXITED(status) ? WEXITSTATUS(status) == 0 : WTERMSIG(status) == SIGTERM);
    }
    EACH_CHILD (child, supervisor) {
        if (supervisor->phase != SUPERVISOR_RUNNING || !child_successor_ended(child))
            continue;
        take_notifications(supervisor);
        if (child_successor_ended(child))
            on_child_exit(supervisor, child, "has ended", false);
    }
}

static void restart_ended(struct supervisor *supervisor) {
    EACH_CHILD (child, supervisor) {
        struct error error;
        if (child->pid != 0 || clock_monotonic_ms() < child->restart_at_ms ||
            child_spawn(child, &supervisor->launch, &error))
            continue;
        log_error("%s", error.text);
        schedule_restart(child);
    }
}

static void feed_watchdog(struct supervisor *supervisor) {
    if (notify_watchdog_ms() == 0 || clock_monotonic_ms() < supervisor->watchdog_at_ms)
        return;
    supervisor->watchdog_at_ms = clock_monotonic_ms() + notify_watchdog_ms() / 4;
    notify_send("WATCHDOG=1");
}

static bool is_steady(struct supervisor *supervisor) {
    EACH_CHILD (child, supervisor)
        if (child->pid == 0 || !child->ready)
            return false;
    return supervisor->phase == SUPERVISOR_RUNNING && !supervisor->wants_stop;
}

void supervisor_wait(struct supervisor *supervisor) {
    struct pollfd sources[] = { { supervisor->signals, POLLIN, 0 },
                                { supervisor->notifications, POLLIN, 0 } };
    (void)poll(sources, ARRAY_LEN(sources), is_steady(supervisor) ? STEADY_WAIT_MS : WAIT_MS);
    take_signals(supervisor);
    take_notifications(supervisor);
    take_exits(supervisor);
    if (supervisor->phase == SUPERVISOR_RUNNING && !supervisor->wants_stop)
        restart_ended(supervisor);
    metrics_process_keep_running(&supervisor->metrics, supervisor->launch.programs.text,
                                 (const char *)supervisor->metrics_agents.data, supervisor->metrics_user);
    feed_watchdog(supervisor);
}

void supervisor_close(struct supervisor *supervisor) {
    metrics_process_stop(&supervisor->metrics);
    buffer_free(&supervisor->metrics_agents);
    EACH_CHILD (child, supervisor)
        child_reap(child, supervisor->launch.dir);
    uint64_t deadline_ms = clock_monotonic_ms() + REAP_WAIT_MS;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) >= 0 && clock_monotonic_ms() < deadline_ms;)
        if (pid == 0)
            (void)poll(NULL, 0, WAIT_MS / 10);
    if (supervisor->signals >= 0)
        close(supervisor->signals);
    if (supervisor->notifications >= 0)
        close(supervisor->notifications);
}
