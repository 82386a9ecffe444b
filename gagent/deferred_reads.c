#include "gagent/deferred_reads.h"

enum {
    OVERDUE_US = 10 * 1000,
    PASSES = 2, /* the second reads the hellos of those that the first has accepted */
};

static int collect(const struct event_base *base UNUSED, const struct event *event, void *events) {
    bool ours = !(event->ev_evcallback.evcb_flags & EVLIST_INTERNAL); /* libevent may list its own too */
    return ours && !buffer_append(events, bytes_of(&event, sizeof(struct event *)));
}

/* Whoever cannot be listed for lack of memory stays, and is still looked after. */
static void evacuate(struct deferred_reads *deferred_reads) {
    struct buffer events = { 0 };
    deferred_reads->occupied = event_base_foreach_event(deferred_reads->base, collect, &events) != 0;
    for (struct reader in = reader_of(buffer_bytes(&events)); in.rest.len > 0;) {
        struct event *event = NULL;
        bytes_copy(&event, take_bytes(&in, sizeof(struct event *)));
        if (!deferred_reads_place(deferred_reads, event, false))
            log_error("out of memory: a connection is no longer read, and will time out");
    }
    buffer_free(&events);
}

static void look(struct deferred *deferred) {
    struct deferred_reads *deferred_reads = CONTAINER_OF(deferred, struct deferred_reads, look);
    for (int pass = 0; deferred_reads->occupied && pass < PASSES; pass++) {
        deferred_reads->behind = false;
        event_base_loop(deferred_reads->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    }
    bool crowded = deferred_reads->dispatcher->unanswered > 0;
    if (crowded != deferred_reads->crowded) {
        deferred_reads->crowded = crowded;
        deferred_reads->on_change(deferred_reads);
    }
    if (!crowded && deferred_reads->occupied)
        evacuate(deferred_reads);
    deferred_reads->occupied = deferred_reads->occupied || crowded;
    if (deferred_reads->occupied)
        event_add(&deferred_reads->overdue,
                  &(struct timeval){ .tv_usec = deferred_reads->behind ? 0 : OVERDUE_US });
}

static void on_overdue(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct deferred_reads *deferred_reads = argument;
    deferred_schedule(&deferred_reads->loop->scheduler, &deferred_reads->look);
}

bool deferred_reads_place(struct deferred_reads *deferred_reads, struct event *event, bool newcomer) {
    struct event_base *base =
        newcomer && deferred_reads->crowded ? deferred_reads->base : deferred_reads->loop->base;
    if (event_get_base(event) == base)
        return true;
    bool pending = event_pending(event, EV_READ, NULL);
    event_del(event);
    event_assign(event, base, event_get_fd(event), EV_READ | EV_PERSIST, event_get_callback(event),
                 event_get_callback_arg(event));
    return !pending || event_add(event, NULL) == 0;
}

bool deferred_reads_init(struct deferred_reads *deferred_reads, struct loop *loop,
                         struct dispatcher *dispatcher, void (*on_change)(struct deferred_reads *)) {
    *deferred_reads = (struct deferred_reads){ .loop = loop,
                                               .dispatcher = dispatcher,
                                               .base = loop_base_new(),
                                               .look.run = look,
                                               .on_change = on_change };
    evtimer_assign(&deferred_reads->overdue, loop->base, on_overdue, deferred_reads);
    dispatcher->after_hagent = &deferred_reads->look;
    return deferred_reads->base != NULL;
}

void deferred_reads_free(struct deferred_reads *deferred_reads) {
    if (!deferred_reads->base)
        return;
    event_del(&deferred_reads->overdue);
    deferred_cancel(&deferred_reads->look);
    event_base_free(deferred_reads->base);
}
