/* Delivers a connection's last bytes after its owner has gone. Closing the socket at once would lose them: a
 * reset, or a byte that arrives after the close, makes the kernel drop whatever is not yet acknowledged. */
#pragma once

#include "dagent/backend/connection.h"

/* Frees the upstream, now or later. It ends with a FIN if `clean`, and otherwise with a reset. */
void lingering_close(struct upstream *upstream, bool clean);
