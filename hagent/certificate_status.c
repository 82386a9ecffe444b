#include "hagent/certificate_status.h"

#include "common/admin/json_frame.h"
#include "common/base/metrics.h"

#define EXPIRY_METRIC "cssl_certificate_expiry_timestamp_seconds"
#define UNUSABLE_METRIC "cssl_certificate_unusable"

enum { LISTED_MAX = 100, DAY = 86400, CLIENT_CA_WARNING = 30 * DAY };

static const char *first_name(const struct site_certificate *certificate) {
    return certificate->names[0] ? certificate->names[0] : "";
}

/* Keeps `soonest` sorted, and drops its last entry if it is full. */
static void insert_by_expiry(struct site_certificate *soonest, size_t count,
                             const struct site_certificate *certificate) {
    size_t at = MIN(count, LISTED_MAX);
    for (; at > 0 && soonest[at - 1].expires > certificate->expires; at--)
        if (at < LISTED_MAX)
            soonest[at] = soonest[at - 1];
    if (at < LISTED_MAX)
        soonest[at] = *certificate;
}

void certificate_status_describe(const struct sites *sites, json_t *status) {
    struct site_certificate certificate, soonest[LISTED_MAX];
    size_t count = 0;
    for (size_t i = 0; sites_certificate(sites, i, &certificate); i++)
        if (!certificate.superseded)
            insert_by_expiry(soonest, count++, &certificate);
    json_t *list = json_array();
    for (size_t i = 0; i < MIN(count, LISTED_MAX); i++)
        json_array_append_new(list,
                              json_pack("{ss ss sI}", "listener", soonest[i].listener, "name",
                                        first_name(&soonest[i]), "expires", (json_int_t)soonest[i].expires));
    json_object_set_new(status, "certificates", list);
    json_object_set_new(status, "certificates_total", json_integer((json_int_t)count));
    if (count > 0) {
        json_object_set_new(status, "certificate_expires", json_integer(soonest[0].expires));
        json_object_set_new(status, "certificate_file", json_frame_text(soonest[0].file));
    }
}

static bool render_expiry(struct buffer *out, const struct site_certificate *certificate) {
    return buffer_printf(out, EXPIRY_METRIC "{listener=\"") &&
           metrics_render_label(out, certificate->listener) && buffer_printf(out, "\",file=\"") &&
           metrics_render_label(out, certificate->file) && buffer_printf(out, "\",name=\"") &&
           metrics_render_label(out, first_name(certificate)) &&
           buffer_printf(out, "\"} %" PRId64 "\n", (int64_t)certificate->expires);
}

static bool render_problem(struct buffer *out, const struct site_problem *problem) {
    return buffer_printf(out, UNUSABLE_METRIC "{listener=\"") &&
           metrics_render_label(out, problem->listener) && buffer_printf(out, "\",file=\"") &&
           metrics_render_label(out, problem->file) && buffer_printf(out, "\"} 1\n");
}

bool certificate_status_render_metrics(const struct sites *sites, struct buffer *out) {
    struct site_certificate certificate;
    struct site_problem problem;
    bool ok = metrics_render_heading(out, METRIC_GAUGE, EXPIRY_METRIC, "When each site certificate expires.");
    for (size_t i = 0; ok && sites_certificate(sites, i, &certificate); i++)
        ok = certificate.superseded || render_expiry(out, &certificate);
    ok = ok && metrics_render_heading(out, METRIC_GAUGE, UNUSABLE_METRIC,
                                      "1 for each certificate file that fails to load.");
    for (size_t i = 0; ok && sites_problem(sites, i, &problem); i++)
        ok = problem.harmless || !problem.file || render_problem(out, &problem);
    return ok;
}

static void warn_of_certificate(const struct site_certificate *certificate, time_t now,
                                struct warnings *warnings) {
    const char *name = first_name(certificate), *file = certificate->file;
    const char *cure = "renew it; the new file is picked up by itself";
    if (certificate->expires <= now)
        warnings_add(warnings, WARNING_CERTIFICATE_EXPIRED, cure, "the certificate for %s in %s has expired",
                     name, file);
    else if (certificate->starts > now)
        warnings_add(warnings, WARNING_CERTIFICATE_EXPIRED,
                     "check this machine's clock, or put the old certificate back",
                     "the certificate for %s in %s is not valid yet", name, file);
    else if (site_certificate_ends_soon(certificate, now))
        warnings_add(warnings, WARNING_CERTIFICATE_EXPIRING, cure,
                     "the certificate for %s in %s expires within %ld days", name, file,
                     (long)((certificate->expires - now) / DAY + 1));
}

static void warn_of_trust(const struct site_client_trust *trust, time_t now, struct warnings *warnings) {
    const char *ca = trust->policy->ca.text, *crl = trust->policy->crl.text;
    if (trust->ca_expires - now < CLIENT_CA_WARNING)
        warnings_add(warnings, WARNING_CLIENT_TRUST, "replace or remove it", "a client CA in %s %s", ca,
                     trust->ca_expires <= now ? "has expired" : "expires within 30 days");
    if (trust->crl_expires != 0 && trust->crl_expires <= now)
        warnings_add(warnings, WARNING_CLIENT_TRUST, "fetch it again",
                     "a revocation list in %s has expired, so its CA's clients are refused", crl);
    if (trust->ca_without_crl)
        warnings_add(warnings, WARNING_CLIENT_TRUST, "append its complete list",
                     "%s has no list from %s, so that CA's clients are refused", crl, trust->ca_without_crl);
}

void certificate_status_warn(const struct sites *sites, time_t now, struct warnings *warnings) {
    struct site_certificate certificate;
    struct site_problem problem;
    struct site_client_trust trust;
    for (size_t i = 0; sites_certificate(sites, i, &certificate); i++)
        if (!certificate.superseded)
            warn_of_certificate(&certificate, now, warnings);
    for (size_t i = 0; sites_problem(sites, i, &problem); i++)
        if (!problem.harmless)
            warnings_add(warnings, WARNING_CERTIFICATE_UNUSABLE,
                         "mend it before the next restart, which loses what it held before", "%s",
                         problem.text);
    for (size_t i = 0; sites_client_trust(sites, i, &trust); i++)
        warn_of_trust(&trust, now, warnings);
}
