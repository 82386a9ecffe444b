/* One conversation with a CA or an OCSP responder. It blocks, so each runs on a thread of its own. */
#pragma once

#include <curl/curl.h>

#include "common/base/clock.h"
#include "common/config/arena.h"
#include "common/config/config.h"
#include "common/loop/loop.h"

struct jobs { /* all that are running */
    struct loop *loop;
    unsigned count;
    atomic_bool stopping; /* every job gives up at its next wait */
};

struct job { /* allocate it with calloc as the first member of its owner, and set the first group */
    void (*run)(struct job *job);    /* on the job's thread */
    void (*finish)(struct job *job); /* then on the loop's; afterwards the job is freed */

    struct jobs *jobs;
    const struct config *config;
    struct arena arena;
    CURL *curl;
    struct error error;
    bool error_is_temporary; /* trying again may succeed without anybody's help, and uses no rate limit */
    int64_t retry_after_ms;  /* the wait that came with the error, or 0 */
};

/* Takes the job. False if it could not start, and then `finish` is not called. */
bool job_start(struct jobs *jobs, struct job *job, const struct config *config);
/* False if the process is stopping. */
bool job_sleep(struct job *job, int64_t ms);
/* Marks the job's error as temporary. Returns false. */
bool job_fail_temporarily(struct job *job);
bool job_out_of_memory(struct job *job);

/* Schedules outlast a reboot, so they go by the wall clock. */
static inline int64_t wall_clock_ms(void) {
    return (int64_t)(clock_read_us(CLOCK_REALTIME) / 1000);
}
