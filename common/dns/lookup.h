/* One look-up of a name by the C library: in /etc/hosts, then in DNS as /etc/resolv.conf says. */
#pragma once

#include "common/net/address.h"

enum { LOOKUP_ADDRESSES_MAX = 256 };

struct lookup_result {
    struct address *addresses; /* sorted; from malloc */
    size_t count;
    char canonical_name[256]; /* the full name that has them */
    const char *problem;      /* why there are none, or why some are only the previous ones; else NULL */
    bool failed;              /* a question got no usable answer */
};

struct lookup {
    struct endpoint endpoint;
    struct address nameserver; /* unset: the system's */
    struct lookup_result previous, result;
};

/* Sets `result`. It blocks, and changes the thread's resolver settings, so give it a thread of its own.
 * The previous addresses stay unless a name server says that they are gone. */
void lookup_run(struct lookup *lookup);
