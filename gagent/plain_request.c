#include "gagent/plain_request.h"

#include <strings.h>

#include "common/base/http_text.h"

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define CHALLENGE_PATH "/.well-known/acme-challenge/"

enum { NAME_MAX_LEN = 255 }; /* of a host and of a token */

static struct bytes take_while(struct bytes *rest, const char *allowed) {
    size_t len = 0;
    while (len < rest->len && rest->at[len] && strchr(allowed, rest->at[len]))
        len++;
    struct bytes taken = bytes_first(*rest, len);
    *rest = bytes_after(*rest, len);
    return taken;
}

/* Takes the text before the mark, and the mark. Without a mark it takes all. */
static struct bytes take_until(struct bytes *rest, char mark) {
    const uint8_t *end = rest->len > 0 ? memchr(rest->at, mark, rest->len) : NULL;
    struct bytes taken = bytes_first(*rest, end ? (size_t)(end - rest->at) : rest->len);
    *rest = bytes_after(*rest, taken.len + 1);
    return taken;
}

static struct bytes take_line(struct bytes *rest) { /* a bare LF ends a line too (RFC 9112, 2.2) */
    struct bytes line = take_until(rest, '\n');
    return bytes_first(line, line.len - (line.len > 0 && line.at[line.len - 1] == '\r'));
}

/* Without regard to case. */
static bool take_prefix(struct bytes *rest, const char *prefix) {
    size_t len = strlen(prefix);
    if (rest->len < len || strncasecmp((const char *)rest->at, prefix, len) != 0)
        return false;
    *rest = bytes_after(*rest, len);
    return true;
}

/* Takes a host and its port, and returns the host. Empty if there is none. */
static struct bytes take_authority(struct bytes *rest) {
    struct bytes start = *rest;
    if (!take_prefix(rest, "["))
        take_while(rest, ALPHANUMERIC ".-_");
    else if (take_while(rest, "0123456789abcdefABCDEF:.").len == 0 || !take_prefix(rest, "]"))
        return (struct bytes){ 0 };
    size_t len = start.len - rest->len;
    if (take_prefix(rest, ":"))
        take_while(rest, "0123456789");
    return bytes_first(start, len <= NAME_MAX_LEN ? len : 0);
}

static unsigned parse_target(struct bytes target, struct plain_request *request) {
    if (target.len > PLAIN_TARGET_MAX)
        return 414;
    for (size_t i = 0; i < target.len; i++)
        if (target.at[i] <= ' ' || target.at[i] == 0x7f)
            return 400;
    bool absolute = take_prefix(&target, "http://"); /* RFC 9112, 3.2.2 */
    if (absolute && (request->host = take_authority(&target)).len == 0)
        return 400;
    request->target = target;
    bool empty_path = target.len == 0 || target.at[0] == '?';
    return bytes_start_with(target, "/") || (absolute && empty_path) ? 0 : 400;
}

static struct bytes challenge_token(struct bytes target) {
    if (!bytes_start_with(target, CHALLENGE_PATH))
        return (struct bytes){ 0 };
    struct bytes rest = bytes_after(target, strlen(CHALLENGE_PATH));
    struct bytes token = take_while(&rest, ALPHANUMERIC "-_");
    return bytes_first(token, rest.len == 0 && token.len <= NAME_MAX_LEN ? token.len : 0);
}

static unsigned parse_fields(struct bytes rest, struct plain_request *request) {
    struct bytes host = { 0 };
    for (struct bytes line; (line = take_line(&rest)).len > 0;) {
        if (!take_prefix(&line, "host:"))
            continue;
        take_while(&line, " \t");
        if (host.len > 0 || (host = take_authority(&line)).len == 0)
            return 400;
        take_while(&line, " \t");
        if (line.len > 0)
            return 400;
    }
    if (request->host.len == 0)
        request->host = host;
    return request->host.len > 0 ? 0 : 400;
}

static unsigned parse_head(struct bytes head, struct plain_request *request) {
    struct bytes line = take_line(&head);
    struct bytes method = take_while(&line, ALPHANUMERIC "-_");
    request->is_head = bytes_equal(method, BYTES_LITERAL("HEAD"));
    if (method.len == 0 || !take_prefix(&line, " "))
        return 400;
    unsigned refusal = parse_target(take_until(&line, ' '), request);
    if (refusal != 0)
        return refusal;
    if (!bytes_equal(line, BYTES_LITERAL("HTTP/1.1")) && !bytes_equal(line, BYTES_LITERAL("HTTP/1.0")))
        return 400;
    if (request->is_head || bytes_equal(method, BYTES_LITERAL("GET")))
        request->token = challenge_token(request->target);
    return parse_fields(head, request);
}

static bool has_empty_line(struct bytes text) {
    return text.len > 0 && (memmem(text.at, text.len, "\n\r\n", 3) || memmem(text.at, text.len, "\n\n", 2));
}

bool plain_request_parse(struct bytes input, size_t seen, struct plain_request *request) {
    *request = (struct plain_request){ 0 };
    struct bytes head = bytes_first(input, PLAIN_HEAD_MAX);
    if (head.len > 0 &&
        (head.at[0] < 'A' || head.at[0] > 'Z')) /* such as TLS, which has no empty line to wait for */
        request->refusal = 400;
    else if (has_empty_line(bytes_after(head, seen - MIN(seen, 2))))
        request->refusal = parse_head(head, request);
    else if (head.len == PLAIN_HEAD_MAX)
        request->refusal = memchr(head.at, '\n', head.len) ? 431 : 414;
    else
        return false;
    return true;
}

static const struct page {
    unsigned status;
    const char *reason, *text;
} pages[] = {
    { 200, "OK", NULL },
    { 308, "Permanent Redirect", "This site is served over https.\n" },
    { 403, "Forbidden", "This address may not use this site.\n" },
    { 404, "Not Found", "There is no such challenge.\n" },
    { 414, "URI Too Long", "The target is longer than 8 KiB. Use https:// instead.\n" },
    { 431, "Request Header Fields Too Large", "The header is larger than 32 KiB. Use https:// instead.\n" },
    { 400, "Bad Request", "This port takes plain HTTP/1.x requests with one valid Host.\n" },
};

static bool write_location(struct buffer *out, const struct plain_request *request, uint16_t port) {
    return buffer_printf(out, "Location: https://%.*s", BYTES_PRINT(request->host)) &&
           (port == 443 || buffer_printf(out, ":%u", port)) &&
           (bytes_start_with(request->target, "/") || buffer_append(out, BYTES_LITERAL("/"))) &&
           http_append_target(out, request->target) && buffer_append(out, BYTES_LITERAL("\r\n"));
}

bool plain_answer_write(struct buffer *out, const struct plain_request *request,
                        const struct plain_answer *answer) {
    const struct page *page = pages;
    while (page->status != answer->status && page->status != 400)
        page++;
    struct bytes body = page->text ? bytes_of_text(page->text) : answer->key_authorization;
    return buffer_printf(out, "HTTP/1.1 %u %s\r\nDate: %s\r\n", page->status, page->reason,
                         http_date(answer->date).text) &&
           (page->status != 308 || write_location(out, request, answer->https_port)) &&
           buffer_printf(out, "Content-Type: text/plain\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n",
                         body.len) &&
           (request->is_head || buffer_append(out, body));
}
