/* Remembers how files and searches looked when they were read, to tell later whether any has changed. */
#pragma once

#include <time.h>

#include "hagent/certs/search.h"

struct watch { /* all zeroes is empty */
    struct watched *items;
    size_t count;
    time_t until; /* 0 if no time is watched */
};

/* Call it before reading the file, so that no change is missed. The file need not exist. False without
 * memory. */
MUST_CHECK bool watch_file(struct watch *watch, struct arena *arena, const char *path);
/* `found` is empty if the search failed. */
MUST_CHECK bool watch_search(struct watch *watch, struct arena *arena, const char *pattern,
                             enum search_kind kind, const struct search *found);

/* Makes the arrival of a future time count as a change. */
void watch_time(struct watch *watch, time_t when, time_t now);

bool watch_changed(const struct watch *watch);
