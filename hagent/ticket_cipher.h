/* Seals and opens tickets with a handshake's ticket keys. hagent/aws_lc/ has a second implementation. Each
 * library has its own form of a session, so neither opens the other's tickets. */
#pragma once

#include <openssl/ssl.h>

/* The app data of each SSL must be its struct handshake. */
void ticket_cipher_install(SSL_CTX *context);
