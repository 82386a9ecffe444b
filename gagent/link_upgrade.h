/* In an upgrade in place a worker's links pass whole to the successor, so that their peers and streams notice
 * nothing. */
#pragma once

#include "common/agent/agent.h"

/* A link's handle, by which flows name it, is the address of its channel. */
MUST_CHECK bool link_upgrade_pass(struct worker *worker, int socket_fd);
bool link_upgrade_wants(const struct upgrade_message *received);
MUST_CHECK bool link_upgrade_adopt(struct worker *worker, struct upgrade_message *received);
