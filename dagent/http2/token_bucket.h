/* How much a peer may do that costs work and brings none: a burst, a steady trickle, and what it has earned.
 */
#pragma once

#include "common/base/util.h"

struct allowance {
    uint64_t left, topped_up_ms;
    uint32_t burst, per_second;
};

static inline struct allowance allowance_of(uint32_t burst, uint32_t per_second, uint64_t now_ms) {
    return (
        struct allowance){ .left = burst, .topped_up_ms = now_ms, .burst = burst, .per_second = per_second };
}

static inline void allowance_earn(struct allowance *allowance, uint32_t amount) {
    allowance->left += amount;
}

MUST_CHECK static inline bool allowance_spend(struct allowance *allowance, uint64_t now_ms) {
    if (allowance->left == 0) {
        uint64_t seconds = (now_ms - allowance->topped_up_ms) / 1000;
        allowance->left = MIN(seconds * allowance->per_second, allowance->burst);
        allowance->topped_up_ms += seconds * 1000;
    }
    if (allowance->left == 0)
        return false;
    allowance->left--;
    return true;
}
