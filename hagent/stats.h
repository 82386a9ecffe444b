/* The counts and timings of this process's handshakes. */
#pragma once

#include "common/base/util.h"

enum outcome {
    OUTCOME_OK,
    OUTCOME_FAILED,
    OUTCOME_ABANDONED, /* by the client, or by the GAgent */
    OUTCOME_REFUSED,   /* unanswered, so that another HAgent may take it */
    OUTCOME_COUNT,
};

struct tally {
    int64_t completed, resumed, failed, open, queued;
};

void tally_begin(void);
/* Once for each tally_begin. `version` is 0 if none was agreed. */
void tally_end(enum outcome outcome, uint16_t version);
void tally_completion(bool resumed, uint64_t duration_us);
void tally_queue(int change);
void tally_queue_delay(uint64_t delay_us);

struct tally tally_read(void);
