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

struct watching {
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
    struct watching *watching = context;
    struct buffer own = { 0 }, merged = { 0 };
    bool whole = report_metrics(watching->agent, &own);
    if (whole && watching->siblings)
        whole =
            siblings_merge(watching->siblings,
                           (struct exposition){ watching->agent->self.name, buffer_bytes(&own) }, &merged);
    while (watching->scrape_count > 0)
        reply_rendered(watching->scrapes[--watching->scrape_count], whole,
                       "text/plain; version=0.0.4; charset=utf-8", watching->siblings ? &merged : &own);
    buffer_free(&own);
    buffer_free(&merged);
}

static void serve_metrics(struct watching *watching, struct evhttp_request *request) {
    if (watching->scrape_count == ARRAY_LEN(watching->scrapes)) {
        reply_text(request, HTTP_SERVUNAVAIL, "too many scrapes are waiting\n");
        return;
    }
    watching->scrapes[watching->scrape_count++] = request;
    if (watching->siblings)
        siblings_read(watching->siblings);
    else
        answer_scrapes(watching);
}

static void serve_health(struct watching *watching, struct evhttp_request *request) {
    const char *ailment = report_ailment(watching->agent);
    reply_text(request, ailment ? HTTP_SERVUNAVAIL : HTTP_OK, ailment ? ailment : "ok\n");
}

static void serve_page(struct watching *watching UNUSED, struct evhttp_request *request) {
    web_server_reply(request, HTTP_OK, "text/html; charset=utf-8", bytes_of_text(status_page));
}

static void serve_status(struct watching *watching, struct evhttp_request *request) {
    struct buffer body = { 0 };
    reply_rendered(request, json_frame_render(report_status(watching->agent), &body), "application/json",
                   &body);
    buffer_free(&body);
}

static const struct {
    const char *path;
    unsigned roles;
    void (*serve)(struct watching *, struct evhttp_request *);
} pages[] = {
    { "/metrics", AGENTS, serve_metrics },
    { "/healthz", AGENTS, serve_health },
    { "/", GAGENTS, serve_page },
    { "/status.json", GAGENTS, serve_status },
};

static void on_request(struct evhttp_request *request, void *context) {
    struct watching *watching = context;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    for (size_t i = 0; path && i < ARRAY_LEN(pages); i++) {
        if (strcmp(path, pages[i].path) == 0 && role_in(watching->agent->self.role, pages[i].roles)) {
            pages[i].serve(watching, request);
            return;
        }
    }
    reply_text(request, HTTP_NOTFOUND, "not found; try /metrics or /healthz\n");
}

struct watching *watching_new(struct agent *agent, int fd, struct error *error) {
    const char *siblings = getenv(SIBLINGS_VARIABLE);
    struct watching *watching = calloc(1, sizeof *watching);
    if (!watching) {
        close(fd);
    } else {
        watching->agent = agent;
        watching->server = web_server_new(agent->loop, fd, on_request, watching);
        watching->siblings = siblings ? siblings_new(agent->loop, siblings, answer_scrapes, watching) : NULL;
        if (watching->server && (!siblings || watching->siblings))
            return watching;
    }
    watching_free(watching);
    error_set(error, "cannot serve metrics: memory is short, or $" SIBLINGS_VARIABLE " is malformed");
    return NULL;
}

void watching_free(struct watching *watching) {
    if (!watching)
        return;
    while (watching->scrape_count > 0)
        reply_text(watching->scrapes[--watching->scrape_count], HTTP_SERVUNAVAIL, "stopping\n");
    siblings_free(watching->siblings);
    web_server_free(watching->server);
    free(watching);
}

void watching_retire(struct watching *watching) {
    web_server_stop_accepting(watching->server);
}

void watching_tick(struct watching *watching) {
    web_server_tick(watching->server);
}
