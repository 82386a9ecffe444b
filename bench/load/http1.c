/* HTTP/1.1, one request at a time. A response must be a 200 with the expected length and body. */
#include <stdlib.h>

#include "bench/load/load.h"

enum phase { PHASE_IDLE, PHASE_SEND_HEAD, PHASE_SEND_BODY, PHASE_FLUSH, PHASE_READ_HEAD, PHASE_READ_BODY };

struct http1 {
    enum phase phase;
    size_t head_len;
    char head[1024];
};

static struct bytes request_head(void) {
    static char head[512];
    static int len;
    if (!len) {
        char length[48] = "";
        if (workload.upload.at)
            snprintf(length, sizeof length, "Content-Length: %zu\r\n", workload.upload.len);
        len = snprintf(
            head, sizeof head,
            "%s %.256s HTTP/1.1\r\nHost: localhost\r\nUser-Agent: cssl-load\r\nAccept: */*\r\n%s\r\n",
            workload.upload.at ? "POST" : "GET", workload.path, length);
    }
    return bytes_of(head, (size_t)len);
}

static void http1_open(struct connection *connection) {
    connection->state = allocate(1, sizeof(struct http1));
}

static void http1_close(struct connection *connection) {
    free(connection->state);
}

static void http1_request(struct exchange *exchange) {
    struct http1 *state = exchange->connection->state;
    state->phase = PHASE_SEND_HEAD;
    state->head_len = 0;
}

static bool http1_send(struct connection *connection) {
    struct http1 *state = connection->state;
    for (; state->phase == PHASE_SEND_HEAD || state->phase == PHASE_SEND_BODY; state->phase++) {
        struct bytes part = state->phase == PHASE_SEND_HEAD ? request_head() : workload.upload;
        enum io result = part.len ? workload.client->write(connection, part) : IO_DONE;
        if (result != IO_DONE)
            return result == IO_WAIT;
    }
    if (state->phase == PHASE_FLUSH) {
        enum io result = workload.client->flush(connection);
        if (result != IO_DONE)
            return result == IO_WAIT;
        state->phase = PHASE_READ_HEAD;
    }
    return true;
}

/* Returns what follows the head. */
static struct bytes read_head(struct http1 *state, struct bytes data) {
    static const char status[] = "HTTP/1.1 200 ", field[] = "\r\ncontent-length:";
    size_t before = state->head_len;
    struct bytes taken = bytes_first(data, sizeof state->head - 1 - before);
    bytes_copy(state->head + before, taken);
    state->head_len += taken.len;
    state->head[state->head_len] = '\0';
    char *end = strstr(state->head, "\r\n\r\n");
    if (!end && taken.len == data.len)
        return (struct bytes){ 0 };
    if (!end)
        die("a response's head is too long");
    *end = '\0';
    const char *length = strcasestr(state->head, field);
    if (strncmp(state->head, status, strlen(status)) != 0 || !length ||
        strtoul(length + strlen(field), NULL, 10) != workload.expected.len)
        die("an unexpected response:\n%s", state->head);
    state->phase = PHASE_READ_BODY;
    return bytes_after(data, (size_t)(end - state->head) + 4 - before);
}

static bool http1_receive(struct connection *connection, struct bytes data) {
    struct http1 *state = connection->state;
    struct exchange *exchange = connection->exchanges;
    if (state->phase < PHASE_READ_HEAD)
        die("the server answered before it had a whole request: %.*s", BYTES_PRINT(bytes_first(data, 200)));
    if (state->phase == PHASE_READ_HEAD)
        data = read_head(state, data);
    exchange_take_body(exchange, data);
    if (state->phase != PHASE_READ_BODY || exchange->received < workload.expected.len)
        return false;
    state->phase = PHASE_IDLE;
    exchange_complete(exchange);
    return true;
}

const struct protocol http1 = {
    .alpn = { (const uint8_t *)"\x08http/1.1", 9 },
    .open = http1_open,
    .close = http1_close,
    .request = http1_request,
    .send = http1_send,
    .receive = http1_receive,
};
