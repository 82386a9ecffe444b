#include "gagent/status_page.h"

#include "common/admin/cluster_warnings.h"
#include "common/admin/json_frame.h"
#include "common/agent/report.h"
#include "common/agent/summary.h"
#include "common/base/clock.h"
#include "common/wire/messages.h"
#include "gagent/gagent.h"

/* However many people watch, the other agents are asked only once in ROUND_MS. */
enum { ROUND_MS = 250, ROUND_MAX_MS = 2000, ENTRIES_MAX = 300 };

__asm__(".pushsection .rodata\n"
        ".hidden status_page_html\n"
        ".globl status_page_html\n"
        "status_page_html: .incbin \"" STATUS_PAGE_FILE "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char status_page_html[];

static struct status_page *page_of(const struct agent *agent) {
    return &((struct gagent *)agent->state)->status_page;
}

/* Takes the text, which may be incomplete. */
static json_t *describe_entry(const char *name, struct buffer *about, const struct config_backend *backend) {
    json_t *text = json_frame_text(buffer_printf(about, "%c", 0) ? (const char *)about->data : "");
    buffer_free(about);
    return json_pack("{ss so ss*}", "name", name, "about", text, "backend", backend ? backend->name : NULL);
}

static json_t *describe_listener(const struct config_listener *listener) {
    struct buffer about = { 0 };
    bool ok = buffer_printf(&about, "%s on", listener->mode == MODE_HTTP ? "http" : "tcp");
    for (size_t i = 0; ok && i < listener->addresses.count; i++)
        ok = buffer_printf(&about, " %s", endpoint_format(&listener->addresses.items[i].endpoint).text);
    return describe_entry(listener->name, &about, listener->backend);
}

/* The header fields that a route matches are left out, since their values may be secrets. */
static json_t *describe_route(const struct config_route *route) {
    const struct config_texts *const lists[] = { &route->sni, &route->host, &route->paths, &route->alpn };
    struct buffer about = { 0 };
    bool ok = true;
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        for (size_t j = 0; ok && j < MIN(lists[i]->count, 3); j++)
            ok = buffer_printf(&about, "%s%s", buffer_len(&about) > 0 ? " " : "",
                               j == 2 && lists[i]->count > 3 ? "..." : lists[i]->items[j].text);
    return describe_entry(route->name, &about, route->backend);
}

/* This agent comes first. A peer that sent no summary has what its heartbeats say. */
static json_t *describe_agents(struct agent *agent) {
    json_t *agents = json_array(), *peers = report_peers(agent);
    json_array_append_new(agents, summary_new(agent));
    for (size_t i = 0; i < json_array_size(peers); i++) {
        json_t *peer = json_array_get(peers, i);
        if (strcmp(json_frame_string(peer, "duty"), "replaced") == 0)
            continue;
        json_object_update_missing(
            peer, json_object_get(page_of(agent)->summaries, json_frame_string(peer, "address")));
        json_array_append(agents, peer);
    }
    json_decref(peers);
    return agents;
}

static json_t *describe_cluster(struct agent *agent) {
    const struct config *config = agent->config;
    json_t *agents = describe_agents(agent), *listeners = json_array(), *routes = json_array();
    for (size_t i = 0; i < MIN(config->listener_count, ENTRIES_MAX); i++)
        json_array_append_new(listeners, describe_listener(&config->listeners[i]));
    for (size_t i = 0; i < MIN(config->route_count, ENTRIES_MAX); i++)
        json_array_append_new(routes, describe_route(&config->routes[i]));
    /* clang-format off */
    return json_pack("{sI so so so sI so sI so}",
        "now_ms", (json_int_t)(clock_read_us(CLOCK_REALTIME) / 1000),
        "warnings", cluster_warnings(agents),
        "agents", agents,
        "listeners", listeners, "listeners_total", (json_int_t)config->listener_count,
        "routes", routes, "routes_total", (json_int_t)config->route_count,
        "history", history_describe(&page_of(agent)->history));
    /* clang-format on */
}

static void answer_waiting(struct status_page *page, int status, const char *type, struct bytes body) {
    while (page->waiting_count > 0)
        web_server_reply(page->waiting[--page->waiting_count], status, type, body);
    json_decref(page->summaries);
    page->summaries = NULL;
}

static void end_round(struct agent *agent) {
    struct buffer body = { 0 };
    if (json_frame_render(describe_cluster(agent), &body))
        answer_waiting(page_of(agent), HTTP_OK, WEB_JSON, buffer_bytes(&body));
    else
        answer_waiting(page_of(agent), HTTP_SERVUNAVAIL, WEB_TEXT, BYTES_LITERAL("out of memory\n"));
    buffer_free(&body);
}

static bool can_be_asked(const struct channel *channel) {
    return channel->dialled && !channel->peer.upgrade_peer && !channel->peer.suspect &&
           channel->peer.features & FEATURE_SUMMARIES;
}

static void ask_for_summary(struct channel *channel, void *context) {
    struct status_page *page = context;
    if (!can_be_asked(channel) || channel->retired)
        return;
    msg_summary_request_send(channel, &(struct msg_summary_request){ .counters = false }, NO_PAYLOAD);
    page->asked++;
}

static void ask_for_counters(struct channel *channel, void *context UNUSED) {
    if (can_be_asked(channel) && channel->peer.role != ROLE_GAGENT)
        msg_summary_request_send(channel, &(struct msg_summary_request){ .counters = true }, NO_PAYLOAD);
}

static void advance(struct agent *agent) {
    struct status_page *page = page_of(agent);
    uint64_t now_ms = agent->loop->scheduler.now_ms;
    if (page->waiting_count > 0 && !page->summaries && now_ms >= page->next_round_ms) {
        page->next_round_ms = now_ms + ROUND_MS;
        page->deadline_ms = now_ms + ROUND_MAX_MS;
        page->summaries = json_object();
        page->asked = 0;
        link_host_each(&agent->control, ask_for_summary, page);
    }
    if (page->summaries && (json_object_size(page->summaries) >= page->asked || now_ms >= page->deadline_ms))
        end_round(agent);
}

void status_page_tick(struct agent *agent) {
    struct status_page *page = page_of(agent);
    advance(agent);
    if (agent->metrics_fd < 0 || agent->loop->scheduler.now_ms < page->step_at_ms)
        return;
    page->step_at_ms = agent->loop->scheduler.now_ms + HISTORY_STEP_MS;
    history_step(&page->history);
    link_host_each(&agent->control, ask_for_counters, NULL);
}

static bool on_frame(void *context, struct channel *channel, const struct frame *frame) {
    struct gagent *gagent = context;
    struct msg_summary message;
    if (frame->type != MSG_SUMMARY || !channel->dialled || channel->peer.upgrade_peer)
        return true;
    json_t *summary = msg_summary_decode(frame->fields, &message) ? json_frame_parse(frame->payload) : NULL;
    if (!summary)
        return false;
    if (message.counters)
        history_add(&gagent->status_page.history, channel->peer.instance, summary);
    else
        json_object_set(gagent->status_page.summaries, address_format(link_address(link_of(channel))).text,
                        summary);
    json_decref(summary);
    return true; /* the next tick ends the round */
}

static bool on_open(void *context UNUSED, struct channel *channel UNUSED) {
    return true;
}

static void on_close(void *context UNUSED, struct channel *channel UNUSED) {
}

const struct channel_handler status_page_links = { .on_open = on_open,
                                                   .on_frame = on_frame,
                                                   .on_close = on_close };

static void serve_cluster(struct agent *agent, struct evhttp_request *request) {
    struct status_page *page = page_of(agent);
    if (page->waiting_count == ARRAY_LEN(page->waiting)) {
        web_server_reply_text(request, HTTP_SERVUNAVAIL, "too many requests are waiting\n");
        return;
    }
    page->waiting[page->waiting_count++] = request;
    advance(agent);
}

bool status_page_serve(struct agent *agent, const char *path, struct evhttp_request *request) {
    struct buffer body = { 0 };
    if (strcmp(path, "/") == 0)
        web_server_reply(request, HTTP_OK, WEB_HTML, bytes_of_text(status_page_html));
    else if (strcmp(path, "/status.json") == 0)
        web_server_reply_rendered(request, json_frame_render(report_status(agent, AUDIENCE_PUBLIC), &body),
                                  WEB_JSON, &body);
    else if (strcmp(path, "/cluster.json") == 0)
        serve_cluster(agent, request);
    else
        return false;
    return true;
}

void status_page_free(struct status_page *page) {
    answer_waiting(page, HTTP_SERVUNAVAIL, WEB_TEXT, BYTES_LITERAL("stopping\n"));
    history_free(&page->history);
}
