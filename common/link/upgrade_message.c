#include "common/link/upgrade_message.h"

#include <errno.h>
#include <unistd.h>

#include "common/net/socket.h"

enum { PATIENCE_SECONDS = 5, PART_LENGTHS_LEN = 4 * PARCEL_PARTS };
#define PAYLOAD_MAX (2 * CHANNEL_QUEUE_MAX)

void parcel_socket_prepare(int socket_fd) {
    struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
    (void)setsockopt(socket_fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    (void)setsockopt(socket_fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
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
bool parcel_send(int socket_fd, uint8_t type, struct bytes fields, const struct bytes *parts, int fd) {
    static const struct bytes none[PARCEL_PARTS];
    parts = parts ? parts : none;
    struct frame_header header = { .type = type, .fields_len = fields.len, .payload_len = PART_LENGTHS_LEN };
    for (size_t i = 0; i < PARCEL_PARTS; i++)
        header.payload_len += parts[i].len;
    uint8_t head[FRAME_HEADER_LEN + PARCEL_FIELDS_MAX + PART_LENGTHS_LEN];
    struct writer out = writer_of(head, sizeof head);
    frame_header_put(&out, header);
    put_bytes(&out, fields);
    for (size_t i = 0; i < PARCEL_PARTS; i++)
        put_u32(&out, (uint32_t)parts[i].len);
    bool ok = !out.overrun && send_all(socket_fd, bytes_of(head, out.len), fd);
    explicit_bzero(head, out.len);
    for (size_t i = 0; ok && i < PARCEL_PARTS; i++)
        ok = send_all(socket_fd, parts[i], -1);
    if (!ok) /* half a parcel must not be followed by another */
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

bool parcel_receive(int socket_fd, struct parcel *parcel) {
    parcel_free(parcel);
    uint8_t head[FRAME_HEADER_LEN];
    parcel->storage.secret = true;
    if (!receive_all(socket_fd, head, sizeof head, &parcel->fd))
        return false;
    struct reader in = reader_of(bytes_of(head, sizeof head));
    struct frame_header header = frame_header_take(&in);
    size_t len = header.fields_len + header.payload_len;
    uint8_t *room = len <= PAYLOAD_MAX ? buffer_reserve(&parcel->storage, len) : NULL;
    if (!room || !receive_all(socket_fd, room, len, &parcel->fd))
        return false;
    in = reader_of(bytes_of(room, len));
    parcel->type = header.type;
    parcel->fields = take_bytes(&in, header.fields_len);
    struct reader lengths = reader_of(take_bytes(&in, PART_LENGTHS_LEN));
    for (size_t i = 0; i < PARCEL_PARTS; i++)
        parcel->parts[i] = take_bytes(&in, take_u32(&lengths));
    return !in.overrun;
}

void parcel_free(struct parcel *parcel) {
    if (parcel->fd >= 0)
        close(parcel->fd);
    buffer_free(&parcel->storage);
    *parcel = NO_PARCEL;
}
