#include "common/admin/web_server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/metrics.h"

enum { HEAD_MAX = 16 * 1024, LIFETIME_MS = 10000, LIFETIME_WHEN_FULL_MS = 1000 };

/* libevent 2.1 neither counts connections nor limits their whole time, so we hold a reference to each. */
struct web_connection {
    struct bufferevent *stream;
    uint64_t arrived_ms;
    bool shut;
};

struct web_server {
    struct loop *loop;
    struct evhttp *http;
    struct evhttp_bound_socket *bound; /* NULL once it has stopped accepting */
    struct web_connection connections[WEB_CONNECTIONS_MAX];
    size_t count;
};

DEFINE_LIMIT_COUNTER(timed_out, "metrics_connection_time")

static void pause_accepting(struct evconnlistener *listener, void *http UNUSED) {
    evconnlistener_disable(listener); /* until the next tick */
}

static void forget_closed(struct web_server *server) {
    for (size_t i = server->count; i-- > 0;) {
        bufferevent_event_cb on_event;
        bufferevent_getcb(server->connections[i].stream, NULL, NULL, &on_event, NULL);
        if (on_event) /* bufferevent_free clears it */
            continue;
        bufferevent_disable(server->connections[i].stream, EV_READ | EV_WRITE);
        bufferevent_decref(server->connections[i].stream);
        server->connections[i] = server->connections[--server->count];
    }
}

static struct bufferevent *on_connection(struct event_base *base, void *context) {
    struct web_server *server = context;
    forget_closed(server);
    struct bufferevent *stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (stream && server->count < WEB_CONNECTIONS_MAX) {
        bufferevent_setwatermark(stream, EV_READ, 0, (size_t)2 * HEAD_MAX);
        bufferevent_incref(stream);
        server->connections[server->count++] =
            (struct web_connection){ stream, server->loop->scheduler.now_ms, false };
    }
    if (server->count == WEB_CONNECTIONS_MAX)
        pause_accepting(evhttp_bound_socket_get_listener(server->bound), NULL);
    return stream;
}

void web_server_tick(struct web_server *server) {
    forget_closed(server);
    uint64_t lifetime_ms = server->count == WEB_CONNECTIONS_MAX ? LIFETIME_WHEN_FULL_MS : LIFETIME_MS;
    for (struct web_connection *connection = server->connections;
         connection < server->connections + server->count; connection++) {
        if (connection->shut || server->loop->scheduler.now_ms - connection->arrived_ms < lifetime_ms)
            continue;
        connection->shut = true;
        metric_add(&timed_out, 1);
        shutdown(bufferevent_getfd(connection->stream), SHUT_RDWR); /* libevent then ends it as any other */
    }
    if (server->bound && server->count < WEB_CONNECTIONS_MAX)
        evconnlistener_enable(evhttp_bound_socket_get_listener(server->bound));
}

struct web_server *web_server_new(struct loop *loop, int fd,
                                  void (*on_request)(struct evhttp_request *, void *), void *context) {
    struct evconnlistener *listener =
        evconnlistener_new(loop->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!listener) {
        close(fd);
        return NULL;
    }
    struct web_server *server = calloc(1, sizeof *server);
    if (server)
        server->http = evhttp_new(loop->base);
    if (server && server->http)
        server->bound = evhttp_bind_listener(server->http, listener);
    if (!server || !server->bound) {
        evconnlistener_free(listener);
        web_server_free(server);
        return NULL;
    }
    server->loop = loop;
    evconnlistener_set_error_cb(listener, pause_accepting);
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(server->http, HEAD_MAX);
    evhttp_set_max_body_size(server->http, 0);
    evhttp_set_timeout(server->http, LIFETIME_MS / 1000);
    evhttp_set_bevcb(server->http, on_connection, server);
    evhttp_set_gencb(server->http, on_request, context);
    return server;
}

void web_server_stop_accepting(struct web_server *server) {
    if (server->bound)
        evhttp_del_accept_socket(server->http, server->bound);
    server->bound = NULL;
}

void web_server_free(struct web_server *server) {
    if (!server)
        return;
    if (server->http)
        evhttp_free(server->http);
    forget_closed(server);
    free(server);
}

void web_server_reply(struct evhttp_request *request, int status, const char *type, struct bytes body) {
    const char *const headers[][2] = {
        { "Content-Type", type },
        { "Cache-Control", "no-store" },
        { "X-Content-Type-Options", "nosniff" },
        { "Content-Security-Policy", "default-src 'none'; script-src 'unsafe-inline'; style-src "
                                     "'unsafe-inline'; img-src data:; connect-src 'self'" },
        { "Connection", "close" },
    };
    /* With this field, libevent would keep an HTTP/1.0 connection alive. */
    evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection");
    bool ok = true;
    for (size_t i = 0; i < ARRAY_LEN(headers); i++)
        ok = ok &&
             evhttp_add_header(evhttp_request_get_output_headers(request), headers[i][0], headers[i][1]) == 0;
    if (ok && evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        ok = evbuffer_add(evhttp_request_get_output_buffer(request), body.at, body.len) == 0;
    evhttp_send_reply(request, ok ? status : HTTP_INTERNAL, NULL, NULL);
}

void web_server_reply_text(struct evhttp_request *request, int status, const char *text) {
    web_server_reply(request, status, WEB_TEXT, bytes_of_text(text));
}

void web_server_reply_not_found(struct evhttp_request *request) {
    web_server_reply_text(request, HTTP_NOTFOUND, "not found; try /metrics or /healthz\n");
}

void web_server_reply_rendered(struct evhttp_request *request, bool complete, const char *type,
                               struct buffer *body) {
    if (complete)
        web_server_reply(request, HTTP_OK, type, buffer_bytes(body));
    else
        web_server_reply_text(request, HTTP_SERVUNAVAIL, "out of memory\n");
    buffer_free(body);
}

const char *web_server_path(struct evhttp_request *request) {
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    return path ? path : "";
}
