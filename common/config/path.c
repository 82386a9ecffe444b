#include "common/config/path.h"

#include <limits.h>

static struct bytes without_query(struct bytes target) {
    const uint8_t *mark = target.len > 0 ? memchr(target.at, '?', target.len) : NULL;
    return bytes_first(target, mark ? (size_t)(mark - target.at) : target.len);
}

struct bytes path_next_segment(struct bytes *rest) {
    size_t start = 0;
    while (start < rest->len && rest->at[start] == '/')
        start++;
    size_t end = start;
    while (end < rest->len && rest->at[end] != '/')
        end++;
    struct bytes segment = bytes_first(bytes_after(*rest, start), end - start);
    *rest = bytes_after(*rest, end);
    return segment;
}

bool path_has_prefix(struct bytes path, struct bytes prefix) {
    return bytes_equal(bytes_first(path, prefix.len), prefix) &&
           (path.len == prefix.len || path.at[prefix.len] == '/');
}

static int hex_value(uint8_t c) {
    uint8_t letter = c | 0x20;
    return c >= '0' && c <= '9' ? c - '0' : letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

/* The byte that a %XX at the start of the text stands for, or -1. */
static int escaped_byte(struct bytes text) {
    if (text.len < 3 || text.at[0] != '%')
        return -1;
    int high = hex_value(text.at[1]), low = hex_value(text.at[2]);
    return high < 0 || low < 0 ? -1 : high << 4 | low;
}

/* 1 for ".", 2 for "..", however they are encoded, and else 0. */
static unsigned dot_segment(struct bytes segment) {
    unsigned dots = 0;
    for (; segment.len > 0; dots++) {
        if (dots == 2 || (segment.at[0] != '.' && escaped_byte(segment) != '.'))
            return 0;
        segment = bytes_after(segment, segment.at[0] == '.' ? 1 : 3);
    }
    return dots;
}

static void put_decoded(struct writer *out, struct bytes segment) {
    while (segment.len > 0) {
        int escaped = escaped_byte(segment), c = escaped >= 0 ? escaped : segment.at[0];
        if (c == '/' || c == '%')
            put_bytes(out, c == '/' ? BYTES_LITERAL("%2F") : BYTES_LITERAL("%25"));
        else
            put_u8(out, (uint8_t)c);
        segment = bytes_after(segment, escaped >= 0 ? 3 : 1);
    }
}

/* RFC 3986, 5.2.4. Returns the most dots that any segment had. */
static unsigned put_without_dot_segments(struct writer *out, struct bytes path,
                                         void (*put)(struct writer *, struct bytes)) {
    unsigned most = 0;
    for (struct bytes segment; (segment = path_next_segment(&path)).len > 0;) {
        unsigned dots = dot_segment(segment);
        most = MAX(most, dots);
        if (dots == 0) {
            put_u8(out, '/');
            put(out, segment);
        } else if (dots == 2 && out->len > 0) {
            out->len = (size_t)((const uint8_t *)memrchr(out->at, '/', out->len) - out->at);
        }
    }
    return most;
}

/* The ASCII character into which Unicode's case folding or NFKC turns the end of the text, or -1. Sets its
 * length. */
static int ascii_lookalike(struct bytes text, size_t *len) {
    static const char *const letters[] = { "i\u0130", "i\u0131", "s\u017f", "k\u212a" };
    for (size_t i = 0; i < ARRAY_LEN(letters); i++) {
        *len = strlen(letters[i]) - 1;
        if (text.len >= *len && bytes_start_with(bytes_after(text, text.len - *len), letters[i] + 1))
            return letters[i][0];
    }
    *len = 3;
    struct reader last = reader_of(bytes_after(text, text.len - MIN(text.len, 3)));
    uint64_t utf8 = take_number(&last, 3); /* the full-width forms are U+FF01 to U+FF5E */
    return utf8 >= 0xefbc81 && utf8 <= 0xefbcbf   ? (int)(utf8 - 0xefbc81) + '!'
           : utf8 >= 0xefbd80 && utf8 <= 0xefbd9e ? (int)(utf8 - 0xefbd80) + '`'
                                                  : -1;
}

/* Decodes escapes that earlier decoding has brought about too, in one pass. */
static struct bytes decode_fully(struct bytes segment, uint8_t *room) {
    size_t len = 0;
    for (size_t i = 0; i < segment.len; i++) {
        room[len++] = segment.at[i];
        for (;;) {
            size_t width = 3;
            int c = room[len - 1] >= 0x80 ? ascii_lookalike(bytes_of(room, len), &width)
                    : len >= 3            ? escaped_byte(bytes_of(room + len - 3, 3))
                                          : -1;
            if (c < 0)
                break;
            len -= width - 1;
            room[len - 1] = (uint8_t)c;
        }
    }
    return bytes_of(room, len);
}

/* Overlong UTF-8 (RFC 3629, 10) and the %uXXXX of IIS can each stand for any character. */
static bool has_exotic_encoding(struct bytes text) {
    for (size_t i = 0; i + 1 < text.len; i++) {
        uint8_t c = text.at[i], next = text.at[i + 1];
        bool overlong = (next & 0xc0) == 0x80 &&
                        ((c & 0xfe) == 0xc0 || (c == 0xe0 && next < 0xa0) || (c == 0xf0 && next < 0x90));
        if (overlong ||
            (c == '%' && (next | 0x20) == 'u' && i + 2 < text.len && hex_value(text.at[i + 2]) >= 0))
            return true;
    }
    return false;
}

static bool is_space(uint8_t c) { /* the last two are spaces to whatever reads bytes as Latin-1 */
    return c <= ' ' || c == 0x85 || c == 0xa0;
}

static bool ends_name(uint8_t c) {
    return c == ';' || c == '?' || c == '#' || c == '\0';
}

/* Returns whether some backend would read the name as "..". */
static bool put_loose_name(struct writer *out, struct bytes name) {
    size_t len = 0, dots = 0;
    while (len < name.len && !ends_name(name.at[len]))
        len++;
    for (; len > 0 && (name.at[len - 1] == '.' || is_space(name.at[len - 1])); len--)
        dots += name.at[len - 1] == '.';
    name = bytes_first(name, len);
    while (name.len > 0 && is_space(name.at[0]))
        name = bytes_after(name, 1);
    if (name.len > 0) {
        put_u8(out, '/');
        put_bytes(out, name);
    }
    return name.len == 0 && dots >= 2;
}

/* Returns whether the segment makes its path unpredictable. */
static bool put_loose_segment(struct writer *out, struct bytes decoded) {
    bool unpredictable = has_exotic_encoding(decoded), in_parameter = false;
    size_t start = 0;
    for (size_t i = 0; i < decoded.len; i++) {
        in_parameter = in_parameter || decoded.at[i] == ';';
        if (decoded.at[i] != '/' && decoded.at[i] != '\\')
            continue;
        /* A backend that drops parameters first never sees this slash, and any other splits at it. */
        unpredictable =
            put_loose_name(out, bytes_of(decoded.at + start, i - start)) || unpredictable || in_parameter;
        start = i + 1;
    }
    return put_loose_name(out, bytes_after(decoded, start)) || unpredictable;
}

/* An escape is plain only if the byte could not have been sent as it is. */
static unsigned count_plain_segments(struct bytes path) {
    unsigned count = 0;
    for (struct bytes segment; !bytes_start_with(path, "//") && (segment = path_next_segment(&path)).len > 0;
         count++) {
        if (dot_segment(segment) > 0)
            return count;
        for (size_t i = 0; i < segment.len; i++) {
            int escaped = escaped_byte(bytes_after(segment, i));
            if (segment.at[i] == '%' && escaped < 0x80 && escaped != ' ')
                return count;
        }
    }
    return count;
}

static bool has_one_reading(struct bytes path) {
    for (size_t i = 0; i < path.len; i++) {
        uint8_t c = path.at[i];
        bool ends_segment = i + 1 == path.len || path.at[i + 1] == '/';
        if (c <= ' ' || c > '~' || c == '%' || c == ';' || c == '\\' || c == '#' ||
            (ends_segment && (c == '.' || (c == '/' && i + 1 < path.len))))
            return false;
    }
    return true;
}

/* A URL parser takes all up to the next plain slash for the authority, as in //user%2Fname@host/path. The
 * loose reading splits that, and so cannot tell where the path begins. */
static bool authority_has_slash(struct bytes path, uint8_t *room) {
    while (bytes_start_with(path, "/") || bytes_start_with(path, "\\"))
        path = bytes_after(path, 1);
    struct bytes authority = decode_fully(path_next_segment(&path), room);
    return memchr(authority.at, '/', authority.len) || memchr(authority.at, '\\', authority.len);
}

bool path_read(struct bytes target, struct request_path *path) {
    struct bytes raw = without_query(target);
    *path = (struct request_path){ .is_path = raw.len > 0 && raw.at[0] == '/', .plain_segments = UINT_MAX };
    if (!path->is_path)
        return true;
    if (has_one_reading(raw)) {
        path->exact = path->loose = raw;
        return true;
    }
    size_t size = 3 * raw.len; /* a lone % grows to %25 */
    uint8_t *room = buffer_reserve(&path->memory, 3 * size);
    if (!room)
        return false;
    struct writer exact = writer_of(room, size), loose = writer_of(room + size, size);
    uint8_t *scratch = room + 2 * size;
    path->unpredictable = put_without_dot_segments(&exact, raw, put_decoded) == 2;
    path->exact = bytes_of(exact.at, exact.len);
    for (struct bytes rest = path->exact, segment; (segment = path_next_segment(&rest)).len > 0;)
        path->unpredictable =
            put_loose_segment(&loose, decode_fully(segment, scratch)) || path->unpredictable;
    path->loose = bytes_of(loose.at, loose.len);
    struct bytes start = decode_fully(raw, scratch);
    path->may_name_host = start.len > 1 && (start.at[1] == '/' || start.at[1] == '\\');
    path->unpredictable = path->unpredictable || (path->may_name_host && authority_has_slash(raw, scratch));
    path->plain_segments = path->unpredictable ? 0 : count_plain_segments(raw);
    return true;
}

bool path_strip(struct bytes target, unsigned segments, struct buffer *out) {
    struct bytes raw = without_query(target), rest = raw;
    struct writer resolved = writer_of(buffer_reserve(out, target.len + 1), raw.len + 1);
    if (!resolved.at)
        return false;
    if (put_without_dot_segments(&resolved, raw, put_bytes) > 0) {
        struct bytes last =
            bytes_after(raw, (size_t)((const uint8_t *)memrchr(raw.at, '/', raw.len) - raw.at) + 1);
        if (last.len == 0 || dot_segment(last) > 0)
            put_u8(&resolved, '/');
        rest = bytes_of(resolved.at, resolved.len);
    }
    while (segments-- > 0)
        path_next_segment(&rest);
    while (bytes_start_with(rest, "//"))
        rest = bytes_after(rest, 1);
    if (rest.len > 0)
        memmove(resolved.at, rest.at, rest.len);
    buffer_commit(out, rest.len);
    return buffer_append(out, bytes_after(target, raw.len));
}
