#include "cli/run/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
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
    BURIAL_MS = 5000,
};

static bool open_notifications(struct family *family) {
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    socklen_t len = sizeof address;
    int fd = family->notifications = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Binding to no name picks an unused abstract one; see unix(7). */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) != 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address.sun_family) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &len) != 0)
        return false;
    (void)snprintf(family->notify_socket, sizeof family->notify_socket, "@%s", address.sun_path + 1);
    family->launch.notify_socket = family->notify_socket;
    return true;
}

bool family_open(struct family *family, struct error *error) {
    static const int numbers[] = { SIGCHLD, SIGHUP, SIGUSR2, SIGTERM, SIGINT };
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        sigaddset(&caught, numbers[i]);
    (void)signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, there would be no exit to collect */
    family->notifications = -1;
    family->signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    return (family->signals >= 0 && sigprocmask(SIG_BLOCK, &caught, NULL) == 0 &&
            prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && open_notifications(family)) ||
           error_set(error, "cannot prepare to watch the agents: %s", strerror(errno));
}

static struct child *find_child(struct family *family, pid_t pid) {
    EACH_CHILD (child, family)
        if (pid > 0 && child->pid == pid)
            return child;
    return NULL;
}

static bool take_notification(struct family *family) {
    char text[512];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
    struct msghdr message = { .msg_iov = &(struct iovec){ text, sizeof text - 1 },
                              .msg_iovlen = 1,
                              .msg_control = control,
                              .msg_controllen = sizeof control };
    ssize_t len = recvmsg(family->notifications, &message, MSG_CMSG_CLOEXEC);
    if (len < 0)
        return false;
    text[len] = '\0';
    struct ucred sender = { 0 };
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_CREDENTIALS)
        memcpy(&sender, CMSG_DATA(header), sizeof sender);
    struct child *child = find_child(family, sender.pid);
    if (child)
        child_hear(child, family->launch.dir, text);
    return true;
}

static void take_notifications(struct family *family) {
    for (int i = 0; i < NOTIFICATIONS_PER_TURN && take_notification(family); i++)
        continue;
}

static void take_signals(struct family *family) {
    for (struct signalfd_siginfo info; read(family->signals, &info, sizeof info) == sizeof info;) {
        family->wants_reload |= info.ssi_signo == SIGHUP;
        family->wants_upgrade |= info.ssi_signo == SIGUSR2;
        /* Not a second SIGTERM: wrappers such as timeout(1) send one to us and one to our group. */
        family->wants_stop_now |= info.ssi_signo == SIGINT && family->wants_stop;
        family->wants_stop |= info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM;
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

static void mourn(struct family *family, struct child *child, const char *how, bool as_asked) {
    if (family->phase == FAMILY_STOPPING) {
        child->pid = 0; /* a process that it replaced may still be finishing */
        if (!as_asked)
            error_set(&family->failure, "%s %s while stopping", child->name.text, how);
        return;
    }
    child_bury(child, family->launch.dir);
    if (family->phase == FAMILY_STARTING)
        error_set(&family->failure, "%s could not start: it %s; its message is above", child->name.text, how);
    else {
        uint64_t delay_ms = schedule_restart(child);
        log_error("%s %s; restarting it in %" PRIu64 " ms", child->name.text, how, delay_ms);
    }
}

static void take_exits(struct family *family) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        take_notifications(family); /* its last words may name a successor */
        struct child *child = find_child(family, pid);
        char how[48];
        (void)snprintf(how, sizeof how,
                       WIFEXITED(status) ? "exited with status %d" : "was killed by signal %d",
                       WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
        if (child)
            mourn(family, child, how,
                  WIFEXITED(status) ? WEXITSTATUS(status) == 0 : WTERMSIG(status) == SIGTERM);
    }
    EACH_CHILD (child, family) {
        if (family->phase != FAMILY_RUNNING || !child_successor_ended(child))
            continue;
        take_notifications(family);
        if (child_successor_ended(child))
            mourn(family, child, "has ended", false);
    }
}

static void restart_the_dead(struct family *family) {
    EACH_CHILD (child, family) {
        struct error error;
        if (child->pid != 0 || clock_monotonic_ms() < child->restart_at_ms ||
            child_spawn(child, &family->launch, &error))
            continue;
        log_error("%s", error.text);
        schedule_restart(child);
    }
}

static void feed_watchdog(struct family *family) {
    if (notify_watchdog_ms() == 0 || clock_monotonic_ms() < family->watchdog_at_ms)
        return;
    family->watchdog_at_ms = clock_monotonic_ms() + notify_watchdog_ms() / 4;
    notify_send("WATCHDOG=1");
}

static bool is_steady(struct family *family) {
    EACH_CHILD (child, family)
        if (child->pid == 0 || !child->ready)
            return false;
    return family->phase == FAMILY_RUNNING && !family->wants_stop;
}

void family_wait(struct family *family) {
    struct pollfd sources[] = { { family->signals, POLLIN, 0 }, { family->notifications, POLLIN, 0 } };
    (void)poll(sources, ARRAY_LEN(sources), is_steady(family) ? STEADY_WAIT_MS : WAIT_MS);
    take_signals(family);
    take_notifications(family);
    take_exits(family);
    if (family->phase == FAMILY_RUNNING && !family->wants_stop)
        restart_the_dead(family);
    feed_watchdog(family);
}

void family_close(struct family *family) {
    EACH_CHILD (child, family)
        child_bury(child, family->launch.dir);
    uint64_t deadline_ms = clock_monotonic_ms() + BURIAL_MS;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) >= 0 && clock_monotonic_ms() < deadline_ms;)
        if (pid == 0)
            (void)poll(NULL, 0, WAIT_MS / 10);
    if (family->signals >= 0)
        close(family->signals);
    if (family->notifications >= 0)
        close(family->notifications);
}
