/* An agent's life on the control thread: readiness, signals, duty, the tick, and when to exit. */
#include <malloc.h>
#include <signal.h>
#include <unistd.h>

#include "common/agent/notify.h"
#include "common/agent/reload_result.h"
#include "common/agent/runtime.h"
#include "common/base/clock.h"

enum {
    STARTING_POLL_US = 5000,
    SETTLING_MAX_MS = 3000, /* peers that are slow to answer do not hold up readiness for longer */
    SERVING_WAIT_MS = 500,
    /* An agent that carries nothing waits so long before it exits. Peers send work until they have heard that
     * it is leaving, and a successor may still want a copy of its sessions. */
    STOP_QUIET_MS = 100,
    REPLACED_QUIET_MS = 800,
    REPLACED_MAX_MS = 3600 * 1000,
    LOAD_SAMPLE_US = 500 * 1000,
    TRIM_EVERY_MS = 5000,
    SAVE_RETRY_MS = 5000,
};

void agent_refresh(struct agent *agent) {
    recovery_save_duty(runtime_of(agent));
    link_host_refresh(&agent->control);
    if (agent->role->refresh)
        agent->role->refresh(agent);
    workers_refresh(agent);
}

void agent_set_duty(struct agent *agent, enum duty duty, bool on) {
    uint8_t old = agent->self.duty;
    if (agent->stopping && duty == DUTY_DRAINING && !on)
        return;
    agent->self.duty = (uint8_t)(on ? old | duty : old & ~duty);
    if (agent->self.duty != old)
        agent_refresh(agent);
}

void lifecycle_leave(struct runtime *runtime, enum duty duty) {
    struct agent *agent = &runtime->agent;
    keeper_set_phase(&runtime->keeper, KEEPER_LEAVING);
    agent->stopping = true;
    agent->self.duty |= duty;
    runtime->leaving_since_ms = runtime->empty_since_ms = agent->loop->scheduler.now_ms;
    agent_refresh(agent);
}

static void check_flushed(struct worker *worker, void *context) {
    bool *flushed = context;
    *flushed = *flushed && link_host_flushed(&worker->links);
}

/* On a slow network, the last responses may still be in a link's queue. */
static bool links_flushed(struct agent *agent) {
    bool flushed = true;
    agent_each_worker(agent, check_flushed, &flushed);
    return flushed;
}

static void exit_when_done(struct runtime *runtime) {
    struct agent *agent = &runtime->agent;
    uint64_t now_ms = agent->loop->scheduler.now_ms;
    bool only_replaced = (agent->self.duty & (DUTY_REPLACED | DUTY_DRAINING)) == DUTY_REPLACED;
    if (agent->self.carrying > 0)
        runtime->empty_since_ms = now_ms;
    bool late =
        runtime->hurried || now_ms - runtime->leaving_since_ms >=
                                MAX(agent->config->cluster.stop_timeout, only_replaced ? REPLACED_MAX_MS : 0);
    uint64_t quiet_ms = only_replaced ? REPLACED_QUIET_MS : STOP_QUIET_MS;
    if (!late && (now_ms - runtime->empty_since_ms < quiet_ms || !links_flushed(agent)))
        return;
    if (agent->self.carrying > 0) {
        log_warning("stopping now, which cuts %" PRIu32
                    " connections; a longer stop_timeout would let more finish",
                    agent->self.carrying);
        agent_cut(agent);
    }
    reload_abort(runtime, NULL);
    if (!runtime->reload.running)
        loop_stop(agent->loop);
}

static void sample_load(struct runtime *runtime) {
    struct link_self *self = &runtime->agent.self;
    uint64_t wall_us = clock_monotonic_us(), elapsed_us = wall_us - runtime->sampled_wall_us;
    if (elapsed_us < LOAD_SAMPLE_US)
        return;
    uint64_t cpu_us = clock_read_us(CLOCK_PROCESS_CPUTIME_ID);
    uint64_t permille = MIN((cpu_us - runtime->sampled_cpu_us) * 1000 / (elapsed_us * self->workers), 1000);
    self->busy_permille = (uint16_t)((self->busy_permille + permille) / 2);
    runtime->sampled_wall_us = wall_us;
    runtime->sampled_cpu_us = cpu_us;
}

static void do_nothing(struct worker *worker UNUSED, void *context UNUSED) {
}

static void feed_watchdog(struct runtime *runtime) {
    uint64_t now_ms = runtime->agent.loop->scheduler.now_ms, limit_ms = notify_watchdog_ms();
    if (limit_ms == 0 || now_ms < runtime->watchdog_at_ms || runtime->agent.self.duty & DUTY_REPLACED)
        return;
    runtime->watchdog_at_ms = now_ms + limit_ms / 4;
    /* This waits for every worker, so that one which hangs also stops the notifications. */
    agent_each_worker(&runtime->agent, do_nothing, NULL);
    notify_send("WATCHDOG=1");
}

/* What a burst of handshakes or transfers left in the heap would otherwise stay resident for good. */
static void return_free_memory(struct runtime *runtime) {
    enum { QUIET_PERMILLE = 100 };
    uint64_t now_ms = runtime->agent.loop->scheduler.now_ms;
    if (now_ms < runtime->trim_at_ms || runtime->agent.self.busy_permille > QUIET_PERMILLE)
        return;
    runtime->trim_at_ms = now_ms + TRIM_EVERY_MS;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void retry_saving_ledger(struct runtime *runtime) {
    uint64_t now_ms = runtime->agent.loop->scheduler.now_ms;
    if (now_ms < runtime->save_at_ms)
        return;
    runtime->save_at_ms = now_ms + SAVE_RETRY_MS;
    struct error logged_before;
    ledger_save(runtime->agent.ledger, &logged_before);
}

static void on_tick(struct timer *timer) {
    struct runtime *runtime = CONTAINER_OF(timer, struct runtime, tick);
    struct agent *agent = &runtime->agent;
    timer_repeat(&agent->loop->scheduler, timer, AGENT_TICK_MS);
    if (agent->role->tick)
        agent->role->tick(agent);
    agent->self.carrying = agent->role->carrying(agent);
    agent_set_duty(agent, DUTY_UNREADY, !agent->role->can_serve(agent));
    sample_load(runtime);
    retry_saving_ledger(runtime);
    if (runtime->web_server)
        web_server_tick(runtime->web_server);
    feed_watchdog(runtime);
    return_free_memory(runtime);
    recovery_tick(runtime);
    keeper_policy_tick(runtime);
    if (runtime->link_listener)
        control_accept_links(runtime, true);
    if (agent->stopping)
        exit_when_done(runtime);
}

static bool may_start_serving(struct runtime *runtime) {
    struct agent *agent = &runtime->agent;
    uint64_t waited_ms = agent->loop->scheduler.now_ms;
    if (agent->succeeds && agent->role->has_inherited && !agent->role->has_inherited(agent))
        return false;
    agent->settled = agent->settled || waited_ms >= SETTLING_MAX_MS || members_settled(runtime);
    return agent->settled && (agent->role->can_serve(agent) || waited_ms >= SERVING_WAIT_MS);
}

static void on_starting(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct runtime *runtime = argument;
    struct agent *agent = &runtime->agent;
    agent_set_duty(agent, DUTY_UNREADY, !agent->role->can_serve(agent));
    if (!may_start_serving(runtime))
        return;
    event_del(runtime->starting);
    struct error error;
    if (agent->succeeds && !agent->role->worker_adopt && !successor_commit(runtime, &error)) {
        log_error("%s", error.text);
        runtime->exit_status = 1;
        runtime->hurried = true;
        lifecycle_leave(runtime, DUTY_DRAINING);
        return;
    }
    keeper_clear_death_signal(&runtime->keeper);
    if (!agent->stopping)
        keeper_set_phase(&runtime->keeper, KEEPER_SERVING);
    control_accept_links(runtime, true);
    agent->ready = true;
    agent_set_duty(agent, DUTY_UNREADY, !agent->role->can_serve(agent));
    agent_refresh(agent);
    log_info("version " CSSL_VERSION " is up at %s with %u worker%s",
             endpoint_format(&runtime->options.bind).text, agent->self.workers,
             agent->self.workers == 1 ? "" : "s");
    if (!agent->succeeds) /* or else the predecessor has said it */
        notify_send("READY=1");
}

bool lifecycle_begin(struct runtime *runtime, struct error *error) {
    struct agent *agent = &runtime->agent;
    runtime->tick.fire = on_tick;
    timer_set(&agent->loop->scheduler, &runtime->tick, 0);
    /* A successor that is not yet in charge must leave the links to its predecessor. */
    control_accept_links(runtime, !agent->succeeds || agent->role->worker_adopt);
    runtime->starting = event_new(agent->loop->base, -1, EV_PERSIST, on_starting, runtime);
    return (runtime->starting &&
            event_add(runtime->starting, &(struct timeval){ .tv_usec = STARTING_POLL_US }) == 0) ||
           error_set(error, "out of memory");
}

static void on_reloaded(void *context UNUSED, const struct error *error) {
    reload_result_send(error);
    notify_send("READY=1\nX_CSSL_RELOAD=%s", error ? "failed" : "ok");
}

static void act_on_signal(struct runtime *runtime, int number, bool through_keeper) {
    if (number == SIGHUP) {
        notify_send("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_monotonic_us());
        reload_start(runtime, NULL, on_reloaded, NULL);
    } else if (number == SIGUSR1) {
        if (runtime->agent.role->reopen_logs)
            runtime->agent.role->reopen_logs(&runtime->agent);
    } else if (number == SIGUSR2) {
        upgrade_start(runtime, UPGRADE_TO_DISK);
    } else if (runtime->agent.stopping && runtime->agent.self.duty & DUTY_DRAINING) {
        runtime->hurried = runtime->hurried || runtime->told_to_stop[through_keeper];
        runtime->told_to_stop[through_keeper] = true;
    } else {
        runtime->told_to_stop[through_keeper] = true;
        if (!runtime->agent.stopping) {
            upgrade_abandon(runtime, "this agent is stopping");
            notify_send("STOPPING=1");
        }
        log_info("stopping");
        lifecycle_leave(runtime, DUTY_DRAINING);
    }
}

static void on_signal(evutil_socket_t number, short what UNUSED, void *runtime) {
    act_on_signal(runtime, number, false);
}

static void on_keeper_signal(evutil_socket_t fd, short what UNUSED, void *runtime) {
    uint8_t number;
    if (read(fd, &number, 1) == 1)
        act_on_signal(runtime, number, true);
}

static bool listen_to_keeper(struct runtime *runtime) {
    if (runtime->keeper.pid == 0)
        return true;
    runtime->keeper_signals = event_new(runtime->agent.loop->base, runtime->keeper.signals[0],
                                        EV_READ | EV_PERSIST, on_keeper_signal, runtime);
    return runtime->keeper_signals && event_add(runtime->keeper_signals, NULL) == 0;
}

bool lifecycle_catch_signals(struct runtime *runtime) {
    static const int numbers[SIGNAL_COUNT] = { SIGHUP, SIGUSR1, SIGUSR2, SIGTERM, SIGINT };
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < SIGNAL_COUNT; i++) {
        runtime->signals[i] = evsignal_new(runtime->agent.loop->base, numbers[i], on_signal, runtime);
        if (!runtime->signals[i] || evsignal_add(runtime->signals[i], NULL) != 0)
            return false;
        sigaddset(&caught, numbers[i]);
    }
    return listen_to_keeper(runtime) && pthread_sigmask(SIG_UNBLOCK, &caught, NULL) == 0;
}
