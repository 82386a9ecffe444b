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
static int64_t run_slice(struct tray *tray, uint64_t slice_us) {
    uint64_t now_us = clock_monotonic_us(), end_us = now_us + slice_us;
    int64_t steps = 0;
    for (struct handshake *handshake; now_us < end_us && steps < SLICE_STEPS && (handshake = tray_take(tray));
         steps++) {
        handshake->stepped_at_us = MAX(handshake->stepped_at_us, now_us);
        handshake_step(handshake);
        tray_return(tray, handshake);
        now_us = clock_monotonic_us();
    }
    return steps;
}

static void nap(struct scheduler *scheduler) {
    scheduler->dozed_off_at_us = clock_monotonic_us();
    scheduler->asleep = true;
    /* Whoever clears the flag either is this thread, or posts the alarm. */
    if ((tray_has_work(&scheduler->tray) || scheduler->stopping) &&
        atomic_exchange(&scheduler->asleep, false))
        return;
    while (sem_wait(&scheduler->alarm) != 0 && errno == EINTR)
        ;
}

static void wake(struct scheduler *scheduler) {
    if (!atomic_exchange(&scheduler->asleep, false))
        return;
    scheduler->slept_us += clock_monotonic_us() - scheduler->dozed_off_at_us;
    sem_post(&scheduler->alarm);
}

static void *idle_thread_run(void *argument) {
    struct scheduler *scheduler = argument;
    pthread_setname_np(pthread_self(), "handshakes");
    int refusal = pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){ 0 });
    if (refusal)
        log_warning(
            "handshakes run at normal priority, so a storm of them will slow established connections; "
            "allow sched_setscheduler(2), which says: %s",
            strerror(refusal));
    while (!scheduler->stopping) {
        int64_t steps = run_slice(&scheduler->tray, IDLE_SLICE_US);
        if (steps == 0) {
            nap(scheduler);
            continue;
        }
        metric_add(&idle_steps, steps);
        eventfd_write(scheduler->bell, 1);
    }
    buffer_cache_clear();
    return NULL;
}

static struct relief_sample sample_of(const struct scheduler *scheduler) {
    uint64_t now_us = clock_monotonic_us();
    uint64_t last_awake_us = scheduler->asleep ? scheduler->dozed_off_at_us : now_us;
    return (struct relief_sample){ .now_us = now_us,
                                   .cpu_us = clock_read_us(scheduler->thread_clock),
                                   .awake_us = last_awake_us - scheduler->slept_us };
}

static void collect(struct scheduler *scheduler) {
    for (struct handshake *handshake = tray_collect(&scheduler->tray), *next; handshake; handshake = next) {
        next = handshake->next;
        scheduler->lent--;
        handshaker_take_back(scheduler->handshaker, handshake);
    }
}

static void refill(struct scheduler *scheduler, enum step_kind kind) {
    for (struct handshake *handshake; tray_has_room(&scheduler->tray, kind) &&
                                      (handshake = handshaker_lend(scheduler->handshaker, kind));) {
        scheduler->lent++;
        tray_lay(&scheduler->tray, kind, handshake);
    }
}

/* Once per turn, so that all that a turn has read costs one wake-up. */
static void serve(struct chore *chore) {
    struct scheduler *scheduler = CONTAINER_OF(chore, struct scheduler, serve);
    collect(scheduler);
    refill(scheduler, STEP_UNDER_WAY);
    refill(scheduler, STEP_HELLO);
    /* A timer, even one of no delay, lets the loop write and read between two of the worker's own slices. */
    if (tray_has_work(&scheduler->tray) && (!relief_is_due(&scheduler->relief, clock_monotonic_us()) ||
                                            event_add(&scheduler->own_slice, &(struct timeval){ 0 }) != 0))
        wake(scheduler);
    if (scheduler->lent > 0 && !evtimer_pending(&scheduler->window_over, NULL)) {
        struct relief_sample sample = sample_of(scheduler);
        relief_begin_window(&scheduler->relief, &sample);
        event_add(&scheduler->window_over, &(struct timeval){ .tv_usec = RELIEF_WINDOW_US });
    }
}

void scheduler_notify(struct scheduler *scheduler) {
    chore_schedule(&scheduler->loop->agenda, &scheduler->serve);
}

static void on_rung(evutil_socket_t fd UNUSED, short what UNUSED, void *scheduler) {
    scheduler_notify(scheduler); /* the event is edge-triggered, which saves reading the bell */
}

static void on_window_over(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct scheduler *scheduler = argument;
    struct relief_sample sample = sample_of(scheduler);
    relief_end_window(&scheduler->relief, &sample);
    scheduler_notify(scheduler);
}

static void on_own_slice(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct scheduler *scheduler = argument;
    uint64_t before_us = clock_read_us(CLOCK_THREAD_CPUTIME_ID);
    metric_add(&normal_steps, run_slice(&scheduler->tray, OWN_SLICE_US));
    relief_spend(&scheduler->relief, clock_read_us(CLOCK_THREAD_CPUTIME_ID) - before_us);
    scheduler_notify(scheduler);
}

static void release(struct scheduler *scheduler) {
    event_del(&scheduler->rung);
    event_del(&scheduler->window_over);
    event_del(&scheduler->own_slice);
    chore_cancel(&scheduler->serve);
    sem_destroy(&scheduler->alarm);
    close(scheduler->bell);
}

bool scheduler_start(struct scheduler *scheduler, struct handshaker *handshaker, struct loop *loop) {
    scheduler->handshaker = handshaker;
    scheduler->loop = loop;
    scheduler->serve.run = serve;
    scheduler->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (scheduler->bell < 0)
        return false;
    sem_init(&scheduler->alarm, 0, 0);
    event_assign(&scheduler->rung, loop->base, scheduler->bell, EV_READ | EV_PERSIST | EV_ET, on_rung,
                 scheduler);
    evtimer_assign(&scheduler->window_over, loop->base, on_window_over, scheduler);
    evtimer_assign(&scheduler->own_slice, loop->base, on_own_slice, scheduler);
    int failure = event_add(&scheduler->rung, NULL) != 0
                      ? ENOMEM
                      : pthread_create(&scheduler->thread, NULL, idle_thread_run, scheduler);
    if (failure) {
        release(scheduler);
        errno = failure;
        return false;
    }
    pthread_getcpuclockid(scheduler->thread, &scheduler->thread_clock);
    return true;
}

void scheduler_stop(struct scheduler *scheduler) {
    scheduler->stopping = true;
    wake(scheduler);
    pthread_join(scheduler->thread, NULL);
    handshaker_cut(scheduler->handshaker);
    while (run_slice(&scheduler->tray, OWN_SLICE_US) > 0) /* all are cancelled, so this only returns them */
        ;
    collect(scheduler);
    release(scheduler);
}
