/* Runs the operator's program that writes the TXT record of a DNS-01 challenge (RFC 8555, 8.4). */
#pragma once

#include "cli/acme/job.h"

/* Runs `dns_hook ACTION _acme-challenge.NAME VALUE`, where ACTION is add or remove, and waits for its exit.
 */
bool dns_hook_run(struct job *job, const char *action, const char *name, const char *value,
                  struct error *error);
