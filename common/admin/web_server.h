/* libevent's HTTP server, held to one GET per connection, few connections and little time. */
#pragma once

#include <event2/http.h>

#include "common/base/buffer.h"
#include "common/loop/loop.h"

enum { WEB_CONNECTIONS_MAX = 32 };

#define WEB_TEXT "text/plain; charset=utf-8"
#define WEB_HTML "text/html; charset=utf-8"
#define WEB_JSON "application/json"
#define WEB_METRICS "text/plain; version=0.0.4; charset=utf-8"

struct web_server;

/* Takes the listening socket, whatever happens. NULL without memory. */
struct web_server *web_server_new(struct loop *loop, int fd,
                                  void (*on_request)(struct evhttp_request *, void *), void *context);
void web_server_free(struct web_server *server); /* accepts NULL; answer every request first */
void web_server_stop_accepting(struct web_server *server);
void web_server_tick(struct web_server *server); /* several times a second */

const char *web_server_path(struct evhttp_request *request); /* without the query; never NULL */
void web_server_reply(struct evhttp_request *request, int status, const char *type, struct bytes body);
void web_server_reply_text(struct evhttp_request *request, int status, const char *text);
void web_server_reply_not_found(struct evhttp_request *request);
/* Sends the body if it is `complete`, or else says that memory ran out. It frees the body. */
void web_server_reply_rendered(struct evhttp_request *request, bool complete, const char *type,
                               struct buffer *body);
