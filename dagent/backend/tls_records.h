/* TLS to a server once libssl has finished the handshake: our own record layer, as a client, with the bytes
 * that wait on either side of it. Unlike libssl's state, it can pass to another process. It knows no socket.
 */
#pragma once

#include "common/base/buffer.h"
#include "common/tls/record_layer.h"

struct tls_records;

enum tls_records_input {
    TLS_RECORDS_OPEN,
    TLS_RECORDS_CLOSED, /* by close_notify */
    TLS_RECORDS_FAILED, /* by a fatal alert, a record that is not valid, or a lack of memory */
};

/* `fin_is_clean`: the server may end without close_notify. NULL without memory, or if a value is absurd. */
struct tls_records *tls_records_new(const struct tls_secrets *secrets, const struct tls_cursor *cursor,
                                    bool fin_is_clean);
void tls_records_free(struct tls_records *records); /* accepts NULL */

/* Where the owner appends what the server has sent, whenever tls_records_has_input is false. */
struct buffer *tls_records_received(struct tls_records *records);
/* Whether tls_records_read could get further without more from the server. */
bool tls_records_has_input(const struct tls_records *records);
/* Yields up to `size` bytes of plaintext, and appends any alert in answer to `out`. */
size_t tls_records_read(struct tls_records *records, uint8_t *into, size_t size, struct buffer *out);
/* It is TLS_RECORDS_OPEN until all plaintext before the end has been read. */
enum tls_records_input tls_records_input(const struct tls_records *records);
/* Whether a FIN now would be a clean end. */
bool tls_records_may_end(const struct tls_records *records);

/* These append to `out`. After false, give up. The second seals close_notify, unless that has been done. */
MUST_CHECK bool tls_records_write(struct tls_records *records, const struct bytes *parts, size_t part_count,
                                  struct buffer *out);
MUST_CHECK bool tls_records_shut(struct tls_records *records, struct buffer *out);

/* Whether it holds any of the server's bytes. */
bool tls_records_holds_bytes(const struct tls_records *records);
/* Appends its whole state, keys included, in a form that neighbouring releases share. False after a failure,
 * amid a handshake message, or without memory. Only one copy may ever seal again. */
MUST_CHECK bool tls_records_save(const struct tls_records *records, struct buffer *saved);
/* NULL if `saved` is malformed, or without memory. */
struct tls_records *tls_records_load(struct bytes saved);
