#include "dagent/http1/serializer.h"

#define PUT_LITERAL(out, text) put_bytes(out, BYTES_LITERAL(text))

enum { OWN_TEXT_MAX = 192 }; /* all of a head that is not copied from the message */

void serializer_init(struct serializer *out) {
    out->count = 0;
    out->failed = false;
    out->head = out->tail = (struct buffer){ 0 };
}

void serializer_free(struct serializer *out) {
    buffer_free(&out->head);
    buffer_free(&out->tail);
}

static void serializer_add(struct serializer *out, struct bytes part) {
    out->parts[out->count++] = part;
}

/* A writer with room for the fields and `more`; one that has overrun if there is no memory. */
static struct writer section_begin(struct buffer *text, const struct fields *fields, size_t more) {
    size_t size = OWN_TEXT_MAX + more;
    for (size_t i = 0; i < fields->count; i++)
        size += fields->items[i].name.len + fields->items[i].value.len + sizeof ": \r\n";
    uint8_t *room = buffer_reserve(text, size);
    return room ? writer_of(room, size) : (struct writer){ .overrun = true };
}

static void section_end(struct serializer *out, struct writer *text) {
    PUT_LITERAL(text, "\r\n");
    out->failed = out->failed || text->overrun;
    serializer_add(out, bytes_of(text->at, text->len));
}

static inline void put_field(struct writer *text, struct bytes name, struct bytes value) {
    put_bytes(text, name);
    PUT_LITERAL(text, ": ");
    put_bytes(text, value);
    PUT_LITERAL(text, "\r\n");
}

static void put_fields(struct writer *text, const struct fields *fields) {
    struct writer local = *text; /* which can stay in registers */
    for (const struct field *field = fields->items; field < fields->items + fields->count; field++)
        if (field_is_end_to_end(field))
            put_field(&local, field->name, field->value);
    *text = local;
}

static void put_framing(struct writer *text, bool chunked, uint64_t length) {
    struct digits digits;
    if (chunked)
        PUT_LITERAL(text, "Transfer-Encoding: chunked\r\n");
    else if (length != LENGTH_UNSTATED)
        put_field(text, BYTES_LITERAL("Content-Length"), digits_format(&digits, length, 10));
}

static void put_upgrade(struct writer *text, struct bytes protocols) {
    if (protocols.len == 0)
        return;
    PUT_LITERAL(text, "Connection: Upgrade\r\n");
    put_field(text, BYTES_LITERAL("Upgrade"), protocols);
}

void serialize_request(struct serializer *out, const struct request *request) {
    struct writer text = section_begin(&out->head, request->fields,
                                       request->method.len + request->target.len + request->authority.len +
                                           request->upgrade.len);
    put_bytes(&text, request->method);
    PUT_LITERAL(&text, " ");
    put_bytes(&text, request->target);
    PUT_LITERAL(&text, " HTTP/1.1\r\n");
    put_field(&text, BYTES_LITERAL("Host"), request->authority);
    put_fields(&text, request->fields);
    put_framing(&text, request->framing == FRAMING_STREAM, request->length);
    put_upgrade(&text, request->upgrade);
    if (request->takes_trailers)
        PUT_LITERAL(&text, "Connection: TE\r\nTE: trailers\r\n");
    section_end(out, &text);
}

void serialize_response(struct serializer *out, const struct response *response, bool chunked,
                        enum persistence persistence) {
    struct writer text =
        section_begin(&out->head, response->fields, response->reason.len + response->upgrade.len);
    struct digits status;
    PUT_LITERAL(&text, "HTTP/1.1 ");
    put_bytes(&text, digits_format(&status, response->status, 10));
    PUT_LITERAL(&text, " ");
    put_bytes(&text, response->reason);
    PUT_LITERAL(&text, "\r\n");
    put_fields(&text, response->fields);
    put_framing(&text, chunked, response->length);
    if (response->status == 101 || response->status == 426) /* RFC 9110, 7.8 */
        put_upgrade(&text, response->upgrade);
    if (persistence == PERSIST_CLOSE)
        PUT_LITERAL(&text, "Connection: close\r\n");
    else if (persistence == PERSIST_KEEP_ALIVE)
        PUT_LITERAL(&text, "Connection: keep-alive\r\n");
    section_end(out, &text);
}

static void serialize_last_chunk(struct serializer *out, const struct fields *trailers) {
    if (!trailers) {
        serializer_add(out, BYTES_LITERAL("0\r\n\r\n"));
        return;
    }
    struct writer text = section_begin(&out->tail, trailers, 0);
    PUT_LITERAL(&text, "0\r\n");
    put_fields(&text, trailers);
    section_end(out, &text);
}

void serialize_body(struct serializer *out, const struct body *body, bool chunked) {
    if (chunked && body->len > 0) {
        serializer_add(out, digits_format(&out->chunk_size, body->len, 16));
        serializer_add(out, BYTES_LITERAL("\r\n"));
    }
    for (size_t i = 0; i < body->count; i++)
        serializer_add(out, body->views[i]);
    if (chunked && body->len > 0)
        serializer_add(out, BYTES_LITERAL("\r\n"));
    if (chunked && body->last)
        serialize_last_chunk(out, body->trailers);
}
