#include "common/agent/summary.h"

#include "common/admin/json_frame.h"
#include "common/agent/report.h"
#include "common/base/metrics.h"
#include "common/wire/messages.h"

/* With these, a summary fits one frame. */
enum { ITEMS_MAX = 300, SERVERS_PER_BACKEND_MAX = 50, SERVERS_MAX = 600 };

static const char *const agent_keys[] = { "name",
                                          "role",
                                          "pid",
                                          "version",
                                          "health",
                                          "duty",
                                          "load",
                                          "carrying",
                                          "credential",
                                          "ledger_saved",
                                          "config_digest",
                                          "warnings",
                                          "certificates_total",
                                          "failovers",
                                          "failovers_saved",
                                          "failovers_lost",
                                          NULL };
static const char *const certificate_keys[] = { "listener", "name", "expires", NULL };
static const char *const traffic_keys[] = { "name", "requests", "errors", NULL };
static const char *const backend_keys[] = { "name", "up", "queued", NULL };
static const char *const server_keys[] = { "address", "host",   "state",    "role",       "drained",
                                           "weight",  "active", "failures", "last_error", NULL };

static json_t *pick(const json_t *object, const char *const *keys) {
    json_t *picked = json_object();
    for (; *keys; keys++)
        json_object_set(picked, *keys, json_object_get(object, *keys)); /* does nothing if it is missing */
    return picked;
}

static json_t *pick_from_each(const json_t *array, const char *const *keys) {
    json_t *picked = json_array();
    for (size_t i = 0; i < MIN(json_array_size(array), ITEMS_MAX); i++)
        json_array_append_new(picked, pick(json_array_get(array, i), keys));
    return picked;
}

/* The page takes differences of the time, so it needs more digits than our JSON gives a real number. */
static json_t *summarize_traffic(json_t *traffic) {
    json_t *summary = json_object(), *items;
    const char *kind;
    json_object_foreach(traffic, kind, items) {
        json_t *picked = pick_from_each(items, traffic_keys);
        for (size_t i = 0; i < json_array_size(picked); i++) {
            double seconds = json_number_value(json_object_get(json_array_get(items, i), "seconds"));
            json_object_set_new(json_array_get(picked, i), "microseconds",
                                json_integer((json_int_t)(seconds * 1e6)));
        }
        json_object_set_new(summary, kind, picked);
    }
    return summary;
}

/* Of a large pool it keeps the servers that are not up, and then the first ones. */
static json_t *summarize_servers(const json_t *servers, size_t room) {
    json_t *picked = json_array();
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < json_array_size(servers) && json_array_size(picked) < room; i++) {
            const json_t *server = json_array_get(servers, i);
            bool goes_first =
                json_array_size(servers) <= room || strcmp(json_frame_string(server, "state"), "up") != 0;
            if (goes_first == (pass == 0))
                json_array_append_new(picked, pick(server, server_keys));
        }
    }
    return picked;
}

static json_t *summarize_backends(const json_t *backends) {
    json_t *picked = pick_from_each(backends, backend_keys);
    size_t room = SERVERS_MAX;
    for (size_t i = 0; i < json_array_size(picked); i++) {
        const json_t *all = json_object_get(json_array_get(backends, i), "servers");
        json_t *servers = summarize_servers(all, MIN(room, SERVERS_PER_BACKEND_MAX));
        room -= json_array_size(servers);
        json_object_set_new(json_array_get(picked, i), "servers_omitted",
                            json_integer((json_int_t)(json_array_size(all) - json_array_size(servers))));
        json_object_set_new(json_array_get(picked, i), "servers", servers);
    }
    return picked;
}

json_t *summary_new(struct agent *agent) {
    json_t *status = report_status(agent, AUDIENCE_PUBLIC), *summary = pick(status, agent_keys);
    json_object_set_new(summary, "certificates",
                        pick_from_each(json_object_get(status, "certificates"), certificate_keys));
    json_object_set_new(summary, "traffic", summarize_traffic(json_object_get(status, "traffic")));
    json_object_set_new(summary, "backends", summarize_backends(json_object_get(status, "backends")));
    json_decref(status);
    return summary;
}

static json_t *read_counters(void) {
    json_t *counters = json_object();
#define AS_MEMBER(name, value) json_object_set_new(counters, #name, json_integer(value));
    SUMMARY_COUNTERS(AS_MEMBER)
#undef AS_MEMBER
    return counters;
}

bool summary_on_request(struct agent *agent, struct channel *channel, const struct frame *frame) {
    struct msg_summary_request request;
    if (!msg_summary_request_decode(frame->fields, &request))
        return false;
    /* A GAgent that asks faster than it reads gets no answer, and so cannot fill our memory. */
    struct buffer text = { 0 };
    if (!channel_congested(channel) &&
        json_frame_render(request.counters ? read_counters() : summary_new(agent), &text) &&
        buffer_len(&text) <= FRAME_PAYLOAD_MAX)
        msg_summary_send(channel, &(struct msg_summary){ request.counters }, buffer_bytes(&text));
    buffer_free(&text);
    return true;
}
