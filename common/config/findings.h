/* The warnings and errors of `cssl check`, each a line on stderr. */
#pragma once

#include <time.h>

#include "common/base/log.h"
#include "common/config/config.h"

#define FINDINGS_ERROR "error: "
#define FINDINGS_WARNING "warning: "

enum { FINDINGS_SOON = 30 * 86400 };

struct findings {
    time_t now;
    unsigned errors, warnings;
};

struct date_text {
    char text[32];
};

PRINTF_LIKE(3, 4) void findings_add(struct findings *findings, enum log_level level, const char *format, ...);
void findings_check_dates(struct findings *findings, const char *what, const char *file, time_t starts,
                          time_t expires, const char *cure);
/* Warns of a file that other users can reach. `path` may be NULL. */
void findings_check_secret(struct findings *findings, const char *path);

struct date_text findings_date(time_t when);
/* On stdout, and with the end of the line. */
void findings_print_endpoints(const struct config_endpoints *list);
