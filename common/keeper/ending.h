/* For a process that only watches another, and stands in for it towards whoever started the agent. */
#pragma once

#include <signal.h>
#include <sys/wait.h>

/* Blocks SIGCHLD and the signals that an agent acts on, and yields that set. */
void ending_block_signals(sigset_t *blocked);
/* Ends this process as waitid says that the other has ended. If that one is left a zombie, it passes to the
 * supervisor, which so gets the status of the very process that it was told to watch. */
_Noreturn void ending_imitate(const siginfo_t *end);
