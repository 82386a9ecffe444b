/* The counts and timings of this process's handshakes. */
#pragma once

#include "common/base/util.h"

enum handshake_outcome {
    OUTCOME_OK,
    OUTCOME_FAILED,
    OUTCOME_ABANDONED, /* by the client, or by the GAgent */
    OUTCOME_REFUSED,   /* unanswered, so that another HAgent may take it */
    OUTCOME_COUNT,
};

struct handshake_stats {
    int64_t completed, resumed, failed, open, queued;
};

void handshake_stats_begin(void);
/* Once for each handshake_stats_begin. `version` is 0 if none was agreed. */
void handshake_stats_end(enum handshake_outcome outcome, uint16_t version);
void handshake_stats_completion(bool resumed, uint64_t duration_us);
void handshake_stats_queue(int change);
void handshake_stats_queue_delay(uint64_t delay_us);

struct handshake_stats handshake_stats_read(void);
