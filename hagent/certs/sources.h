/* Fills a listener's catalog from the files, folders and globs that it names. */
#pragma once

#include "hagent/certs/catalog.h"

/* Every certificate is tried on `probe`, so that none can fail first in a handshake. Where the loader
 * tolerates a file's failure, what `previous` (which may be NULL) had from that file goes on serving. Errors
 * name the config's file and line. */
bool sources_load(struct catalog *catalog, struct loader *loader, const struct config_listener *listener,
                  const struct catalog *previous, SSL *probe);
