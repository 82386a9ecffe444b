#include "common/admin/metrics_endpoint.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/admin/json_frame.h"
#include "common/admin/report.h"
#include "common/admin/siblings.h"
#include "common/admin/web_server.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

__asm__(".pushsection .rodata\n"
        ".hidden status_page\n"
        ".globl status_page\n"
        "status_page: .incbin \"" STATUS_PAGE_FILE "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char status_page[];

struct metrics_endpoint {
    struct agent *agent;
    struct web_server *server;
    struct siblings *siblings;                           /* NULL unless under `cssl run` */
    struct evhttp_request *scrapes[WEB_CONNECTIONS_MAX]; /* waiting for the siblings */
    size_t scrape_count;
};

static void reply_text(struct evhttp_request *request, int status, const char *text) {
    web_server_reply(request, status, PLAIN_TEXT, bytes_of_text(text));
}

static void reply_rendered(struct evhttp_request *request, bool whole, const char *type,
                           const struct buffer *body) {
    if (whole)
        web_server_reply(request, HTTP_OK, type, buffer_bytes(body));
    else
        reply_text(request, HTTP_SERVUNAVAIL, "out of memory\n");
}

static void answer_scrapes(void *context) {
    struct metrics_endpoint *endpoint_server = context;
    struct buffer own = { 0 }, merged = { 0 };
    bool whole = report_metrics(endpoint_server->agent, &own);
    if (whole && endpoint_server->siblings)
        whole = siblings_merge(endpoint_server->siblings,
                               (struct exposition){ endpoint_server->agent->self.name, buffer_bytes(&own) },
                               &merged);
    while (endpoint_server->scrape_count > 0)
        reply_rendered(endpoint_server->scrapes[--endpoint_server->scrape_count], whole,
                       "text/plain; version=0.0.4; charset=utf-8",
                       endpoint_server->siblings ? &merged : &own);
    buffer_free(&own);
    buffer_free(&merged);
}

static void serve_metrics(struct metrics_endpoint *endpoint_server, struct evhttp_request *request) {
    if (endpoint_server->scrape_count == ARRAY_LEN(endpoint_server->scrapes)) {
        reply_text(request, HTTP_SERVUNAVAIL, "too many scrapes are waiting\n");
        return;
    }
    endpoint_server->scrapes[endpoint_server->scrape_count++] = request;
    if (endpoint_server->siblings)
        siblings_read(endpoint_server->siblings);
    else
        answer_scrapes(endpoint_server);
}

static void serve_health(struct metrics_endpoint *endpoint_server, struct evhttp_request *request) {
    const char *problem = report_health_problem(endpoint_server->agent);
    reply_text(request, problem ? HTTP_SERVUNAVAIL : HTTP_OK, problem ? problem : "ok\n");
}

static void serve_page(struct metrics_endpoint *endpoint_server UNUSED, struct evhttp_request *request) {
    web_server_reply(request, HTTP_OK, "text/html; charset=utf-8", bytes_of_text(status_page));
}

static void serve_status(struct metrics_endpoint *endpoint_server, struct evhttp_request *request) {
    struct buffer body = { 0 };
    reply_rendered(request, json_frame_render(report_status(endpoint_server->agent), &body),
                   "application/json", &body);
    buffer_free(&body);
}

static const struct {
    const char *path;
    unsigned roles;
    void (*serve)(struct metrics_endpoint *, struct evhttp_request *);
} pages[] = {
    { "/metrics", AGENTS, serve_metrics },
    { "/healthz", AGENTS, serve_health },
    { "/", GAGENTS, serve_page },
    { "/status.json", GAGENTS, serve_status },
};

static void on_request(struct evhttp_request *request, void *context) {
    struct metrics_endpoint *endpoint_server = context;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    for (size_t i = 0; path && i < ARRAY_LEN(pages); i++) {
        if (strcmp(path, pages[i].path) == 0 && role_in(endpoint_server->agent->self.role, pages[i].roles)) {
            pages[i].serve(endpoint_server, request);
            return;
        }
    }
    reply_text(request, HTTP_NOTFOUND, "not found; try /metrics or /healthz\n");
}

struct metrics_endpoint *metrics_endpoint_new(struct agent *agent, int fd, struct error *error) {
    const char *siblings = getenv(SIBLINGS_VARIABLE);
    struct metrics_endpoint *endpoint_server = calloc(1, sizeof *endpoint_server);
    if (!endpoint_server) {
        close(fd);
    } else {
        endpoint_server->agent = agent;
        endpoint_server->server = web_server_new(agent->loop, fd, on_request, endpoint_server);
        endpoint_server->siblings =
            siblings ? siblings_new(agent->loop, siblings, answer_scrapes, endpoint_server) : NULL;
        if (endpoint_server->server && (!siblings || endpoint_server->siblings))
            return endpoint_server;
    }
    metrics_endpoint_free(endpoint_server);
    error_set(error, "cannot serve metrics: memory is short, or $" SIBLINGS_VARIABLE " is malformed");
    return NULL;
}

void metrics_endpoint_free(struct metrics_endpoint *endpoint_server) {
    if (!endpoint_server)
        return;
    while (endpoint_server->scrape_count > 0)
        reply_text(endpoint_server->scrapes[--endpoint_server->scrape_count], HTTP_SERVUNAVAIL, "stopping\n");
    siblings_free(endpoint_server->siblings);
    web_server_free(endpoint_server->server);
    free(endpoint_server);
}

void metrics_endpoint_retire(struct metrics_endpoint *endpoint_server) {
    web_server_stop_accepting(endpoint_server->server);
}

void metrics_endpoint_tick(struct metrics_endpoint *endpoint_server) {
    web_server_tick(endpoint_server->server);
}
