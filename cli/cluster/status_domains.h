/* The names that get their certificates by ACME, in `cssl status`. The HAgents report them. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Moves the agents' lists into one `domains` of the whole status, from an HAgent that hears from the ACME
 * client. */
void status_domains_merge(json_t *status);
void status_domains_print(const json_t *status, FILE *out);
