/* The worker threads. While they do not run, the control thread acts in their place. */
#include <stdio.h>
#include <stdlib.h>

#include "common/agent/runtime.h"
#include "common/tls/record_layer.h"

struct worker_call {
    struct worker *worker;
    void (*function)(struct worker *, void *);
    void *context;
};

static void call_worker(void *argument) {
    struct worker_call *call = argument;
    call->function(call->worker, call->context);
}

void agent_each_worker(struct agent *agent, void (*function)(struct worker *, void *), void *context) {
    for (unsigned i = 0; agent->workers && i < agent->self.workers && agent->workers[i]; i++) {
        struct worker_call call = { agent->workers[i], function, context };
        if (thread_of(call.worker)->running)
            loop_call(call.worker->loop, call_worker, &call);
        else
            call_worker(&call);
    }
}

static void follow_config(struct worker *worker) {
    struct agent *agent = worker->agent;
    worker->config = config_ref(agent->config);
    worker->links.credential = agent->credential;
    worker->links.seal_data = agent->config->cluster.seal_data;
}

static void refresh(struct worker *worker, void *context UNUSED) {
    const struct config *old = worker->config;
    follow_config(worker);
    link_host_refresh(&worker->links);
    worker->agent->role->worker_refresh(worker);
    config_unref(old);
}

void workers_refresh(struct agent *agent) {
    agent_each_worker(agent, refresh, NULL);
}

static void cut(struct worker *worker, void *context UNUSED) {
    worker->agent->role->worker_cut(worker);
}

void agent_cut(struct agent *agent) {
    agent_each_worker(agent, cut, NULL);
}

static void worker_free(struct worker *worker) {
    config_unref(worker->config);
    loop_free(worker->loop);
    free(thread_of(worker));
}

static struct worker *worker_new(struct agent *agent, unsigned index) {
    struct worker_thread *thread = calloc(1, sizeof *thread);
    if (!thread)
        return NULL;
    struct worker *worker = &thread->worker;
    *worker = (struct worker){ .agent = agent, .index = index, .loop = loop_new() };
    worker->links = (struct link_host){ .loop = worker->loop,
                                        .self = &agent->self,
                                        .ledger = agent->ledger,
                                        .handler = agent->role->worker_links };
    link_host_init(&worker->links);
    mesh_init(&thread->mesh, &worker->links, (uint16_t)index);
    follow_config(worker);
    if (!worker->loop || !agent->role->worker_start(worker)) {
        worker_free(worker);
        return NULL;
    }
    if (!worker->links.context)
        worker->links.context = worker->state;
    return worker;
}

bool workers_create(struct agent *agent, struct error *error) {
    agent->workers = calloc(agent->self.workers, sizeof(struct worker *));
    for (unsigned i = 0; i < agent->self.workers; i++)
        if (!agent->workers || !(agent->workers[i] = worker_new(agent, i)))
            return error_set(
                error, "no memory or descriptors for worker %u; raise the limits, or lower --workers", i + 1);
    return true;
}

static void *worker_main(void *argument) {
    struct worker *worker = argument;
    loop_run(worker->loop);
    record_layer_thread_end();
    buffer_cache_clear();
    return NULL;
}

bool workers_run(struct agent *agent, struct error *error) {
    for (unsigned i = 0; i < agent->self.workers; i++) {
        struct worker_thread *thread = thread_of(agent->workers[i]);
        int code = pthread_create(&thread->thread, NULL, worker_main, &thread->worker);
        if (code != 0)
            return error_set(error, "cannot start a thread: %s; lower --workers, or raise the limit on tasks",
                             strerror(code));
        thread->running = true;
    }
    return true;
}

static void halt(struct worker *worker, void *context UNUSED) {
    if (thread_of(worker)->running)
        loop_stop(worker->loop);
}

static void join(struct worker *worker) {
    struct worker_thread *thread = thread_of(worker);
    if (thread->running)
        pthread_join(thread->thread, NULL);
    thread->running = false;
}

void workers_halt(struct agent *agent) {
    agent_each_worker(agent, halt, NULL);
    for (unsigned i = 0; agent->workers && i < agent->self.workers && agent->workers[i]; i++)
        join(agent->workers[i]);
}

static void close_links(struct worker *worker, void *context UNUSED) {
    loop_run_posted(worker->loop); /* it may hold a link */
    mesh_free(&thread_of(worker)->mesh);
    link_host_close_all(&worker->links);
    scheduler_run_deferred(&worker->loop->scheduler);
}

static void stop(struct worker *worker, void *context UNUSED) {
    worker->agent->role->worker_stop(worker);
    worker_free(worker);
}

void workers_free(struct agent *agent) {
    agent_each_worker(agent, close_links, NULL);
    agent_each_worker(agent, stop, NULL);
    free(agent->workers);
    agent->workers = NULL;
}

struct mesh *worker_mesh(struct worker *worker) {
    return &thread_of(worker)->mesh;
}
