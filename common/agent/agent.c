/* An agent's start and end, in order. */
#include <openssl/rand.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/agent/crypto_heap.h"
#include "common/agent/listening.h"
#include "common/agent/process.h"
#include "common/agent/reload_result.h"
#include "common/agent/runtime.h"
#include "common/base/clock.h"
#include "common/tls/record_layer.h"

struct credential *agent_load_credential(const struct agent *agent, const struct config *config,
                                         struct error *error) {
    const struct config_text *folder = &config->cluster.credentials;
    if (!folder->text) {
        error_set(error,
                  "%s: [cluster] names no credentials; run `cssl init creds` and add `credentials = creds`, "
                  "or use `cssl run` on one machine",
                  config->path);
        return NULL;
    }
    struct credential *credential = credential_load(folder->text, agent->self.role, agent->self.name, error);
    if (!credential)
        config_error_at(folder->place, error);
    return credential;
}

static bool open_ledger(struct agent *agent, struct error *error) {
    const struct config_cluster *cluster = &agent->config->cluster;
    const char *folder = cluster->state_dir.text ? cluster->state_dir.text : getenv("STATE_DIRECTORY");
    char *path;
    if (asprintf(&path, "%s/%s.%s.ledger", folder ? folder : cluster->credentials.text, agent->self.name,
                 role_name(agent->self.role)) < 0)
        return error_set(error, "out of memory");
    agent->control.ledger = agent->ledger = ledger_open(path, agent->credential, error);
    free(path);
    /* The predecessor's statements are merged before the role starts. An old revocation that came later would
     * look new, and close every connection. */
    struct bytes inherited = buffer_bytes(&runtime_of(agent)->upgrade.statements);
    struct error skipped;
    if (agent->ledger && !ledger_merge(agent->ledger, agent->credential, inherited, &skipped))
        log_warning("left out part of the old process's ledger: %s", skipped.text);
    return agent->ledger != NULL;
}

static bool start_role(struct agent *agent, struct error *error) {
    const struct agent_role *role = agent->role;
    void *prepared = NULL;
    if (role->prepare && !(prepared = role->prepare(agent, agent->config, error)))
        return false;
    if (role->start(agent, prepared, error))
        return true;
    if (prepared)
        role->discard(prepared);
    return false;
}

static bool identify(struct runtime *runtime, struct error *error) {
    struct link_self *self = &runtime->agent.self;
    memcpy(self->name, runtime->options.name, sizeof self->name);
    self->role = runtime->agent.role->role;
    self->workers = runtime->options.workers;
    self->duty = DUTY_UNREADY;
    if (RAND_bytes((uint8_t *)&self->instance, sizeof self->instance) != 1)
        return error_set(error, "no random numbers: %s", error_openssl_reason());
    self->owner_seed = self->instance;
    return recovery_begin(runtime, error) && successor_begin(runtime, error);
}

static bool become(struct runtime *runtime, const struct config_text *user, struct error *error) {
    /* The keeper goes first, since the exposed process must share no descriptors with root. */
    return !user->text ||
           ((!getpwnam(user->text) || keeper_become(&runtime->keeper, user->text, error)) &&
            process_become(user->text, error)) ||
           config_error_at(user->place, error);
}

/* All that may need root. */
static bool open_resources(struct runtime *runtime, struct error *error) {
    struct agent *agent = &runtime->agent;
    struct bytes sources = buffer_bytes(&runtime->config_sources);
    agent->config = sources.len > 0 ? config_from_sources(sources, error)
                                    : config_load(runtime->options.config_path, error);
    if (!agent->config)
        return false;
    agent->credential = agent_load_credential(agent, agent->config, error);
    control_follow_config(agent);
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++) {
        const char *name = agent->config->cluster.users[role].text;
        const struct passwd *entry = name ? getpwnam(name) : NULL;
        agent->self.agent_users[role] = entry ? entry->pw_uid : 0;
    }
    if (!agent->credential || !open_ledger(agent, error) ||
        (runtime->link_fd = listening_open(&runtime->options.bind, error)) < 0)
        return false;
    if (runtime->options.has_metrics &&
        (agent->metrics_fd = listening_open(&runtime->options.metrics, error)) < 0)
        return false;
    if (!(runtime->role_started = start_role(agent, error)))
        return false;
    listening_drop_unused();
    return become(runtime, &agent->config->cluster.users[agent->self.role], error);
}

static bool start(struct runtime *runtime, struct error *error) {
    struct agent *agent = &runtime->agent;
    listening_inherit();
    runtime->program = process_program_path(runtime->argv[0]);
    if (!keeper_policy_begin(runtime, error) || !identify(runtime, error))
        return false;
    agent->started_ms = clock_monotonic_ms();
    agent->loop = loop_new();
    if (!agent->loop || !runtime->program || !lifecycle_catch_signals(runtime))
        return error_set(error, "no memory or descriptors to start with; raise the limits");
    control_init(runtime);
    if (!open_resources(runtime, error) || !workers_create(agent, error) ||
        !metrics_endpoint_open(runtime, error))
        return false;
    node_role_init(agent);
    reload_init(runtime);
    recovery_finish(runtime);
    successor_link(runtime);
    if (agent->succeeds && agent->role->worker_adopt && !successor_commit(runtime, error)) {
        log_error("%s", error->text);
        _exit(EXIT_FAILURE); /* the sockets are still the old process's, and tidying up would disturb them */
    }
    return members_apply(runtime, error) && lifecycle_begin(runtime, error) && workers_run(agent, error);
}

static void free_event(struct event *event) {
    if (event)
        event_free(event);
}

static void finish(struct runtime *runtime) { /* accepts a start that failed at any step */
    struct agent *agent = &runtime->agent;
    keeper_set_phase(&runtime->keeper, KEEPER_LEAVING);
    workers_halt(agent);
    if (agent->loop)
        loop_run_posted(agent->loop);
    members_free(runtime->members);
    if (agent->control.loop) {
        mesh_free(&runtime->mesh);
        link_host_close_all(&agent->control);
    }
    workers_free(agent);
    if (runtime->role_started)
        agent->role->stop(agent);
    web_server_free(runtime->web_server); /* after the role, which may hold requests */
    free_event(runtime->link_listener);
    free_event(runtime->starting);
    free_event(runtime->keeper_signals);
    free_event(runtime->upgrade.from_successor);
    free_event(runtime->upgrade.from_predecessor);
    for (size_t i = 0; i < SIGNAL_COUNT; i++)
        free_event(runtime->signals[i]);
    loop_free(agent->loop);
    ledger_free(agent->ledger);
    buffer_free(&runtime->upgrade.statements);
    buffer_free(&runtime->config_sources);
    buffer_free(&runtime->recovery.config_slots);
    slots_close(agent->slots);
    credential_unref(agent->credential);
    config_unref(agent->config);
    free(runtime->program);
    record_layer_thread_end();
    buffer_cache_clear();
}

static void log_libevent(int severity, const char *message) {
    LOG_AT(severity == EVENT_LOG_ERR ? LEVEL_ERROR : LEVEL_DEBUG, "libevent: %s", message);
}

int agent_main(const struct agent_role *role, int argc, char **argv) {
    if (!crypto_heap_install()) {
        (void)fprintf(stderr,
                      "cssl-%s: OpenSSL was in use before the program started, so freed secrets could not be "
                      "wiped; remove any preloaded library that calls it\n",
                      role_name(role->role));
        return EXIT_FAILURE;
    }
    struct runtime runtime = {
        .agent.role = role,
        .agent.metrics_fd = -1,
        .argv = argv,
        .link_fd = -1,
        .upgrade = { .successor_fd = -1,
                     .predecessor_fd = -1,
                     .upgrade_peer_fd = -1,
                     .passing = PTHREAD_MUTEX_INITIALIZER },
    };
    struct error error;
    enum options_outcome outcome = options_parse(role->role, argv + (argc > 0), &runtime.options, &error);
    if (outcome == OPTIONS_BAD)
        (void)fprintf(stderr, "cssl-%s: %s\n", role_name(role->role), error.text);
    if (outcome != OPTIONS_RUN)
        return outcome == OPTIONS_BAD ? EXIT_USAGE : EXIT_SUCCESS;

    if (runtime.options.reload_pid != 0) {
        if (reload_result_await(runtime.options.reload_pid, &error))
            return EXIT_SUCCESS;
        (void)fprintf(stderr, "cssl-%s: %s\n", role_name(role->role), error.text);
        return EXIT_FAILURE;
    }

    char who[NODE_NAME_SIZE + 16];
    (void)snprintf(who, sizeof who, "%s %s", role_name(role->role), runtime.options.name);
    log_init(who);
    (void)snprintf(who, sizeof who, "cssl-%s", role_name(role->role));
    prctl(PR_SET_NAME, who); /* it may have been started as /proc/self/exe */
    event_set_log_callback(log_libevent);
    process_harden();
    if (runtime.options.checks_listeners)
        return role->check_listeners(runtime.options.config_path);
    if (start(&runtime, &error)) {
        loop_run(runtime.agent.loop);
    } else {
        log_error("%s", error.text);
        runtime.exit_status = EXIT_FAILURE;
    }
    finish(&runtime);
    return runtime.exit_status;
}
