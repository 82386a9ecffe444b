/* What a DAgent keeps beside each config: the backends' error pages, and the counters of each section. */
#pragma once

#include "common/config/config.h"
#include "dagent/proxy/traffic.h"

/* Loads them and attaches them to the config, unless that is done. No worker may have the config yet. */
bool resources_load(const struct config *config, struct error *error);

/* The sections are the config's own, and may be NULL. */
struct bytes resources_error_page(const struct config *config, const struct config_backend *backend);
void resources_count(const struct config *config, const struct config_listener *listener,
                     const struct config_route *route, const struct config_backend *backend,
                     const struct traffic_sample *sample);
