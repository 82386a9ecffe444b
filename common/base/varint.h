/* Numbers in groups of seven bits, lowest first, as in HPACK (RFC 7541, 5.1). Saved state uses them too,
 * because it is sent with every write and most of its numbers are small. */
#pragma once

#include "common/base/bytes.h"

enum { VARINT_MAX = 10 };

static inline void put_varint(struct writer *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        put_u8(out, (uint8_t)(value | 0x80));
    put_u8(out, (uint8_t)value);
}

/* A value above `max` counts as an overrun. */
static inline uint64_t take_varint(struct reader *in, uint64_t max) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 63; shift += 7) {
        uint8_t group = take_u8(in);
        value |= (uint64_t)(group & 0x7f) << shift;
        if (value > max)
            break;
        if (group < 0x80)
            return value;
    }
    in->overrun = true;
    return 0;
}

static inline void put_counted(struct writer *out, struct bytes view) {
    put_varint(out, view.len);
    put_bytes(out, view);
}

static inline struct bytes take_counted(struct reader *in, size_t max) {
    return take_bytes(in, take_varint(in, max));
}
