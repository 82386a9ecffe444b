#include "common/config/variables.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/config/syntax.h"

bool variables_appear(struct bytes value) {
    return value.len > 0 && memmem(value.at, value.len, "${", 2);
}

/* `rest` follows a "${". Takes the name, any default and the "}". */
static bool take_variable(struct bytes *rest, struct bytes *value, struct error *error) {
    const uint8_t *close = rest->len > 0 ? memchr(rest->at, '}', rest->len) : NULL;
    struct bytes inside = bytes_first(*rest, close ? (size_t)(close - rest->at) : 0);
    *rest = bytes_after(*rest, inside.len + 1);
    size_t len = 0;
    while (len < inside.len && (isalnum(inside.at[len]) || inside.at[len] == '_'))
        len++;
    bool has_default = bytes_start_with(bytes_after(inside, len), ":-");
    char name[256];
    if (len == 0 || (len < inside.len && !has_default) ||
        !bytes_to_text(bytes_first(inside, len), name, sizeof name))
        return error_set(error,
                         "a variable is malformed; write ${NAME} or ${NAME:-DEFAULT}, or $${ for a plain ${");
    const char *text = getenv(name);
    if (!text && !has_default)
        return error_set(
            error, "the variable %s is not set; set it for every agent and for cssl, or write ${%s:-DEFAULT}",
            name, name);
    if (text && strpbrk(text, "\r\n"))
        return error_set(error, "the variable %s holds a line break; remove that", name);
    *value = has_default && (!text || !*text) ? bytes_after(inside, len + 2) : bytes_of_text(text);
    return true;
}

bool variables_expand(struct bytes value, struct buffer *out, struct error *error) {
    while (value.len > 0) {
        bool escaped = bytes_start_with(value, "$${"), variable = bytes_start_with(value, "${");
        struct bytes piece = escaped ? BYTES_LITERAL("${") : bytes_first(value, 1);
        value = bytes_after(value, escaped ? 3 : variable ? 2 : 1);
        if (variable && !take_variable(&value, &piece, error))
            return false;
        if (buffer_len(out) + piece.len > CONFIG_LINE_MAX)
            return error_set(error, "with its variables the value is over %d bytes; shorten them",
                             CONFIG_LINE_MAX);
        if (!buffer_append(out, piece))
            return error_set(error, "out of memory");
    }
    return true;
}
