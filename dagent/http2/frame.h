/* The frames and error codes of HTTP/2 (RFC 9113, 4, 6 and 7). */
#pragma once

#include "common/base/bytes.h"

#define CLIENT_PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

enum {
    H2_HEADER_LEN = 9,
    H2_PAYLOAD_MAX = 16 * 1024, /* we never announce more, and never send more */
    H2_PAYLOAD_LIMIT = 0xffffff,
    PING_LEN = 8,
    STREAM_ID_MAX = INT32_MAX,
    FLOW_WINDOW_INITIAL = 65535,
    FLOW_WINDOW_MAX = INT32_MAX,
};

enum frame_type {
    FRAME_DATA,
    FRAME_HEADERS,
    FRAME_PRIORITY,
    FRAME_RST_STREAM,
    FRAME_SETTINGS,
    FRAME_PUSH_PROMISE,
    FRAME_PING,
    FRAME_GOAWAY,
    FRAME_WINDOW_UPDATE,
    FRAME_CONTINUATION,
};

enum frame_flag {
    FLAG_END_STREAM = 0x01,
    FLAG_ACK = 0x01,
    FLAG_END_HEADERS = 0x04,
    FLAG_PADDED = 0x08,
    FLAG_PRIORITY = 0x20,
};

enum setting {
    SETTING_HEADER_TABLE_SIZE = 1,
    SETTING_ENABLE_PUSH,
    SETTING_MAX_CONCURRENT_STREAMS,
    SETTING_INITIAL_WINDOW_SIZE,
    SETTING_MAX_FRAME_SIZE,
    SETTING_MAX_HEADER_LIST_SIZE,
};

enum http2_error {
    H2_NO_ERROR,
    H2_PROTOCOL_ERROR,
    H2_INTERNAL_ERROR,
    H2_FLOW_CONTROL_ERROR,
    H2_SETTINGS_TIMEOUT,
    H2_STREAM_CLOSED,
    H2_FRAME_SIZE_ERROR,
    H2_REFUSED_STREAM,
    H2_CANCEL,
    H2_COMPRESSION_ERROR,
    H2_CONNECT_ERROR,
    H2_ENHANCE_YOUR_CALM,
    H2_INADEQUATE_SECURITY,
    H2_HTTP_1_1_REQUIRED,
};

/* Why a whole connection ends. connection.c has the error code, the counter and the text for each. */
enum http2_fault {
    H2_FAULT_NONE,
    H2_FAULT_NO_MEMORY,
    H2_FAULT_PREFACE,
    H2_FAULT_FRAME_SIZE,
    H2_FAULT_PADDING,
    H2_FAULT_FRAME_ORDER,
    H2_FAULT_STREAM_ID,
    H2_FAULT_STREAM_CLOSED,
    H2_FAULT_SETTING,
    H2_FAULT_PUSH,
    H2_FAULT_ZERO_INCREMENT,
    H2_FAULT_WINDOW,
    H2_FAULT_COMPRESSION,
    H2_FAULT_HEADER_TIMEOUT,
    H2_FAULT_HEADER_BLOCK,
    H2_FAULT_CONTINUATIONS,
    H2_FAULT_RESETS,
    H2_FAULT_CONTROL_FRAMES,
    H2_FAULT_UNSENT_FRAMES,
};

static inline void put_frame_header(struct writer *out, size_t len, enum frame_type type, unsigned flags,
                                    uint32_t stream_id) {
    put_u32(out, (uint32_t)len << 8 | type);
    put_u8(out, (uint8_t)flags);
    put_u32(out, stream_id);
}

/* A stream ID or a window increment, without the reserved bit. */
static inline uint32_t take_u31(struct reader *in) {
    return take_u32(in) & INT32_MAX;
}
