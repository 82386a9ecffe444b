/* Reads files for a set of sites, and records each one so that a later change is noticed. */
#pragma once

#include <time.h>

#include "hagent/certs/bundle.h"
#include "hagent/certs/sites.h"
#include "hagent/certs/watch.h"

enum { SITE_FILE_MAX = 1024 * 1024, TRUST_FILE_MAX = 64 * 1024 * 1024 };

struct loader {
    struct arena *arena; /* the set's */
    struct watch *watch;
    struct arena scratch; /* for all that is needed only while loading */
    struct bundle_reader reader;
    bool config_unchanged;   /* only files have changed, so there is nobody to refuse: see loader_fail_at */
    const char *acme_folder; /* where the ACME client's deliveries are; NULL if there is none */
    bool fetches_staples;
    struct site_problem *problems;
    size_t problem_count;
    time_t now;
    struct error *error;
};

/* The caller frees `content`, even after a failure. */
bool loader_read(struct loader *loader, const char *path, size_t limit, struct buffer *content);
bool loader_read_bundle(struct loader *loader, const char *path, size_t limit, unsigned parts,
                        struct bundle *bundle);
/* Finding nothing is an error. */
bool loader_search(struct loader *loader, const char *pattern, enum search_kind kind, struct search *search);
/* Whether that is the cause of the error. */
bool loader_lacks_memory(const struct loader *loader);
/* Moves the error to the list of problems, so that loading can go on. False if memory has run out. */
bool loader_tolerate(struct loader *loader);
/* For an error in what a setting names. It fails a start or a reload, and returns false. But when only files
 * have changed it is tolerated, or else one bad file would stop all renewals. */
bool loader_fail_at(struct loader *loader, struct config_place place);
/* Sets the error, and returns false. */
bool loader_out_of_memory(const struct loader *loader);

/* 0 if the time is missing or malformed. */
time_t loader_time(const ASN1_TIME *time);
