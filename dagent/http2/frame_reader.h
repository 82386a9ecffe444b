/* Cuts a peer's bytes into frames. It joins a header block with its CONTINUATION frames, removes padding, and
 * passes the content of DATA frames on in pieces, without copying it. It knows nothing of streams. */
#pragma once

#include "common/base/buffer.h"
#include "dagent/http2/frame.h"

struct http2_frame {
    uint8_t type, flags;
    uint32_t stream_id;
    struct bytes payload; /* a whole header block, or the next piece of a DATA frame's content */
    /* Only for DATA. */
    bool first, last;             /* piece of this frame */
    uint32_t length, content_len; /* of the whole frame, with and without padding; only in its first piece */
};

struct frame_reader {      /* all zeroes is one that expects a frame */
    struct buffer partial; /* the start of a frame */
    struct buffer block;   /* the fragments of an unfinished header block */
    uint32_t stream_id;    /* of the unfinished block or DATA frame */
    uint32_t content_left;
    uint8_t flags, padding_left, preface_left, empty_continuations;
    bool in_block;
};

/* Takes the next frame off `in`. False if `in` is used up, or if it has set `fault`. The frame's payload
 * lasts until the next call. */
MUST_CHECK bool frame_reader_next(struct frame_reader *reader, struct bytes *in, size_t block_max,
                                  struct http2_frame *frame, enum http2_fault *fault);
/* Whether a header block has begun to arrive, and is not complete. */
bool frame_reader_in_block(const struct frame_reader *reader);
void frame_reader_free(struct frame_reader *reader);

void frame_reader_save(const struct frame_reader *reader, struct writer *out);
/* Into an unused reader. False if the input is not valid, or without memory. */
MUST_CHECK bool frame_reader_load(struct frame_reader *reader, struct reader *in);
