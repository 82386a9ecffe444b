/* How much a peer may do that costs work and brings none: a burst, a steady trickle, and what it has earned.
 */
#pragma once

#include "common/base/util.h"

struct token_bucket {
    uint64_t left, topped_up_ms;
    uint32_t burst, per_second;
};

static inline struct token_bucket token_bucket_of(uint32_t burst, uint32_t per_second, uint64_t now_ms) {
    return (struct token_bucket){
        .left = burst, .topped_up_ms = now_ms, .burst = burst, .per_second = per_second
    };
}

static inline void token_bucket_earn(struct token_bucket *token_bucket, uint32_t amount) {
    token_bucket->left += amount;
}

MUST_CHECK static inline bool token_bucket_spend(struct token_bucket *token_bucket, uint64_t now_ms) {
    if (token_bucket->left == 0) {
        uint64_t seconds = (now_ms - token_bucket->topped_up_ms) / 1000;
        token_bucket->left = MIN(seconds * token_bucket->per_second, token_bucket->burst);
        token_bucket->topped_up_ms += seconds * 1000;
    }
    if (token_bucket->left == 0)
        return false;
    token_bucket->left--;
    return true;
}
