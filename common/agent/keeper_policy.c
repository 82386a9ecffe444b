/* Whether an agent has a keeper, and how it gets a new one. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/agent/container_init.h"
#include "common/agent/notify.h"
#include "common/agent/process.h"
#include "common/agent/runtime.h"

enum { RENEWAL_FIRST_WAIT_MS = 1000, RENEWAL_DOUBLINGS_MAX = 9, PREDECESSOR_WAIT_MS = 5000 };

static bool wants_keeper(const struct config *config) {
    enum keeper_use use = config ? config->cluster.keeper : KEEPER_IF_OFFERED;
    const char *offer = getenv(KEEPER_VARIABLE);
    return use == KEEPER_ALWAYS || (use == KEEPER_IF_OFFERED && offer && strcmp(offer, "1") == 0);
}

/* A short-lived child reads the config, so that none of it is ever in the keeper's memory. */
static bool config_wants_keeper(const char *path) {
    (void)signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, there would be no exit to collect */
    pid_t pid = fork();
    if (pid == 0)
        _exit(wants_keeper(config_load_members(path, &(struct error){ 0 })) ? EXIT_SUCCESS : EXIT_FAILURE);
    int status;
    return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

static void announce(pid_t working, uint64_t crashes) {
    if (crashes > 0 || !getenv(UPGRADE_VARIABLE)) /* or else the predecessor does, once it commits */
        notify_send("X_CSSL_KEEPER=%d\nX_CSSL_STARTING=1\nMAINPID=%d", (int)getpid(), (int)working);
}

bool keeper_policy_begin(struct runtime *runtime, struct error *error) {
    static const struct keeper_hooks hooks = { announce, process_become };
    const char *upgrade = getenv(UPGRADE_VARIABLE);
    /* Release 0.1.0 would tell its supervisor to watch the keeper. Its successor gets one in a second step.
     */
    bool kept = upgrade && !strstr(upgrade, UPGRADE_ALLOWS_KEEPER) ? false
                : upgrade && strstr(upgrade, UPGRADE_NEEDS_KEEPER)
                    ? true
                    : runtime->agent.role->restore && config_wants_keeper(runtime->options.config_path);
    if (!kept)
        return true;
    notify_share_watchdog();
    if (getpid() == 1 && !container_init_start(error))
        return false;
    (void)notify_descriptor(); /* now, so that all share one, and no crash finds the table full */
    return keeper_start(&runtime->keeper, runtime->options.name, &hooks, error);
}

static bool lacks_keeper(const struct runtime *runtime) {
    const struct agent *agent = &runtime->agent;
    return agent->role->restore && agent->ready && !agent->stopping && !keeper_is_alive(&runtime->keeper) &&
           wants_keeper(agent->config);
}

/* A predecessor passes its relays to this process and to no later one. */
static bool awaits_predecessor(struct runtime *runtime) {
    const struct event *from_predecessor = runtime->upgrade.from_predecessor;
    if (!from_predecessor || !event_pending(from_predecessor, EV_READ, NULL) ||
        runtime->agent.loop->scheduler.now_ms >= PREDECESSOR_WAIT_MS)
        return false;
    if (!runtime->keeper_policy.awaited_predecessor)
        log_info("has no keeper, and will get one once its predecessor has ended, or in a few seconds");
    runtime->keeper_policy.awaited_predecessor = true;
    return true;
}

/* A table of descriptors is shared only with a child that does not exec, and a child of this process would
 * hold its secrets. So a new keeper takes a new working process too, by an upgrade to the same program. */
void keeper_policy_tick(struct runtime *runtime) {
    struct keeper_policy *state = &runtime->keeper_policy;
    uint64_t now_ms = runtime->agent.loop->scheduler.now_ms;
    if (!lacks_keeper(runtime) || runtime->upgrade.successor != 0 || runtime->reload.running ||
        now_ms < state->renew_at_ms || awaits_predecessor(runtime))
        return;
    state->renew_at_ms = now_ms + (RENEWAL_FIRST_WAIT_MS << MIN(state->renewals, RENEWAL_DOUBLINGS_MAX));
    state->renewals++;
    LOG_AT(runtime->keeper.pid != 0 ? LEVEL_WARNING : LEVEL_INFO, "%s; moving to a process under a new one",
           runtime->keeper.pid != 0 ? "the keeper has ended" : "this process has no keeper");
    upgrade_start(runtime, UPGRADE_FOR_KEEPER);
}

void keeper_policy_warn(const struct runtime *runtime, struct warnings *warnings) {
    if (lacks_keeper(runtime) && runtime->keeper_policy.renewals > (runtime->upgrade.successor != 0))
        warnings_add(warnings, WARNING_KEEPER_MISSING, "see its log for why it cannot start one",
                     "has no keeper, so a crash would end its connections");
}
