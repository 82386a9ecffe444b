/* Process 1 of a container ends the container when it ends, so it can be neither the keeper nor the working
 * process. This makes it a minimal supervisor of the two. */
#pragma once

#include "common/base/error.h"

/* It returns true in a child, and false in process 1 if there can be none. Process 1 passes signals on to the
 * working process, whichever that is by then, and ends as that one does. */
bool container_init_start(struct error *error);
