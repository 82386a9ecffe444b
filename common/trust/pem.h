/* Prepares pasted PEM text (RFC 7468) for OpenSSL's reader. That reader silently skips a block that is
 * indented, joined to its neighbour or without its BEGIN line, and does not tell on which line a damaged one
 * starts. */
#pragma once

#include <openssl/bio.h>

#include "common/base/bytes.h"
#include "common/base/error.h"

struct pem_block {
    struct bytes label; /* such as CERTIFICATE; empty once the text is used up */
    struct bytes body;
    unsigned line;
};

struct pem_reader { /* start with normalised text, and zero `line` */
    struct bytes rest;
    unsigned line;
};

/* Skips whatever stands between blocks. After a failure, the block's line is still set. */
bool pem_next(struct pem_reader *reader, struct pem_block *block, struct error *error);
/* The block in the strict layout, in a BIO that wipes its memory when the caller frees it. NULL without
 * memory. */
BIO *pem_open(const struct pem_block *block);
