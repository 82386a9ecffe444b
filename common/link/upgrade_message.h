/* What an old process passes to its successor in an upgrade in place: frames over a blocking Unix socket,
 * each with at most one descriptor. As on links, numbers and fields stay, and unknown ones are skipped. */
#pragma once

#include "common/wire/codec.h"

/* clang-format off */
#define UPGRADE_MESSAGES(X) \
    X(upgrade_begin, UPGRADE_BEGIN, 128) \
    X(upgrade_step,  UPGRADE_STEP,  129) \
    X(upgrade_link,  UPGRADE_LINK,  130) \
    X(upgrade_flow,  UPGRADE_FLOW,  131) \
    X(upgrade_relay, UPGRADE_RELAY, 132) \
    X(upgrade_bulk,  UPGRADE_BULK,  140) \
    X(upgrade_ring,  UPGRADE_RING,  133) \
    X(upgrade_checkpoint, UPGRADE_CHECKPOINT, 134) \
    X(upgrade_plain, UPGRADE_PLAIN, 141) \
    X(upgrade_tls_relay, UPGRADE_TLS_RELAY, 142)

/* Descriptor: a socket for a link between the two. */
#define UPGRADE_BEGIN_FIELDS(X) \
    X(u64, old_instance) X(u64, new_instance) X(u64, owner_seed) X(u16, workers) X(u8, duty)
#define UPGRADE_STEP_FIELDS(X) X(u8, step)
/* Descriptor: the link's socket. Parts: unread, opened, sealed and queued bytes. */
#define UPGRADE_LINK_FIELDS(X) \
    X(u64, handle) X(blob, address) X(u16, link_index) X(u8, framing) X(u32, direct) X(flag, retired) \
    X(u16, suite) X(blob, client_secret) X(blob, server_secret) X(cursor, cursor) \
    X(u8, role) X(blob, name) X(u64, instance) X(u64, owner_id) X(u16, workers) X(u8, duty) \
    X(blob, certified_node) X(blob, serial) X(u64, issued) X(u64, issued_us) X(u64, expires) \
    X(optional_u32, features) X(optional_u32, issuer) X(optional_blob, binding) X(optional_u64, shown_us)
/* Behind its link. Descriptor: the shared memory. */
#define UPGRADE_RING_FIELDS(X) X(u64, written) X(u64, skipped_to)
/* After its main link. If that has a bulk link, `link` holds the fields of an upgrade_link, whose descriptor and
 * parts come with this. The rest are the members of struct bulk_state. */
#define UPGRADE_BULK_FIELDS(X) \
    X(blob, link) X(u64, bulk_of) X(flag, in_use) X(u64, marks_sent) X(u64, mark_heard) X(u64, batches_sent) \
    X(u64, batches_acknowledged) X(u64, batches_delivered) X(flag, batch_open)
/* Descriptor: the client's socket. Parts: partial record, kept records, output, replicas. `link` is the handle
 * of an upgrade_link, or 0. The rest are the members of a GAgent's struct flow. */
#define UPGRADE_FLOW_FIELDS(X) \
    X(u64, number) X(u64, link) X(blob, listener) X(u32, handshake_timeout) \
    X(u32, idle_timeout) X(u32, stream_timeout) \
    X(ip_port, client) X(ip_port, local) X(u8, phase) X(u8, input) X(u32, flags) X(u8, attach_kind) \
    X(session_id, id) X(u64, hagent) X(u32, epoch) X(cursor, cursor) X(u64, kept_from) X(u64, sent_until) \
    X(u64, seen_until) X(u32, kept_sent) X(u32, credit) X(u32, credit_owed) X(u64, successor) X(u64, silent_ms) \
    X(optional_flag, http2) X(optional_u8, cursor_state) X(optional_u8, failovers) X(optional_blob, signature) \
    X(optional_u32, window) X(optional_u32, window_peak) X(optional_u32, window_owed) X(optional_u64, last_batch) \
    X(optional_u64, received) X(optional_u32, attach_epoch) X(optional_u16, link_index)
/* After its flow, if that has more of a checkpoint than a signed cursor. Parts: base, state. */
#define UPGRADE_CHECKPOINT_FIELDS(X) X(u64, number)
/* Descriptor: the backend's socket. Parts: what is still to be sent to it. */
#define UPGRADE_RELAY_FIELDS(X) X(session_id, id) X(u8, flags) X(flag, shut)
/* The same for a TLS backend, with the state from tls_records_save as a second part. It has its own number, so
 * that a release which does not know it can never take it for a plain relay. */
#define UPGRADE_TLS_RELAY_FIELDS(X) UPGRADE_RELAY_FIELDS(X)
/* A connection to a `redirect_from` address. Descriptor: its socket. Parts: what has arrived of its request. */
#define UPGRADE_PLAIN_FIELDS(X) X(blob, listener) X(ip_port, client) X(flag, awaits_proxy_header)
/* clang-format on */

enum upgrade_step {
    STEP_READY,      /* new: my config and credentials are good */
    STEP_WORKER_END, /* old: that was all of one worker */
    STEP_TAKEN,      /* new: I have it all, and have touched none of it */
    STEP_COMMIT,     /* old: it is yours */
};

enum upgrade_message_type {
#define AS_TYPE(name, NAME, number) MSG_##NAME = (number),
    UPGRADE_MESSAGES(AS_TYPE)
#undef AS_TYPE
};

enum { UPGRADE_MESSAGE_PARTS = 4, UPGRADE_MESSAGE_FIELDS_MAX = 1024 };

struct upgrade_message {
    uint8_t type;
    int fd; /* or -1; whoever takes it sets this to -1 */
    struct bytes fields;
    struct bytes parts[UPGRADE_MESSAGE_PARTS];
    struct buffer storage;
};

#define NO_UPGRADE_MESSAGE ((struct upgrade_message){ .fd = -1 })

/* Sets the time limit of every later send and receive. */
void upgrade_message_socket_prepare(int socket_fd);
/* `parts` is NULL, or has UPGRADE_MESSAGE_PARTS members. The descriptor stays the sender's too. */
MUST_CHECK bool upgrade_message_send(int socket_fd, uint8_t type, struct bytes fields,
                                     const struct bytes *parts, int fd);
/* Frees what `received` held, which may be NO_UPGRADE_MESSAGE, and fills it. */
MUST_CHECK bool upgrade_message_receive(int socket_fd, struct upgrade_message *received);
void upgrade_message_free(struct upgrade_message *received);

/* clang-format off */
#define DEFINE_UPGRADE_MESSAGE(name, NAME, number)                                                                 \
    DEFINE_FIELDS(name, NAME)                                                                             \
    MUST_CHECK static inline bool msg_##name##_pass(int socket_fd, const struct msg_##name *message,      \
                                                    const struct bytes *parts, int fd) {                  \
        uint8_t fields[UPGRADE_MESSAGE_FIELDS_MAX];                                                                \
        struct writer out = writer_of(fields, sizeof fields);                                             \
        msg_##name##_encode(&out, message);                                                               \
        bool sent = !out.overrun && upgrade_message_send(socket_fd, number, bytes_of(fields, out.len), parts, fd); \
        explicit_bzero(fields, out.len);                                                                  \
        return sent;                                                                                      \
    }
/* clang-format on */
UPGRADE_MESSAGES(DEFINE_UPGRADE_MESSAGE)
