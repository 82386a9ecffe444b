/* What an agent serves at its metrics address: /metrics, /healthz, and the pages of its role. */
#include "common/agent/report.h"
#include "common/agent/runtime.h"

static void serve_metrics(struct agent *agent, struct evhttp_request *request) {
    struct buffer body = { 0 };
    web_server_reply_rendered(request, report_metrics(agent, &body), WEB_METRICS, &body);
}

static void serve_health(struct agent *agent, struct evhttp_request *request) {
    const char *problem = report_health_problem(agent);
    web_server_reply_text(request, problem ? HTTP_SERVUNAVAIL : HTTP_OK, problem ? problem : "ok\n");
}

static void on_request(struct evhttp_request *request, void *context) {
    struct agent *agent = context;
    const char *path = web_server_path(request);
    if (strcmp(path, "/metrics") == 0)
        serve_metrics(agent, request);
    else if (strcmp(path, "/healthz") == 0)
        serve_health(agent, request);
    else if (!agent->role->serve_page || !agent->role->serve_page(agent, path, request))
        web_server_reply_not_found(request);
}

bool metrics_endpoint_open(struct runtime *runtime, struct error *error) {
    struct agent *agent = &runtime->agent;
    return agent->metrics_fd < 0 ||
           (runtime->web_server = web_server_new(agent->loop, agent->metrics_fd, on_request, agent)) ||
           error_set(error, "cannot serve metrics: out of memory");
}
