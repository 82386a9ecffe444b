#include "dagent/proxy/syntax.h"

#include <endian.h>

/* clang-format off */
static const bool token_chars[256] = {
    ['!'] = 1, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1, 0, 1, 1, 0, /* ! # $ % & ' * + - . */
    ['0'] = 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    ['A'] = 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    ['^'] = 1, ['_'] = 1, ['`'] = 1, ['|'] = 1, ['~'] = 1,
    ['a'] = 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
};
/* clang-format on */

enum { DELETE = 0x7f };

int char_hex_value(uint8_t c) {
    c = char_lower(c);
    if (c >= 'a' && c <= 'f')
        return c - 'a' + 10;
    return char_is_digit(c) ? c - '0' : -1;
}

bool text_starts_with(struct bytes text, struct bytes prefix) {
    return text_same(bytes_first(text, prefix.len), prefix);
}

size_t span_token(struct bytes text) {
    size_t len = 0;
    while (len < text.len && token_chars[text.at[len]])
        len++;
    return len;
}

/* Goes eight bytes at a time, up to the first control character or to the last few bytes. */
static size_t skip_printable(struct bytes text) {
    const uint64_t ones = UINT64_MAX / 255;
    size_t len = 0;
    for (uint64_t word; len + sizeof word <= text.len; len += sizeof word) {
        memcpy(&word, text.at + len, sizeof word);
        word = le64toh(word);
        uint64_t deletes = word ^ ones * DELETE;
        uint64_t controls = (((word - ones * ' ') & ~word) | ((deletes - ones) & ~deletes)) & ones * 0x80;
        if (controls) /* a borrow may mark later bytes wrongly, but never an earlier one */
            return len + (size_t)__builtin_ctzll(controls) / 8;
    }
    return len;
}

size_t span_value(struct bytes text) {
    size_t len = skip_printable(text);
    while (len < text.len && text.at[len] != '\0' && (text.at[len] < '\n' || text.at[len] > '\r'))
        len++;
    return len;
}

bool text_has_control(struct bytes text) {
    for (size_t i = skip_printable(text); i < text.len; i++)
        if (text.at[i] < ' ' ? text.at[i] != '\t' : text.at[i] == DELETE)
            return true;
    return false;
}

/* Bytes above ASCII pass, because real clients send them unescaped. A fragment is never sent. */
size_t span_target(struct bytes text) {
    size_t len = 0;
    while (len < text.len && text.at[len] > ' ' && text.at[len] != DELETE && text.at[len] != '#')
        len++;
    return len;
}

bool members_next(struct bytes *list, struct bytes *member) {
    while (list->len > 0) {
        const uint8_t *comma = memchr(list->at, ',', list->len);
        size_t len = comma ? (size_t)(comma - list->at) : list->len;
        *member = blanks_trim(bytes_first(*list, len));
        *list = bytes_after(*list, len + 1);
        if (member->len > 0)
            return true;
    }
    return false;
}

bool members_include(struct bytes list, struct bytes member) {
    for (struct bytes next; members_next(&list, &next);)
        if (text_same(next, member))
            return true;
    return false;
}

bool decimal_parse(struct bytes text, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (!char_is_digit(text.at[i]) || *value >= INT64_MAX / 10)
            return false;
        *value = *value * 10 + (text.at[i] - '0');
    }
    return text.len > 0;
}

static size_t span_ipv6_literal(struct bytes text) {
    size_t len = 1;
    while (len < text.len &&
           (char_hex_value(text.at[len]) >= 0 || text.at[len] == ':' || text.at[len] == '.'))
        len++;
    return len > 2 && len < text.len && text.at[len] == ']' ? len + 1 : 0;
}

/* Narrower than RFC 3986: a backend might read an escape or an empty label as a name that routing did not. */
static size_t span_host_name(struct bytes text) {
    size_t len = 0;
    for (; len < text.len; len++) {
        uint8_t c = text.at[len];
        bool ends_label = c == '.' && len > 0 && text.at[len - 1] != '.';
        if (!char_is_alphanumeric(c) && !ends_label && c != '-' && c != '_' && c != '~')
            break;
    }
    return len;
}

struct bytes authority_host(struct bytes authority) {
    bool literal = authority.len > 0 && authority.at[0] == '[';
    size_t len = literal ? span_ipv6_literal(authority) : span_host_name(authority);
    for (size_t i = len; i < authority.len; i++)
        if (i == len ? authority.at[i] != ':' : !char_is_digit(authority.at[i]))
            return (struct bytes){ 0 };
    return bytes_first(authority, len);
}

bool target_valid(struct bytes method, struct bytes target) {
    if (bytes_equal(target, BYTES_LITERAL("*")))
        return bytes_equal(method, BYTES_LITERAL("OPTIONS"));
    return target.len > 0 && target.at[0] == '/' && span_target(target) == target.len;
}
