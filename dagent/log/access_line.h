/* One line of the access log. Both formats have the same fields, and leave out those that are empty. */
#pragma once

#include <limits.h>

#include "dagent/log/access_log.h"

/* Long texts are cut to fit, so that lines from several processes never mix in a pipe. */
enum { ACCESS_LINE_MAX = PIPE_BUF };

struct access_moment {
    uint64_t wall_us, duration_us;
};

/* Needs room for ACCESS_LINE_MAX bytes. The line is printable ASCII, and ends with a newline. */
void access_line_put(struct writer *out, enum access_log_format format, const struct access_entry *entry,
                     struct access_moment moment);
