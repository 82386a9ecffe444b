/* Clocks for code that does I/O, and for measuring. Protocol logic takes its time from a scheduler instead.
 */
#pragma once

#include <stdint.h>
#include <time.h>

static inline uint64_t clock_read_us(clockid_t clock) {
    struct timespec now = { 0 };
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline uint64_t clock_monotonic_us(void) {
    return clock_read_us(CLOCK_MONOTONIC);
}

static inline uint64_t clock_monotonic_ms(void) {
    return clock_monotonic_us() / 1000;
}
