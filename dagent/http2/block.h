/* HTTP/2's field blocks, and their strict translation to and from requests and responses (RFC 9113, 8). */
#pragma once

#include <nghttp2/nghttp2.h>

#include "common/base/buffer.h"
#include "dagent/proxy/syntax.h"
#include "dagent/proxy/validate.h"

struct block { /* owns its text; all zeroes is an empty one */
    struct buffer text;
    struct buffer cookies; /* joined (RFC 9113, 8.2.3) */
    size_t size;           /* as HTTP/1.1 would write it, also past the limit */
    bool overflowed;       /* it passed the limit, and is incomplete */
};

struct pairs { /* borrows; what nghttp2 takes. Declare it with LOCAL_PAIRS */
    size_t count;
    struct digits status, length;
    nghttp2_nv *items;
    struct buffer room;
    bool failed; /* for lack of memory */
};

static inline void pairs_free(struct pairs *pairs) {
    buffer_free(&pairs->room);
}

#define LOCAL_PAIRS(name) __attribute__((cleanup(pairs_free))) struct pairs name = { 0 }

/* False without memory. */
MUST_CHECK bool block_add(struct block *block, struct bytes name, struct bytes value, size_t limit);
MUST_CHECK bool block_add_pairs(struct block *block, const struct pairs *pairs);
void block_free(struct block *block); /* it may be used again */

/* The results are views of the block. The caller sets `fields`. `ended`: no body follows. */
enum parse_result block_read_request(const struct block *block, bool ended, struct request *request);
enum parse_result block_read_response(const struct block *block, bool answers_head,
                                      struct response *response);
enum parse_result block_read_trailers(const struct block *block, struct fields *trailers);

void pairs_of_request(struct pairs *pairs, const struct request *request, bool over_tls);
void pairs_of_response(struct pairs *pairs, const struct response *response);
void pairs_of_trailers(struct pairs *pairs, const struct fields *trailers);
/* For a block that block_add_pairs made. */
void pairs_of_block(struct pairs *pairs, const struct block *block);
