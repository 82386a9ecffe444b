/* The error log: one line per event on standard error. Any thread may log, and never blocks on a full log. */
#pragma once

#include <inttypes.h>
#include <stdatomic.h>

#include "common/base/util.h"

enum log_level { LEVEL_ERROR, LEVEL_WARNING, LEVEL_INFO, LEVEL_DEBUG };

/* Starts a line about one client connection; all three agents know it by the same number. */
#define LOG_CONN "conn=%016" PRIx64 " "

struct log_site { /* each place that logs has a rate limit of its own */
    _Atomic uint64_t second;
    _Atomic uint32_t written, suppressed;
};

extern _Atomic enum log_level log_threshold;

/* `who` starts every line. Call it before any thread starts. */
void log_init(const char *who);
/* Bytes outside printable ASCII are escaped, so a client's text cannot forge a line. */
void log_write(struct log_site *site, enum log_level level, const char *format, ...) PRINTF_LIKE(3, 4);

#define LOG_AT(level, ...)                                                         \
    do {                                                                           \
        static struct log_site log_site_here;                                      \
        if ((level) <= atomic_load_explicit(&log_threshold, memory_order_relaxed)) \
            log_write(&log_site_here, level, __VA_ARGS__);                         \
    } while (0)

#define log_error(...) LOG_AT(LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) LOG_AT(LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) LOG_AT(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) LOG_AT(LEVEL_DEBUG, __VA_ARGS__)
