/* Whether another local user could put a folder of their own in the place of ours. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

struct path_owners { /* who may control the path, besides root and this process's user */
    const uid_t *users;
    size_t count;
    bool own_group; /* many systems give each user a group, and a umask of 002 */
};

/* True if no other user owns, or may write to, the folder, any folder above it or any link on the way. A
 * folder above it may be sticky instead, as /tmp is. */
bool path_is_private(const char *folder, const struct path_owners *owners, struct error *error);
