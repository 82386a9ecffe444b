#include "common/base/http_text.h"

struct http_date http_date(time_t when) {
    struct http_date date = { "" };
    struct tm parts;
    if (gmtime_r(&when, &parts)) /* no program of ours sets a locale, so the names are English */
        (void)strftime(date.text, sizeof date.text, "%a, %d %b %Y %H:%M:%S GMT", &parts);
    return date;
}

bool http_append_target(struct buffer *out, struct bytes target) {
    struct writer text = writer_of(buffer_reserve(out, 3 * target.len + 1), 3 * target.len);
    if (!text.at)
        return false;
    for (size_t i = 0; i < target.len; i++) {
        uint8_t c = target.at[i];
        if (c > ' ' && c <= '~' && !strchr("\"#<>\\`", c)) {
            put_u8(&text, c);
            continue;
        }
        put_u8(&text, '%');
        put_u8(&text, (uint8_t) "0123456789ABCDEF"[c >> 4]);
        put_u8(&text, (uint8_t) "0123456789ABCDEF"[c & 15]);
    }
    buffer_commit(out, text.len);
    return true;
}
