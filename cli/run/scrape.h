/* Fetches one page from several agents at once, over their Unix sockets. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/role.h"
#include "common/loop/loop.h"
#include "common/net/address.h"

enum { SCRAPE_TARGETS_MAX = 160 };

struct scrape_target {
    char name[NODE_NAME_SIZE];
    struct address address;
};

struct scrape { /* zero it, and fill in the first group */
    struct loop *loop;
    const char *path;
    const struct scrape_target *targets;
    size_t count;
    void (*done)(struct scrape *); /* from the loop, once all have answered or the time is up */

    struct timer deadline; /* armed while it runs */
    struct deferred finish;
    size_t pending;
    struct fetch {
        struct scrape *scrape;
        struct event readable;
        int fd; /* -1 unless it is being read */
        struct buffer response;
    } fetches[SCRAPE_TARGETS_MAX];
};

/* Does nothing if it is running. */
void scrape_start(struct scrape *scrape);
/* Within `done`: the status of one target's response, or 0 if there is no whole one. */
int scrape_response(const struct scrape *scrape, size_t target, struct bytes *body);
