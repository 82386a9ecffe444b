/* An agent's command line. */
#pragma once

#include "common/base/flags.h"
#include "common/base/role.h"
#include "common/net/address.h"

enum { WORKERS_MAX = 256 };

struct options {
    const char *config_path;
    char name[NODE_NAME_SIZE];
    struct endpoint bind, metrics;
    bool has_metrics, checks_listeners;
    uint16_t workers;
    pid_t reload_pid; /* if it is not 0, the rest is unset */
};

enum options_outcome { OPTIONS_RUN, OPTIONS_DONE, OPTIONS_BAD };

/* Prints the help and the version itself, which is OPTIONS_DONE. */
enum options_outcome options_parse(enum role role, char *const *words, struct options *options,
                                   struct error *error);
