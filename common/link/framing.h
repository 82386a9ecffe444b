/* How a link's frames become bytes on the wire, and back. It knows no socket. */
#pragma once

#include "common/tls/record_layer.h"
#include "common/wire/channel.h"

/* The numbers are on the wire. */
enum framing_kind {
    FRAMING_SEALED, /* the frames are the plaintext of TLS records */
    FRAMING_SPLIT,  /* a frame's header and fields fill one TLS record, and its payload follows unsealed */
    FRAMING_PLAIN,  /* the frames as they are, on a Unix socket */
    FRAMING_MIXED,  /* sealed, but a frame that is marked as bare ends its record, and its payload follows
                       unsealed */
};

struct framing {
    enum framing_kind kind;
    struct record_layer layer;
    struct buffer wire_in, opened, wire_out;
    size_t direct; /* so many bytes at the front of the channel's queue follow wire_out as they are */
    size_t taken_wire, taken_opened; /* by the frame that was last yielded */
    struct tls_fault fault;          /* why the input was bad */
};

void framing_free(struct framing *framing); /* wipes all that it held */

/* Makes the front of `queue` ready, unless some of it still is. Send both parts, then call framing_sent. */
MUST_CHECK bool framing_pack(struct framing *framing, struct buffer *queue, struct bytes parts[2]);
void framing_sent(struct framing *framing, struct buffer *queue, size_t len);

/* Where the next read goes; commit it to wire_in. NULL without memory. */
uint8_t *framing_room(struct framing *framing, size_t *len);

enum unpack_result { UNPACKED, UNPACK_NEED_MORE, UNPACK_CLOSED, UNPACK_ALERT, UNPACK_BAD };

/* Yields the next frame, which is valid until the next call. */
enum unpack_result framing_unpack(struct framing *framing, struct frame *frame);
