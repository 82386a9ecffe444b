#include "dagent/log/access_line.h"

#include <time.h>

#include "common/tls/suite.h"

/* The most that a text may take once escaped. Their sum leaves room for the names and the numbers. */
enum { WORD_MAX = 66, NAME_TEXT_MAX = 256, HEADER_TEXT_MAX = 384, TARGET_TEXT_MAX = 1400 };

static const char hex_digits[] = "0123456789abcdef";

struct line {
    struct writer *out;
    bool json;
};

static void put_text(struct writer *out, const char *text) {
    put_bytes(out, bytes_of_text(text));
}

static void put_digits(struct writer *out, uint64_t value, unsigned base, size_t min) {
    char digits[20];
    size_t at = sizeof digits;
    for (; value > 0 || sizeof digits - at < min; value /= base)
        digits[--at] = hex_digits[value % base];
    put_bytes(out, bytes_of(digits + at, sizeof digits - at));
}

static void put_time(struct writer *out, uint64_t wall_us) { /* RFC 3339 */
    static _Thread_local struct {
        time_t second;
        char text[32];
    } cached = { .second = -1 };
    time_t second = (time_t)(wall_us / 1000000);
    if (second != cached.second) {
        struct tm parts = { 0 };
        gmtime_r(&second, &parts);
        (void)strftime(cached.text, sizeof cached.text, "%Y-%m-%dT%H:%M:%S.", &parts);
        cached.second = second;
    }
    put_text(out, cached.text);
    put_digits(out, wall_us / 1000 % 1000, 10, 3);
    put_u8(out, 'Z');
}

static void line_name(const struct line *line, const char *name) {
    put_text(line->out, line->json ? ",\"" : " ");
    put_text(line->out, name);
    put_text(line->out, line->json ? "\":" : "=");
}

static void line_number(const struct line *line, const char *name, uint64_t value) {
    line_name(line, name);
    put_digits(line->out, value, 10, 1);
}

static bool is_plain(uint8_t character) {
    return character >= ' ' && character <= '~' && character != '"' && character != '\\';
}

static void line_quoted(const struct line *line, const char *name, struct bytes text, size_t max) {
    if (text.len == 0)
        return;
    struct bytes escape = line->json ? BYTES_LITERAL("\\u00") : BYTES_LITERAL("\\x");
    line_name(line, name);
    put_u8(line->out, '"');
    size_t end = line->out->len + max;
    while (text.len > 0) {
        size_t run = 0;
        while (run < MIN(text.len, end - line->out->len) && is_plain(text.at[run]))
            run++;
        put_bytes(line->out, bytes_first(text, run));
        text = bytes_after(text, run);
        if (text.len == 0 || line->out->len + escape.len + 2 > end)
            break;
        put_bytes(line->out, escape);
        put_digits(line->out, text.at[0], 16, 2);
        text = bytes_after(text, 1);
    }
    put_text(line->out, text.len > 0 ? "...\"" : "\"");
}

static void line_word(const struct line *line, const char *name, const char *word) {
    line_quoted(line, name, bytes_of_text(word), WORD_MAX);
}

static void line_client(const struct line *line, const struct ip_port *client) {
    line_name(line, "client");
    put_u8(line->out, '"');
    if (client->version == 4) { /* the common case, without printf */
        for (size_t i = 0; i < 4; i++) {
            put_digits(line->out, client->ip[i], 10, 1);
            put_u8(line->out, i < 3 ? '.' : ':');
        }
        put_digits(line->out, client->port, 10, 1);
    } else {
        put_text(line->out, ip_port_format(client).text);
    }
    put_u8(line->out, '"');
}

static void line_session(const struct line *line, const struct msg_session *session) {
    const struct tls_suite *suite = tls_suite_find(session->version, session->suite);
    line_quoted(line, "listener", session->listener, WORD_MAX);
    line_word(line, "tls", session->version == TLS_VERSION_13 ? "TLSv1.3" : "TLSv1.2");
    line_word(line, "cipher", suite ? suite->name : NULL);
    line_quoted(line, "sni", session->sni, NAME_TEXT_MAX);
    line_quoted(line, "client_subject", session->client_subject, NAME_TEXT_MAX);
}

void access_line_put(struct writer *out, enum access_log_format format, const struct access_entry *entry,
                     struct access_moment moment) {
    const struct line line = { out, format == ACCESS_LOG_JSON };
    put_text(out, line.json ? "{\"time\":\"" : "");
    put_time(out, moment.wall_us);
    put_text(out, line.json ? "\",\"conn\":\"" : " conn=");
    put_digits(out, entry->info->number, 16, 16);
    put_text(out, line.json ? "\"" : "");
    line_client(&line, &entry->info->client);
    line_session(&line, &entry->info->session);
    line_quoted(&line, "protocol", entry->protocol, 16);
    line_quoted(&line, "method", entry->method, 32);
    line_quoted(&line, "host", entry->host, NAME_TEXT_MAX);
    line_quoted(&line, "target", entry->target, TARGET_TEXT_MAX);
    if (entry->status != 0)
        line_number(&line, "status", entry->status);
    line_number(&line, "bytes_in", entry->bytes_in);
    line_number(&line, "bytes_out", entry->bytes_out);
    line_number(&line, "duration_us", moment.duration_us);
    line_word(&line, "backend", entry->backend);
    line_quoted(&line, "server", bytes_of_text(entry->server), 128);
    line_word(&line, "outcome", entry->outcome);
    line_quoted(&line, "detail", bytes_of_text(entry->detail), 128);
    line_word(&line, "request_id", entry->request_id);
    line_quoted(&line, "referer", entry->referer, HEADER_TEXT_MAX);
    line_quoted(&line, "user_agent", entry->user_agent, HEADER_TEXT_MAX);
    put_text(out, line.json ? "}\n" : "\n");
}
