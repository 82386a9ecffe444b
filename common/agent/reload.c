/* Reloading. Files are read on a thread of their own, and nothing changes unless all of them are good. */
#include <stdlib.h>

#include "common/agent/runtime.h"

struct caller {
    struct list node;
    void (*done)(void *context, const struct error *error);
    void *context;
};

struct load {
    struct runtime *runtime;
    /* The config is kept, so that renewing a certificate never applies a half-edited file. */
    bool only_if_stale;
    bool unchanged, ok;
    const struct config *config;
    struct credential *credential;
    void *prepared;
    struct error error;
};

static void start_load(struct runtime *runtime, bool only_if_stale);

static void read_files(void *argument) {
    struct load *load = argument;
    struct agent *agent = &load->runtime->agent;
    if (load->only_if_stale) {
        load->unchanged = !agent->role->stale(agent);
    } else if ((load->config = config_load(load->runtime->options.config_path, &load->error))) {
        load->credential = agent_load_credential(agent, load->config, &load->error);
    }
    load->ok = load->credential && !load->unchanged;
    if (load->ok && agent->role->prepare)
        load->ok = (load->prepared = agent->role->prepare(agent, load->config, &load->error)) != NULL;
}

/* Afterwards `load` holds the old config and credential, which the workers have let go of. */
static bool apply(struct load *load) {
    struct agent *agent = &load->runtime->agent;
    if (agent->stopping)
        return error_set(&load->error, "this agent is stopping");
    if (!agent_may_change(agent, &load->error) ||
        !agent->role->reload(agent, load->config, load->prepared, &load->error))
        return false;
    load->prepared = NULL;
    const struct config *old_config = agent->config;
    struct credential *old_credential = agent->credential;
    agent->config = load->config;
    agent->credential = load->credential;
    load->config = old_config;
    load->credential = old_credential;
    control_follow_config(agent);
    workers_refresh(agent);
    return members_apply(load->runtime, &load->error);
}

static void report(struct load *load) {
    struct reload_state *state = &load->runtime->reload;
    uint64_t failure = load->ok ? 0 : node_name_hash(load->error.text);
    if (load->ok)
        log_info("%s", load->only_if_stale ? "loaded the changed certificate files" : "reloaded the config");
    else if (!load->only_if_stale || failure != state->logged_failure)
        log_error("reload failed, and the old config goes on serving: %s", load->error.text);
    state->logged_failure = failure;
    for (struct list *node; (node = list_pop(&state->served));) {
        struct caller *caller = CONTAINER_OF(node, struct caller, node);
        caller->done(caller->context, load->ok ? NULL : &load->error);
        free(caller);
    }
}

static void finish_load(void *argument) {
    struct load *load = argument;
    struct runtime *runtime = load->runtime;
    load->ok = load->ok && apply(load);
    if (!load->unchanged)
        report(load);
    if (load->prepared)
        runtime->agent.role->discard(load->prepared);
    config_unref(load->config);
    credential_unref(load->credential);
    free(load);
    runtime->reload.running = false;
    if (runtime->reload.wanted)
        start_load(runtime, false);
}

static void start_load(struct runtime *runtime, bool only_if_stale) {
    struct reload_state *state = &runtime->reload;
    struct load *load = malloc(sizeof *load);
    if (!load)
        return; /* the next poll tries again */
    *load = (struct load){ .runtime = runtime, .only_if_stale = only_if_stale };
    if (only_if_stale) {
        load->config = config_ref(runtime->agent.config);
        load->credential = credential_ref(runtime->agent.credential);
    }
    list_take_all(&state->served, &state->waiting);
    state->wanted = false;
    state->running = true;
    if (!loop_offload(runtime->agent.loop, read_files, finish_load, load)) {
        error_set(&load->error, "cannot start a thread; raise the limit on tasks");
        finish_load(load);
    }
}

void agent_reload(struct agent *agent, void (*done)(void *context, const struct error *error),
                  void *context) {
    struct reload_state *state = &runtime_of(agent)->reload;
    if (done) {
        struct caller *caller = malloc(sizeof *caller);
        if (!caller) {
            done(context, &(struct error){ "out of memory" });
            return;
        }
        *caller = (struct caller){ .done = done, .context = context };
        list_append(&state->waiting, &caller->node);
    }
    state->wanted = true;
    if (!state->running)
        start_load(runtime_of(agent), false);
}

static void on_poll(struct timer *timer) {
    struct runtime *runtime = CONTAINER_OF(timer, struct runtime, reload.poll);
    struct agent *agent = &runtime->agent;
    timer_set(&agent->loop->scheduler, timer, agent->config->cluster.certificate_poll);
    if (!runtime->reload.running && !agent->stopping && (runtime->reload.wanted || agent->role->stale))
        start_load(runtime, !runtime->reload.wanted);
}

void reload_init(struct runtime *runtime) {
    list_init(&runtime->reload.waiting);
    list_init(&runtime->reload.served);
    runtime->reload.poll.fire = on_poll;
    timer_set(&runtime->agent.loop->scheduler, &runtime->reload.poll,
              runtime->agent.config->cluster.certificate_poll);
}
