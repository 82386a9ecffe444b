#include "common/link/upgrade_message.h"

#include <errno.h>
#include <unistd.h>

#include "common/net/socket.h"

enum { TIMEOUT_SECONDS = 5, PART_LENGTHS_LEN = 4 * UPGRADE_MESSAGE_PARTS };
#define PAYLOAD_MAX (2 * CHANNEL_QUEUE_MAX)

void upgrade_message_socket_prepare(int socket_fd) {
    struct timeval timeout = { .tv_sec = TIMEOUT_SECONDS };
    (void)setsockopt(socket_fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    (void)setsockopt(socket_fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
}

static bool send_all(int socket_fd, struct bytes rest, int fd) {
    while (rest.len > 0) {
        ssize_t sent = socket_send_with(socket_fd, rest, fd);
        if (sent < 0 && errno == EINTR)
            continue;
        if (sent <= 0)
            return false;
        rest = bytes_after(rest, (size_t)sent);
        fd = -1;
    }
    return true;
}

/* The payload is the length of each part, then the parts. */
bool upgrade_message_send(int socket_fd, uint8_t type, struct bytes fields, const struct bytes *parts,
                          int fd) {
    static const struct bytes none[UPGRADE_MESSAGE_PARTS];
    parts = parts ? parts : none;
    struct frame_header header = { .type = type, .fields_len = fields.len, .payload_len = PART_LENGTHS_LEN };
    for (size_t i = 0; i < UPGRADE_MESSAGE_PARTS; i++)
        header.payload_len += parts[i].len;
    uint8_t head[FRAME_HEADER_LEN + UPGRADE_MESSAGE_FIELDS_MAX + PART_LENGTHS_LEN];
    struct writer out = writer_of(head, sizeof head);
    frame_header_put(&out, header);
    put_bytes(&out, fields);
    for (size_t i = 0; i < UPGRADE_MESSAGE_PARTS; i++)
        put_u32(&out, (uint32_t)parts[i].len);
    bool ok = !out.overrun && send_all(socket_fd, bytes_of(head, out.len), fd);
    explicit_bzero(head, out.len);
    for (size_t i = 0; ok && i < UPGRADE_MESSAGE_PARTS; i++)
        ok = send_all(socket_fd, parts[i], -1);
    if (!ok) /* half an upgrade message must not be followed by another */
        shutdown(socket_fd, SHUT_WR);
    return ok;
}

static bool receive_all(int socket_fd, void *into, size_t len, int *fd) {
    for (size_t have = 0; have < len;) {
        uint8_t *room = (uint8_t *)into + have;
        ssize_t got = *fd < 0 ? socket_receive_with(socket_fd, room, len - have, fd)
                              : recv(socket_fd, room, len - have, 0);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return false;
        have += (size_t)got;
    }
    return true;
}

bool upgrade_message_receive(int socket_fd, struct upgrade_message *received) {
    upgrade_message_free(received);
    uint8_t head[FRAME_HEADER_LEN];
    received->storage.secret = true;
    if (!receive_all(socket_fd, head, sizeof head, &received->fd))
        return false;
    struct reader in = reader_of(bytes_of(head, sizeof head));
    struct frame_header header = frame_header_take(&in);
    size_t len = header.fields_len + header.payload_len;
    uint8_t *room = len <= PAYLOAD_MAX ? buffer_reserve(&received->storage, len) : NULL;
    if (!room || !receive_all(socket_fd, room, len, &received->fd))
        return false;
    in = reader_of(bytes_of(room, len));
    received->type = header.type;
    received->fields = take_bytes(&in, header.fields_len);
    struct reader lengths = reader_of(take_bytes(&in, PART_LENGTHS_LEN));
    for (size_t i = 0; i < UPGRADE_MESSAGE_PARTS; i++)
        received->parts[i] = take_bytes(&in, take_u32(&lengths));
    return !in.overrun;
}

void upgrade_message_free(struct upgrade_message *received) {
    if (received->fd >= 0)
        close(received->fd);
    buffer_free(&received->storage);
    *received = NO_UPGRADE_MESSAGE;
}
