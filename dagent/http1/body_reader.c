#include "dagent/http1/body_reader.h"

#include "dagent/proxy/syntax.h"

struct body_reader body_reader_of(enum body_framing framing, uint64_t length, uint32_t trailers_limit,
                                  enum sender sender) {
    struct body_reader reader = { .trailers.limit = trailers_limit, .phase = BODY_DONE, .sender = sender };
    if (framing == FRAMING_STREAM) {
        reader.phase = CHUNK_SIZE;
    } else if (framing == FRAMING_CLOSE) {
        reader.phase = BODY_UNTIL_CLOSE;
        reader.left = UINT64_MAX;
    } else if (framing == FRAMING_LENGTH && length > 0) {
        reader.phase = BODY_COUNTED;
        reader.left = length;
    }
    return reader;
}

static enum parse_result read_content(struct body_reader *reader, struct bytes *in, struct body *body) {
    struct bytes content = bytes_first(*in, MIN(reader->left, in->len));
    body_add(body, content);
    *in = bytes_after(*in, content.len);
    reader->left -= content.len;
    if (reader->left > 0)
        return PARSE_NEED_MORE;
    reader->phase = reader->phase == CHUNK_DATA ? CHUNK_END : BODY_DONE;
    return PARSE_OK;
}

/* Extensions are checked for stray line ends and dropped; chunks are framed afresh on the next hop. Only a
 * server may end a line with a bare LF: no other proxy reads its bytes before we do. */
static enum parse_result read_chunk_size(struct body_reader *reader, struct bytes *in) {
    const uint8_t *end = in->len > 0 ? memchr(in->at, '\n', MIN(in->len, CHUNK_LINE_MAX)) : NULL;
    if (!end && in->len < CHUNK_LINE_MAX)
        return PARSE_NEED_MORE;
    if (!end)
        return PARSE_CHUNK_LINE_TOO_LONG;
    bool has_cr = end > in->at && end[-1] == '\r';
    if (!has_cr && reader->sender == FROM_CLIENT)
        return PARSE_BAD_CHUNK;
    struct bytes line = bytes_of(in->at, (size_t)(end - in->at) - has_cr);
    uint64_t size = 0;
    size_t digits = 0;
    for (; digits < line.len && char_hex_value(line.at[digits]) >= 0; digits++) {
        if (size > INT64_MAX / 16)
            return PARSE_BAD_CHUNK;
        size = size * 16 + (uint64_t)char_hex_value(line.at[digits]);
    }
    struct bytes extensions = blanks_trim(bytes_after(line, digits));
    if (digits == 0 || (extensions.len > 0 && extensions.at[0] != ';') || span_value(line) < line.len)
        return PARSE_BAD_CHUNK;
    *in = bytes_after(*in, line.len + has_cr + 1);
    reader->left = size;
    reader->phase = size > 0 ? CHUNK_DATA : CHUNK_TRAILERS;
    return PARSE_OK;
}

static enum parse_result read_chunk_end(struct body_reader *reader, struct bytes *in) {
    bool bare = reader->sender == FROM_SERVER && in->len > 0 && in->at[0] == '\n';
    struct bytes wanted = bare ? BYTES_LITERAL("\n") : BYTES_LITERAL("\r\n"),
                 end = bytes_first(*in, wanted.len);
    if (!bytes_equal(end, bytes_first(wanted, end.len)))
        return PARSE_BAD_CHUNK;
    if (end.len < wanted.len)
        return PARSE_NEED_MORE;
    *in = bytes_after(*in, end.len);
    reader->phase = CHUNK_SIZE;
    return PARSE_OK;
}

static enum parse_result read_trailers(struct body_reader *reader, struct bytes *in, struct fields *trailers,
                                       struct body *body) {
    enum parse_result result = trailers_parse(in, &reader->trailers, reader->sender, trailers);
    if (result == PARSE_OK) {
        reader->phase = BODY_DONE;
        body->trailers = trailers->count > 0 ? trailers : NULL;
    }
    return result;
}

enum parse_result body_read(struct body_reader *reader, struct bytes *in, struct fields *trailers,
                            struct body *body) {
    body_clear(body, false);
    enum parse_result result = PARSE_OK;
    while (result == PARSE_OK && reader->phase != BODY_DONE && body->count < BODY_VIEWS_MAX) {
        if (reader->phase == CHUNK_SIZE)
            result = read_chunk_size(reader, in);
        else if (reader->phase == CHUNK_END)
            result = read_chunk_end(reader, in);
        else if (reader->phase == CHUNK_TRAILERS)
            result = read_trailers(reader, in, trailers, body);
        else
            result = read_content(reader, in, body);
    }
    body->last = reader->phase == BODY_DONE;
    return result;
}
