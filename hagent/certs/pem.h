/* Finds the blocks in PEM text (RFC 7468), however it was pasted, indented, wrapped or joined. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

struct pem_block {
    struct bytes label; /* such as CERTIFICATE; empty once the text is used up */
    struct bytes body;
    struct bytes cipher; /* the DEK-Info of a key that is encrypted in the old way (RFC 1421, 4.6.1.3) */
    unsigned line;
};

struct pem_reader { /* start with normalised text, and zero `line` */
    struct bytes rest;
    unsigned line;
};

/* Skips whatever stands between blocks. After a failure, the block's line is still set. */
bool pem_next(struct pem_reader *reader, struct pem_block *block, struct error *error);
/* Appends the block's DER. */
bool pem_decode(const struct pem_block *block, struct buffer *der, struct error *error);
