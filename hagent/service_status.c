/* What an HAgent tells the operator. */
#include "common/base/metrics.h"
#include "hagent/service.h"
#include "hagent/stats.h"

#define EXPIRY_METRIC "cssl_certificate_expiry_timestamp_seconds"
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
    struct site_certificate certificate, soonest = { 0 };
    for (size_t i = 0; sites_certificate(service->sites, i, &certificate); i++)
        if (i == 0 || certificate.expires < soonest.expires)
            soonest = certificate;
    if (soonest.file) {
        set_number(status, "certificate_expires", soonest.expires);
        json_object_set_new(status, "certificate_file", json_string(soonest.file));
    }
}

static bool render_expiry(struct buffer *out, const struct site_certificate *certificate) {
    return buffer_printf(out, EXPIRY_METRIC "{listener=\"") &&
           metrics_render_label(out, certificate->listener) && buffer_printf(out, "\",file=\"") &&
           metrics_render_label(out, certificate->file) && buffer_printf(out, "\",name=\"") &&
           metrics_render_label(out, certificate->names[0] ? certificate->names[0] : "") &&
           buffer_printf(out, "\"} %" PRId64 "\n", (int64_t)certificate->expires);
}

bool service_render_metrics(struct agent *agent, struct buffer *out) {
    const struct service *service = agent->state;
    bool ok = metrics_render_heading(out, METRIC_GAUGE, KEYS_METRIC, "Keys that open tickets here.") &&
              buffer_printf(out, KEYS_METRIC " %zu\n", ticket_key_count(service)) &&
              metrics_render_heading(out, METRIC_GAUGE, EXPIRY_METRIC, "When each site certificate expires.");
    struct site_certificate certificate;
    for (size_t i = 0; ok && sites_certificate(service->sites, i, &certificate); i++)
        ok = render_expiry(out, &certificate);
    return ok;
}
