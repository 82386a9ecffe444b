#include "cli/run/metrics_server.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cli/run/exposition.h"
#include "cli/run/scrape.h"
#include "common/admin/web_server.h"
#include "common/agent/metrics_process.h"
#include "common/agent/process.h"
#include "common/base/log.h"
#include "common/base/metrics.h"

enum { TICK_MS = 100, GAGENT = 0 /* its place among the targets */ };

static const struct {
    const char *path, *type;
} pages[] = {
    { "/metrics", WEB_METRICS },  { "/healthz", WEB_TEXT },      { "/", WEB_HTML },
    { "/status.json", WEB_JSON }, { "/cluster.json", WEB_JSON },
};

struct page_requests { /* all that wait for one page share one scrape */
    struct scrape scrape;
    const char *type;
    struct evhttp_request *waiting[WEB_CONNECTIONS_MAX];
    size_t count;
};

struct metrics_server {
    struct loop *loop;
    struct web_server *web;
    struct timer tick;
    struct scrape_target targets[SCRAPE_TARGETS_MAX];
    size_t target_count;
    struct page_requests requests[ARRAY_LEN(pages)];
};

static void answer_all(struct scrape *scrape, int status, struct bytes body) {
    struct page_requests *requests = CONTAINER_OF(scrape, struct page_requests, scrape);
    while (requests->count > 0)
        web_server_reply(requests->waiting[--requests->count], status,
                         status == HTTP_OK ? requests->type : WEB_TEXT, body);
}

static void pass_on(struct scrape *scrape) {
    struct bytes body;
    int status = scrape_response(scrape, GAGENT, &body);
    answer_all(scrape, status ? status : HTTP_SERVUNAVAIL,
               status ? body : BYTES_LITERAL("the GAgent does not answer\n"));
}

/* The GAgent has a cssl_agent_up only while it is down, so that sums over that metric stay as released. */
static void merge_metrics(struct scrape *scrape) {
    struct exposition parts[SCRAPE_TARGETS_MAX];
    struct buffer merged = { 0 };
    bool ok = metrics_render_heading(&merged, METRIC_GAUGE, "cssl_agent_up",
                                     "Under cssl run: 1 if the agent's metrics could be read.");
    for (size_t i = 0; ok && i < scrape->count; i++) {
        struct bytes body;
        bool up = scrape_response(scrape, i, &body) == HTTP_OK;
        parts[i] = (struct exposition){ scrape->targets[i].name, up ? body : (struct bytes){ 0 } };
        if (i != GAGENT || !up)
            ok = buffer_printf(&merged, "cssl_agent_up{agent=\"%s\"} %d\n", parts[i].agent, up);
    }
    if (ok && exposition_merge(parts, scrape->count, &merged))
        answer_all(scrape, HTTP_OK, buffer_bytes(&merged));
    else
        answer_all(scrape, HTTP_SERVUNAVAIL, BYTES_LITERAL("out of memory\n"));
    buffer_free(&merged);
}

static void on_request(struct evhttp_request *request, void *context) {
    struct metrics_server *server = context;
    size_t page = 0;
    while (page < ARRAY_LEN(pages) && strcmp(pages[page].path, web_server_path(request)) != 0)
        page++;
    if (page == ARRAY_LEN(pages)) {
        web_server_reply_not_found(request);
    } else if (server->requests[page].count == WEB_CONNECTIONS_MAX) {
        web_server_reply_text(request, HTTP_SERVUNAVAIL, "too many requests are waiting\n");
    } else {
        server->requests[page].waiting[server->requests[page].count++] = request;
        scrape_start(&server->requests[page].scrape);
    }
}

static bool read_targets(struct metrics_server *server, const char *lines) {
    for (size_t len; *lines; lines += len + (lines[len] == '\n')) {
        len = strcspn(lines, "\n");
        size_t name_len = strcspn(lines, "=");
        if (server->target_count == SCRAPE_TARGETS_MAX || name_len >= len)
            return false;
        struct scrape_target *target = &server->targets[server->target_count++];
        struct sockaddr_un *local = &target->address.local;
        target->address.len = sizeof *local;
        local->sun_family = AF_UNIX;
        if (!bytes_to_text(bytes_of(lines, name_len), target->name, sizeof target->name) ||
            !node_name_valid(target->name) ||
            !bytes_to_text(bytes_after(bytes_of(lines, len), name_len + 1), local->sun_path,
                           sizeof local->sun_path))
            return false;
    }
    return server->target_count > 0;
}

static void on_tick(struct timer *timer) {
    struct metrics_server *server = CONTAINER_OF(timer, struct metrics_server, tick);
    timer_repeat(&server->loop->scheduler, timer, TICK_MS);
    web_server_tick(server->web);
}

static void on_lifeline_closed(evutil_socket_t fd UNUSED, short what UNUSED, void *argument UNUSED) {
    _exit(EXIT_SUCCESS);
}

static bool start(struct metrics_server *server, const char *agents, struct error *error) {
    if (!agents || !read_targets(server, agents))
        return error_set(error, "only `cssl run` starts this command; give that --metrics ADDR");
    if (!(server->loop = loop_new()) ||
        !(server->web = web_server_new(server->loop, METRICS_LISTENER_FD, on_request, server)) ||
        event_base_once(server->loop->base, METRICS_LIFELINE_FD, EV_READ, on_lifeline_closed, NULL, NULL) !=
            0)
        return error_set(error, "no memory or descriptors to start with; raise the limits");
    for (size_t i = 0; i < ARRAY_LEN(pages); i++) {
        bool merged = strcmp(pages[i].path, "/metrics") == 0;
        server->requests[i].type = pages[i].type;
        server->requests[i].scrape = (struct scrape){ .loop = server->loop,
                                                      .path = pages[i].path,
                                                      .targets = server->targets,
                                                      .count = merged ? server->target_count : 1,
                                                      .done = merged ? merge_metrics : pass_on };
    }
    server->tick.fire = on_tick;
    on_tick(&server->tick);
    return true;
}

int metrics_server_main(const char *agents, const char *user) {
    static struct metrics_server server;
    static const int ignored[] = { SIGHUP, SIGINT, SIGTERM, SIGUSR1,
                                   SIGUSR2 }; /* it serves while the agents stop */
    for (size_t i = 0; i < ARRAY_LEN(ignored); i++)
        (void)signal(ignored[i], SIG_IGN);
    prctl(PR_SET_NAME, "cssl-metrics");
    log_init("cssl metrics");
    process_harden();
    struct error error;
    if ((user && !process_become(user, &error)) || !start(&server, agents, &error)) {
        log_error("%s", error.text);
        return EXIT_FAILURE;
    }
    loop_run(server.loop);
    return EXIT_SUCCESS;
}
