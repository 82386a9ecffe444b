/* cssl run: starts, reloads, upgrades and stops the agents of one machine, each in a safe order. */
#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/run/run_config.h"
#include "cli/run/supervisor.h"
#include "common/agent/notify.h"
#include "common/base/clock.h"

enum { STEP_MAX_MS = 120 * 1000, STOP_GRACE_MS = 5000 };

/* Each needs those before it, so that the GAgent takes no client that cannot be served. */
static const enum role start_order[] = { ROLE_DAGENT, ROLE_HAGENT, ROLE_GAGENT };

static bool await_ready(struct family *family, const struct child *child, struct error *error) {
    uint64_t deadline_ms = clock_monotonic_ms() + STEP_MAX_MS;
    while (!child->ready && !family->wants_stop && !family->failure.text[0]) {
        if (clock_monotonic_ms() >= deadline_ms)
            return error_set(error, "%s was not ready after %d s; its log above may say why",
                             child->name.text, STEP_MAX_MS / 1000);
        family_wait(family);
    }
    return !family->failure.text[0] || error_set(error, "%s", family->failure.text);
}

static bool start(struct family *family, struct error *error) {
    for (size_t i = 0; i < ARRAY_LEN(start_order) && !family->wants_stop; i++) {
        EACH_CHILD (child, family)
            if (child->role == start_order[i] && !child_spawn(child, &family->launch, error))
                return false;
        EACH_CHILD (child, family)
            if (child->role == start_order[i] && !await_ready(family, child, error))
                return false;
    }
    return true;
}

/* It stops at the first failure, so that a bad file or binary reaches no further agent. */
static bool pass_to(struct family *family, unsigned roles, int number, const char *what) {
    EACH_CHILD (child, family) {
        if (!role_in(child->role, roles))
            continue;
        uint64_t deadline_ms = clock_monotonic_ms() + STEP_MAX_MS;
        while (child->pid != 0 && !child->ready && !family->wants_stop && clock_monotonic_ms() < deadline_ms)
            family_wait(family);
        if (child->pid == 0) /* its restart will read the new files */
            continue;
        enum verdict *verdict = number == SIGHUP ? &child->reload : &child->upgrade;
        *verdict = child->ready && kill(child->pid, number) == 0 ? VERDICT_AWAITED : VERDICT_FAILED;
        while (*verdict == VERDICT_AWAITED && !family->wants_stop && clock_monotonic_ms() < deadline_ms)
            family_wait(family);
        if (*verdict != VERDICT_OK) {
            log_error("the %s stopped at %s, which %s; it and the agents after it go on as before", what,
                      child->name.text, *verdict == VERDICT_FAILED ? "failed" : "has not answered");
            return false;
        }
    }
    return true;
}

/* Only an HAgent can find a bad certificate, so it reloads before any other agent has changed. */
static bool pass_on(struct family *family, int number, const char *what) {
    unsigned first = number == SIGHUP ? HAGENTS : 0;
    if (!pass_to(family, first, number, what) || !pass_to(family, AGENTS & ~first, number, what))
        return false;
    log_info("the %s of all agents is done", what);
    return true;
}

static void serve(struct family *family) {
    family->phase = FAMILY_RUNNING;
    while (!family->wants_stop) {
        if (family->wants_reload) {
            family->wants_reload = false;
            notify_send("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_monotonic_us());
            notify_send("READY=1\nX_CSSL_RELOAD=%s", pass_on(family, SIGHUP, "reload") ? "ok" : "failed");
        } else if (family->wants_upgrade) {
            family->wants_upgrade = false;
            notify_send("X_CSSL_UPGRADE=%s", pass_on(family, SIGUSR2, "upgrade") ? "ok" : "failed");
        } else {
            family_wait(family);
        }
    }
}

static void stop_roles(struct family *family, unsigned roles, uint64_t patience_ms) {
    EACH_CHILD (child, family) {
        if (role_in(child->role, roles) && child->group != 0) {
            kill(-child->group, SIGTERM);
            kill(-child->group, SIGCONT);
        }
    }
    uint64_t deadline_ms = clock_monotonic_ms() + patience_ms;
    EACH_CHILD (child, family) {
        if (!role_in(child->role, roles))
            continue;
        while (child_group_alive(child) && !family->wants_stop_now && clock_monotonic_ms() < deadline_ms)
            family_wait(family);
        if (child_group_alive(child))
            log_warning("%s has not stopped yet; killing it", child->name.text);
        child_bury(child, family->launch.dir);
    }
}

/* The GAgent goes first, since it needs the others to finish the responses under way. */
static bool stop(struct family *family, const struct config *config, struct error *error) {
    const struct config *reloaded = config_load(config->path, &(struct error){ 0 });
    uint64_t patience_ms =
        MAX(config->cluster.stop_timeout, reloaded ? reloaded->cluster.stop_timeout : 0) + STOP_GRACE_MS;
    config_unref(reloaded);
    family->phase = FAMILY_STOPPING;
    notify_send("STOPPING=1");
    stop_roles(family, GAGENTS, patience_ms);
    stop_roles(family, HAGENTS | DAGENTS, patience_ms);
    return !family->failure.text[0] || error_set(error, "%s", family->failure.text);
}

static void announce(const struct config *config) {
    for (size_t i = 0; i < config->listener_count; i++)
        for (size_t j = 0; j < config->listeners[i].addresses.count; j++)
            log_info("serving %s on %s", config->listeners[i].name,
                     endpoint_format(&config->listeners[i].addresses.items[j].endpoint).text);
    log_info("ready; to watch it, run: cssl status -c %s", config->path);
    notify_send("READY=1");
}

static bool enrol(struct family *family, const struct arguments *arguments, struct buffer *sibling_metrics,
                  struct error *error) {
    struct launch *launch = &family->launch;
    struct path self;
    if (!realpath("/proc/self/exe", self.text))
        return error_set(error, "cannot find this program's folder: %s; mount /proc", strerror(errno));
    bool ok = true;
    for (size_t i = 0; i < ARRAY_LEN(start_order); i++)
        for (unsigned index = 0; index < run_config_agent_count(arguments, start_order[i]); index++)
            child_init(&family->children[family->count++], start_order[i], index);
    EACH_CHILD (child, family)
        if (ok && child->role != ROLE_GAGENT)
            ok = buffer_printf(sibling_metrics, "%s=%s\n", child->name.text,
                               run_dir_socket(launch->dir, child->role, child->name.text, "metrics").text);
    if (!ok || !buffer_append(sibling_metrics, bytes_of("", 1)))
        return error_set(error, "out of memory");
    launch->sibling_metrics = (const char *)buffer_bytes(sibling_metrics).at;
    launch->workers = arguments->text[FLAG_WORKERS];
    launch->metrics = arguments->text[FLAG_METRICS];
    return path_format(&launch->programs, error, "%s", dirname(self.text));
}

static bool supervise(struct family *family, const struct config *config, struct error *error) {
    log_threshold = config->cluster.log_level;
    if (!start(family, error))
        return false;
    if (!family->wants_stop) {
        announce(config);
        serve(family);
    }
    return stop(family, config, error);
}

bool run_command(const struct arguments *arguments, struct error *error) {
    if (!run_config_check_flags(arguments, error))
        return false;
    log_init("cssl");
    struct run_dir dir = { .lock = -1 };
    struct family family = { .launch.dir = &dir };
    struct buffer sibling_metrics = { 0 };
    const struct config *config = NULL;
    if (family_open(&family, error) && run_dir_open(&dir, arguments->text[FLAG_RUN_DIR], error))
        config = run_config_create(arguments, &dir, error);
    bool ok =
        config && enrol(&family, arguments, &sibling_metrics, error) && supervise(&family, config, error);
    family_close(&family);
    run_dir_close(&dir);
    buffer_free(&sibling_metrics);
    config_unref(config);
    return ok;
}
