#include "dagent/http2/translate.h"

#include "dagent/proxy/syntax.h"

enum pseudo_field {
    PSEUDO_METHOD,
    PSEUDO_SCHEME,
    PSEUDO_AUTHORITY,
    PSEUDO_PATH,
    PSEUDO_STATUS,
    PSEUDO_COUNT
};

enum { REQUEST_PSEUDO_FIELDS = (1 << PSEUDO_STATUS) - 1, RESPONSE_PSEUDO_FIELDS = 1 << PSEUDO_STATUS };

struct pseudo_fields {
    unsigned allowed; /* a bit for each that may still come */
    struct header items[PSEUDO_COUNT];
};

static struct bytes pseudo_name(enum pseudo_field field) {
    const struct bytes names[] = { BYTES_LITERAL(":method"), BYTES_LITERAL(":scheme"),
                                   BYTES_LITERAL(":authority"), BYTES_LITERAL(":path"),
                                   BYTES_LITERAL(":status") };
    return names[field];
}

static enum parse_result accept_pseudo(struct pseudo_fields *pseudo, const struct header *header) { /* 8.3 */
    for (enum pseudo_field field = 0; field < PSEUDO_COUNT; field++) {
        if ((pseudo->allowed & 1U << field) && bytes_equal(header->name, pseudo_name(field))) {
            pseudo->allowed &= ~(1U << field);
            pseudo->items[field] = *header;
            return header->value.len > 0 ? PARSE_OK : PARSE_MALFORMED;
        }
    }
    return PARSE_MALFORMED;
}

static bool has_capital(struct bytes name) {
    for (size_t i = 0; i < name.len; i++)
        if (name.at[i] != char_lower(name.at[i]))
            return true;
    return false;
}

static bool is_connection_specific(const struct field *field) { /* RFC 9113, 8.2.2 */
    switch (field->kind) {
    case FIELD_CONNECTION:
    case FIELD_TRANSFER_ENCODING:
    case FIELD_UPGRADE:
        return true;
    case FIELD_TE:
        return !text_same(field->value, BYTES_LITERAL("trailers"));
    case FIELD_HOP:
        return bytes_equal(field->name, BYTES_LITERAL("keep-alive")) ||
               bytes_equal(field->name, BYTES_LITERAL("proxy-connection"));
    default:
        return false;
    }
}

static enum parse_result accept_regular(struct fields *fields, const struct header *header) { /* 8.2.1 */
    enum parse_result result = fields_accept(fields, header->name, header->value, header->never_indexed);
    if (result == PARSE_NO_MEMORY)
        return result;
    bool valid = result == PARSE_OK && !has_capital(header->name) &&
                 !is_connection_specific(&fields->items[fields->count - 1]);
    return valid ? PARSE_OK : PARSE_MALFORMED;
}

static enum parse_result read_list(const struct header_list *list, struct pseudo_fields *pseudo,
                                   struct fields *fields) {
    enum parse_result result = PARSE_OK;
    struct reader in = header_list_reader(list);
    for (struct header header; result == PARSE_OK && header_list_next(&in, &header);) {
        if (header_is_pseudo(&header))
            result = fields->count == 0 ? accept_pseudo(pseudo, &header) : PARSE_MALFORMED;
        else
            result = accept_regular(fields, &header);
    }
    return list->truncated ? PARSE_HEAD_TOO_LARGE : result;
}

/* HTTP/2 lets a client split its Cookie field, and HTTP/1.1 does not (RFC 9113, 8.2.3). False without memory.
 */
static bool join_cookies(struct fields *fields) {
    size_t count = 0, size = 0, kept = 0;
    for (const struct field *field = fields->items; field < fields->items + fields->count; field++) {
        count += field->kind == FIELD_COOKIE;
        size += field->kind == FIELD_COOKIE ? field->value.len + 2 : 0;
    }
    if (count < 2)
        return true;
    struct writer out = writer_of(fields_allocate(fields, size), size);
    struct field joined = { .name = BYTES_LITERAL("cookie"), .kind = FIELD_COOKIE };
    for (size_t i = 0; out.at && i < fields->count; i++) {
        const struct field *field = &fields->items[i];
        if (field->kind != FIELD_COOKIE) {
            fields->items[kept++] = *field;
            continue;
        }
        if (out.len > 0 && field->value.len > 0)
            put_bytes(&out, BYTES_LITERAL("; "));
        put_bytes(&out, field->value);
        joined.never_indexed = joined.never_indexed || field->never_indexed;
    }
    if (!out.at)
        return false;
    joined.value = bytes_of(out.at, out.len);
    fields->count = kept;
    return fields_push(fields, joined);
}

static bool scheme_valid(struct bytes scheme) { /* RFC 3986, 3.1 */
    for (size_t i = 0; i < scheme.len; i++) {
        uint8_t c = scheme.at[i];
        bool is_letter = char_is_alphanumeric(c) && !char_is_digit(c);
        if (!is_letter && (i == 0 || (!char_is_digit(c) && c != '+' && c != '-' && c != '.')))
            return false;
    }
    return scheme.len > 0;
}

enum parse_result request_from_headers(const struct header_list *list, bool ended, struct request *request) {
    struct pseudo_fields pseudo = { .allowed = REQUEST_PSEUDO_FIELDS };
    enum parse_result result = read_list(list, &pseudo, request->fields);
    *request = (struct request){ .version = HTTP_2,
                                 .method = pseudo.items[PSEUDO_METHOD].value,
                                 .target = pseudo.items[PSEUDO_PATH].value,
                                 .authority = pseudo.items[PSEUDO_AUTHORITY].value,
                                 .length = LENGTH_UNSTATED,
                                 .target_never_indexed = pseudo.items[PSEUDO_PATH].never_indexed,
                                 .authority_never_indexed = pseudo.items[PSEUDO_AUTHORITY].never_indexed,
                                 .fields = request->fields };
    if (result != PARSE_OK)
        return result;
    if (bytes_equal(request->method, BYTES_LITERAL("CONNECT")))
        return PARSE_UNSUPPORTED;
    if (request->method.len == 0 || request->target.len == 0 ||
        !scheme_valid(pseudo.items[PSEUDO_SCHEME].value))
        return PARSE_MALFORMED; /* RFC 9113, 8.3.1 */
    if (!join_cookies(request->fields))
        return PARSE_NO_MEMORY;
    result = request_validate(request, ended);
    return result == PARSE_BAD_LENGTH ? PARSE_MALFORMED : result; /* RFC 9113, 8.1.1 */
}

enum parse_result response_from_headers(const struct header_list *list, bool answers_head,
                                        struct response *response) {
    struct pseudo_fields pseudo = { .allowed = RESPONSE_PSEUDO_FIELDS };
    enum parse_result result = read_list(list, &pseudo, response->fields);
    struct bytes digits = pseudo.items[PSEUDO_STATUS].value;
    uint64_t status;
    if (result != PARSE_OK)
        return result;
    if (digits.len != 3 || !decimal_parse(digits, &status) || status < 100 || status == 101) /* 8.6 */
        return PARSE_BAD_STATUS;
    *response = (struct response){ .status = (unsigned)status, .fields = response->fields };
    return response_validate(response, HTTP_2, answers_head);
}

enum parse_result trailers_from_headers(const struct header_list *list, struct fields *trailers) {
    struct pseudo_fields pseudo = { 0 };
    enum parse_result result = read_list(list, &pseudo, trailers);
    fields_keep_plain(trailers);
    return result;
}

static bool add(struct header_list *list, struct bytes name, struct bytes value) {
    return header_list_add(list, (struct header){ name, value, false }, SIZE_MAX);
}

static bool add_fields(struct header_list *list, const struct fields *fields, uint64_t length) {
    for (size_t i = 0; i < fields->count; i++) {
        const struct field *field = &fields->items[i];
        if (!field_is_end_to_end(field))
            continue;
        if (!header_list_add(list, (struct header){ field->name, field->value, field->never_indexed },
                             SIZE_MAX))
            return false;
        uint8_t *name = list->text.data + list->text.end - field->value.len - field->name.len;
        for (size_t at = 0; at < field->name.len; at++)
            name[at] = char_lower(name[at]);
    }
    struct digits digits;
    return length == LENGTH_UNSTATED ||
           add(list, BYTES_LITERAL("content-length"), digits_format(&digits, length, 10));
}

bool request_to_headers(const struct request *request, bool over_tls, struct header_list *list) {
    struct header authority = { pseudo_name(PSEUDO_AUTHORITY), request->authority,
                                request->authority_never_indexed };
    struct header path = { pseudo_name(PSEUDO_PATH), request->target, request->target_never_indexed };
    return add(list, pseudo_name(PSEUDO_METHOD), request->method) &&
           add(list, pseudo_name(PSEUDO_SCHEME), bytes_of_text(over_tls ? "https" : "http")) &&
           header_list_add(list, authority, SIZE_MAX) && header_list_add(list, path, SIZE_MAX) &&
           add_fields(list, request->fields, request->length) &&
           (!request->takes_trailers || add(list, BYTES_LITERAL("te"), BYTES_LITERAL("trailers")));
}

bool response_to_headers(const struct response *response, struct header_list *list) {
    struct digits digits;
    return add(list, pseudo_name(PSEUDO_STATUS), digits_format(&digits, response->status, 10)) &&
           add_fields(list, response->fields, response->length);
}

bool trailers_to_headers(const struct fields *trailers, struct header_list *list) {
    return add_fields(list, trailers, LENGTH_UNSTATED);
}
