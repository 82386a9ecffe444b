#include "gagent/deferred_reads.h"

enum {
    OVERDUE_US = 10 * 1000,
    PASSES = 2, /* the second reads the hellos of those that the first has accepted */
};

/* A base without locks, signals and common timeouts has no events of libevent's own. */
static int collect(const struct event_base *base UNUSED, const struct event *event, void *events) {
    return !buffer_append(events, bytes_of(&event, sizeof(struct event *)));
}

static void move_all_back(struct deferred_reads *reads) {
    struct buffer events = { 0 };
    reads->state =
        event_base_foreach_event(reads->base, collect, &events) == 0 ? DEFERRAL_OFF : DEFERRAL_ENDING;
    for (struct reader in = reader_of(buffer_bytes(&events)); in.rest.len > 0;) {
        struct event *event = NULL;
        bytes_copy(&event, take_bytes(&in, sizeof(struct event *)));
        if (!deferred_reads_place(reads, event, false))
            log_error("out of memory: a socket is no longer read; a client's will time out, a listener's "
                      "needs a reload");
    }
    buffer_free(&events);
}

static void poll_base(struct deferred *deferred) {
    struct deferred_reads *reads = CONTAINER_OF(deferred, struct deferred_reads, poll);
    for (int pass = 0; reads->state != DEFERRAL_OFF && pass < PASSES; pass++) {
        reads->more_to_accept = false;
        event_base_loop(reads->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    }
    bool backlog = reads->dispatcher->unanswered_hellos > 0;
    if (backlog && reads->state != DEFERRAL_ON) {
        reads->state = DEFERRAL_ON;
        reads->on_start(reads);
    } else if (!backlog && reads->state != DEFERRAL_OFF) {
        move_all_back(reads);
    }
    if (reads->state != DEFERRAL_OFF)
        event_add(&reads->overdue, &(struct timeval){ .tv_usec = reads->more_to_accept ? 0 : OVERDUE_US });
}

static void on_overdue(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct deferred_reads *reads = argument;
    deferred_schedule(&reads->loop->scheduler, &reads->poll);
}

bool deferred_reads_place(struct deferred_reads *reads, struct event *event, bool is_new_client) {
    struct event_base *base = is_new_client && reads->state == DEFERRAL_ON ? reads->base : reads->loop->base;
    if (event_get_base(event) == base)
        return true;
    bool pending = event_pending(event, EV_READ, NULL);
    event_del(event);
    event_assign(event, base, event_get_fd(event), EV_READ | EV_PERSIST, event_get_callback(event),
                 event_get_callback_arg(event));
    return !pending || event_add(event, NULL) == 0;
}

bool deferred_reads_init(struct deferred_reads *reads, struct loop *loop, struct dispatcher *dispatcher,
                         void (*on_start)(struct deferred_reads *)) {
    *reads = (struct deferred_reads){ .loop = loop,
                                      .dispatcher = dispatcher,
                                      .base = loop_base_new(),
                                      .poll.run = poll_base,
                                      .on_start = on_start };
    evtimer_assign(&reads->overdue, loop->base, on_overdue, reads);
    dispatcher->after_hagent = &reads->poll;
    return reads->base != NULL;
}

void deferred_reads_free(struct deferred_reads *reads) {
    event_del(&reads->overdue);
    deferred_cancel(&reads->poll);
    event_base_free(reads->base);
}
