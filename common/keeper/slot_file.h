/* The slots of a working process, in the keeper's memfd, and the descriptors that they name. */
#pragma once

#include "common/keeper/slots.h"

struct slot_file { /* it must not move while it is open */
    int fd;
    uint8_t *region;
    size_t size, size_max;
};

/* Maps the file, which then grows with the store. NULL without memory. */
struct slots *slot_file_open(struct slot_file *file, int fd);
/* Closes every descriptor above standard error but those of `own` and those that a saved slot names. A slot's
 * socket that is not saved has SO_LINGER set, and so is reset. False without memory. */
MUST_CHECK bool slot_file_close_unnamed(const struct slots *slots, const int *own, size_t own_count);
