/* Header compression (RFC 7541) by nghttp2, in a form that can be saved and that is small while idle. */
#pragma once

#include "dagent/http2/frame.h"
#include "dagent/http2/header_list.h"

enum {
    HPACK_TABLE_SIZE = 4096,
    /* One byte of a block can stand for thousands, so decoding stops at this multiple of the size limit. */
    HPACK_OVERRUN_FACTOR = 4,
};

struct hpack_decoder { /* all zeroes is a new one */
    struct nghttp2_hd_inflater *inflater;
    uint8_t *dictionary; /* while there is no inflater: a header block that rebuilds its table */
    size_t dictionary_len;
};

/* Appends a whole block's fields to the list, as far as `limit` allows. */
MUST_CHECK enum http2_fault hpack_decode(struct hpack_decoder *decoder, struct bytes block, size_t limit,
                                         struct header_list *list);
/* Frees the inflater until the next block, and keeps its table as a dictionary, which is much smaller. */
void hpack_decoder_shrink(struct hpack_decoder *decoder);
void hpack_decoder_free(struct hpack_decoder *decoder);

void hpack_decoder_save(const struct hpack_decoder *decoder, struct writer *out);
/* Into a new decoder. False if the input is not valid, or without memory. */
MUST_CHECK bool hpack_decoder_load(struct hpack_decoder *decoder, struct reader *in);

/* An encoder has no state to save. A new one refers only to entries that it has added itself, and those are
 * the newest in the peer's table, whatever else that table still holds. */
struct hpack_encoder {
    struct nghttp2_hd_deflater *deflater;
    uint32_t table_size; /* starts at HPACK_TABLE_SIZE, and never grows, so a new deflater can announce it */
};

/* Appends the block to `out`. The names must be in lower case. False without memory. */
MUST_CHECK bool hpack_encode(struct hpack_encoder *encoder, const struct header_list *list,
                             struct buffer *out);
/* For the peer's SETTINGS_HEADER_TABLE_SIZE. */
void hpack_encoder_limit(struct hpack_encoder *encoder, uint32_t table_size);
/* The encoder may be used again. */
void hpack_encoder_free(struct hpack_encoder *encoder);
