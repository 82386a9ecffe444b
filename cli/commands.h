/* The commands of `cssl`. Each prints its results, and returns false with the cause if it fails. */
#pragma once

#include "cli/arguments.h"

typedef bool command_function(const struct arguments *arguments, struct error *error);

command_function run_command, acme_command, init_command, issue_command, status_command, drain_command,
    undrain_command, role_command, reload_command, rekey_command, revoke_command;
