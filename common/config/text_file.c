#include "common/config/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#define UTF8_BOM "\xef\xbb\xbf"

static bool explain_errno(const char *path, struct error *error) {
    const char *cure = errno == EACCES ? "let this user read it" : "check the path";
    return error_set(error, "cannot read %s: %s; %s", path, strerror(errno), cure);
}

static bool read_all(int fd, const char *path, size_t limit, struct buffer *out, struct error *error) {
    struct stat status;
    if (fstat(fd, &status) != 0)
        return explain_errno(path, error);
    if (!S_ISREG(status.st_mode))
        return error_set(error, "%s is %s; name a file", path,
                         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
    size_t step = (size_t)status.st_size + 1;
    for (size_t total = 0; total <= limit && step <= limit + 1;) {
        size_t wanted = total < step ? step - total : step;
        uint8_t *room = buffer_reserve(out, wanted);
        if (!room)
            return error_set(error, "out of memory while reading %s", path);
        ssize_t got = read(fd, room, wanted);
        if (got == 0)
            return true;
        if (got < 0 && errno != EINTR)
            return explain_errno(path, error);
        buffer_commit(out, (size_t)MAX(got, 0));
        total += (size_t)MAX(got, 0);
    }
    return error_set(error, "%s is larger than %zu KiB; check that it is the right file", path, limit / KIB);
}

bool text_file_read(const char *path, size_t limit, struct buffer *out, struct error *error) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK); /* or a FIFO would block */
    if (fd < 0)
        return explain_errno(path, error);
    bool done = read_all(fd, path, limit, out, error);
    close(fd);
    return done;
}

/* What is not UTF-16, such as half a character at the end, is left out. */
static bool put_utf16_as_utf8(struct writer *out, struct bytes text) {
    iconv_t converter = iconv_open("UTF-8//IGNORE", "UTF-16");
    if ((intptr_t)converter == -1)
        return false;
    char *from = (char *)text.at, *to = (char *)out->at;
    size_t room = out->size;
    (void)iconv(converter, &from, &text.len, &to, &room);
    iconv_close(converter);
    out->len = out->size - room;
    return true;
}

/* Works in place, and returns the new length, which may be one more. */
static size_t unify_line_ends(uint8_t *text, size_t len) {
    size_t kept = 0;
    for (size_t i = 0; i < len;) {
        if (text[i] != '\r') {
            text[kept++] = text[i++];
            continue;
        }
        size_t end = i;
        while (end < len && text[end] == '\r')
            end++;
        if (end == len || text[end] != '\n') {
            memset(text + kept, '\n', end - i);
            kept += end - i;
        }
        i = end;
    }
    if (kept > 0 && text[kept - 1] != '\n')
        text[kept++] = '\n';
    return kept;
}

bool text_normalise(struct bytes text, struct buffer *out) {
    bool utf16 = bytes_start_with(text, "\xff\xfe") || bytes_start_with(text, "\xfe\xff");
    size_t size = utf16 ? text.len / 2 * 3 + 1 : text.len;
    uint8_t *room = buffer_reserve(out, size + 1);
    if (!room)
        return false;
    struct writer decoded = writer_of(room, size);
    if (!utf16)
        put_bytes(&decoded, bytes_after(text, bytes_start_with(text, UTF8_BOM) ? 3 : 0));
    else if (!put_utf16_as_utf8(&decoded, text))
        return false;
    size_t len = unify_line_ends(room, decoded.len);
    if (len < decoded.len) /* a secret buffer wipes only what it holds */
        memset(room + len, 0, decoded.len - len);
    buffer_commit(out, len);
    return true;
}

struct bytes text_next_line(struct bytes *rest) {
    const uint8_t *end = rest->len > 0 ? memchr(rest->at, '\n', rest->len) : NULL;
    struct bytes line = bytes_first(*rest, end ? (size_t)(end - rest->at) : rest->len);
    *rest = bytes_after(*rest, line.len + 1);
    return line;
}

size_t text_space_len(struct bytes text) {
    static const char *const wide[] = { "\xc2\xa0", "\xe2\x80\x8b", "\xe2\x80\xaf", "\xe3\x80\x80",
                                        UTF8_BOM };
    if (text.len == 0)
        return 0;
    if (text.at[0] < 0x80)
        return text.at[0] && strchr(" \t\v\f\x1a", text.at[0]);
    for (size_t i = 0; i < ARRAY_LEN(wide); i++)
        if (bytes_start_with(text, wide[i]))
            return strlen(wide[i]);
    return 0;
}

static size_t final_space_len(struct bytes text) {
    for (size_t len = 1; len <= MIN(text.len, 3); len++)
        if (text_space_len(bytes_after(text, text.len - len)) == len)
            return len;
    return 0;
}

struct bytes text_trim(struct bytes text) {
    for (size_t len; (len = text_space_len(text)) > 0;)
        text = bytes_after(text, len);
    for (size_t len; (len = final_space_len(text)) > 0;)
        text.len -= len;
    return text;
}
