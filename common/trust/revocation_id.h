/* Names one certificate as a revocation list does, by issuer and serial number, in a fixed size. */
#pragma once

#include <openssl/x509.h>

#include "common/base/bytes.h"

struct revocation_id {
    uint8_t bytes[16];
};

/* From the two as a `session` message has them: in the form of RFC 2253, and in hexadecimal. */
MUST_CHECK bool revocation_id_of_text(struct bytes issuer, struct bytes serial, struct revocation_id *id);
MUST_CHECK bool revocation_id_of_serial(struct bytes issuer, const ASN1_INTEGER *serial,
                                        struct revocation_id *id);
/* Prints a name in that form. The text lives in the BIO, which the caller frees; NULL without memory. */
BIO *revocation_print_name(const X509_NAME *name, struct bytes *text);
