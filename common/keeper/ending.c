#include "common/keeper/ending.h"

#include <unistd.h>

#include "common/base/util.h"

enum { EXIT_BY_SIGNAL = 128 };

void ending_block_signals(sigset_t *blocked) {
    static const int numbers[] = { SIGCHLD, SIGHUP, SIGUSR1, SIGUSR2, SIGTERM, SIGINT };
    sigemptyset(blocked);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        sigaddset(blocked, numbers[i]);
    sigprocmask(SIG_BLOCK, blocked, NULL);
    (void)signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, there would be no exit to collect */
}

void ending_imitate(const siginfo_t *end) {
    if (end->si_code == CLD_EXITED)
        _exit(end->si_status);
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, end->si_status);
    (void)signal(end->si_status, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    kill(getpid(), end->si_status);
    _exit(EXIT_BY_SIGNAL + end->si_status); /* process 1 cannot kill itself */
}
