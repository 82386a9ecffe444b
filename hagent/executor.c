#include "hagent/executor.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/metrics.h"

DEFINE_COUNTER(idle_steps, "cssl_handshake_steps_total", "priority=\"idle\"",
               "Calls into libssl; at normal priority if they are few, or if the CPU is saturated.")
DEFINE_COUNTER(normal_steps, "cssl_handshake_steps_total", "priority=\"normal\"",
               "Calls into libssl; at normal priority if they are few, or if the CPU is saturated.")

/* Each handshake is returned as soon as it is stepped, so that none waits with a thread that loses the CPU.
 */
static int64_t run_slice(struct work_queue *queue, uint64_t slice_us) {
    uint64_t now_us = clock_monotonic_us(), end_us = now_us + slice_us;
    int64_t steps = 0;
    for (struct handshake *handshake;
         now_us < end_us && steps < SLICE_STEPS && (handshake = work_queue_take(queue)); steps++) {
        handshake->stepped_at_us = MAX(handshake->stepped_at_us, now_us);
        handshake_step(handshake);
        work_queue_return(queue, handshake);
        now_us = clock_monotonic_us();
    }
    return steps;
}

static void sleep_until_woken(struct executor *executor) {
    executor->slept_at_us = clock_monotonic_us();
    executor->asleep = true;
    /* If another thread has cleared the flag, it posts the semaphore, and that post must be consumed. */
    if ((work_queue_has_work(&executor->queue) || executor->stopping) &&
        atomic_exchange(&executor->asleep, false))
        return;
    while (sem_wait(&executor->wakeup) != 0 && errno == EINTR)
        ;
}

static void wake(struct executor *executor) {
    if (!atomic_exchange(&executor->asleep, false))
        return;
    executor->slept_us += clock_monotonic_us() - executor->slept_at_us;
    sem_post(&executor->wakeup);
}

static void *idle_thread_run(void *argument) {
    struct executor *executor = argument;
    pthread_setname_np(pthread_self(), "handshakes");
    int refusal = pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){ 0 });
    if (refusal)
        log_warning(
            "handshakes run at normal priority, so a storm of them will slow established connections; "
            "allow sched_setscheduler(2), which says: %s",
            strerror(refusal));
    while (!executor->stopping) {
        int64_t steps = run_slice(&executor->queue, IDLE_SLICE_US);
        if (steps == 0) {
            sleep_until_woken(executor);
            continue;
        }
        metric_add(&idle_steps, steps);
        eventfd_write(executor->wake_fd, 1);
    }
    buffer_cache_clear();
    return NULL;
}

static struct cpu_budget_sample sample_of(const struct executor *executor) {
    uint64_t now_us = clock_monotonic_us();
    uint64_t last_awake_us = executor->asleep ? executor->slept_at_us : now_us;
    return (struct cpu_budget_sample){ .now_us = now_us,
                                       .cpu_us = clock_read_us(executor->thread_clock),
                                       .awake_us = last_awake_us - executor->slept_us };
}

static void collect(struct executor *executor) {
    for (struct handshake *handshake = work_queue_collect(&executor->queue), *next; handshake;
         handshake = next) {
        next = handshake->next;
        executor->in_progress--;
        hagent_worker_complete(executor->core, handshake);
    }
}

static void refill(struct executor *executor, enum step_kind kind) {
    for (struct handshake *handshake; work_queue_has_room(&executor->queue, kind) &&
                                      (handshake = hagent_worker_dequeue(executor->core, kind));) {
        executor->in_progress++;
        work_queue_push(&executor->queue, kind, handshake);
    }
}

/* Once per turn, so that all that a turn has read costs one wake-up. */
static void serve(struct deferred *deferred) {
    struct executor *executor = CONTAINER_OF(deferred, struct executor, serve);
    collect(executor);
    refill(executor, STEP_UNDER_WAY);
    refill(executor, STEP_HELLO);
    /* A timer, even one of no delay, lets the loop write and read between two of the worker's own slices. */
    if (work_queue_has_work(&executor->queue) &&
        (!cpu_budget_is_due(&executor->budget, clock_monotonic_us()) ||
         event_add(&executor->own_slice, &(struct timeval){ 0 }) != 0))
        wake(executor);
    if (executor->in_progress > 0 && !evtimer_pending(&executor->window_over, NULL)) {
        struct cpu_budget_sample sample = sample_of(executor);
        cpu_budget_begin_window(&executor->budget, &sample);
        event_add(&executor->window_over, &(struct timeval){ .tv_usec = CPU_BUDGET_WINDOW_US });
    }
}

void executor_notify(struct executor *executor) {
    deferred_schedule(&executor->loop->scheduler, &executor->serve);
}

static void on_wake(evutil_socket_t fd UNUSED, short what UNUSED, void *executor) {
    executor_notify(executor); /* the event is edge-triggered, which saves reading the eventfd */
}

static void on_window_over(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct executor *executor = argument;
    struct cpu_budget_sample sample = sample_of(executor);
    cpu_budget_end_window(&executor->budget, &sample);
    executor_notify(executor);
}

static void on_own_slice(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct executor *executor = argument;
    uint64_t before_us = clock_read_us(CLOCK_THREAD_CPUTIME_ID);
    metric_add(&normal_steps, run_slice(&executor->queue, OWN_SLICE_US));
    cpu_budget_spend(&executor->budget, clock_read_us(CLOCK_THREAD_CPUTIME_ID) - before_us);
    executor_notify(executor);
}

static void release(struct executor *executor) {
    event_del(&executor->wake_event);
    event_del(&executor->window_over);
    event_del(&executor->own_slice);
    deferred_cancel(&executor->serve);
    sem_destroy(&executor->wakeup);
    close(executor->wake_fd);
}

bool executor_start(struct executor *executor, struct hagent_worker *core, struct loop *loop) {
    executor->core = core;
    executor->loop = loop;
    executor->serve.run = serve;
    executor->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (executor->wake_fd < 0)
        return false;
    sem_init(&executor->wakeup, 0, 0);
    event_assign(&executor->wake_event, loop->base, executor->wake_fd, EV_READ | EV_PERSIST | EV_ET, on_wake,
                 executor);
    evtimer_assign(&executor->window_over, loop->base, on_window_over, executor);
    evtimer_assign(&executor->own_slice, loop->base, on_own_slice, executor);
    int failure = event_add(&executor->wake_event, NULL) != 0
                      ? ENOMEM
                      : pthread_create(&executor->thread, NULL, idle_thread_run, executor);
    if (failure) {
        release(executor);
        errno = failure;
        return false;
    }
    pthread_getcpuclockid(executor->thread, &executor->thread_clock);
    return true;
}

void executor_stop(struct executor *executor) {
    executor->stopping = true;
    wake(executor);
    pthread_join(executor->thread, NULL);
    hagent_worker_cut(executor->core);
    while (run_slice(&executor->queue, OWN_SLICE_US) > 0) /* all are cancelled, so this only returns them */
        ;
    collect(executor);
    release(executor);
}
