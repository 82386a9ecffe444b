#include "dagent/backend/transport.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include "common/base/metrics.h"
#include "common/net/socket.h"
#include "dagent/backend/tls_client.h"

#define BACKLOG_MAX (16 * MIB) /* a last resort: owners stop far below it */
enum { GATHERED_PARTS_MAX = 64, RECEIVED_RECORDS_MAX = 64 * 1024 };

DEFINE_LIMIT_COUNTER(backlog_refused, "backend_backlog")

static void reset_on_close(int fd, bool reset) {
    struct linger linger = { .l_onoff = reset };
    (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

static void transport_end(struct transport *transport, enum upstream_end end) {
    transport->ended = true;
    transport->buffered = false;
    transport->end = end;
}

void transport_break(struct transport *transport) {
    transport->write_failed = true;
    buffer_free(&transport->out);
    transport_end(transport, UPSTREAM_RESET);
}

bool transport_start(struct transport *transport, const struct pool *pool, const struct server *server,
                     struct bytes preface) {
    *transport = (struct transport){ .fd = socket_connect_sparingly(&server->address),
                                     .needs_h2 = pool->backend->protocol == BACKEND_HTTP2,
                                     .fin_is_clean = !pool->backend->require_close_notify };
    if (transport->fd < 0)
        return false;
    reset_on_close(transport->fd, true); /* or the kernel would turn a crash of ours into a clean end */
    socket_keepalive(transport->fd, pool->backend->tcp_keepalive);
    if (pool->tls)
        transport->ssl =
            tls_client_new(pool->tls, pool->backend, server->host, transport->fd, &transport->out);
    if ((transport->ssl || !pool->tls) && buffer_append(&transport->out, preface))
        return true;
    transport_close(transport, false);
    errno = ENOMEM;
    return false;
}

bool transport_adopt(struct transport *transport, int fd, struct buffer *backlog, struct bytes tls) {
    *transport = (struct transport){ .fd = fd, .out = *backlog };
    *backlog = (struct buffer){ 0 };
    if (tls.len > 0 && !(transport->records = tls_records_load(tls))) {
        transport_close(transport, false);
        return false;
    }
    transport->buffered = transport->records && tls_records_has_input(transport->records);
    return true;
}

void transport_move(struct transport *to, struct transport *from) {
    *to = *from;
    *from = (struct transport){ .fd = -1 };
    if (to->ssl)
        tls_client_set_output(to->ssl, &to->out);
}

/* How much a send took. A reset after the peer's FIN is EPIPE, and then what the peer sent is whole. */
static size_t transport_sent(struct transport *transport, ssize_t result) {
    if (result >= 0)
        return (size_t)result;
    if (!socket_should_retry(errno)) {
        transport->write_failed = true;
        transport->was_reset = errno != EPIPE;
    }
    return 0;
}

static ssize_t send_bytes(int fd, struct bytes data) {
    return send(fd, data.len > 0 ? data.at : (const uint8_t *)"", data.len, MSG_NOSIGNAL);
}

void transport_flush(struct transport *transport) {
    struct buffer *out = &transport->out;
    if (buffer_len(out) > 0 && !transport->write_failed && !transport->shut)
        buffer_consume(out, transport_sent(transport, send_bytes(transport->fd, buffer_bytes(out))));
    if (buffer_len(out) > BACKLOG_MAX) {
        metric_add(&backlog_refused, 1);
        transport_break(transport);
    }
    if (buffer_len(out) > 0 && !transport->write_failed && !transport->shut)
        return;
    buffer_free(out);
    if (transport->shutting && !transport->shut && !transport->write_failed) {
        (void)shutdown(transport->fd, SHUT_WR);
        transport->shut = true;
    }
}

static enum transport_progress transport_handshake(struct transport *transport, struct error *error) {
    ERR_clear_error();
    int result = SSL_do_handshake(transport->ssl);
    bool waiting = result != 1 && SSL_get_error(transport->ssl, result) == SSL_ERROR_WANT_READ;
    transport_flush(transport);
    if (waiting)
        return buffer_len(&transport->out) > 0 ? TRANSPORT_WANTS_WRITE : TRANSPORT_WANTS_READ;
    if (result != 1) {
        tls_client_explain(transport->ssl, error);
        return TRANSPORT_FAILED;
    }
    if (transport->needs_h2 && !tls_client_speaks_h2(transport->ssl)) { /* RFC 9113, 3.2 */
        error_set(error, "it did not choose h2 by ALPN; enable HTTP/2 there, or set protocol = http/1.1");
        return TRANSPORT_FAILED;
    }
    transport->records = tls_client_export(transport->ssl, transport->fin_is_clean);
    if (transport->records) {
        tls_client_free(transport->ssl);
        transport->ssl = NULL;
    }
    transport->buffered = transport->ssl && SSL_has_pending(transport->ssl);
    return TRANSPORT_READY;
}

enum transport_progress transport_establish(struct transport *transport, struct error *error) {
    if (transport->ssl && !SSL_in_before(transport->ssl))
        return transport_handshake(transport, error);
    /* Even an empty send tells how the connect stands, and on loopback that saves a turn of the loop. */
    ssize_t result = send_bytes(transport->fd, buffer_bytes(&transport->out));
    if (result < 0 && socket_should_retry(errno))
        return TRANSPORT_WANTS_WRITE;
    if (result < 0 && errno != ECONNRESET &&
        errno != EPIPE) { /* these two had connected, and may have spoken */
        error_set(error, "%s; check that it runs and can be reached", strerror(errno));
        return TRANSPORT_FAILED;
    }
    buffer_consume(&transport->out, transport_sent(transport, result));
    transport_flush(transport);
    return transport->ssl ? transport_handshake(transport, error) : TRANSPORT_READY;
}

static void transport_note_tls_end(struct transport *transport, int code) {
    bool eof =
        code == SSL_ERROR_SSL && ERR_GET_REASON(ERR_peek_error()) == SSL_R_UNEXPECTED_EOF_WHILE_READING;
    ERR_clear_error();
    if (code == SSL_ERROR_ZERO_RETURN && !(transport->fin_is_clean && transport->was_reset)) {
        transport_end(transport, UPSTREAM_CLOSED);
        return;
    }
    /* libssl seals nothing after a fatal error. */
    transport_break(transport);
    if (eof && !transport->was_reset)
        transport->end = UPSTREAM_TRUNCATED;
}

static size_t transport_read_libssl(struct transport *transport, uint8_t *into, size_t size) {
    size_t total = 0, len;
    /* What libssl holds is read without a turn of the loop, so a fast server may not keep topping it up. */
    SSL_set_read_ahead(transport->ssl, !transport->buffered);
    ERR_clear_error();
    do {
        if (!SSL_read_ex(transport->ssl, into + total, size - total, &len)) {
            int code = SSL_get_error(transport->ssl, 0);
            transport->buffered = false;
            if (code != SSL_ERROR_WANT_READ)
                transport_note_tls_end(transport, code);
            break;
        }
        total += len;
        transport->buffered = SSL_has_pending(transport->ssl);
    } while (transport->buffered && total < size);
    transport_flush(transport); /* reading may have produced an answer */
    return total;
}

/* 0 if there is nothing now, or ever. */
static size_t transport_receive(struct transport *transport, uint8_t *into, size_t size) {
    ssize_t len = recv(transport->fd, into, size, 0);
    if (len > 0)
        return (size_t)len;
    bool fin = len == 0 && !transport->was_reset;
    if (fin && (!transport->records || tls_records_may_end(transport->records))) {
        transport_end(transport, UPSTREAM_CLOSED);
    } else if (len == 0 || !socket_should_retry(errno)) {
        transport_break(transport);
        transport->end = fin ? UPSTREAM_TRUNCATED : UPSTREAM_RESET;
    }
    return 0;
}

/* It takes little more than the reader has room for, since what stays in the socket outlives a crash. */
static void transport_receive_records(struct transport *transport, size_t wanted) {
    struct buffer *received = tls_records_received(transport->records);
    size_t size = MIN(MAX(wanted, RECORD_MAX), RECEIVED_RECORDS_MAX - buffer_len(received));
    uint8_t *room = buffer_reserve(received, size);
    if (room)
        buffer_commit(received, transport_receive(transport, room, size));
    else
        transport_break(transport);
}

static size_t transport_read_records(struct transport *transport, uint8_t *into, size_t size) {
    struct tls_records *records = transport->records;
    if (!tls_records_has_input(records))
        transport_receive_records(transport, size);
    size_t backlog = buffer_len(&transport->out);
    size_t len = tls_records_read(records, into, size, &transport->out);
    if (buffer_len(&transport->out) > backlog) /* reading has produced an answer */
        transport_flush(transport);
    transport->buffered = !transport->ended && tls_records_has_input(records);
    if (tls_records_input(records) == TLS_RECORDS_CLOSED)
        transport_end(transport, UPSTREAM_CLOSED);
    else if (tls_records_input(records) == TLS_RECORDS_FAILED)
        transport_break(transport);
    return len;
}

size_t transport_read(struct transport *transport, uint8_t *into, size_t size) {
    if (transport->ended)
        return 0;
    if (transport->ssl)
        return transport_read_libssl(transport, into, size);
    return transport->records ? transport_read_records(transport, into, size)
                              : transport_receive(transport, into, size);
}

bool transport_is_quiet(const struct transport *transport) {
    uint8_t byte;
    return recv(transport->fd, &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN;
}

static bool seal(SSL *ssl, struct bytes plaintext) {
    size_t written;
    return plaintext.len == 0 || SSL_write_ex(ssl, plaintext.at, plaintext.len, &written);
}

/* Small parts share a record. */
static bool seal_parts(SSL *ssl, const struct bytes *parts, size_t part_count) {
    uint8_t room[RECORD_PLAINTEXT_MAX];
    struct writer joined = writer_of(room, sizeof room);
    ERR_clear_error();
    for (size_t i = 0; i < part_count; i++) {
        struct bytes fitting = bytes_first(parts[i], joined.size - joined.len);
        put_bytes(&joined, fitting);
        if (fitting.len == parts[i].len)
            continue;
        if (!seal(ssl, bytes_of(room, joined.len)) || !seal(ssl, bytes_after(parts[i], fitting.len)))
            return false;
        joined.len = 0;
    }
    return seal(ssl, bytes_of(room, joined.len));
}

static size_t transport_send_parts(struct transport *transport, const struct bytes *parts,
                                   size_t part_count) {
    if (part_count == 1)
        return transport_sent(transport, send_bytes(transport->fd, parts[0]));
    struct iovec vector[GATHERED_PARTS_MAX];
    struct msghdr message = { .msg_iov = vector, .msg_iovlen = MIN(part_count, GATHERED_PARTS_MAX) };
    for (size_t i = 0; i < message.msg_iovlen; i++)
        vector[i] = (struct iovec){ (void *)parts[i].at, parts[i].len };
    return transport_sent(transport, sendmsg(transport->fd, &message, MSG_NOSIGNAL));
}

static bool transport_write_plain(struct transport *transport, const struct bytes *parts, size_t part_count) {
    size_t sent = buffer_len(&transport->out) == 0 ? transport_send_parts(transport, parts, part_count) : 0;
    for (size_t i = 0; i < part_count && !transport->write_failed; i++) {
        if (!buffer_append(&transport->out, bytes_after(parts[i], sent)))
            return false;
        sent -= MIN(sent, parts[i].len);
    }
    return true;
}

void transport_write(struct transport *transport, const struct bytes *parts, size_t part_count) {
    if (transport->write_failed || transport->shutting || part_count == 0)
        return;
    bool was_idle = buffer_len(&transport->out) == 0;
    bool written = transport->records
                       ? tls_records_write(transport->records, parts, part_count, &transport->out)
                   : transport->ssl ? seal_parts(transport->ssl, parts, part_count)
                                    : transport_write_plain(transport, parts, part_count);
    if (!written)
        transport_break(transport);
    else if (((transport->records || transport->ssl) && was_idle) ||
             buffer_len(&transport->out) > BACKLOG_MAX)
        transport_flush(transport);
}

void transport_shut(struct transport *transport) {
    if (transport->shutting || transport->write_failed)
        return;
    transport->shutting = true;
    if ((transport->records && !tls_records_shut(transport->records, &transport->out)) ||
        (transport->ssl && SSL_shutdown(transport->ssl) < 0))
        transport_break(transport);
    transport_flush(transport);
}

void transport_close(struct transport *transport, bool clean) {
    tls_client_free(transport->ssl);
    tls_records_free(transport->records);
    buffer_free(&transport->out);
    if (transport->fd >= 0 && clean)
        reset_on_close(transport->fd, false);
    if (transport->fd >= 0)
        close(transport->fd);
    *transport = (struct transport){ .fd = -1 };
}
