/* Reloading. Files are read on a thread of their own, and nothing changes unless all of them are good. */
#include <stdlib.h>
#include <sys/stat.h>

#include "common/agent/runtime.h"
#include "common/base/hash.h"

enum { FILE_CHECK_MS = 1000 };

enum load_kind {
    LOAD_ALL,
    LOAD_IF_STALE, /* keeps the config, so that renewing a certificate never applies a half-edited file */
    LOAD_TRIAL,    /* only finds out whether the config and the credential on disk still load */
};

struct caller {
    struct list node;
    const void *owner; /* of a two-step reload, or NULL */
    reload_callback *done;
    void *context;
};

struct load {
    struct runtime *runtime;
    enum load_kind kind;
    bool unchanged, ok;
    const struct config *config;
    struct credential *credential;
    void *prepared;
    struct error error;
};

static void start_next_load(struct runtime *runtime);

static struct caller *first_caller(const struct list *callers) {
    return list_empty(callers) ? NULL : CONTAINER_OF(callers->next, struct caller, node);
}

static void read_files(void *argument) {
    struct load *load = argument;
    struct agent *agent = &load->runtime->agent;
    if (load->kind == LOAD_IF_STALE)
        load->unchanged = !agent->role->stale(agent);
    else if ((load->config = config_load(load->runtime->options.config_path, &load->error)))
        load->credential = agent_load_credential(agent, load->config, &load->error);
    load->ok = load->credential;
    if (load->ok && !load->unchanged && load->kind != LOAD_TRIAL && agent->role->prepare)
        load->ok = (load->prepared = agent->role->prepare(agent, load->config, &load->error)) != NULL;
}

static bool may_apply(struct load *load) {
    struct agent *agent = &load->runtime->agent;
    return agent->stopping ? error_set(&load->error, "this agent is stopping")
                           : agent_may_change(agent, &load->error);
}

/* Afterwards `load` holds the old config and credential, which the workers have let go of. */
static bool apply(struct load *load) {
    struct agent *agent = &load->runtime->agent;
    if (!may_apply(load) || !agent->role->reload(agent, load->config, load->prepared, &load->error))
        return false;
    load->prepared = NULL;
    const struct config *old_config = agent->config;
    struct credential *old_credential = agent->credential;
    agent->config = load->config;
    agent->credential = load->credential;
    load->config = old_config;
    load->credential = old_credential;
    if (load->kind == LOAD_ALL)
        recovery_save_config(load->runtime);
    control_follow_config(agent);
    link_host_refresh(&agent->control);
    workers_refresh(agent);
    return members_apply(load->runtime, &load->error);
}

/* Logs the outcome, and keeps a failure for reload_warn. */
static void record(const struct load *load) {
    struct reload_state *state = &load->runtime->reload;
    struct error failure = load->ok ? (struct error){ "" } : load->error;
    bool repeated = load->kind == LOAD_IF_STALE && strcmp(failure.text, state->certificate_failure.text) == 0;
    if (load->kind == LOAD_TRIAL)
        state->file_failure = failure;
    else if (load->kind == LOAD_IF_STALE)
        state->certificate_failure = failure;
    else if (load->ok)
        state->refused = state->certificate_failure = state->file_failure = failure;
    else
        state->refused = failure;
    if (load->kind == LOAD_TRIAL || load->unchanged)
        return;
    if (load->ok)
        log_info("%s",
                 load->kind == LOAD_ALL ? "reloaded the config" : "loaded the changed certificate files");
    else if (!repeated)
        log_error("reload failed, and the old config goes on serving: %s", failure.text);
}

static void answer_callers(const struct load *load) {
    struct list callers;
    list_take_all(&callers, &load->runtime->reload.served);
    for (struct list *node; (node = list_pop(&callers));) {
        struct caller *caller = CONTAINER_OF(node, struct caller, node);
        caller->done(caller->context, load->ok ? NULL : &load->error);
        free(caller);
    }
}

/* Frees the load, and starts the next. */
static void end_load(struct load *load) {
    struct runtime *runtime = load->runtime;
    if (load->prepared)
        runtime->agent.role->discard(load->prepared);
    config_unref(load->config);
    credential_unref(load->credential);
    free(load);
    runtime->reload.prepared = NULL;
    runtime->reload.running = false;
    start_next_load(runtime);
}

static bool can_apply(struct load *load) {
    struct agent *agent = &load->runtime->agent;
    return may_apply(load) &&
           (!agent->role->can_reload || agent->role->can_reload(agent, load->config, &load->error));
}

static void on_files_read(void *argument) {
    struct load *load = argument;
    struct reload_state *state = &load->runtime->reload;
    state->prepared_for = list_empty(&state->served) ? NULL : first_caller(&state->served)->owner;
    if (load->ok && state->prepared_for && (load->ok = can_apply(load))) {
        state->prepared = load;
        answer_callers(load); /* last, since the caller may abort, which frees the load */
        return;
    }
    if (load->ok && !load->unchanged && load->kind != LOAD_TRIAL)
        load->ok = apply(load);
    record(load);
    answer_callers(load);
    end_load(load);
}

/* One load serves a single two-step caller, or all the plain ones at the head of the queue. */
static void take_callers(struct reload_state *state) {
    bool two_step = first_caller(&state->waiting)->owner;
    do
        list_append(&state->served, state->waiting.next);
    while (!two_step && first_caller(&state->waiting) && !first_caller(&state->waiting)->owner);
}

static void start_load(struct runtime *runtime, enum load_kind kind) {
    struct load *load = malloc(sizeof *load);
    if (!load)
        return; /* the next poll tries again */
    *load = (struct load){ .runtime = runtime, .kind = kind };
    if (kind == LOAD_IF_STALE) {
        load->config = config_ref(runtime->agent.config);
        load->credential = credential_ref(runtime->agent.credential);
    } else if (kind == LOAD_ALL) {
        take_callers(&runtime->reload);
    }
    runtime->reload.running = true;
    if (!loop_offload(runtime->agent.loop, read_files, on_files_read, load)) {
        error_set(&load->error, "cannot start a thread; raise the limit on tasks");
        on_files_read(load);
    }
}

static void start_next_load(struct runtime *runtime) {
    struct reload_state *state = &runtime->reload;
    if (state->running)
        return;
    if (!list_empty(&state->waiting)) {
        start_load(runtime, LOAD_ALL);
    } else if (state->poll_due && runtime->agent.role->stale && !runtime->agent.stopping) {
        state->poll_due = false;
        start_load(runtime, LOAD_IF_STALE);
    }
}

void agent_check_files(struct agent *agent) {
    runtime_of(agent)->reload.poll_due = true;
    start_next_load(runtime_of(agent));
}

void reload_start(struct runtime *runtime, const void *owner, reload_callback *done, void *context) {
    struct caller *caller = malloc(sizeof *caller);
    if (!caller) {
        done(context, &(struct error){ "out of memory" });
        return;
    }
    *caller = (struct caller){ .owner = owner, .done = done, .context = context };
    list_append(&runtime->reload.waiting, &caller->node);
    start_next_load(runtime);
}

bool reload_commit(struct runtime *runtime, const void *owner, struct error *error) {
    struct load *load = runtime->reload.prepared;
    if (!load || runtime->reload.prepared_for != owner)
        return error_set(error, "it has no reload prepared; reload again");
    bool ok = load->ok = apply(load);
    *error = load->error;
    record(load);
    end_load(load);
    return ok;
}

void reload_abort(struct runtime *runtime, const void *owner) {
    if (runtime->reload.prepared && (!owner || runtime->reload.prepared_for == owner))
        end_load(runtime->reload.prepared);
}

void reload_warn(const struct runtime *runtime, struct warnings *warnings) {
    const struct reload_state *state = &runtime->reload;
    if (state->refused.text[0])
        warnings_add(warnings, WARNING_RELOAD_REFUSED, "mend that, and reload again",
                     "the last reload was refused, and the old config serves: %s", state->refused.text);
    if (state->file_failure.text[0] && strcmp(state->file_failure.text, state->refused.text) != 0)
        warnings_add(warnings, WARNING_CONFIG_INVALID, "mend that; `cssl check` tests the files",
                     "the files on disk would fail a reload or restart: %s", state->file_failure.text);
    if (state->certificate_failure.text[0])
        warnings_add(warnings, WARNING_CERTIFICATE_UNUSABLE, "mend that, and the files are picked up",
                     "changed certificate files fail to load, and the old ones serve: %s",
                     state->certificate_failure.text);
}

static void on_poll(struct timer *timer) {
    struct runtime *runtime = CONTAINER_OF(timer, struct runtime, reload.poll);
    struct agent *agent = &runtime->agent;
    timer_set(&agent->loop->scheduler, timer, agent->config->cluster.certificate_poll);
    agent_check_files(agent);
}

static uint64_t add_to_signature(uint64_t signature, const char *path) {
    struct stat file = { 0 };
    (void)stat(path, &file);
    signature = hash_mix(signature ^ (uint64_t)file.st_ctim.tv_sec);
    return hash_mix(hash_mix(signature ^ (uint64_t)file.st_ctim.tv_nsec) ^ (uint64_t)file.st_size);
}

/* Changes when a config file is edited, and when a credential is edited, added or removed. */
static uint64_t files_signature(const struct runtime *runtime) {
    const struct link_self *self = &runtime->agent.self;
    const struct config_cluster *cluster = &runtime->agent.config->cluster;
    uint64_t signature = add_to_signature(0, runtime->options.config_path);
    for (size_t i = 0; i < cluster->includes.count; i++)
        signature = add_to_signature(signature, cluster->includes.items[i].text);
    struct path path;
    struct error too_long;
    if (path_format(&path, &too_long, "%s/ca.pem", cluster->credentials.text))
        signature = add_to_signature(signature, path.text);
    for (int shared = 0; shared <= 1; shared++)
        if (certificate_path(&path, cluster->credentials.text, self->role, shared ? NULL : self->name,
                             &too_long))
            signature = add_to_signature(signature, path.text);
    return signature;
}

/* After a failure it tries each time, since the cure may lie in a file that the running config does not
 * include. */
static void on_file_check(struct timer *timer) {
    struct runtime *runtime = CONTAINER_OF(timer, struct runtime, reload.file_check);
    struct reload_state *state = &runtime->reload;
    timer_repeat(&runtime->agent.loop->scheduler, timer, FILE_CHECK_MS);
    uint64_t signature = files_signature(runtime);
    if (state->running || runtime->agent.stopping ||
        (signature == state->files_signature && !state->file_failure.text[0]))
        return;
    state->files_signature = signature;
    start_load(runtime, LOAD_TRIAL);
}

void reload_init(struct runtime *runtime) {
    struct reload_state *state = &runtime->reload;
    struct scheduler *scheduler = &runtime->agent.loop->scheduler;
    list_init(&state->waiting);
    list_init(&state->served);
    state->poll.fire = on_poll;
    timer_set(scheduler, &state->poll, runtime->agent.config->cluster.certificate_poll);
    state->files_signature = files_signature(runtime);
    state->file_check.fire = on_file_check;
    timer_repeat(scheduler, &state->file_check, FILE_CHECK_MS);
}
