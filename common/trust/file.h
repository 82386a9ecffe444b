/* Small files that are read whole, and written so that a crash leaves either the old one or the new. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

struct path {
    char text[PATH_MAX];
};

bool path_format(struct path *path, struct error *error, const char *format, ...) PRINTF_LIKE(3, 4);
/* Also true when that cannot be told, so that the caller's next step reports why. */
bool file_exists(const char *path);

/* Appends the file to `out`. If `out` is secret, a file that every user may read is refused. */
bool file_read(const char *path, size_t max, struct buffer *out, struct error *error);
/* Fails if the file exists. */
bool file_create(const char *path, struct bytes content, mode_t mode, struct error *error);
/* A file that exists keeps its owner and its group's rights, so that whoever read it still can. */
bool file_replace(const char *path, struct bytes content, mode_t mode, struct error *error);
/* Makes the missing parents too. A folder that exists is left as it is. */
bool folder_create(const char *path, mode_t mode, struct error *error);
/* A number that changes whenever the file does; 0 if it cannot be found. */
uint64_t file_stamp(const char *path);
