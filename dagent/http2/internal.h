/* Between the files that implement connection.h. */
#pragma once

#include "dagent/http2/connection.h"

enum {
    RESET_BURST = 500,
    RESETS_PER_SECOND = 30,
    CONTROL_FRAME_BURST = 1000,
    CONTROL_FRAMES_PER_SECOND = 100
};

static inline struct token_rate http2_reset_rate(const struct http2_connection *connection) {
    return (struct token_rate){ RESETS_PER_SECOND, MAX(RESET_BURST, 2 * connection->ours.max_streams) };
}

static inline struct token_rate http2_control_frame_rate(void) {
    return (struct token_rate){ CONTROL_FRAMES_PER_SECOND, CONTROL_FRAME_BURST };
}

/* Useful traffic brings control frames with it, so it raises the allowance for them. */
enum { FRAMES_PER_REQUEST = 16, FRAMES_PER_DATA = 4 };

static inline void http2_earn_frames(struct http2_connection *connection, uint32_t count) {
    connection->earned_frames = MIN(connection->earned_frames + count, (uint32_t)INT32_MAX);
}

static inline size_t http2_block_max(const struct http2_connection *connection) {
    return (size_t)HPACK_OVERRUN_FACTOR * connection->ours.max_header_size;
}

/* connection.c */
/* `id` must be above those of all open streams. False without memory. */
MUST_CHECK bool http2_add_stream(struct http2_connection *connection, struct http2_stream *stream,
                                 uint32_t id);
void http2_close_stream(struct http2_connection *connection, struct http2_stream *stream,
                        enum stream_closer closer, uint32_t error);
/* Closes the stream if both directions have ended. */
void http2_close_if_ended(struct http2_connection *connection, struct http2_stream *stream);

/* flow_control.c; for the peer's SETTINGS_INITIAL_WINDOW_SIZE and its WINDOW_UPDATE */
enum http2_fault http2_set_initial_window(struct http2_connection *connection, uint32_t window);
enum http2_fault http2_add_credit(struct http2_connection *connection, uint32_t id, uint32_t increment);

/* send.c */
void http2_queue_frame(struct http2_connection *connection, enum frame_type type, unsigned flags, uint32_t id,
                       struct bytes payload);
/* For RST_STREAM and WINDOW_UPDATE. */
void http2_queue_number(struct http2_connection *connection, enum frame_type type, uint32_t id,
                        uint32_t number);
/* Puts the stream on the ready list or takes it off, after its window or its pending content has changed. */
void http2_update_readiness(struct http2_connection *connection, struct http2_stream *stream);
