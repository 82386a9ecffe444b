/* cssl run: starts, reloads, upgrades and stops the agents of one machine, each in a safe order. */
#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cli/cluster/reload.h"
#include "cli/commands.h"
#include "cli/run/run_acme.h"
#include "cli/run/run_config.h"
#include "cli/run/supervisor.h"
#include "common/agent/listening.h"
#include "common/agent/notify.h"
#include "common/base/clock.h"

enum { STEP_MAX_MS = 120 * 1000, STOP_GRACE_MS = 5000 };

/* Each needs those before it, so that the GAgent takes no client that cannot be served. */
static const enum role start_order[] = { ROLE_DAGENT, ROLE_HAGENT, ROLE_GAGENT, ROLE_ACME };

static bool await_ready(struct supervisor *supervisor, const struct child *child, struct error *error) {
    uint64_t deadline_ms = clock_monotonic_ms() + STEP_MAX_MS;
    while (!child->ready && !supervisor->wants_stop && !supervisor->failure.text[0]) {
        if (clock_monotonic_ms() >= deadline_ms)
            return error_set(error, "%s was not ready after %d s; its log above may say why",
                             child->name.text, STEP_MAX_MS / 1000);
        supervisor_wait(supervisor);
    }
    return !supervisor->failure.text[0] || error_set(error, "%s", supervisor->failure.text);
}

static bool start(struct supervisor *supervisor, struct error *error) {
    for (size_t i = 0; i < ARRAY_LEN(start_order) && !supervisor->wants_stop; i++) {
        EACH_CHILD (child, supervisor)
            if (child->role == start_order[i] && !child_spawn(child, &supervisor->launch, error))
                return false;
        EACH_CHILD (child, supervisor)
            if (child->role == start_order[i] && !await_ready(supervisor, child, error))
                return false;
    }
    return true;
}

/* A child that is not running will read the new files when it starts again. */
static void await_restart(struct supervisor *supervisor, const struct child *child, uint64_t deadline_ms) {
    while (child->pid != 0 && !child->ready && !supervisor->wants_stop && clock_monotonic_ms() < deadline_ms)
        supervisor_wait(supervisor);
}

/* It stops at the first failure, so that a bad binary reaches no further agent. */
static bool upgrade(struct supervisor *supervisor) {
    metrics_process_stop(&supervisor->metrics); /* the next wait starts it from the new binary */
    EACH_CHILD (child, supervisor) {
        uint64_t deadline_ms = clock_monotonic_ms() + STEP_MAX_MS;
        await_restart(supervisor, child, deadline_ms);
        if (child->pid == 0)
            continue;
        if (child->role == ROLE_ACME) { /* it carries no connection, so a restart is its upgrade */
            kill(child->pid, SIGTERM);
            continue;
        }
        child->upgrade = child->ready && kill(child->pid, SIGUSR2) == 0 ? VERDICT_AWAITED : VERDICT_FAILED;
        while (child->upgrade == VERDICT_AWAITED && !supervisor->wants_stop &&
               clock_monotonic_ms() < deadline_ms)
            supervisor_wait(supervisor);
        if (child->upgrade != VERDICT_OK) {
            log_error("the upgrade stopped at %s, which %s; it and the agents after it go on as before",
                      child->name.text, child->upgrade == VERDICT_FAILED ? "failed" : "has not answered");
            return false;
        }
    }
    log_info("the upgrade of all agents is done");
    return true;
}

static _Noreturn void run_reloader(struct supervisor *supervisor, const struct config *config) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    unsigned not_running = 0;
    EACH_CHILD (child, supervisor)
        not_running += child->pid == 0 && child->role != ROLE_ACME;
    closefrom(STDERR_FILENO + 1);
    struct cluster cluster;
    struct error error;
    if (cluster_open(&cluster, config, &error) && reload_cluster(&cluster, NULL, not_running, &error))
        _exit(EXIT_SUCCESS);
    for (char *line, *rest = error.text; (line = strsep(&rest, "\n"));)
        log_error("the reload has failed: %s", line);
    _exit(EXIT_FAILURE);
}

/* The reload runs in a process of its own, so that this one goes on restarting agents and feeding the
 * watchdog. */
static bool reload(struct supervisor *supervisor, const struct config *config) {
    uint64_t deadline_ms = clock_monotonic_ms() + STEP_MAX_MS;
    EACH_CHILD (child, supervisor)
        await_restart(supervisor, child, deadline_ms);
    supervisor->reload = VERDICT_AWAITED;
    supervisor->reloader = fork();
    if (supervisor->reloader == 0)
        run_reloader(supervisor, config);
    if (supervisor->reloader < 0) {
        log_error("cannot reload: %s; raise the limit on tasks", strerror(errno));
        return false;
    }
    while (supervisor->reload == VERDICT_AWAITED) {
        if (supervisor->wants_stop)
            kill(supervisor->reloader, SIGKILL);
        supervisor_wait(supervisor);
    }
    if (supervisor->reload == VERDICT_OK)
        log_info("the reload of all agents is done");
    return supervisor->reload == VERDICT_OK;
}

static void serve(struct supervisor *supervisor, const struct config *config) {
    supervisor->phase = SUPERVISOR_RUNNING;
    while (!supervisor->wants_stop) {
        if (supervisor->wants_reload) {
            supervisor->wants_reload = false;
            notify_send("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_monotonic_us());
            notify_send("READY=1\nX_CSSL_RELOAD=%s", reload(supervisor, config) ? "ok" : "failed");
        } else if (supervisor->wants_upgrade) {
            supervisor->wants_upgrade = false;
            notify_send("X_CSSL_UPGRADE=%s", upgrade(supervisor) ? "ok" : "failed");
        } else {
            run_acme_follow_reloads(supervisor, config->path);
            supervisor_wait(supervisor);
        }
    }
}

static void stop_roles(struct supervisor *supervisor, unsigned roles, uint64_t timeout_ms) {
    EACH_CHILD (child, supervisor) {
        if (role_in(child->role, roles) && child->group != 0) {
            kill(-child->group, SIGTERM);
            kill(-child->group, SIGCONT);
        }
    }
    uint64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    EACH_CHILD (child, supervisor) {
        if (!role_in(child->role, roles))
            continue;
        while (child_group_alive(child) && !supervisor->wants_stop_now && clock_monotonic_ms() < deadline_ms)
            supervisor_wait(supervisor);
        if (child_group_alive(child))
            log_warning("%s has not stopped yet; killing it", child->name.text);
        child_reap(child, supervisor->launch.dir);
    }
}

/* The GAgent goes first, since it needs the others to finish the responses under way. */
static bool stop(struct supervisor *supervisor, const struct config *config, struct error *error) {
    const struct config *reloaded = config_load(config->path, &(struct error){ 0 });
    uint64_t timeout_ms =
        MAX(config->cluster.stop_timeout, reloaded ? reloaded->cluster.stop_timeout : 0) + STOP_GRACE_MS;
    config_unref(reloaded);
    supervisor->phase = SUPERVISOR_STOPPING;
    notify_send("STOPPING=1");
    stop_roles(supervisor, GAGENTS | ACME_CLIENTS, timeout_ms);
    stop_roles(supervisor, HAGENTS | DAGENTS, timeout_ms);
    return !supervisor->failure.text[0] || error_set(error, "%s", supervisor->failure.text);
}

static void announce(const struct config *config) {
    for (size_t i = 0; i < config->listener_count; i++)
        for (size_t j = 0; j < config->listeners[i].addresses.count; j++)
            log_info("serving %s on %s", config->listeners[i].name,
                     endpoint_format(&config->listeners[i].addresses.items[j].endpoint).text);
    log_info("ready; to watch it, run: cssl status -c %s", config->path);
    notify_send("READY=1");
}

static bool add_children(struct supervisor *supervisor, const struct arguments *arguments,
                         struct error *error) {
    struct launch *launch = &supervisor->launch;
    struct path self;
    if (!realpath("/proc/self/exe", self.text))
        return error_set(error, "cannot find this program's folder: %s; mount /proc", strerror(errno));
    for (size_t i = 0; i < ARRAY_LEN(start_order); i++)
        for (unsigned index = 0; index < run_config_agent_count(arguments, start_order[i]); index++)
            child_init(&supervisor->children[supervisor->count++], start_order[i], index);
    launch->workers = arguments->text[FLAG_WORKERS];
    launch->metrics = arguments->text[FLAG_METRICS];
    return path_format(&launch->programs, error, "%s", dirname(self.text));
}

static bool list_metrics_sockets(struct supervisor *supervisor, unsigned roles) {
    EACH_CHILD (child, supervisor)
        if (role_in(child->role, roles) &&
            !buffer_printf(
                &supervisor->metrics_agents, "%s=%s\n", child->name.text,
                run_dir_socket(supervisor->launch.dir, child->role, child->name.text, "metrics").text))
            return false;
    return true;
}

/* The metrics server becomes the GAgent's user, which can read no key of a site. */
static bool open_metrics(struct supervisor *supervisor, const struct config *config, struct error *error) {
    struct endpoint endpoint;
    if (!supervisor->launch.metrics)
        return true;
    if (!list_metrics_sockets(supervisor, GAGENTS) || !list_metrics_sockets(supervisor, HAGENTS | DAGENTS) ||
        !buffer_append(&supervisor->metrics_agents, bytes_of("", 1)))
        return error_set(error, "out of memory");
    supervisor->metrics_user = config->cluster.users[ROLE_GAGENT].text;
    return (endpoint_parse(supervisor->launch.metrics, 0, NULL, &endpoint, error) &&
            (supervisor->metrics.listener = listening_open(&endpoint, error)) >= 0) ||
           error_prefix(error, "--metrics: ");
}

static bool supervise(struct supervisor *supervisor, const struct config *config, struct error *error) {
    log_threshold = config->cluster.log_level;
    if (!start(supervisor, error))
        return false;
    if (!supervisor->wants_stop) {
        announce(config);
        serve(supervisor, config);
    }
    return stop(supervisor, config, error);
}

bool run_command(const struct arguments *arguments, struct error *error) {
    if (!run_config_check_flags(arguments, error))
        return false;
    log_init("cssl");
    run_acme_choose_default_folder();
    struct run_dir dir = { .lock = -1 };
    struct supervisor supervisor = { .launch.dir = &dir };
    const struct config *config = NULL;
    if (supervisor_open(&supervisor, error) && run_dir_open(&dir, arguments->text[FLAG_RUN_DIR], error))
        config = run_config_create(arguments, &dir, error);
    bool ok = config && supervisor_listen(&supervisor, error) &&
              add_children(&supervisor, arguments, error) && run_acme_prepare_folders(config, error) &&
              run_acme_add_child(&supervisor, config, error) && open_metrics(&supervisor, config, error) &&
              supervise(&supervisor, config, error);
    supervisor_close(&supervisor);
    run_dir_close(&dir);
    config_unref(config);
    return ok;
}
