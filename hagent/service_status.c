/* What an HAgent tells the operator. */
#include "common/base/metrics.h"
#include "hagent/certificate_status.h"
#include "hagent/service.h"
#include "hagent/stats.h"

#define KEYS_METRIC "cssl_ticket_keys"

uint32_t service_carrying(struct agent *agent UNUSED) {
    return (uint32_t)handshake_stats_read().open;
}

static size_t ticket_key_count(const struct service *service) {
    return service->ticket_keys ? service->ticket_keys->count : 0;
}

static void set_number(json_t *status, const char *name, int64_t value) {
    json_object_set_new(status, name, json_integer(value));
}

void service_describe(struct agent *agent, json_t *status) {
    const struct service *service = agent->state;
    struct handshake_stats stats = handshake_stats_read();
    set_number(status, "handshakes", stats.completed);
    set_number(status, "resumed", stats.resumed);
    set_number(status, "failed", stats.failed);
    set_number(status, "queue", stats.queued);
    set_number(status, "ticket_keys", (int64_t)ticket_key_count(service));
    set_number(status, "ticket_epoch", (int64_t)service->ring.settings.epoch);
    json_object_set_new(status, "library", json_string(OpenSSL_version(OPENSSL_VERSION)));
    certificate_status_describe(service->sites, status);
    acme_status_describe(&service->acme, status);
}

bool service_render_metrics(struct agent *agent, struct buffer *out) {
    const struct service *service = agent->state;
    return metrics_render_heading(out, METRIC_GAUGE, KEYS_METRIC, "Keys that open tickets here.") &&
           buffer_printf(out, KEYS_METRIC " %zu\n", ticket_key_count(service)) &&
           certificate_status_render_metrics(service->sites, out) &&
           acme_status_render_metrics(&service->acme, out);
}

void service_warn(struct agent *agent, struct warnings *warnings) {
    struct service *service = agent->state;
    certificate_status_warn(service->sites, time(NULL), warnings);
    acme_status_warn(&service->acme, service->sites, warnings);
}
