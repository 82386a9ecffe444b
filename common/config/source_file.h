/* A config's sources: the names and texts of its files, from which a later process of the same program reads
 * it again, whatever the files hold by then. */
#pragma once

#include "common/config/config.h"

struct bytes config_sources(const struct config *config);
const struct config *config_from_sources(struct bytes sources, struct error *error); /* NULL on failure */

struct source_file { /* borrows */
    const char *path;
    struct bytes text;
    unsigned depth; /* of includes */
};

MUST_CHECK bool source_file_put(struct buffer *sources, struct source_file file);
bool source_file_take(struct reader *sources, struct source_file *file, struct error *error);
