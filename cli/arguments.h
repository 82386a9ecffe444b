/* The command line: one table of flags, from which each command takes some. */
#pragma once

#include "common/base/flags.h"

enum flag {
    FLAG_CONFIG,
    FLAG_LISTEN,
    FLAG_BACKEND,
    FLAG_CERT,
    FLAG_KEY,
    FLAG_DOMAIN,
    FLAG_ACCEPT_TERMS, /* this and the next three need --domain */
    FLAG_EMAIL,
    FLAG_ACME_DIRECTORY,
    FLAG_ACME_CA,
    FLAG_MODE,
    FLAG_HAGENTS,
    FLAG_DAGENTS,
    FLAG_WORKERS,
    FLAG_RUN_DIR,
    FLAG_STATE_DIR,
    FLAG_METRICS,
    FLAG_GAGENT_USER, /* these three are in the order of enum role */
    FLAG_HAGENT_USER,
    FLAG_DAGENT_USER,
    FLAG_RENEW,
    FLAG_DAYS,
    FLAG_URL,
    FLAG_HEADER,
    FLAG_FROM,
    FLAG_NAME,
    FLAG_JSON,
    FLAG_WATCH,
    FLAG_CHECK,
    FLAG_SHARED,
    FLAG_TIMEOUT,
    FLAG_FORCE,
    FLAG_SERVER,
    FLAG_HELP,
    FLAG_VERSION,
    FLAG_COUNT,
};

_Static_assert((int)FLAG_COUNT <= FLAGS_MAX, "a set of flags has 64 bits");

#define FLAG(name) (UINT64_C(1) << FLAG_##name)

/* `words` ends with NULL, and `allowed` is a set of FLAG(). Flags and operands may come in any order. */
bool arguments_parse(char *const *words, uint64_t allowed, struct arguments *arguments, struct error *error);
void arguments_print_flags(uint64_t allowed, FILE *out);
const char *arguments_flag_name(enum flag flag); /* without the dashes */
