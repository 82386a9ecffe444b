/* The small pieces of grammar that all versions of HTTP share (RFC 9110, 5.6). Nothing depends on a locale.
 */
#pragma once

#include "common/base/bytes.h"

static inline uint8_t char_lower(uint8_t c) {
    return c >= 'A' && c <= 'Z' ? c | 0x20 : c;
}

static inline bool char_is_digit(uint8_t c) {
    return c >= '0' && c <= '9';
}

static inline bool char_is_alphanumeric(uint8_t c) {
    return char_is_digit(c) || (char_lower(c) >= 'a' && char_lower(c) <= 'z');
}

static inline bool char_is_blank(uint8_t c) {
    return c == ' ' || c == '\t';
}

int char_hex_value(uint8_t c); /* -1 if it is no hexadecimal digit */

/* Both compare without regard to case. */
static inline bool text_same(struct bytes a, struct bytes b) {
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (a.at[i] != b.at[i] && char_lower(a.at[i]) != char_lower(b.at[i]))
            return false;
    return true;
}
bool text_starts_with(struct bytes text, struct bytes prefix);

static inline struct bytes blanks_trim(struct bytes text) {
    while (text.len > 0 && char_is_blank(text.at[0]))
        text = bytes_of(text.at + 1, text.len - 1);
    while (text.len > 0 && char_is_blank(text.at[text.len - 1]))
        text.len--;
    return text;
}

/* How many bytes at the front may stand in a token, in a field's value, and in a request's target. A
 * value may hold any byte but CR, LF and NUL (RFC 9110, 5.5), and VT and FF, which some parsers take for a
 * line's end. */
size_t span_token(struct bytes text);
size_t span_value(struct bytes text);
size_t span_target(struct bytes text);
bool text_has_control(struct bytes text); /* other than a tab */

/* Takes the next member off a comma-separated list, skipping empty ones. False at its end. */
bool members_next(struct bytes *list, struct bytes *member);
bool members_include(struct bytes list, struct bytes member);

/* Digits alone, and below 2^63. */
MUST_CHECK bool decimal_parse(struct bytes text, uint64_t *value);

struct digits {
    uint8_t text[20];
};

/* Writes the number in base 10 or 16, and returns a view into `digits`. */
static inline struct bytes digits_format(struct digits *digits, uint64_t value, unsigned base) {
    size_t at = sizeof digits->text;
    do
        digits->text[--at] = (uint8_t) "0123456789abcdef"[value % base];
    while ((value /= base) > 0);
    return bytes_of(digits->text + at, sizeof digits->text - at);
}

/* The host of "host" or "host:port", or an empty view if the authority is anything else. */
struct bytes authority_host(struct bytes authority);
/* A path that starts with "/", or the "*" of OPTIONS. */
bool target_valid(struct bytes method, struct bytes target);
