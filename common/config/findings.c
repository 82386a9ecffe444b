#include "common/config/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

struct date_text findings_date(time_t when) {
    struct date_text out = { "?" };
    struct tm parts;
    if (gmtime_r(&when, &parts))
        strftime(out.text, sizeof out.text, "%Y-%m-%d", &parts);
    return out;
}

void findings_add(struct findings *findings, enum log_level level, const char *format, ...) {
    ++*(level == LEVEL_ERROR ? &findings->errors : &findings->warnings);
    fflush(stdout); /* keeps each complaint beside its subject when both streams go to one place */
    fputs(level == LEVEL_ERROR ? FINDINGS_ERROR : FINDINGS_WARNING, stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

/* What lives for days by design is not near its end for most of that time. */
void findings_check_dates(struct findings *findings, const char *what, const char *file, time_t starts,
                          time_t expires, const char *cure) {
    if (expires <= findings->now)
        findings_add(findings, LEVEL_ERROR, "%s: %s expired on %s; %s", file, what,
                     findings_date(expires).text, cure);
    else if (starts > findings->now)
        findings_add(findings, LEVEL_ERROR, "%s: %s is not valid until %s; check this machine's clock", file,
                     what, findings_date(starts).text);
    else if (expires - findings->now < MIN(FINDINGS_SOON, (expires - starts) / 3))
        findings_add(findings, LEVEL_WARNING, "%s: %s expires soon, on %s; %s", file, what,
                     findings_date(expires).text, cure);
}

void findings_check_secret(struct findings *findings, const char *path) {
    struct stat status;
    if (path && stat(path, &status) == 0 && status.st_mode & (S_IRWXO | S_IWGRP))
        findings_add(findings, LEVEL_WARNING, "%s is open to other users; run: chmod 600 %s", path, path);
}

void findings_print_endpoints(const struct config_endpoints *list) {
    for (size_t i = 0; i < list->count; i++)
        printf("%s%s", i > 0 ? ", " : "", endpoint_format(&list->items[i].endpoint).text);
    putchar('\n');
}
