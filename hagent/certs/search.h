/* Turns a file, a folder or a glob into a list of files, in an order that is the same on every machine. */
#pragma once

#include "common/base/error.h"
#include "common/config/arena.h"

enum search_kind { SEARCH_CERTIFICATES, SEARCH_KEYS };

struct search {
    const char **paths;
    size_t count;
    bool named; /* the pattern is the one file's own path, whether it exists or not */
};

/* A folder is searched with its direct subfolders, for files whose names end as those of their kind do. */
bool search_files(const char *pattern, enum search_kind kind, struct arena *arena, struct search *search,
                  struct error *error);
/* The endings, for a message. */
const char *search_endings(enum search_kind kind);
