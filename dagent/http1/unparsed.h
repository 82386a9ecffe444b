/* Lets a parser read fresh bytes where they lie, and keeps only what it leaves over. */
#pragma once

#include "common/base/buffer.h"

/* Makes `in`, which holds the fresh bytes, a view of all that is unparsed. False without memory. */
MUST_CHECK static inline bool unparsed_join(struct buffer *kept, struct bytes *in) {
    if (buffer_len(kept) == 0)
        return true;
    if (!buffer_append(kept, *in))
        return false;
    *in = buffer_bytes(kept);
    return true;
}

/* `rest` is the tail of what unparsed_join gave. False without memory. */
MUST_CHECK static inline bool unparsed_keep(struct buffer *kept, struct bytes rest) {
    if (buffer_len(kept) == 0)
        return buffer_append(kept, rest);
    buffer_consume(kept, buffer_len(kept) - rest.len);
    buffer_trim(kept);
    return true;
}
