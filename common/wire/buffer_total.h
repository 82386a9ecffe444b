/* max_buffered: one total for what all workers of a process hold for consumers that are slow. Past it, the
 * streams that have been stalled the longest are cut, in whichever worker they are. */
#pragma once

#include <stdatomic.h>

#include "common/base/list.h"

struct buffer_account;

struct buffer_total { /* zero it and set `max` */
    _Atomic uint64_t max, held;
    _Atomic uint64_t pinned;  /* held too, but not for a slow consumer, so cutting one would not free it */
    _Atomic uint64_t granted; /* credit beyond each window's minimum */
    struct buffer_account
        *accounts; /* all are opened before any worker runs, and closed after all have ended */
};

struct buffer_account { /* one worker's part */
    struct buffer_total *total;
    struct buffer_account *next;
    struct list holders;         /* the longest stalled first */
    _Atomic uint64_t stalled_ms; /* since when that one has been, or UINT64_MAX */
};

struct buffer_holder { /* one stream's part; all zeroes holds nothing */
    struct list node;
    uint64_t stalled_ms;
    size_t held;
};

void buffer_account_open(struct buffer_account *account, struct buffer_total *total);
void buffer_account_close(struct buffer_account *account);

/* Says how much the stream holds now. Holding less counts as progress. All threads agree on `now_ms`. */
void buffer_account_set(struct buffer_account *account, struct buffer_holder *holder, size_t held,
                        uint64_t now_ms);
/* The stream that this worker is to cut, or NULL. Ask after holding more, and a few times a second. */
struct buffer_holder *buffer_account_victim(const struct buffer_account *account, uint64_t now_ms);

/* How much windows may still grow. Half of the total is kept for windows of the minimum size. */
static inline uint64_t buffer_total_spare_credit(const struct buffer_total *total) {
    uint64_t share = total->max / 2, granted = total->granted;
    return share - MIN(share, granted);
}
