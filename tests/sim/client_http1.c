/* A client that speaks HTTP/1.1, and may end in a tunnel. In tcp mode it is all tunnel, without the heads. */
#include "tests/sim/sim.h"

enum { WRITE_MAX = 64 * 1024, PAUSE_MAX_MS = 500 };

static void plan(struct client *client) {
    struct request *last = &client->requests[client->request_count - 1];
    if (one_in(6)) {
        client->request_count = 1;
        last = client->requests;
        last->type = RAW;
        client->http1.in_body = true;
    } else if (favoured(FOCUS_TUNNELS, world.focus == FOCUS_KILLS ? 2 : 6)) {
        client->request_count = world.focus == FOCUS_TUNNELS ? 1 : client->request_count;
        last = &client->requests[client->request_count - 1];
        last->type = TUNNEL;
        client->http1.waits_for_switch = one_in(2);
    }
    if (request_is_relayed(last) && client->ending != ENDS_BY_LEAVING)
        client->ending = ENDS_BY_HALF_CLOSE;
}

static size_t body_len(const struct request *request) {
    return request->type == GET || request->type == DOWNLOAD ? 0 : request->up;
}

static size_t serialize_head(const struct client *client, char head[HEAD_MAX]) {
    const struct request *request = &client->requests[client->written];
    bool closes = client->ending == ENDS_BY_HEADER && client->written + 1 == client->request_count;
    const char *fields = request->type == TUNNEL ? "Connection: Upgrade\r\nUpgrade: websocket\r\n"
                         : closes                ? "Connection: close\r\n"
                                                 : "";
    if (request->type == RAW)
        return 0;
    return (size_t)snprintf(head, HEAD_MAX,
                            "%s /%u HTTP/1.1\r\nHost: site.test\r\n%sContent-Length: %zu\r\n\r\n",
                            request->type == POST ? "POST" : "GET", client->written, fields,
                            request->type == POST ? request->up : 0);
}

static bool in_relay(const struct client *client) {
    return client->http1.in_body && request_is_relayed(&client->requests[client->answered]);
}

static bool wants_to_write(const struct client *client) {
    if (client->http1.refused || world.now_ms < client->writes_at_ms)
        return false;
    bool answered = client->answered == client->written;
    if (client->written == client->request_count)
        return client->ending == ENDS_BY_HALF_CLOSE || (client->ending == ENDS_AFTER_REPLY && answered) ||
               (client->ending == ENDS_BY_LEAVING && (!client_ends_in_relay(client) || in_relay(client)));
    char head[HEAD_MAX];
    if (client->http1.waits_for_switch && client->requests[client->written].type == TUNNEL &&
        client->http1.sent >= serialize_head(client, head))
        return in_relay(client);
    return answered || client->pipelines;
}

static void write_some(struct client *client) {
    size_t *sent = &client->http1.sent;
    if (client->written == client->request_count) {
        client_send_close_notify(client);
        return;
    }
    client_maybe_update_key(client, *sent > 0);
    if (*sent == 0 && client->settled_after > client->written && one_in(2)) {
        client->writes_at_ms =
            world.now_ms + random_below(PAUSE_MAX_MS); /* so that an update also travels alone */
        return;
    }
    const struct request *request = &client->requests[client->written];
    char head[HEAD_MAX];
    size_t head_len = serialize_head(client, head);
    struct bytes rest =
        *sent < head_len
            ? bytes_after(bytes_of(head, head_len), *sent)
            : bytes_after(bytes_of(request_body(client, request), body_len(request)), *sent - head_len);
    struct bytes piece = bytes_first(rest, random_piece(MIN(rest.len, WRITE_MAX)));
    client_send(client, piece);
    *sent += piece.len;
    bool is_whole = *sent == head_len + body_len(request);
    if (is_whole) {
        *sent = 0;
        client->written++;
    }
    /* A relay must stay open for long enough to meet an upgrade. */
    if (request_is_relayed(request)
            ? one_in(4)
            : is_whole && client->pipelines && client->written < client->request_count)
        client_think(client);
}

/* If the GAgent has not kept the close_notify that follows a large request, it must take that for another
 * request. */
static bool may_get_spare_502(const struct client *client) {
    return client->answered == client->request_count && client->interrupted && client->sent_close;
}

/* A request that cannot be replayed gets 502: one that is not safe, one that the GAgent has not kept, or one
 * whose tunnel may have begun. */
static void on_refused(struct client *client) {
    enum request_type type = client->requests[client->answered].type;
    bool due = client->interrupted && strncmp(client->http1.head, "HTTP/1.1 502", 12) == 0 &&
               (type == POST || client->pipelines || may_get_spare_502(client) ||
                (type == TUNNEL && !client->http1.waits_for_switch));
    if (!due && !client->may_fail)
        violation("client %u is refused without cause: %.12s", client->index, client->http1.head);
    coverage[SAW_REFUSED_502] += due && !client->may_fail;
    client->http1.refused = client->may_fail = true;
}

static void take_head(struct client *client, struct reader *in) {
    char *head = client->http1.head;
    size_t len = ++client->http1.head_len;
    if ((client->answered == client->request_count && !may_get_spare_502(client)) || len == HEAD_MAX)
        violation("client %u gets a corrupt stream: bytes that answer nothing", client->index);
    head[len - 1] = (char)take_u8(in);
    head[len] = '\0';
    if (len < 4 || strcmp(head + len - 4, "\r\n\r\n") != 0)
        return;
    struct request *request = &client->requests[client->answered];
    const char *tag = strstr(head, "ETag: \"");
    request->received_version = tag ? (unsigned)atoi(tag + strlen("ETag: \"")) : 0;
    client->http1.head_len = 0;
    client->http1.in_body = client->answered < client->request_count &&
                            strncmp(head, request->type == TUNNEL ? "HTTP/1.1 101" : "HTTP/1.1 200", 12) == 0;
    coverage[SAW_TUNNEL] += in_relay(client);
    if (!client->http1.in_body)
        on_refused(client);
}

static void on_plaintext(struct client *client, struct bytes plaintext) {
    for (struct reader in = reader_of(plaintext); in.rest.len > 0 && !client->http1.refused;) {
        if (!client->http1.in_body)
            take_head(client, &in);
        if (!client->http1.in_body)
            continue;
        struct request *request = &client->requests[client->answered];
        size_t due = in_relay(client) ? in.rest.len : request->down - request->received;
        client_check_body(client, request, take_bytes(&in, MIN(in.rest.len, due)));
        if (!in_relay(client) && request->received == request->down) {
            client->answered++;
            client->http1.in_body = false;
            client_think(client);
        }
    }
}

static void on_close_notify(struct client *client) {
    const struct request *request = &client->requests[client->answered];
    if (in_relay(client) ? request->received < request->down
                         : client->http1.in_body || client->http1.head_len > 0)
        violation("client %u is shown a cut as a clean end", client->index);
    if (in_relay(client))
        return; /* it may still write */
    if (client->answered == client->request_count)
        client_on_served(client);
    else if (!client->may_fail)
        violation("client %u is lost without cause, by close_notify", client->index);
    client->closed = true;
}

static void on_dagent_lost(struct client *client, bool exposed) {
    bool raw = client->requests[0].type == RAW;
    if (!raw && client->answered == client->written && client->http1.sent == 0 &&
        client->written < client->request_count && (!exposed || client->answered >= client->settled_after)) {
        coverage[SAW_SURVIVED_AT_REST] += !client->may_fail;
        return;
    }
    /* The GAgent keeps little of what a client sends while a response is under way, and a client that has
     * closed its side is sent the first byte of a response early, to see whether it is still there. */
    bool continues = client->requests[client->answered].type == DOWNLOAD && !client->pipelines &&
                     !client->sent_close && !world.old_members;
    client->interrupted = true;
    client->may_fail |=
        raw || (client->output_since_rest && !continues) || exposed || client->ending == ENDS_BY_LEAVING;
}

const struct client_protocol http1_client = { .plan = plan,
                                              .wants_to_write = wants_to_write,
                                              .write_some = write_some,
                                              .on_plaintext = on_plaintext,
                                              .on_close_notify = on_close_notify,
                                              .on_dagent_lost = on_dagent_lost };
