#include "dagent/proxy/message.h"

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

/* CGI and its heirs turn all punctuation in a name into "_", so X_Real.IP reaches them as X-Real-IP does. */
static enum likeness name_compare(struct bytes name, const struct known_name *known) {
    if (known->is_prefix ? name.len < known->len : name.len != known->len)
        return UNLIKE;
    enum likeness likeness = SAME;
    for (size_t i = 0; i < known->len; i++) {
        if (char_lower(name.at[i]) == (uint8_t)known->text[i])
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

bool fields_add(struct fields *fields, struct bytes name, struct bytes value) {
    if (fields->count >= FIELDS_MAX)
        return false;
    fields->items[fields->count++] = (struct field){ name, value, field_kind_of(name) };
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
