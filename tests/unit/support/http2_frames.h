/* Writes HTTP/2 frames, sound or not, and turns those on one of the rig's tapes into lines of text. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "tests/unit/support/proxy_rig.h"

enum { END_STREAM = NGHTTP2_FLAG_END_STREAM, END_HEADERS = NGHTTP2_FLAG_END_HEADERS };

/* The result lasts until the next frame is made. */
static inline struct bytes frame(uint8_t type, uint8_t flags, uint32_t stream_id, struct bytes payload) {
    static uint8_t room[9 + 16384];
    struct writer out = writer_of(room, sizeof room);
    put_number(&out, payload.len, 3);
    put_u8(&out, type);
    put_u8(&out, flags);
    put_u32(&out, stream_id);
    put_bytes(&out, payload);
    RIG_REQUIRE(!out.overrun);
    return bytes_of(room, out.len);
}

/* For RST_STREAM and WINDOW_UPDATE. */
static inline struct bytes number_frame(uint8_t type, uint32_t stream_id, uint32_t number) {
    uint8_t payload[4];
    struct writer out = writer_of(payload, sizeof payload);
    put_u32(&out, number);
    return frame(type, 0, stream_id, bytes_of(payload, sizeof payload));
}

static inline void put_hpack_string(struct writer *out, struct bytes text) { /* RFC 7541, 5.1 and 5.2 */
    put_u8(out, (uint8_t)MIN(text.len, 127));
    if (text.len >= 127) {
        size_t rest = text.len - 127;
        for (; rest >= 128; rest /= 128)
            put_u8(out, (uint8_t)(rest % 128 + 128));
        put_u8(out, (uint8_t)rest);
    }
    put_bytes(out, text);
}

/* `fields` is "name=value|name=value|". */
static inline struct bytes headers_frame(uint32_t stream_id, uint8_t flags, const char *fields) {
    static uint8_t block[16384];
    struct writer out = writer_of(block, sizeof block);
    for (const char *end; (end = strchr(fields, '|')); fields = end + 1) {
        const char *value = strchr(fields, '=') + 1;
        put_u8(&out, 0);
        put_hpack_string(&out, bytes_of(fields, (size_t)(value - 1 - fields)));
        put_hpack_string(&out, bytes_of(value, (size_t)(end - value)));
    }
    return frame(NGHTTP2_HEADERS, flags | END_HEADERS, stream_id, bytes_of(block, out.len));
}

static inline void transcribe_block(FILE *out, nghttp2_hd_inflater *inflater, struct bytes block) {
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv pair;
        ssize_t used = nghttp2_hd_inflate_hd2(inflater, &pair, &flags, block.at, block.len, 1);
        RIG_REQUIRE(used >= 0);
        block = bytes_of(block.at + used, block.len - (size_t)used);
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            fprintf(out, "%s%s=%s|", pair.flags & NGHTTP2_NV_FLAG_NO_INDEX ? "!" : "", pair.name, pair.value);
    }
    nghttp2_hd_inflate_end_headers(inflater);
}

struct transcript {
    char text[1 << 17]; /* a line for each HEADERS, DATA, RST_STREAM, PING and GOAWAY */
    size_t content[8];  /* bytes of DATA, and ... */
    size_t credit[8];   /* ... of WINDOW_UPDATE, for the first streams */
};

static inline void transcribe_frame(struct transcript *transcript, FILE *out, nghttp2_hd_inflater *inflater,
                                    struct reader *in) {
    size_t len = take_number(in, 3);
    uint8_t type = take_u8(in);
    const char *end = take_u8(in) & END_STREAM ? " END" : "";
    uint32_t id = take_u32(in);
    struct bytes payload = take_bytes(in, len);
    struct reader numbers = reader_of(payload);
    uint32_t number = take_u32(&numbers);
    RIG_REQUIRE(!in->overrun);
    if (id < ARRAY_LEN(transcript->content)) {
        transcript->content[id] += type == NGHTTP2_DATA ? len : 0;
        transcript->credit[id] += type == NGHTTP2_WINDOW_UPDATE ? number : 0;
    }
    if (type == NGHTTP2_HEADERS) {
        fprintf(out, "HEADERS %u%s ", id, end);
        transcribe_block(out, inflater, payload);
        fputc('\n', out);
    } else if (type == NGHTTP2_DATA) {
        fprintf(out, "DATA %u%s %.*s\n", id, end, BYTES_PRINT(bytes_first(payload, 16)));
    } else if (type == NGHTTP2_RST_STREAM) {
        fprintf(out, "RST %u %s\n", id, nghttp2_http2_strerror(number));
    } else if (type == NGHTTP2_PING) {
        fprintf(out, "PING %.*s\n", BYTES_PRINT(payload));
    } else if (type == NGHTTP2_GOAWAY) {
        fprintf(out, "GOAWAY %u %s\n", number, nghttp2_http2_strerror(take_u32(&numbers)));
    }
}

/* Of the whole tape. The result lasts until the next call. */
static inline const struct transcript *transcribe(const struct tape *tape) {
    static struct transcript transcript;
    memset(&transcript, 0, sizeof transcript);
    FILE *out = fmemopen(transcript.text, sizeof transcript.text - 1, "w");
    nghttp2_hd_inflater *inflater = NULL;
    RIG_REQUIRE(out && nghttp2_hd_inflate_new(&inflater) == 0);
    struct reader in = reader_of(tape_bytes(tape));
    if (strncmp(tape->text, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN) == 0)
        take_bytes(&in, NGHTTP2_CLIENT_MAGIC_LEN);
    while (in.rest.len > 0)
        transcribe_frame(&transcript, out, inflater, &in);
    nghttp2_hd_inflate_del(inflater);
    fclose(out);
    return &transcript;
}

static inline void rig_client_greets(void) {
    rig_client_sends(BYTES_LITERAL(NGHTTP2_CLIENT_MAGIC), false);
    rig_client_sends(frame(NGHTTP2_SETTINGS, 0, 0, NO_PAYLOAD), false);
    rig_client_sends(frame(NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, NO_PAYLOAD), false);
}

static inline void rig_server_greets(struct upstream *server) {
    rig_server_sends(server, frame(NGHTTP2_SETTINGS, 0, 0, NO_PAYLOAD));
    rig_server_sends(server, frame(NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, NO_PAYLOAD));
}
