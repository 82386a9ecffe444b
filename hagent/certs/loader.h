/* Reads files for a set of sites, and records each one so that a later change is noticed. */
#pragma once

#include <time.h>

#include "hagent/certs/bundle.h"
#include "hagent/certs/watch.h"

enum { SITE_FILE_MAX = 1024 * 1024, TRUST_FILE_MAX = 64 * 1024 * 1024 };

struct loader {
    struct arena *arena; /* the set's */
    struct watch *watch;
    struct bundle_reader reader; /* its arena serves for all that is needed only while loading */
    time_t now;
    struct error *error;
};

/* The caller frees `content`, even after a failure. */
bool loader_read(struct loader *loader, const char *path, size_t limit, struct buffer *content);
bool loader_read_bundle(struct loader *loader, const char *path, size_t limit, unsigned parts,
                        struct bundle *bundle);
/* Finding nothing is an error. */
bool loader_search(struct loader *loader, const char *pattern, enum search_kind kind, struct search *search);
/* Sets the error, and returns false. */
bool loader_out_of_memory(const struct loader *loader);

/* 0 if the time is missing or malformed. */
time_t loader_time(const ASN1_TIME *time);
