#include "dagent/http2/block.h"

struct lengths { /* in front of each name and value */
    uint32_t name, value;
};

struct pseudo_fields {
    struct bytes method, path, authority, status;
};

static bool block_store(struct block *block, struct bytes name, struct bytes value) {
    struct lengths lengths = { (uint32_t)name.len, (uint32_t)value.len };
    size_t size = sizeof lengths + name.len + value.len;
    uint8_t *room = buffer_reserve(&block->text, size);
    if (!room)
        return false;
    memcpy(room, &lengths, sizeof lengths);
    bytes_copy(room + sizeof lengths, name);
    bytes_copy(room + sizeof lengths + name.len, value);
    buffer_commit(&block->text, size);
    return true;
}

static bool block_next(struct reader *in, struct bytes *name, struct bytes *value) {
    struct lengths lengths = { 0 };
    bytes_copy(&lengths, take_bytes(in, sizeof lengths));
    *name = take_bytes(in, lengths.name);
    *value = take_bytes(in, lengths.value);
    return !in->overrun;
}

bool block_add(struct block *block, struct bytes name, struct bytes value, size_t limit) {
    block->size += name.len + value.len + sizeof ": \r\n" - 1;
    block->overflowed = block->size > limit;
    if (block->overflowed)
        return true;
    if (!bytes_equal(name, BYTES_LITERAL("cookie")))
        return block_store(block, name, value);
    bool joins = buffer_len(&block->cookies) > 0 && value.len > 0;
    return (!joins || buffer_append(&block->cookies, BYTES_LITERAL("; "))) &&
           buffer_append(&block->cookies, value);
}

bool block_add_pairs(struct block *block, const struct pairs *pairs) {
    for (const nghttp2_nv *pair = pairs->items; pair < pairs->items + pairs->count; pair++)
        if (!block_store(block, bytes_of(pair->name, pair->namelen), bytes_of(pair->value, pair->valuelen)))
            return false;
    return !pairs->failed;
}

void block_free(struct block *block) {
    buffer_free(&block->text);
    buffer_free(&block->cookies);
    *block = (struct block){ 0 };
}

/* nghttp2 has seen to it that the pseudo-fields are the right ones, come first and come once. */
static enum parse_result block_read(const struct block *block, struct pseudo_fields *pseudo,
                                    struct fields *fields) {
    *pseudo = (struct pseudo_fields){ 0 };
    fields->count = 0;
    enum parse_result result = PARSE_OK;
    struct reader in = reader_of(buffer_bytes(&block->text));
    for (struct bytes name, value; result == PARSE_OK && block_next(&in, &name, &value);) {
        if (name.len == 0 || name.at[0] != ':')
            result = fields_accept(fields, name, value, false);
        else if (bytes_equal(name, BYTES_LITERAL(":method")))
            pseudo->method = value;
        else if (bytes_equal(name, BYTES_LITERAL(":path")))
            pseudo->path = value;
        else if (bytes_equal(name, BYTES_LITERAL(":authority")))
            pseudo->authority = value;
        else if (bytes_equal(name, BYTES_LITERAL(":status")))
            pseudo->status = value;
    }
    if (result == PARSE_OK && buffer_len(&block->cookies) > 0)
        result = fields_accept(fields, BYTES_LITERAL("cookie"), buffer_bytes(&block->cookies), false);
    return block->overflowed ? PARSE_HEAD_TOO_LARGE : result;
}

enum parse_result block_read_request(const struct block *block, bool ended, struct request *request) {
    struct pseudo_fields pseudo;
    struct fields *fields = request->fields;
    enum parse_result result = block_read(block, &pseudo, fields);
    *request = (struct request){ .version = HTTP_2,
                                 .method = pseudo.method,
                                 .target = pseudo.path,
                                 .authority = pseudo.authority,
                                 .length = LENGTH_UNSTATED,
                                 .fields = fields };
    return result == PARSE_OK ? request_validate(request, ended) : result;
}

enum parse_result block_read_response(const struct block *block, bool answers_head,
                                      struct response *response) {
    struct pseudo_fields pseudo;
    uint64_t status;
    enum parse_result result = block_read(block, &pseudo, response->fields);
    if (result != PARSE_OK)
        return result;
    if (!decimal_parse(pseudo.status, &status) || status > 999)
        return PARSE_BAD_STATUS;
    response->status = (unsigned)status;
    return response_validate(response, HTTP_2, answers_head);
}

enum parse_result block_read_trailers(const struct block *block, struct fields *trailers) {
    struct pseudo_fields pseudo;
    enum parse_result result = block_read(block, &pseudo, trailers);
    fields_keep_plain(trailers);
    return result;
}

/* nghttp2 copies both, and puts the name in lower case. */
static void pairs_add(struct pairs *pairs, struct bytes name, struct bytes value) {
    uint8_t *value_at = value.at ? (uint8_t *)value.at : (uint8_t *)name.at;
    nghttp2_nv pair = { (uint8_t *)name.at, value_at, name.len, value.len, NGHTTP2_NV_FLAG_NONE };
    pairs->failed = pairs->failed || !buffer_append(&pairs->room, bytes_of(&pair, sizeof pair));
    pairs->items = (void *)pairs->room.data;
    pairs->count += !pairs->failed;
}

static void pairs_add_fields(struct pairs *pairs, const struct fields *fields, uint64_t length) {
    for (const struct field *field = fields->items; field < fields->items + fields->count; field++)
        if (field_is_end_to_end(field))
            pairs_add(pairs, field->name, field->value);
    if (length != LENGTH_UNSTATED)
        pairs_add(pairs, BYTES_LITERAL("content-length"), digits_format(&pairs->length, length, 10));
}

void pairs_of_request(struct pairs *pairs, const struct request *request, bool over_tls) {
    pairs->count = 0;
    pairs_add(pairs, BYTES_LITERAL(":method"), request->method);
    pairs_add(pairs, BYTES_LITERAL(":scheme"), bytes_of_text(over_tls ? "https" : "http"));
    pairs_add(pairs, BYTES_LITERAL(":authority"), request->authority);
    pairs_add(pairs, BYTES_LITERAL(":path"), request->target);
    pairs_add_fields(pairs, request->fields, request->length);
    if (request->takes_trailers)
        pairs_add(pairs, BYTES_LITERAL("te"), BYTES_LITERAL("trailers"));
}

void pairs_of_response(struct pairs *pairs, const struct response *response) {
    pairs->count = 0;
    pairs_add(pairs, BYTES_LITERAL(":status"), digits_format(&pairs->status, response->status, 10));
    pairs_add_fields(pairs, response->fields, response->length);
}

void pairs_of_trailers(struct pairs *pairs, const struct fields *trailers) {
    pairs->count = 0;
    pairs_add_fields(pairs, trailers, LENGTH_UNSTATED);
}

void pairs_of_block(struct pairs *pairs, const struct block *block) {
    pairs->count = 0;
    struct reader in = reader_of(buffer_bytes(&block->text));
    for (struct bytes name, value; block_next(&in, &name, &value);)
        pairs_add(pairs, name, value);
}
