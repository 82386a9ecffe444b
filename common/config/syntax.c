#include "common/config/syntax.h"

#include <ctype.h>

#include "common/config/text_file.h"

/* Word processors and web pages turn straight quotes into curly ones. */
static const struct quote {
    const char *open, *close;
} quotes[] = { { "\"", "\"" }, { "'", "'" }, { "\u201c", "\u201d" }, { "\u2018", "\u2019" } };

static const struct quote *opening_quote(struct bytes text) {
    for (size_t i = 0; i < ARRAY_LEN(quotes); i++)
        if (bytes_start_with(text, quotes[i].open))
            return &quotes[i];
    return NULL;
}

static bool is_escape(struct bytes text) {
    return bytes_start_with(text, "\\\"") || bytes_start_with(text, "\\\\");
}

/* The length of the quoted string that the text starts with, quotes included; 0 if it is not closed. */
static size_t quoted_len(struct bytes text, const struct quote *quote) {
    for (size_t at = strlen(quote->open); at < text.len; at++) {
        if (quote == &quotes[0] && is_escape(bytes_after(text, at)))
            at++;
        else if (bytes_start_with(bytes_after(text, at), quote->close))
            return at + strlen(quote->close);
    }
    return 0;
}

/* A comment starts with ; or # after a space, outside quotes. */
static struct bytes without_comment(struct bytes line) {
    bool after_space = true, item_start = true;
    for (size_t at = 0; at < line.len;) {
        struct bytes rest = bytes_after(line, at);
        if (after_space && (rest.at[0] == ';' || rest.at[0] == '#'))
            return text_trim(bytes_first(line, at));
        const struct quote *quote = item_start ? opening_quote(rest) : NULL;
        size_t space = text_space_len(rest), step = quote ? quoted_len(rest, quote) : space;
        if (quote && step == 0)
            break;
        after_space = space > 0;
        item_start = after_space || rest.at[0] == '=' || rest.at[0] == ',';
        at += MAX(step, 1);
    }
    return text_trim(line);
}

static size_t separator_len(struct bytes text, const char *separators) {
    size_t space = text_space_len(text);
    if (space > 0)
        return strchr(separators, ' ') ? space : 0;
    return text.len > 0 && strchr(separators, text.at[0]);
}

static bool take_quoted(struct bytes *rest, const struct quote *quote, const char *separators,
                        struct syntax_item *item, struct error *error) {
    size_t len = quoted_len(*rest, quote), mark = strlen(quote->open);
    if (len == 0)
        return error_set(error, "the quote is never closed; add %s at the end of the value", quote->close);
    *item = (struct syntax_item){ bytes_of(rest->at + mark, len - 2 * mark), true, quote == &quotes[0] };
    *rest = bytes_after(*rest, len);
    struct bytes next = text_trim(*rest);
    if (next.len > 0 && !separator_len(*rest, separators) && !separator_len(next, separators))
        return error_set(error, "text follows the closing quote; put the whole value inside the quotes");
    return true;
}

bool syntax_next_item(struct bytes *rest, const char *separators, struct syntax_item *item,
                      struct error *error) {
    for (size_t len; (len = MAX(text_space_len(*rest), separator_len(*rest, separators))) > 0;)
        *rest = bytes_after(*rest, len);
    *item = (struct syntax_item){ 0 };
    const struct quote *quote = opening_quote(*rest);
    if (quote)
        return take_quoted(rest, quote, separators, item, error);
    size_t len = 0;
    while (len < rest->len && !separator_len(bytes_after(*rest, len), separators))
        len++;
    if (len > 0)
        item->text = text_trim(bytes_first(*rest, len));
    *rest = bytes_after(*rest, len);
    return true;
}

void syntax_item_copy(const struct syntax_item *item, char *out) {
    for (size_t at = 0; at < item->text.len; at++) {
        at += item->escaped && is_escape(bytes_after(item->text, at));
        *out++ = (char)item->text.at[at];
    }
    *out = '\0';
}

bool config_quote(struct buffer *out, const char *value) {
    bool done = !strpbrk(value, "\r\n") && buffer_append(out, BYTES_LITERAL("\""));
    for (; done && *value; value++)
        done = (!strchr("\"\\", *value) || buffer_append(out, BYTES_LITERAL("\\"))) &&
               buffer_append(out, bytes_of(value, 1));
    return done && buffer_append(out, BYTES_LITERAL("\""));
}

struct parse {
    const struct syntax_handler *handler;
    struct config_place place;
    char open_list[64]; /* the last key, if its value ended in a comma */
    bool refused;       /* by the handler */
    struct error *error;
};

/* The key is in `open_list`, and stays there if the value goes on in the next line. */
static bool report_setting(struct parse *parse, struct bytes value) {
    parse->refused = !parse->handler->setting(parse->handler->context, parse->open_list, value, parse->place,
                                              parse->error);
    if (value.len == 0 || value.at[value.len - 1] != ',')
        parse->open_list[0] = '\0';
    return !parse->refused;
}

static bool parse_setting(struct parse *parse, struct bytes line) {
    size_t len = 0;
    while (len < line.len && line.at[len] != '=' && line.at[len] != ':')
        len++;
    if (len == line.len ||
        !bytes_to_text(text_trim(bytes_first(line, len)), parse->open_list, sizeof parse->open_list))
        return error_set(parse->error,
                         "this line is not a setting; write KEY = VALUE, or start a comment with ;");
    return report_setting(parse, text_trim(bytes_after(line, len + 1)));
}

static bool starts_with_key(struct bytes line) {
    size_t len = 0;
    while (len < line.len && (isalpha(line.at[len]) || line.at[len] == '_' || line.at[len] == '-'))
        len++;
    struct bytes after = bytes_after(line, len);
    return bytes_start_with(text_trim(after), "=") || bytes_start_with(after, ": ");
}

/* Unlike a heading, an IPv6 address in brackets has two colons. */
static bool is_heading(struct bytes line) {
    return line.at[0] == '[' && memchr(line.at, ':', line.len) == memrchr(line.at, ':', line.len);
}

static bool report_heading(struct parse *parse, struct bytes line) {
    parse->open_list[0] = '\0';
    if (line.at[line.len - 1] != ']')
        return error_set(parse->error, "a heading stands alone and ends with ], as in [listener web]");
    struct bytes inside = text_trim(bytes_of(line.at + 1, line.len - 2));
    return parse->handler->heading(parse->handler->context, inside, parse->place, parse->error);
}

static bool parse_line(struct parse *parse, struct bytes line) {
    if (line.len > 0 && memchr(line.at, '\0', line.len))
        return error_set(parse->error, "this is not a text file; save it as UTF-8");
    if (line.len > CONFIG_LINE_MAX)
        return error_set(parse->error, "the line is over %d bytes; repeat the key on several lines",
                         CONFIG_LINE_MAX);
    line = without_comment(line);
    if (line.len == 0)
        return true;
    if (parse->open_list[0] && !is_heading(line) && !starts_with_key(line))
        return report_setting(parse, line);
    return line.at[0] == '[' ? report_heading(parse, line) : parse_setting(parse, line);
}

bool syntax_parse(struct bytes text, const char *file, const struct syntax_handler *handler,
                  struct error *error) {
    struct buffer clean = { 0 };
    struct parse parse = { .handler = handler, .place = { file, 0 }, .error = error };
    bool good = text_normalise(text, &clean) || error_set(error, "out of memory");
    for (struct bytes rest = buffer_bytes(&clean); good && rest.len > 0;) {
        parse.place.line++;
        good = parse_line(&parse, text_next_line(&rest)) || (handler->skips_bad_lines && !parse.refused);
    }
    buffer_free(&clean);
    return good || config_error_at(parse.place, error);
}
