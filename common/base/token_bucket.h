/* A token bucket. It reads no clock, and all zeroes is a full one. */
#pragma once

#include "common/base/util.h"

struct token_rate {
    uint32_t per_second, burst;
};

struct token_bucket {
    uint64_t used; /* how far it is from full, in thousandths of a token */
    uint64_t refilled_ms;
};

static inline void token_bucket_refill(struct token_bucket *bucket, struct token_rate rate, uint64_t now_ms) {
    uint64_t elapsed_ms = MIN(now_ms - MIN(now_ms, bucket->refilled_ms), UINT32_MAX);
    bucket->used -= MIN(bucket->used, elapsed_ms * rate.per_second);
    bucket->refilled_ms = MAX(now_ms, bucket->refilled_ms);
}

/* Takes one token. False, and nothing is taken, if there is none. */
MUST_CHECK static inline bool token_bucket_take(struct token_bucket *bucket, struct token_rate rate,
                                                uint64_t now_ms) {
    token_bucket_refill(bucket, rate, now_ms);
    if (bucket->used + 1000 > (uint64_t)rate.burst * 1000)
        return false;
    bucket->used += 1000;
    return true;
}

/* Puts tokens back, as far as the bucket has room. */
static inline void token_bucket_give(struct token_bucket *bucket, uint32_t tokens) {
    bucket->used -= MIN(bucket->used, (uint64_t)tokens * 1000);
}
