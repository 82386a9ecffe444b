/* Splits a Huffman string of HPACK into shorter ones, because nghttp2 decodes none over 64 KiB. */
#pragma once

#include "common/base/bytes.h"

struct huffman_splitter {
    struct bytes string;
    size_t bit; /* start at 0 */
};

/* Whether only padding is left (RFC 7541, 5.2). */
bool huffman_split_done(const struct huffman_splitter *splitter);
/* Copies as many whole codes as fit, pads them, and returns the length; 0 if the string ends within a code.
 */
size_t huffman_split(struct huffman_splitter *splitter, uint8_t *piece, size_t size);
