/* One thread's event loop: libevent for descriptors, a scheduler for timers, a queue of calls for other
 * threads. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>

#include "common/base/scheduler.h"

struct post_queue;

struct loop {
    struct event_base *base;
    struct scheduler scheduler;
    int ticker; /* a timerfd, which unlike a timeout need not be set up for each sleep */
    struct event tick;
    struct post_queue *queue;
    bool stopping;
};

struct event_base *loop_base_new(void); /* for one thread alone */
struct loop *loop_new(void);            /* NULL without memory or descriptors */
void loop_free(struct loop *loop);      /* accepts NULL */
/* Runs turns until loop_stop. A turn handles every ready descriptor, then the scheduler's deferred callbacks.
 */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop); /* from the loop's own thread; it may be run again */

/* From any thread: has the loop's thread call `function`, in the order of posting. False without memory. */
MUST_CHECK bool loop_post(struct loop *loop, void (*function)(void *), void *argument);
/* The same, and waits until it has. Only the control thread waits for workers, never the reverse. */
void loop_call(struct loop *loop, void (*function)(void *), void *argument);
/* Makes the calls that are still posted to a loop which no longer runs. */
void loop_run_posted(struct loop *loop);
/* Runs `work` on a new thread, then `done` on the loop's. False if the thread could not start. */
MUST_CHECK bool loop_offload(struct loop *loop, void (*work)(void *), void (*done)(void *), void *argument);
