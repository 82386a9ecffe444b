#include "common/agent/launcher.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_WAIT_MS = 200, POLL_MS = 10 };

/* A process that has closed its socket is about to exit, and its own status says more than our signal would.
 */
static int reap(pid_t pid) {
    int status = 0;
    for (int waited_ms = 0; waited_ms < EXIT_WAIT_MS; waited_ms += POLL_MS) {
        if (waitpid(pid, &status, WNOHANG) != 0)
            return status;
        usleep(POLL_MS * 1000);
    }
    kill(pid, SIGKILL);
    waitpid(pid, &status, 0);
    return status;
}

static void send_number(int fd, int number) {
    (void)send(fd, &number, sizeof number, MSG_NOSIGNAL);
}

static bool receive_number(int fd, int *number) {
    ssize_t got;
    while ((got = recv(fd, number, sizeof *number, 0)) < 0 && errno == EINTR)
        continue;
    return got == sizeof *number;
}

/* It reports the successor's pid, or a negative errno. Any number in return orders it to kill the successor.
 */
static _Noreturn void run_launcher(int fd, int outcome) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    dup2(fd, STDIN_FILENO);
    closefrom(STDERR_FILENO + 1); /* its copies would keep the agent's connections from closing */
    send_number(STDIN_FILENO, outcome);
    int order;
    if (outcome > 0 && receive_number(STDIN_FILENO, &order))
        send_number(STDIN_FILENO, reap(outcome));
    _exit(0);
}

int launcher_spawn(struct launcher *launcher, pid_t *successor, const char *program,
                   const posix_spawn_file_actions_t *actions, char *const *argv, char *const *environment) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return errno;
    *launcher = (struct launcher){ fork(), pair[0] };
    if (launcher->pid == 0) {
        int code = posix_spawn(successor, program, actions, NULL, argv, environment);
        run_launcher(pair[1], code == 0 ? *successor : -code);
    }
    int outcome = -errno;
    close(pair[1]);
    if (launcher->pid > 0 && !receive_number(launcher->fd, &outcome))
        outcome = -ECHILD;
    if (outcome < 0) {
        launcher_release(launcher);
        return -outcome;
    }
    *successor = outcome;
    return 0;
}

void launcher_release(struct launcher *launcher) {
    close(launcher->fd);
    if (launcher->pid > 0)
        waitpid(launcher->pid, NULL, 0);
}

int launcher_kill(struct launcher *launcher) {
    int status = 0;
    send_number(launcher->fd, SIGKILL);
    receive_number(launcher->fd, &status);
    launcher_release(launcher);
    return status;
}
