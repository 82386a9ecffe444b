/* Windows, in both directions (RFC 9113, 5.2 and 6.9). */
#include "dagent/http2/internal.h"

enum {
    UNCONSUMED_MAX = 8 * 1024 * 1024, /* until so much waits in all, a stalled stream holds up no other */
    GROWN_WINDOW_MAX = 4 * 1024 * 1024,
};

/* Credit is renewed when half of it is used up. It is computed from the window alone, so nothing is owed to
 * the peer that a saved state would have to remember. */
static void renew_window(struct http2_connection *connection, uint32_t id, int32_t *window, uint32_t full,
                         uint32_t withheld) {
    int64_t increment = (int64_t)full - withheld - *window;
    if (increment < full / 2)
        return;
    http2_queue_number(connection, FRAME_WINDOW_UPDATE, id, (uint32_t)increment);
    *window += (int32_t)increment;
}

/* An upload that its backend keeps up with gets a larger window, since over a distance the window bounds its
 * speed. It grows slowly enough that a backend's socket buffers alone earn little. */
static uint32_t full_stream_window(const struct http2_connection *connection,
                                   const struct http2_stream *stream) {
    uint64_t earned = connection->is_server ? MIN(stream->content_consumed / 4, GROWN_WINDOW_MAX) : 0;
    return (uint32_t)MAX(connection->ours.stream_window, earned);
}

void http2_consume(struct http2_connection *connection, struct http2_stream *stream, size_t len) {
    len = MIN(len, stream->unconsumed);
    stream->unconsumed -= (uint32_t)len;
    connection->unconsumed -= len;
    stream->content_consumed += len;
    if (stream->open && stream->receiving != MESSAGE_ENDED) {
        uint32_t full = full_stream_window(connection, stream);
        connection->full_receive_window = MAX(connection->full_receive_window, full);
        renew_window(connection, stream->id, &stream->receive_window, full, stream->unconsumed);
    }
    if (!connection->is_server || connection->unconsumed <= UNCONSUMED_MAX)
        renew_window(connection, 0, &connection->receive_window, connection->full_receive_window, 0);
}

static bool grow_window(int32_t *window, int64_t increment) {
    int64_t grown = *window + increment;
    if (grown > FLOW_WINDOW_MAX || grown < -FLOW_WINDOW_MAX)
        return false;
    *window = (int32_t)grown;
    return true;
}

enum http2_fault http2_set_initial_window(struct http2_connection *connection, uint32_t window) {
    int64_t increment = (int64_t)window - connection->peers.stream_window;
    for (size_t i = 0; increment != 0 && i < connection->stream_count; i++) {
        if (!grow_window(&connection->streams[i]->send_window, increment))
            return H2_FAULT_WINDOW;
        http2_update_readiness(connection, connection->streams[i]);
    }
    connection->peers.stream_window = window;
    return H2_FAULT_NONE;
}

enum http2_fault http2_add_credit(struct http2_connection *connection, uint32_t id, uint32_t increment) {
    if (id == 0 && increment == 0)
        return H2_FAULT_ZERO_INCREMENT;
    if (id == 0)
        return grow_window(&connection->send_window, increment) ? H2_FAULT_NONE : H2_FAULT_WINDOW;
    struct http2_stream *stream = http2_find(connection, id);
    if (stream && increment == 0)
        http2_reject(connection, stream, H2_PROTOCOL_ERROR);
    else if (stream && !grow_window(&stream->send_window, increment))
        http2_reject(connection, stream, H2_FLOW_CONTROL_ERROR);
    else if (stream)
        http2_update_readiness(connection, stream);
    return H2_FAULT_NONE;
}
