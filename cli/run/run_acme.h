/* The ACME client as a child of `cssl run`. */
#pragma once

#include "cli/run/supervisor.h"

/* Tells the children, through the environment, where to keep certificates if the config does not say. That is
 * never the run dir, since a CA limits how often one name may be ordered. */
void run_acme_choose_default_folder(void);
/* Makes the folders of the ACME client and the HAgents, and gives each to its user. */
bool run_acme_prepare_folders(const struct config *config, struct error *error);
/* Adds the child without starting it, unless the config needs none or there is one already. */
bool run_acme_add_child(struct supervisor *supervisor, const struct config *config, struct error *error);
/* Adds it once an HAgent has said that a reload has brought the need. */
void run_acme_follow_reloads(struct supervisor *supervisor, const char *config_path);
