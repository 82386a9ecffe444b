/* The old process's half of an upgrade in place. Any failure before STEP_COMMIT leaves it serving. */
#include <errno.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/agent/listening.h"
#include "common/agent/notify.h"
#include "common/agent/runtime.h"
#include "common/base/metrics.h"

enum { START_SECONDS_MAX = 60 };

DEFINE_COUNTER(upgrades_failed, "cssl_upgrades_failed_total", "",
               "Upgrades in place after which the old process went on serving.")

static void report_failure(const struct runtime *runtime, const char *why, const char *detail) {
    if (runtime->upgrade.purpose == UPGRADE_FOR_KEEPER) {
        log_error("goes on without a keeper, and will try again: %s", why);
        return;
    }
    metric_add(&upgrades_failed, 1);
    log_error("upgrade failed, and the old binary goes on serving: %s%s", why, detail);
    notify_send("X_CSSL_UPGRADE=failed");
}

void upgrade_abandon(struct runtime *runtime, const char *why) {
    struct upgrade_state *upgrade = &runtime->upgrade;
    if (upgrade->successor == 0)
        return;
    if (upgrade->from_successor)
        event_free(upgrade->from_successor);
    upgrade->from_successor = NULL;
    close(upgrade->successor_fd);
    upgrade->successor_fd = -1;
    int status = launcher_kill(&upgrade->launcher);
    upgrade->successor = 0;
    char detail[256];
    (void)snprintf(detail, sizeof detail, " (%.128s %s %d); mend it, and send SIGUSR2 again",
                   runtime->program, WIFEXITED(status) ? "exited with status" : "was ended by signal",
                   WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    report_failure(runtime, why, detail);
}

struct worker_sender {
    int fd;
    bool ok;
};

static void pass_worker(struct worker *worker, void *context) {
    struct worker_sender *passing = context;
    passing->ok = passing->ok && worker->agent->role->worker_pass(worker, passing->fd) &&
                  upgrade_send_step(passing->fd, STEP_WORKER_END);
}

static void retire(struct runtime *runtime, pid_t working) {
    struct agent *agent = &runtime->agent;
    struct upgrade_state *upgrade = &runtime->upgrade;
    launcher_release(&upgrade->launcher);
    bool asked = upgrade->purpose == UPGRADE_TO_DISK;
    log_info("%s: process %d has taken over", asked ? "upgraded" : "has a new keeper", (int)working);
    notify_send("X_CSSL_KEEPER=%d\nMAINPID=%d%s", working == upgrade->successor ? 0 : (int)upgrade->successor,
                (int)working, asked ? "\nX_CSSL_UPGRADE=ok" : "");
    if (agent->role->worker_pass)
        _exit(0); /* every socket is the successor's now, and tidying up would disturb them */
    upgrade->successor = 0;
    control_accept_links(runtime, false);
    close(runtime->link_fd);
    runtime->link_fd = -1;
    if (runtime->web_server)
        web_server_stop_accepting(runtime->web_server);
    lifecycle_leave(runtime, DUTY_REPLACED);
}

/* From the commit on, a crash of this process must not bring back a second owner of its connections. */
static bool commit(struct runtime *runtime, int fd) {
    keeper_set_phase(&runtime->keeper, KEEPER_LEAVING);
    if (upgrade_send_step(fd, STEP_COMMIT))
        return true;
    keeper_set_phase(&runtime->keeper, KEEPER_SERVING);
    return false;
}

static void on_successor(evutil_socket_t fd, short what, void *argument) {
    struct runtime *runtime = argument;
    struct agent *agent = &runtime->agent;
    pid_t working;
    if (what & EV_TIMEOUT || !upgrade_expect_step(fd, STEP_READY, &working)) {
        upgrade_abandon(runtime, "the new process did not get ready");
        return;
    }
    agent->successor_is_0_1_0 = working == 0;
    struct worker_sender passing = { fd, true };
    if (agent->role->worker_pass) {
        workers_halt(agent);
        agent_each_worker(agent, pass_worker, &passing);
    }
    if (passing.ok && upgrade_expect_step(fd, STEP_TAKEN, NULL) && commit(runtime, fd)) {
        retire(runtime, working != 0 ? working : runtime->upgrade.successor);
        return;
    }
    struct error error;
    if (agent->role->worker_pass && !workers_run(agent, &error)) {
        log_error("%s", error.text);
        _exit(1);
    }
    upgrade_abandon(runtime, "the new process did not take over");
}

/* The strings of the result are in `text` and in our own environment. */
static char **successor_environment(int upgrade_message_fd, enum upgrade_purpose purpose,
                                    struct buffer *text) {
    bool ok = buffer_printf(text, UPGRADE_VARIABLE "=%d" UPGRADE_ALLOWS_KEEPER "%s%c", upgrade_message_fd,
                            purpose == UPGRADE_FOR_KEEPER ? UPGRADE_NEEDS_KEEPER : "", 0);
    size_t second = buffer_len(text);
    ok = ok && buffer_printf(text, SOCKETS_VARIABLE "=");
    for (size_t i = 0; listening_at(i) >= 0; i++)
        ok = ok && buffer_printf(text, " %d", listening_at(i));
    ok = ok && buffer_printf(text, "%c", 0);
    size_t third = buffer_len(text);
    ok = ok && buffer_printf(text, ACTIVATED_VARIABLE "=");
    for (size_t i = 0; listening_activated_at(i) >= 0; i++)
        ok = ok && buffer_printf(text, " %d", listening_activated_at(i));
    size_t count = 0;
    while (environ[count])
        count++;
    char **variables = ok && buffer_printf(text, "%c", 0) ? calloc(count + 4, sizeof *variables) : NULL;
    if (!variables)
        return NULL;
    char **next = variables;
    *next++ = (char *)text->data;
    *next++ = (char *)text->data + second;
    *next++ = (char *)text->data + third;
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], "WATCHDOG_PID=", strlen("WATCHDOG_PID=")) != 0)
            *next++ = environ[i];
    return variables;
}

static int spawn(struct runtime *runtime, int upgrade_message_fd) {
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0)
        return ENOMEM;
    /* Duplicating a descriptor onto itself clears its close-on-exec flag. */
    int code = posix_spawn_file_actions_adddup2(&actions, upgrade_message_fd, upgrade_message_fd);
    for (size_t i = 0; code == 0 && listening_activated_at(i) >= 0; i++)
        code =
            posix_spawn_file_actions_adddup2(&actions, listening_activated_at(i), listening_activated_at(i));
    for (size_t i = 0; code == 0 && listening_at(i) >= 0; i++)
        code = posix_spawn_file_actions_adddup2(&actions, listening_at(i), listening_at(i));
    struct buffer text = { 0 };
    char **variables = successor_environment(upgrade_message_fd, runtime->upgrade.purpose, &text);
    const char *program =
        runtime->upgrade.purpose == UPGRADE_FOR_KEEPER ? "/proc/self/exe" : runtime->program;
    runtime->argv[0] =
        runtime->program; /* a bare name could no longer be traced to a file that was replaced */
    pid_t pid = 0;
    if (code == 0)
        code = variables ? launcher_spawn(&runtime->upgrade.launcher, &pid, program, &actions, runtime->argv,
                                          variables)
                         : ENOMEM;
    runtime->upgrade.successor = code == 0 ? pid : 0;
    free(variables);
    buffer_free(&text);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static bool introduce(struct runtime *runtime) {
    struct agent *agent = &runtime->agent;
    struct upgrade_state *upgrade = &runtime->upgrade;
    int upgrade_peer[2];
    if (RAND_bytes((uint8_t *)&upgrade->successor_instance, sizeof upgrade->successor_instance) != 1 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, upgrade_peer) != 0)
        return false;
    struct msg_upgrade_begin begin = { agent->self.instance, upgrade->successor_instance,
                                       agent->self.owner_seed, agent->self.workers, agent->self.duty };
    struct buffer unsaved = { 0 };
    struct bytes sources =
        upgrade->purpose == UPGRADE_FOR_KEEPER ? config_sources(agent->config) : NO_PAYLOAD;
    bool sent =
        (ledger_saved(agent->ledger) || ledger_export(agent->ledger, &unsaved)) &&
        msg_upgrade_begin_pass(upgrade->successor_fd, &begin,
                               (struct bytes[UPGRADE_MESSAGE_PARTS]){ buffer_bytes(&unsaved), sources },
                               upgrade_peer[1]);
    buffer_free(&unsaved);
    close(upgrade_peer[1]);
    if (!link_to_upgrade_peer(&agent->control, upgrade_peer[0], false, upgrade->successor_instance) || !sent)
        return false;
    upgrade->from_successor =
        event_new(agent->loop->base, upgrade->successor_fd, EV_READ, on_successor, runtime);
    return upgrade->from_successor &&
           event_add(upgrade->from_successor, &(struct timeval){ .tv_sec = START_SECONDS_MAX }) == 0;
}

void upgrade_start(struct runtime *runtime, enum upgrade_purpose purpose) {
    struct upgrade_state *upgrade = &runtime->upgrade;
    if (upgrade->purpose == UPGRADE_FOR_KEEPER)
        upgrade_abandon(runtime, "an upgrade comes first");
    if (upgrade->successor != 0 || runtime->agent.stopping) {
        log_warning("ignored SIGUSR2: this process is being replaced or is stopping already");
        return;
    }
    upgrade->purpose = purpose;
    if (getpid() == 1) {
        report_failure(runtime, "this is process 1, whose exit would end the container",
                       "; replace the container instead");
        return;
    }
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        report_failure(runtime, "cannot make a socket: ", strerror(errno));
        return;
    }
    int code = spawn(runtime, pair[1]);
    close(pair[1]);
    if (code != 0) {
        close(pair[0]);
        struct error error;
        error_set(&error, "cannot run %s: %s", runtime->program, strerror(code));
        report_failure(runtime, error.text, "; put a working binary there, and send SIGUSR2 again");
        return;
    }
    upgrade->successor_fd = pair[0];
    upgrade_message_socket_prepare(pair[0]);
    if (!introduce(runtime))
        upgrade_abandon(runtime, "the new process did not start");
}

bool agent_may_change(struct agent *agent, struct error *error) {
    return runtime_of(agent)->upgrade.successor == 0 ||
           error_set(error, "an upgrade is under way; try again when it is done");
}

bool agent_pass_to_successor(struct agent *agent, uint64_t instance,
                             bool (*pass)(int socket_fd, void *context), void *context) {
    struct upgrade_state *upgrade = &runtime_of(agent)->upgrade;
    if (!(agent->self.duty & DUTY_REPLACED) || instance != upgrade->successor_instance)
        return false;
    pthread_mutex_lock(&upgrade->passing);
    bool passed = pass(upgrade->successor_fd, context);
    pthread_mutex_unlock(&upgrade->passing);
    return passed;
}
