/* A TLS 1.3 client for handshake loads, which costs a fraction of what libssl does and so can saturate a
 * server. It checks the server's Finished and every record's tag, but neither chain nor signature. */
#include <errno.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "bench/load/light_crypto.h"
#include "bench/load/load.h"
#include "common/tls/record.h"

enum message { CLIENT_HELLO = 1, SERVER_HELLO = 2, NEW_SESSION_TICKET = 4, FINISHED = 20 };
enum extension {
    SERVER_NAME = 0,
    SUPPORTED_GROUPS = 10,
    SIGNATURE_ALGORITHMS = 13,
    ALPN = 16,
    PRE_SHARED_KEY = 41,
    SUPPORTED_VERSIONS = 43,
    PSK_KEY_EXCHANGE_MODES = 45,
    KEY_SHARE = 51,
};
enum { TLS_1_2 = 0x0303, AES_128_GCM_SHA256 = 0x1301, X25519 = 0x001d, MESSAGE_HEADER_LEN = 4 };

enum phase { AWAIT_SERVER_HELLO, AWAIT_FINISHED, ESTABLISHED };

struct ticket {
    struct secret psk;
    uint32_t age_add;
    size_t len;
    uint8_t at[1024];
};

struct light {
    enum phase phase;
    EVP_MD_CTX *transcript;
    struct secret schedule; /* the early secret, then the handshake secret, then the resumption secret */
    struct secret client_handshake, server_handshake;
    struct traffic_keys read_keys, write_keys;
    struct writer output;
    size_t input_len, input_used, messages_len;
    uint8_t output_room[2 * KIB], input[2 * RECORD_MAX], messages[RECORD_MAX];
};

static const struct secret zeroes;

/* Leaves room for a length of `width` bytes, which end_vector fills in. */
static size_t begin_vector(struct writer *out, size_t width) {
    put_number(out, 0, width);
    return out->len;
}

static void end_vector(struct writer *out, size_t start, size_t width, size_t still_to_come) {
    if (out->overrun)
        die("the light client has more to send than fits its buffer");
    struct writer length = writer_of(out->at + start - width, width);
    put_number(&length, out->len + still_to_come - start, width);
}

static void put_extension(struct writer *out, enum extension type, struct bytes head, struct bytes tail) {
    put_u16(out, type);
    put_u16(out, (uint16_t)(head.len + tail.len));
    put_bytes(out, head);
    put_bytes(out, tail);
}

/* The identities of a pre_shared_key extension. Its binders, which are still to come, end the hello. */
static void put_ticket(struct writer *out, const struct ticket *ticket, size_t binders_len) {
    put_u16(out, PRE_SHARED_KEY);
    size_t extension = begin_vector(out, 2), identities = begin_vector(out, 2);
    put_u16(out, (uint16_t)ticket->len);
    put_bytes(out, bytes_of(ticket->at, ticket->len));
    put_u32(out, ticket->age_add);
    end_vector(out, identities, 2, 0);
    end_vector(out, extension, 2, binders_len);
}

static void put_extensions(struct writer *out) {
    const struct bytes none = BYTES_LITERAL("");
    put_extension(out, SERVER_NAME, BYTES_LITERAL("\0\x0c\0\0\x09"), BYTES_LITERAL("localhost"));
    put_extension(out, SUPPORTED_GROUPS, BYTES_LITERAL("\0\2\0\x1d"), none);
    /* ecdsa_secp256r1_sha256, rsa_pss_rsae_sha256 and rsa_pkcs1_sha256 */
    put_extension(out, SIGNATURE_ALGORITHMS, BYTES_LITERAL("\0\6\4\3\x08\4\4\1"), none);
    put_extension(out, ALPN, BYTES_LITERAL("\0\x09"), http1.alpn);
    put_extension(out, SUPPORTED_VERSIONS, BYTES_LITERAL("\2\3\4"), none);
    put_extension(out, PSK_KEY_EXCHANGE_MODES, BYTES_LITERAL("\1\1"), none);
    put_extension(out, KEY_SHARE, BYTES_LITERAL("\0\x24\0\x1d\0\x20"), own_key_share());
}

static void put_hello(struct light *light, const struct ticket *ticket) {
    struct writer *out = &light->output;
    uint8_t random[2][32];
    if (RAND_bytes(random[0], sizeof random) != 1)
        die("there are no random bytes");
    put_u8(out, CONTENT_HANDSHAKE);
    put_u16(out, TLS_1_2);
    size_t record = begin_vector(out, 2), binders_len = ticket ? 3 + HASH_LEN : 0;
    put_u8(out, CLIENT_HELLO);
    size_t message = begin_vector(out, 3);
    put_u16(out, TLS_1_2);
    put_bytes(out, bytes_of(random[0], 32));
    put_u8(out, 32); /* a session ID, as browsers send for the sake of middleboxes */
    put_bytes(out, bytes_of(random[1], 32));
    put_u16(out, 2);
    put_u16(out, AES_128_GCM_SHA256);
    put_bytes(out, BYTES_LITERAL("\1\0")); /* no compression */
    size_t extensions = begin_vector(out, 2);
    put_extensions(out);
    if (ticket)
        put_ticket(out, ticket, binders_len);
    end_vector(out, extensions, 2, binders_len);
    end_vector(out, message, 3, binders_len);
    end_vector(out, record, 2, binders_len);
    transcript_add(light->transcript, bytes_of(out->at + record, out->len - record));

    light->schedule = hmac(zeroes, secret_bytes(ticket ? &ticket->psk : &zeroes));
    if (!ticket)
        return;
    struct secret binder =
        finished_mac(derive_secret(light->schedule, "res binder", NULL), light->transcript);
    size_t binders = out->len;
    put_u16(out, 1 + HASH_LEN);
    put_u8(out, HASH_LEN);
    put_bytes(out, secret_bytes(&binder));
    transcript_add(light->transcript, bytes_of(out->at + binders, out->len - binders));
}

static void put_sealed(struct light *light, enum content_type type, struct bytes content) {
    struct writer *out = &light->output;
    size_t start = out->len;
    put_u8(out, CONTENT_APPLICATION_DATA);
    put_u16(out, TLS_1_2);
    size_t body = begin_vector(out, 2);
    put_bytes(out, content);
    put_u8(out, type);
    put_bytes(out, bytes_first(secret_bytes(&zeroes), TAG_LEN));
    end_vector(out, body, 2, 0);
    record_crypt(&light->write_keys, true, out->at + start, out->len - start);
}

static void on_server_hello(struct connection *connection, struct reader *in) {
    struct light *light = connection->tls;
    struct bytes share = { 0 };
    bool resumed = false;
    take_bytes(in, 2 + 32);      /* version and random */
    take_bytes(in, take_u8(in)); /* session ID */
    uint16_t suite = take_u16(in);
    take_bytes(in, 1 + 2); /* compression, and the length of the extensions */
    while (in->rest.len > 0 && !in->overrun) {
        uint16_t type = take_u16(in);
        struct reader value = reader_of(take_bytes(in, take_u16(in)));
        resumed = resumed || type == PRE_SHARED_KEY;
        if (type == KEY_SHARE && take_u16(&value) == X25519)
            share = take_bytes(&value, take_u16(&value));
    }
    if (in->overrun || suite != AES_128_GCM_SHA256 || share.len != SHARE_LEN)
        die("a handshake had no X25519 key exchange, or another suite");
    connection_check_kind(connection, resumed);
    struct secret shared = shared_secret(share);
    light->schedule = hmac(derive_secret(light->schedule, "derived", NULL), secret_bytes(&shared));
    light->client_handshake = derive_secret(light->schedule, "c hs traffic", light->transcript);
    light->server_handshake = derive_secret(light->schedule, "s hs traffic", light->transcript);
    light->read_keys = traffic_keys_of(light->server_handshake);
    light->phase = AWAIT_FINISHED;
}

static void on_finished(struct light *light, struct bytes message) {
    struct secret expected = finished_mac(light->server_handshake, light->transcript);
    if (!bytes_equal(bytes_after(message, MESSAGE_HEADER_LEN), secret_bytes(&expected)))
        die("the server's Finished is wrong");
    transcript_add(light->transcript, message);
    struct secret master = hmac(derive_secret(light->schedule, "derived", NULL), secret_bytes(&zeroes));
    struct secret own_mac = finished_mac(light->client_handshake, light->transcript);
    uint8_t own[MESSAGE_HEADER_LEN + HASH_LEN] = { FINISHED, 0, 0, HASH_LEN };
    memcpy(own + MESSAGE_HEADER_LEN, own_mac.at, HASH_LEN);
    put_bytes(&light->output, BYTES_LITERAL("\x14\3\3\0\1\1")); /* change cipher spec */
    light->write_keys = traffic_keys_of(light->client_handshake);
    put_sealed(light, CONTENT_HANDSHAKE, bytes_of(own, sizeof own));

    light->write_keys = traffic_keys_of(derive_secret(master, "c ap traffic", light->transcript));
    light->read_keys = traffic_keys_of(derive_secret(master, "s ap traffic", light->transcript));
    transcript_add(light->transcript, bytes_of(own, sizeof own));
    light->schedule = derive_secret(master, "res master", light->transcript);
    light->phase = ESTABLISHED;
}

static void on_ticket(struct connection *connection, struct reader *in) {
    const struct light *light = connection->tls;
    connection->tickets++;
    if (workload.handshakes != HANDSHAKES_RESUMED)
        return;
    if (!connection->session)
        connection->session = allocate(1, sizeof(struct ticket));
    struct ticket *ticket = connection->session;
    take_u32(in); /* lifetime */
    ticket->age_add = take_u32(in);
    ticket->psk = expand_label(light->schedule, "resumption", take_bytes(in, take_u8(in)), HASH_LEN);
    struct bytes identity = take_bytes(in, take_u16(in));
    if (in->overrun || identity.len > sizeof ticket->at)
        die("a ticket is malformed, or too long for the light client");
    bytes_copy(ticket->at, identity);
    ticket->len = identity.len;
}

static void on_message(struct connection *connection, struct bytes message) {
    struct light *light = connection->tls;
    struct reader in = reader_of(message);
    uint8_t type = (uint8_t)(take_u32(&in) >> 24);
    if (light->phase == ESTABLISHED && type == NEW_SESSION_TICKET) {
        on_ticket(connection, &in);
    } else if (light->phase == AWAIT_FINISHED && type == FINISHED) {
        on_finished(light, message);
    } else if (light->phase == AWAIT_FINISHED) {
        transcript_add(light->transcript, message);
    } else if (light->phase == AWAIT_SERVER_HELLO && type == SERVER_HELLO) {
        transcript_add(light->transcript, message);
        on_server_hello(connection, &in);
    } else {
        die("the server sent handshake message %u out of turn", type);
    }
}

static void on_handshake_bytes(struct connection *connection, struct bytes content) {
    struct light *light = connection->tls;
    if (content.len > sizeof light->messages - light->messages_len)
        die("a handshake message is too long for the light client");
    bytes_copy(light->messages + light->messages_len, content);
    struct bytes rest = bytes_of(light->messages, light->messages_len + content.len);
    for (;;) {
        struct reader header = reader_of(rest);
        size_t len = MESSAGE_HEADER_LEN + (take_u32(&header) & 0xffffff);
        if (header.overrun || len > rest.len)
            break;
        on_message(connection, bytes_first(rest, len));
        rest = bytes_after(rest, len);
    }
    if (rest.len > 0)
        memmove(light->messages, rest.at, rest.len);
    light->messages_len = rest.len;
}

static enum io next_record(struct connection *connection, struct record *record) {
    struct light *light = connection->tls;
    for (;;) {
        struct bytes rest = bytes_of(light->input + light->input_used, light->input_len - light->input_used);
        enum record_framing framing = record_take(&rest, record);
        if (framing == RECORD_WHOLE) {
            light->input_used += record->whole.len;
            return IO_DONE;
        }
        if (framing != RECORD_PARTIAL)
            die("the server sent something that is no TLS record");
        memmove(light->input, rest.at, rest.len);
        light->input_used = 0;
        light->input_len = rest.len;
        ssize_t got = recv(connection->fd, light->input + rest.len, sizeof light->input - rest.len, 0);
        if (got <= 0)
            return got < 0 && errno == EAGAIN ? IO_WAIT : IO_FAILED;
        light->input_len += (size_t)got;
    }
}

/* Deals with one record. `data` is empty unless that had application data. */
static enum io light_read(struct connection *connection, struct bytes *data) {
    struct light *light = connection->tls;
    struct record record;
    enum io result = next_record(connection, &record);
    if (result != IO_DONE)
        return result;
    uint8_t *at = light->input + light->input_used - record.whole.len, type = record.type;
    size_t end = record.whole.len;
    if (type == CONTENT_APPLICATION_DATA) {
        record_crypt(&light->read_keys, false, at, end);
        end -= TAG_LEN;
        do
            type = at[--end];
        while (type == 0 && end > RECORD_HEADER_LEN);
    }
    struct bytes content = bytes_of(at + RECORD_HEADER_LEN, end - RECORD_HEADER_LEN);
    if (type == CONTENT_HANDSHAKE)
        on_handshake_bytes(connection, content);
    *data = bytes_first(content, type == CONTENT_APPLICATION_DATA ? content.len : 0);
    return type == CONTENT_ALERT ? IO_FAILED : IO_DONE;
}

/* So little goes out that the socket takes all of it, once it is connected. */
static enum io light_flush(struct connection *connection) {
    struct writer *out = &((struct light *)connection->tls)->output;
    ssize_t sent = out->len ? send(connection->fd, out->at, out->len, 0) : 0;
    if (sent != (ssize_t)out->len)
        return sent < 0 && errno == EAGAIN ? IO_WAIT : IO_FAILED;
    out->len = 0;
    return IO_DONE;
}

static enum io light_handshake(struct connection *connection) {
    const struct light *light = connection->tls;
    struct bytes none;
    enum io result = light_flush(connection);
    while (result == IO_DONE && light->phase != ESTABLISHED)
        result = light_read(connection, &none);
    return result == IO_DONE ? light_flush(connection) : result;
}

static enum io light_write(struct connection *connection, struct bytes data) {
    put_sealed(connection->tls, CONTENT_APPLICATION_DATA, data);
    return IO_DONE;
}

static void light_shutdown(struct connection *connection) {
    put_sealed(connection->tls, CONTENT_ALERT, BYTES_LITERAL("\1\0")); /* close_notify */
    light_flush(connection);
}

static void light_open(struct connection *connection) {
    light_crypto_init();
    struct light *light = malloc(sizeof *light); /* the buffers need no zeroes */
    if (!light)
        die("out of memory");
    memset(light, 0, offsetof(struct light, output_room));
    light->transcript = transcript_new();
    light->output = writer_of(light->output_room, sizeof light->output_room);
    connection->tls = light;
    put_hello(light, connection->session);
}

static void light_close(struct connection *connection) {
    struct light *light = connection->tls;
    EVP_MD_CTX_free(light->transcript);
    free(light);
}

const struct tls_client light_client = {
    .open = light_open,
    .handshake = light_handshake,
    .write = light_write,
    .flush = light_flush,
    .read = light_read,
    .shutdown = light_shutdown,
    .close = light_close,
};
