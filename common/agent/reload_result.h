/* `--reload PID`: a SIGHUP whose sender learns the outcome, for systemd's ExecReload. The agent's user holds
 * no operator's credential, so the outcome comes over a socket in $STATE_DIRECTORY, which the two processes
 * share. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

/* Signals the agent, and waits. False, with the agent's reason, if the old config still serves. */
bool reload_result_await(pid_t agent, struct error *error);
/* In the agent; `error` is NULL for success. It does nothing if nobody waits. */
void reload_result_send(const struct error *error);
