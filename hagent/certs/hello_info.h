/* What one client has sent in its handshake, kept so that a failure can be logged with it. */
#pragma once

#include <openssl/ssl.h>

#include "common/net/address.h"

enum { HELLO_NAME_KEPT = 255, HELLO_ALPN_KEPT = 96, HELLO_VERSIONS_KEPT = 8 };

struct hello_info {       /* zero it and set `local` */
    struct ip_port local; /* the address that the client connected to */
    uint8_t name[HELLO_NAME_KEPT], alpn[HELLO_ALPN_KEPT];
    uint16_t versions[HELLO_VERSIONS_KEPT];
    uint8_t name_len, alpn_len, version_count;
    bool has_hello;
    bool is_challenge; /* it is a CA's TLS-ALPN-01 check, which must not become a session */
    X509 *certificate; /* the client's, verified or not */
};

struct hello_text {
    char text[768];
};

/* The info must outlive the SSL. */
MUST_CHECK bool hello_info_attach(SSL *ssl, struct hello_info *info);
/* NULL if none is attached. */
struct hello_info *hello_info_of(const SSL *ssl);
void hello_info_free(struct hello_info *info);

/* For libssl's ClientHello callback, and for its verify callback. */
void hello_info_note_hello(SSL *ssl, struct bytes name);
void hello_info_note_certificate(const SSL *ssl, X509 *certificate);

/* Such as ` sni="a.test" versions=1.3,1.2 alpn="h2" subject="CN=bob"`; empty before a hello has been read. */
struct hello_text hello_info_format(const struct hello_info *info);
