#include "common/agent/container_init.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/agent/notify.h"
#include "common/keeper/ending.h"

#define MAIN_PID_KEY "MAINPID="

struct init {
    int notifications, signals;
    pid_t working;
    bool stopping;
};

static void take_notifications(struct init *init) {
    char text[NOTIFY_MESSAGE_SIZE];
    for (pid_t sender; notify_receive(init->notifications, text, &sender);) {
        if (sender == 0) /* it is outside the container */
            continue;
        const char *named = strstr(text, MAIN_PID_KEY);
        pid_t pid = named ? (pid_t)strtol(named + strlen(MAIN_PID_KEY), NULL, 10) : 0;
        if (!named) {
            notify_send("%s", text);
        } else if (pid > 1) {
            init->working = pid;
            if (init->stopping) /* the signal went to a process that had just ended */
                kill(pid, SIGTERM);
        }
    }
}

static void take_signals(struct init *init) {
    for (struct signalfd_siginfo info; read(init->signals, &info, sizeof info) == sizeof info;) {
        init->stopping = init->stopping || info.ssi_signo == SIGTERM || info.ssi_signo == SIGINT;
        if (info.ssi_signo != SIGCHLD && info.ssi_code != SI_KERNEL) /* a terminal signals us all */
            kill(init->working, (int)info.ssi_signo);
    }
}

static _Noreturn void supervise(struct init *init) {
    prctl(PR_SET_NAME, "cssl-init");
    for (;;) {
        (void)poll((struct pollfd[]){ { init->notifications, POLLIN, 0 }, { init->signals, POLLIN, 0 } }, 2,
                   -1);
        take_notifications(init);
        take_signals(init);
        for (siginfo_t end = { 0 }; waitid(P_ALL, 0, &end, WEXITED | WNOHANG) == 0 && end.si_pid != 0;) {
            take_notifications(init); /* its last message may name a successor */
            if (end.si_pid == init->working)
                ending_imitate(&end);
        }
    }
}

/* With no name given, the kernel picks an abstract one, which needs no writable folder; see unix(7). */
static bool listen_for_notifications(int fd, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    return setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) == 0 &&
           bind(fd, (struct sockaddr *)address, sizeof address->sun_family) == 0 &&
           getsockname(fd, (struct sockaddr *)address, &(socklen_t){ sizeof *address }) == 0;
}

bool container_init_start(struct error *error) {
    sigset_t caught;
    ending_block_signals(&caught);
    struct init init = { .notifications = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                         .signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK) };
    struct sockaddr_un address;
    if (init.signals < 0 || !listen_for_notifications(init.notifications, &address) ||
        (init.working = fork()) < 0)
        return error_set(error, "cannot start under a keeper: %s; raise the limits, or set `keeper = no`",
                         strerror(errno));
    if (init.working != 0)
        supervise(&init);
    close(init.notifications);
    close(init.signals);
    address.sun_path[0] = '@';
    return setenv("NOTIFY_SOCKET", address.sun_path, true) == 0 || error_set(error, "out of memory");
}
