/* The server behind fake_upstream.h, which checks every byte and counts every request. */
#include "tests/sim/sim.h"

enum { DELAY_MAX_MS = 600 };

#define FAKE_SERVER_FIELDS                                                         \
    struct list member;                                                            \
    struct node *node; /* NULL on its way to a successor */                        \
    int fd;                                                                        \
    struct client *client;                                                         \
    struct request *request; /* NULL until its head has come */                    \
    char head[HEAD_MAX];     /* the request's, and then the response's */          \
    struct bytes body;       /* the response's */                                  \
    size_t head_len, received, sent, breaks_at;                                    \
    uint64_t wakes_ms;                                                             \
    bool slow, answers_at_end;                                                     \
    bool dead;   /* its process has been killed, and a copy has taken its place */ \
    bool unkept; /* it is such a copy, and no slot has named it yet */
#include "tests/unit/support/fake_upstream.h"

static void let_fail(struct upstream *upstream) {
    *(upstream->client->http2 ? &upstream->request->may_fail : &upstream->client->may_fail) = true;
}

static bool is_relay(const struct upstream *upstream) {
    return upstream->request && request_is_relayed(upstream->request) && upstream->sent >= upstream->head_len;
}

/* The length of what the client sends after the head. */
static size_t expected(const struct upstream *upstream) {
    return upstream->request->type == POST || is_relay(upstream) ? upstream->request->up : 0;
}

/* Answers a Range as one of three origins: one that serves it, one that ignores it, and one whose file has
 * changed. */
static int prepare_download(struct upstream *upstream) {
    struct request *request = upstream->request;
    const char *range = strcasestr(upstream->head, "\r\nRange: bytes=");
    size_t first = range ? strtoul(strchr(range, '=') + 1, NULL, 10) : 0;
    if (range && first >= request->down)
        violation("the backend gets a corrupt stream: a range beyond the end");
    if (range && request->version + 1 < VERSIONS_MAX && one_in(5)) {
        request->version++;
        let_fail(upstream);
        coverage[SAW_DOWNLOAD_CHANGED]++;
    }
    bool partial = range && !one_in(3);
    coverage[partial ? SAW_RANGE_SERVED : SAW_RANGE_IGNORED] += range != NULL;
    upstream->body =
        bytes_after(bytes_of(response_body(upstream->client, request, request->version), request->down),
                    partial ? first : 0);
    char content_range[80] = "";
    if (partial)
        snprintf(content_range, sizeof content_range, "Content-Range: bytes %zu-%zu/%zu\r\n", first,
                 request->down - 1, request->down);
    return snprintf(upstream->head, HEAD_MAX,
                    "HTTP/1.1 %d OK\r\nSerial: %u\r\nETag: \"%u\"\r\nAccept-Ranges: "
                    "bytes\r\n%sContent-Length: %zu\r\n\r\n",
                    partial ? 206 : 200, world.serial++, request->version, content_range, upstream->body.len);
}

/* No two responses are alike, so a replay seals other bytes than the first attempt did. */
static void prepare_response(struct upstream *upstream) {
    const struct request *request = upstream->request;
    upstream->body = bytes_of(response_body(upstream->client, request, 0), request->down);
    int len = 0;
    if (request->type == DOWNLOAD)
        len = prepare_download(upstream);
    else if (request->type == TUNNEL)
        len = snprintf(
            upstream->head, HEAD_MAX,
            "HTTP/1.1 101 Switching\r\nSerial: %u\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
            world.serial++);
    else if (request->type != RAW)
        len =
            snprintf(upstream->head, HEAD_MAX, "HTTP/1.1 200 OK\r\nSerial: %u\r\nContent-Length: %zu\r\n\r\n",
                     world.serial++, request->down);
    upstream->head_len = (size_t)len;
}

/* Request N of an HTTP/2 client has one field for each request up to N, most of them from the header table.
 */
static void check_fields(const struct upstream *upstream, unsigned index) {
    for (unsigned i = 0; i < REQUESTS_MAX && upstream->client->http2; i++) {
        char field[32];
        snprintf(field, sizeof field, "\r\nx-request-%u: sent\r\n", i);
        if ((strcasestr(upstream->head, field) != NULL) != (i <= index))
            violation("the backend gets a corrupt stream: the wrong fields from client %u",
                      upstream->client->index);
    }
}

static void begin_request(struct upstream *upstream, unsigned index) {
    if (index >= REQUESTS_MAX)
        violation("the backend gets a corrupt stream: no such request");
    struct request *request = upstream->request = &upstream->client->requests[index];
    trace("%s forwards request %u of client %u", upstream->node->self.name, index, upstream->client->index);
    if (++request->arrivals > 1 && (request->type == POST || request->type == RAW))
        violation("an unsafe request of client %u reaches the backend twice", upstream->client->index);
    check_fields(upstream, index);
    prepare_response(upstream);
}

static struct upstream *fake_server_accept(struct backend_worker *worker,
                                           const struct upstream_options *options) {
    struct upstream *upstream = malloc(sizeof *upstream);
    if (!upstream)
        return NULL;
    *upstream = (struct upstream){ .node = (struct node *)worker,
                                   .server_hash = 1,
                                   .fd = (int)world.serial++,
                                   .client = &world.clients[options->client.port] };
    upstream->breaks_at = one_in(60) ? random_below(4 * KIB) : SIZE_MAX;
    upstream->wakes_ms = one_in(3) ? world.now_ms + random_below(DELAY_MAX_MS) : 0;
    upstream->slow = one_in(3);
    upstream->answers_at_end = one_in(3);
    list_append(&world.upstreams, &upstream->member);
    upstream->dead = upstream->node->killed;
    if (upstream->client->requests[0].type == RAW && !upstream->dead)
        begin_request(upstream, 0);
    return upstream;
}

static void take_head(struct upstream *upstream, struct reader *in) {
    if (upstream->head_len + 1 == HEAD_MAX)
        violation("the backend gets a corrupt stream: no head");
    upstream->head[upstream->head_len++] = (char)take_u8(in);
    if (upstream->head_len > 4 && memcmp(upstream->head + upstream->head_len - 4, "\r\n\r\n", 4) == 0)
        begin_request(upstream, (unsigned)(strchr(upstream->head, '/')[1] - '0'));
}

static void take_body(struct upstream *upstream, struct bytes piece) {
    struct request *request = upstream->request;
    if (upstream->received == 0 && request->body_begun)
        violation("a byte of client %u's tunnel reaches the backend twice", upstream->client->index);
    request->body_begun = true;
    const uint8_t *due = request_body(upstream->client, request) + upstream->received;
    upstream->received += piece.len;
    if (upstream->received > expected(upstream) || memcmp(due, piece.at, piece.len) != 0)
        violation("the backend gets a corrupt stream from client %u", upstream->client->index);
}

static void fake_server_receive(struct upstream *upstream, const struct bytes *parts, size_t part_count) {
    if (upstream->dead)
        return;
    for (size_t i = 0; i < part_count; i++) {
        struct reader in = reader_of(parts[i]);
        while (!upstream->request && in.rest.len > 0)
            take_head(upstream, &in);
        if (upstream->slow || !upstream->connected)
            upstream->backlog += parts[i].len;
        if (in.rest.len > 0)
            take_body(upstream, in.rest);
    }
    if (upstream->backlog > 2 * (WINDOW + WINDOW_SLACK))
        violation("backpressure does not hold client %u", upstream->client->index);
    kill_point(upstream->node, upstream->client);
}

static bool has_all(const struct upstream *upstream) {
    return upstream->request && upstream->received == expected(upstream);
}

static void fake_server_notice_end(struct upstream *upstream) {
    bool clean =
        upstream->fate == FATE_OPEN || upstream->fate == FATE_POOLED || upstream->fate == FATE_CLOSED;
    if (clean && !upstream->dead &&
        (!has_all(upstream) || (is_relay(upstream) && !upstream->client->sent_close)))
        violation("the backend is shown a cut of client %u as a clean end", upstream->client->index);
    if (upstream->fate == FATE_OPEN)
        return;
    if (has_all(upstream) && !upstream->dead && (upstream->backlog == 0 || upstream->fate != FATE_ABORTED))
        upstream->request->delivered = true;
    list_remove(&upstream->member);
    free(upstream);
}

static struct upstream *fake_server_next_shared(struct upstream *previous UNUSED) {
    violation("HTTP/2 backends are not simulated");
}

static void connect_to_server(void *argument) {
    struct upstream *upstream = argument;
    upstream->connected = true;
    upstream->handler->on_connected(upstream->owner);
}

static void maybe_delay(struct upstream *upstream) {
    if (one_in(12))
        upstream->wakes_ms = world.now_ms + random_below(DELAY_MAX_MS / 4);
}

static void announce_io(const struct upstream *upstream) {
    if (upstream->handler->before_io)
        upstream->handler->before_io(upstream->owner);
}

static void drain(void *argument) {
    struct upstream *upstream = argument;
    announce_io(upstream);
    maybe_delay(upstream);
    upstream->backlog -= random_piece(MIN(upstream->backlog, 128 * KIB));
    if (upstream->backlog == 0)
        upstream->handler->on_drained(upstream->owner);
}

static void answer(void *argument) {
    struct upstream *upstream = argument;
    struct bytes rest = upstream->sent < upstream->head_len
                            ? bytes_after(bytes_of(upstream->head, upstream->head_len), upstream->sent)
                            : bytes_after(upstream->body, upstream->sent - upstream->head_len);
    size_t room = upstream->handler->room(upstream->owner);
    bool breaks = upstream->sent >= upstream->breaks_at;
    upstream->paused = room == 0;
    if (upstream->paused)
        return;
    announce_io(upstream);
    if (breaks || rest.len == 0) {
        upstream->ended = true;
        if (breaks)
            let_fail(upstream);
        upstream->handler->on_end(upstream->owner, breaks ? UPSTREAM_RESET : UPSTREAM_CLOSED);
        return;
    }
    size_t max = upstream->request->type == DOWNLOAD ? upstream->body.len / 6 + 100 : UPSTREAM_READ_MAX;
    size_t len = random_piece(MIN(MIN(rest.len, room), max));
    upstream->sent += len;
    maybe_delay(upstream);
    kill_point(upstream->node, upstream->client);
    upstream->handler->on_data(upstream->owner, bytes_first(rest, len));
}

static bool may_answer(const struct upstream *upstream) {
    if (is_relay(upstream))
        return upstream->shut || !upstream->answers_at_end;
    return has_all(upstream) && upstream->backlog == 0;
}

void backend_offer(void) {
    LIST_EACH (member, &world.upstreams) {
        struct upstream *upstream = CONTAINER_OF(member, struct upstream, member);
        if (world.now_ms < upstream->wakes_ms || !upstream->node)
            continue;
        if (!upstream->connected) {
            offer(upstream->node, connect_to_server, upstream);
            continue;
        }
        if (upstream->backlog > 0)
            offer(upstream->node, drain, upstream);
        if (!upstream->paused && !upstream->ended && may_answer(upstream))
            offer(upstream->node, answer, upstream);
    }
}

static struct upstream *find_exported(int fd) {
    LIST_EACH (member, &world.upstreams) {
        struct upstream *upstream = CONTAINER_OF(member, struct upstream, member);
        if (upstream->fd == fd && !upstream->node)
            return upstream;
    }
    violation("descriptor %d was never passed on", fd);
}

/* The server has not had the backlog. */
static void leave_process(struct upstream *upstream) {
    upstream->received -= MIN(upstream->backlog, upstream->received);
    upstream->backlog = 0;
    upstream->node = NULL;
    upstream->paused = upstream->ended = upstream->shut = false;
}

bool upstream_export(struct upstream *upstream, int *fd, struct buffer *backlog, struct buffer *tls UNUSED) {
    const uint8_t *end = request_body(upstream->client, upstream->request) + upstream->received;
    if (!upstream->connected || upstream->dead ||
        !buffer_append(backlog, bytes_of(end - upstream->backlog, upstream->backlog)))
        return false;
    leave_process(upstream);
    upstream->request->body_begun = upstream->received > 0;
    *fd = upstream->fd;
    return true;
}

bool upstream_describe(const struct upstream *upstream, int *fd, struct buffer *tls UNUSED) {
    *fd = upstream->fd;
    return upstream->connected && upstream->backlog == 0;
}

struct upstream *upstream_import(struct backend_worker *backend_worker, const char *backend UNUSED, int fd,
                                 struct buffer *backlog, struct bytes tls UNUSED,
                                 const struct upstream_handler *handler, void *owner) {
    struct upstream *upstream = find_exported(fd);
    struct bytes unsent = buffer_bytes(backlog);
    upstream->node = (struct node *)backend_worker;
    upstream_set_owner(upstream, handler, owner);
    upstream_write(upstream, &unsent, 1);
    buffer_free(backlog);
    return upstream;
}

void backend_reset(int fd) {
    upstream_abort(find_exported(fd));
}

bool backend_has_quiet_relay(const struct node *node, const struct client *client) {
    LIST_EACH (member, &world.upstreams) {
        const struct upstream *upstream = CONTAINER_OF(member, struct upstream, member);
        if (upstream->node == node && upstream->client == client && is_relay(upstream))
            return upstream->connected && upstream->backlog == 0;
    }
    return false;
}

void backend_on_kill(const struct node *node) {
    LIST_EACH (member, &world.upstreams) {
        struct upstream *upstream = CONTAINER_OF(member, struct upstream, member);
        if (upstream->node != node)
            continue;
        struct upstream *copy = malloc(sizeof *copy);
        if (!copy)
            violation("the backend has no memory");
        *copy = *upstream;
        copy->member = (struct list){ 0 };
        copy->unkept = true;
        leave_process(copy);
        list_append(&world.upstreams, &copy->member);
        upstream->dead = true;
    }
}

void backend_keep(int fd, bool kept) {
    find_exported(fd)->unkept = !kept;
}

void backend_reset_unkept(void) {
    LIST_EACH (member, &world.upstreams) {
        struct upstream *upstream = CONTAINER_OF(member, struct upstream, member);
        if (upstream->unkept)
            upstream_abort(upstream);
    }
}
