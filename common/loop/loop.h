/* One thread's event loop: libevent for descriptors, an agenda for timers, a mailbox for other threads. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>

#include "common/base/scheduler.h"

struct mailbox;

struct loop {
    struct event_base *base;
    struct agenda agenda;
    int ticker; /* a timerfd, which unlike a timeout need not be set up for each sleep */
    struct event tick;
    struct mailbox *mailbox;
    bool stopping;
};

struct event_base *loop_base_new(void); /* for one thread alone */
struct loop *loop_new(void);            /* NULL without memory or descriptors */
void loop_free(struct loop *loop);      /* accepts NULL */
/* Runs turns until loop_stop. A turn handles every ready descriptor, then the agenda's chores. */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop); /* from the loop's own thread; it may be run again */

/* From any thread: has the loop's thread call `function`, in the order of posting. False without memory. */
MUST_CHECK bool loop_post(struct loop *loop, void (*function)(void *), void *argument);
/* The same, and waits until it has. Only the control thread waits for workers, never the reverse. */
void loop_call(struct loop *loop, void (*function)(void *), void *argument);
/* Makes the calls that are still posted to a loop which no longer runs. */
void loop_deliver_mail(struct loop *loop);
/* Runs `work` on a new thread, then `done` on the loop's. False if the thread could not start. */
MUST_CHECK bool loop_offload(struct loop *loop, void (*work)(void *), void (*done)(void *), void *argument);
