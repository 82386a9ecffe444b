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
static void evacuate(struct lobby *lobby) {
    struct buffer events = { 0 };
    lobby->occupied = event_base_foreach_event(lobby->base, collect, &events) != 0;
    for (struct reader in = reader_of(buffer_bytes(&events)); in.rest.len > 0;) {
        struct event *event = NULL;
        bytes_copy(&event, take_bytes(&in, sizeof(struct event *)));
        if (!lobby_place(lobby, event, false))
            log_error("out of memory: a connection is no longer read, and will time out");
    }
    buffer_free(&events);
}

static void look(struct chore *chore) {
    struct lobby *lobby = CONTAINER_OF(chore, struct lobby, look);
    for (int pass = 0; lobby->occupied && pass < PASSES; pass++) {
        lobby->behind = false;
        event_base_loop(lobby->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    }
    bool crowded = lobby->dispatcher->unanswered > 0;
    if (crowded != lobby->crowded) {
        lobby->crowded = crowded;
        lobby->on_change(lobby);
    }
    if (!crowded && lobby->occupied)
        evacuate(lobby);
    lobby->occupied = lobby->occupied || crowded;
    if (lobby->occupied)
        event_add(&lobby->overdue, &(struct timeval){ .tv_usec = lobby->behind ? 0 : OVERDUE_US });
}

static void on_overdue(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct lobby *lobby = argument;
    chore_schedule(&lobby->loop->agenda, &lobby->look);
}

bool lobby_place(struct lobby *lobby, struct event *event, bool newcomer) {
    struct event_base *base = newcomer && lobby->crowded ? lobby->base : lobby->loop->base;
    if (event_get_base(event) == base)
        return true;
    bool pending = event_pending(event, EV_READ, NULL);
    event_del(event);
    event_assign(event, base, event_get_fd(event), EV_READ | EV_PERSIST, event_get_callback(event),
                 event_get_callback_arg(event));
    return !pending || event_add(event, NULL) == 0;
}

bool lobby_init(struct lobby *lobby, struct loop *loop, struct dispatcher *dispatcher,
                void (*on_change)(struct lobby *)) {
    *lobby = (struct lobby){ .loop = loop,
                             .dispatcher = dispatcher,
                             .base = loop_base_new(),
                             .look.run = look,
                             .on_change = on_change };
    evtimer_assign(&lobby->overdue, loop->base, on_overdue, lobby);
    dispatcher->after_hagent = &lobby->look;
    return lobby->base != NULL;
}

void lobby_free(struct lobby *lobby) {
    if (!lobby->base)
        return;
    event_del(&lobby->overdue);
    chore_cancel(&lobby->look);
    event_base_free(lobby->base);
}
