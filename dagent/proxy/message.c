#include "dagent/proxy/message.h"

#include <stdlib.h>

#include "dagent/proxy/syntax.h"

struct known_name {
    const char *text;
    uint8_t len;
    uint8_t kind;
    bool is_prefix;
};

/* clang-format off */
#define NAME(text, kind) { text, sizeof(text) - 1, kind, false }
#define PREFIX(text, kind) { text, sizeof(text) - 1, kind, true }
#define NAMES(...) (const struct known_name[]){ __VA_ARGS__, { 0 } }

/* By first letter. The first match counts. */
static const struct known_name *const known_names['z' - 'a' + 1] = {
    ['c' - 'a'] = NAMES(NAME("content-length", FIELD_CONTENT_LENGTH), NAME("connection", FIELD_CONNECTION),
                        NAME("cookie", FIELD_COOKIE), NAME("client-ip", FIELD_FORWARDING),
                        PREFIX("client-cert", FIELD_IDENTITY)),
    ['e' - 'a'] = NAMES(NAME("expect", FIELD_EXPECT)),
    ['f' - 'a'] = NAMES(PREFIX("forwarded", FIELD_FORWARDING)),
    ['h' - 'a'] = NAMES(NAME("host", FIELD_HOST), NAME("http2-settings", FIELD_HOP)),
    ['k' - 'a'] = NAMES(NAME("keep-alive", FIELD_HOP)),
    ['p' - 'a'] = NAMES(NAME("proxy-connection", FIELD_HOP)),
    ['s' - 'a'] = NAMES(PREFIX("ssl-client-", FIELD_IDENTITY)),
    ['t' - 'a'] = NAMES(NAME("transfer-encoding", FIELD_TRANSFER_ENCODING), NAME("te", FIELD_TE),
                        NAME("true-client-ip", FIELD_FORWARDING)),
    ['u' - 'a'] = NAMES(NAME("upgrade", FIELD_UPGRADE)),
    ['x' - 'a'] = NAMES(NAME("x-forwarded-for", FIELD_FORWARDED_FOR),
                        NAME("x-forwarded-proto", FIELD_FORWARDED_PROTO),
                        PREFIX("x-forwarded", FIELD_FORWARDING), NAME("x-real-ip", FIELD_FORWARDING),
                        NAME("x-client-ip", FIELD_FORWARDING), NAME("x-cluster-client-ip", FIELD_FORWARDING),
                        PREFIX("x-ssl-", FIELD_IDENTITY), PREFIX("x-client-cert", FIELD_IDENTITY)),
};
/* clang-format on */

enum likeness { UNLIKE, LOOKALIKE, SAME };

/* CGI and its successors turn all punctuation in a name into "_", so X_Real.IP reaches them as X-Real-IP
 * does. */
static enum likeness name_compare(struct bytes name, const struct known_name *known) {
    if (known->is_prefix ? name.len < known->len : name.len != known->len)
        return UNLIKE;
    enum likeness likeness = SAME;
    for (size_t i = 0; i < known->len; i++) {
        if (name.at[i] == (uint8_t)known->text[i] || char_lower(name.at[i]) == (uint8_t)known->text[i])
            continue;
        if (known->text[i] != '-' || char_is_alphanumeric(name.at[i]))
            return UNLIKE;
        likeness = LOOKALIKE;
    }
    return likeness;
}

enum field_kind field_kind_of(struct bytes name) {
    size_t letter = name.len > 0 ? (size_t)char_lower(name.at[0]) - 'a' : SIZE_MAX;
    if (letter >= ARRAY_LEN(known_names) || !known_names[letter])
        return FIELD_PLAIN;
    for (const struct known_name *known = known_names[letter]; known->text; known++) {
        enum likeness likeness = name_compare(name, known);
        if (likeness != UNLIKE)
            return likeness == SAME ? known->kind : FIELD_HOP; /* a lookalike means nothing, and is dropped */
    }
    return FIELD_PLAIN;
}

bool field_valid(struct bytes name, struct bytes value) {
    return name.len > 0 && span_token(name) == name.len && span_value(value) == value.len;
}

struct fields_memory {
    struct fields_memory *next;
    _Alignas(struct field) uint8_t room[];
};

void fields_free(struct fields *fields) {
    for (struct fields_memory *memory = fields->memory, *next; memory; memory = next) {
        next = memory->next;
        free(memory);
    }
    *fields = (struct fields){ 0 };
}

void *fields_allocate(struct fields *fields, size_t size) {
    struct fields_memory *memory = malloc(sizeof *memory + size);
    if (!memory)
        return NULL;
    memory->next = fields->memory;
    fields->memory = memory;
    return memory->room;
}

static bool fields_grow(struct fields *fields) {
    size_t capacity = MAX(2 * fields->capacity, 8);
    struct field *items = fields_allocate(fields, capacity * sizeof *items);
    if (!items)
        return false;
    bytes_copy(items, bytes_of(fields->items, fields->count * sizeof *items));
    fields->items = items;
    fields->capacity = capacity;
    return true;
}

bool fields_push(struct fields *fields, struct field field) {
    if (fields->count == fields->capacity && !fields_grow(fields))
        return false;
    fields->items[fields->count++] = field;
    return true;
}

bool fields_add(struct fields *fields, struct bytes name, struct bytes value) {
    return fields_push(fields, (struct field){ name, value, field_kind_of(name), false });
}

bool fields_append(struct fields *fields, struct bytes name, struct bytes value) {
    struct field field = { name, blanks_trim(value), field_kind_of(name), false };
    return field_valid(name, value) && field_is_end_to_end(&field) && fields_push(fields, field);
}

bool fields_set(struct fields *fields, struct bytes name, struct bytes value) {
    fields_remove(fields, name);
    return fields_append(fields, name, value);
}

void fields_remove(struct fields *fields, struct bytes name) {
    size_t kept = 0;
    for (size_t i = 0; i < fields->count; i++)
        if (!text_same(fields->items[i].name, name))
            fields->items[kept++] = fields->items[i];
    fields->count = kept;
}

static struct bytes text_move(uint8_t **to, struct bytes text) {
    bytes_copy(*to, text);
    *to += text.len;
    return bytes_of(*to - text.len, text.len);
}

bool fields_copy(struct fields *copy, const struct fields *fields, struct bytes *const *texts,
                 size_t text_count) {
    size_t count = 0, len = 0;
    for (size_t i = 0; i < text_count; i++)
        len += texts[i]->len;
    for (size_t i = 0; i < fields->count; i++) {
        if (field_is_end_to_end(&fields->items[i])) {
            count++;
            len += fields->items[i].name.len + fields->items[i].value.len;
        }
    }
    if (!(copy->items = fields_allocate(copy, count * sizeof *copy->items + len)))
        return false;
    copy->capacity = count;
    uint8_t *text = (uint8_t *)(copy->items + count);
    for (size_t i = 0; i < text_count; i++)
        *texts[i] = text_move(&text, *texts[i]);
    for (size_t i = 0; i < fields->count; i++) {
        struct field field = fields->items[i];
        if (field_is_end_to_end(&field)) {
            field.name = text_move(&text, field.name);
            field.value = text_move(&text, field.value);
            copy->items[copy->count++] = field;
        }
    }
    return true;
}

struct bytes fields_find(const struct fields *fields, struct bytes name) {
    for (size_t i = 0; i < fields->count; i++)
        if (text_same(fields->items[i].name, name))
            return fields->items[i].value;
    return (struct bytes){ 0 };
}

void fields_keep_plain(struct fields *fields) {
    size_t kept = 0;
    for (size_t i = 0; i < fields->count; i++)
        if (fields->items[i].kind == FIELD_PLAIN)
            fields->items[kept++] = fields->items[i];
    fields->count = kept;
}

bool method_is_safe(struct bytes method) {
    return bytes_equal(method, BYTES_LITERAL("GET")) || method_is_head(method) ||
           bytes_equal(method, BYTES_LITERAL("OPTIONS")) || bytes_equal(method, BYTES_LITERAL("TRACE"));
}

const char *status_reason(unsigned status) {
    static const struct {
        unsigned status;
        const char *reason;
    } reasons[] = {
        { 200, "OK" },
        { 100, "Continue" },
        { 206, "Partial Content" },
        { 301, "Moved Permanently" },
        { 302, "Found" },
        { 303, "See Other" },
        { 307, "Temporary Redirect" },
        { 308, "Permanent Redirect" },
        { 400, "Bad Request" },
        { 403, "Forbidden" },
        { 404, "Not Found" },
        { 408, "Request Timeout" },
        { 413, "Content Too Large" },
        { 414, "URI Too Long" },
        { 421, "Misdirected Request" },
        { 429, "Too Many Requests" },
        { 431, "Request Header Fields Too Large" },
        { 501, "Not Implemented" },
        { 502, "Bad Gateway" },
        { 503, "Service Unavailable" },
        { 504, "Gateway Timeout" },
        { 505, "HTTP Version Not Supported" },
    };
    for (size_t i = 0; i < ARRAY_LEN(reasons); i++)
        if (reasons[i].status == status)
            return reasons[i].reason;
    return "";
}
