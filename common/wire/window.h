/* The receiver's side of one direction of a stream: how much credit the sender has. A window starts small,
 * grows by what the stream's consumer (a client or a backend) has lately taken, and shrinks when that falls.
 * So a consumer that stalls leaves little in our memory, and a fast one is not held back by a long link. */
#pragma once

#include "common/wire/buffer_total.h"
#include "common/wire/messages.h"

/* Zero it and call window_start. */
struct window {
    struct list grown; /* in its worker's list while it is larger than WINDOW_MIN */
    uint32_t size;
    uint32_t peak : 31; /* credit cannot be revoked once it is used, so this bounds what may arrive */
    bool adaptive : 1;
    int32_t owed;                     /* credit that is due to the sender; negative after shrinking */
    uint32_t drained, drained_before; /* in this period and the last */
    uint32_t period_start_ms;
};

struct windows { /* of one worker */
    struct list grown;
    struct buffer_total *total;
};

/* A peer of release 0.1.0 gets a fixed window of WINDOW, and any other starts at WINDOW_MIN. */
void window_start(struct window *window, struct windows *windows, const struct channel *channel);
/* Restarts an adaptive window at the size that it had in a predecessor. */
void window_resume(struct window *window, struct windows *windows, uint32_t size, uint32_t peak);
void window_stop(struct window *window, struct windows *windows); /* accepts one that is not started */

/* The consumer has been given `len` more bytes. True if it is time for window_update. */
bool window_count(struct window *window, size_t len);
/* Resizes the window, and sends or revokes credit. Call it for each of `grown` a few times a second too.
 * `backlog`: how much of what the consumer was given still waits for it, as in a socket's buffer. */
void window_update(struct window *window, struct windows *windows, struct channel *channel, uint64_t stream,
                   size_t backlog, uint64_t now_ms);

/* The sender's side: its credit after a message that gives or revokes some. */
static inline int32_t credit_add(int32_t credit, int64_t change) {
    return (int32_t)MAX(MIN(credit + change, (int64_t)WINDOW_MAX), -2 * (int64_t)WINDOW_MAX);
}
