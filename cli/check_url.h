/* `cssl check --url`: says which route and backend a request would get, and why. It sends nothing. */
#pragma once

#include "cli/arguments.h"
#include "common/config/config.h"

/* False if the flags or the config are bad. A request that would be refused is no failure. */
bool check_url_command(const struct arguments *arguments, struct error *error);
