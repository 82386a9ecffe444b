#include "hagent/acme_link.h"

#include <openssl/x509v3.h>

#include "common/acme/store.h"
#include "common/agent/notify.h"
#include "common/wire/messages.h"
#include "hagent/certs/staple.h"

bool acme_link_init(struct acme_link *link, struct agent *agent) {
    link->agent = agent;
    link->config = config_ref(agent->config);
    link->states = json_object();
    link->staples = json_object();
    write_queue_init(&link->files);
    return link->states && link->staples;
}

void acme_link_free(struct acme_link *link) {
    write_queue_free(&link->files);
    json_decref(link->states);
    json_decref(link->staples);
    config_unref(link->config);
}

static uint64_t now_ms(const struct acme_link *link) {
    return link->agent->loop->scheduler.now_ms;
}

void acme_link_on_open(struct acme_link *link, struct channel *channel) {
    link->clients++;
    link->ask_staples_ms = 0;
    msg_acme_request_send(channel, &(struct msg_acme_request){ .reloaded = false }, NO_PAYLOAD);
}

void acme_link_on_close(struct acme_link *link) {
    link->clients--;
    link->unlinked_ms = now_ms(link);
}

/* `name` is a domain or a fingerprint that this HAgent has chosen, so the client cannot pick the path. */
static void store(struct acme_link *link, const char *name, const char *ending, struct bytes content) {
    struct path folder, path;
    struct error error = { "out of memory" };
    if (acme_store_folder(&folder, link->agent->config, ROLE_HAGENT, &error) &&
        acme_domain_path(&path, folder.text, name, ending, &error) &&
        write_queue_add(&link->files, path.text, content))
        agent_check_files(link->agent);
    else
        log_error("cannot store %s%s: %s", name, ending, error.text);
}

/* Here and in on_state, a name that our config lacks is no error: the two processes reload at different
 * times. */
static bool on_certificate(struct acme_link *link, const struct frame *frame) {
    struct msg_acme_certificate message;
    if (!msg_acme_certificate_decode(frame->fields, &message) || frame->payload.len > ACME_BUNDLE_MAX)
        return false;
    const char *name = config_acme_domain(&link->agent->config->acme, message.name);
    if (name)
        store(link, name, ".pem", frame->payload);
    return true;
}

/* The text goes to terminals and pages. Null if it is empty. */
static json_t *printable(struct bytes text) {
    struct error copy;
    text = bytes_first(text, sizeof copy.text);
    for (size_t i = 0; i < text.len; i++)
        copy.text[i] = (char)(text.at[i] < ' ' || text.at[i] > '~' ? '?' : text.at[i]);
    return text.len > 0 ? json_stringn(copy.text, text.len) : json_null();
}

static bool on_state(struct acme_link *link, const struct frame *frame) {
    enum { STATE_NAME_MAX = 16 };
    struct msg_acme_state state;
    if (!msg_acme_state_decode(frame->fields, &state) || state.state.len == 0 ||
        state.state.len > STATE_NAME_MAX)
        return false;
    const char *name = config_acme_domain(&link->agent->config->acme, state.name);
    if (name)
        json_object_set_new(link->states, name,
                            json_pack("{ss so so sI sI so}", "name", name, "state", printable(state.state),
                                      "expires",
                                      state.expires ? json_integer((json_int_t)state.expires) : json_null(),
                                      "next_renewal", (json_int_t)state.next_renewal, "failures",
                                      (json_int_t)state.failures, "error", printable(state.error)));
    return true;
}

static bool on_staple(struct acme_link *link, const struct frame *frame) {
    struct msg_staple message;
    struct fingerprint fingerprint;
    if (!msg_staple_decode(frame->fields, &message) || frame->payload.len > STAPLE_MAX ||
        !bytes_to_text(message.fingerprint, fingerprint.text, sizeof fingerprint.text))
        return false;
    json_t *asked = json_object_get(link->staples, fingerprint.text);
    if (asked)
        json_object_set_new(asked, "error", printable(message.error));
    if (asked && frame->payload.len > 0)
        store(link, fingerprint.text, ".ocsp", frame->payload);
    return true;
}

bool acme_link_on_frame(struct acme_link *link, const struct frame *frame) {
    switch (frame->type) {
    case MSG_ACME_CERTIFICATE:
        return on_certificate(link, frame);
    case MSG_ACME_STATE:
        return on_state(link, frame);
    case MSG_STAPLE:
        return on_staple(link, frame);
    default:
        return true;
    }
}

static void send_request(struct channel *channel, void *unused UNUSED) {
    if (channel->peer.role == ROLE_ACME)
        msg_acme_request_send(channel, &(struct msg_acme_request){ .reloaded = true }, NO_PAYLOAD);
}

static void follow_config(struct acme_link *link) {
    const char *name;
    json_t *state;
    void *next;
    config_unref(link->config);
    link->config = config_ref(link->agent->config);
    json_object_foreach_safe(link->states, next, name, state) {
        if (!config_acme_domain(&link->config->acme, bytes_of_text(name)))
            json_object_del(link->states, name);
    }
    if (config_acme_is_used(
            &link->config->acme)) /* so that `cssl run` starts a client for the first domain */
        notify_send("X_CSSL_ACME=wanted");
    link_host_each(&link->agent->control, send_request, NULL);
}

static void send_staple_request(struct channel *channel, void *context) {
    const struct site_certificate *certificate = context;
    X509 *issuer = sk_X509_value(certificate->chain, 0);
    int leaf_len = i2d_X509(certificate->leaf, NULL), issuer_len = i2d_X509(issuer, NULL);
    struct msg_staple_request request = { 0 };
    if (channel->peer.role != ROLE_ACME || leaf_len <= 0 || issuer_len <= 0 ||
        buffer_len(&channel->out) > CHANNEL_QUEUE_MAX / 2)
        return;
    size_t len = (size_t)leaf_len + (size_t)issuer_len;
    uint8_t *at = msg_staple_request_reserve(channel, &request, len);
    if (at && i2d_X509(certificate->leaf, &at) == leaf_len && i2d_X509(issuer, &at) == issuer_len)
        msg_staple_request_commit(channel, &request, len);
}

static bool needs_staple(const struct site_certificate *certificate, time_t now) {
    if (certificate->superseded || certificate->expires <= now || certificate->staple_refresh > now ||
        sk_X509_num(certificate->chain) == 0)
        return false;
    STACK_OF(OPENSSL_STRING) *responders = X509_get1_ocsp(certificate->leaf);
    bool has_responder = sk_OPENSSL_STRING_num(responders) > 0;
    X509_email_free(responders);
    return has_responder;
}

static void ask_for_staples(struct acme_link *link, const struct sites *sites) {
    json_t *asked = json_object();
    struct site_certificate certificate;
    struct fingerprint fingerprint;
    for (size_t i = 0; asked && link->config->acme.ocsp && sites_certificate(sites, i, &certificate); i++) {
        if (!needs_staple(&certificate, time(NULL)) || !staple_fingerprint(certificate.leaf, &fingerprint))
            continue;
        json_t *earlier = json_incref(json_object_get(link->staples, fingerprint.text));
        json_object_set_new(asked, fingerprint.text,
                            earlier ? earlier
                                    : json_pack("{so}", "file", printable(bytes_of_text(certificate.file))));
        link_host_each(&link->agent->control, send_staple_request, &certificate);
    }
    json_decref(link->staples);
    link->staples = asked;
}

void acme_link_sites_changed(struct acme_link *link) {
    enum {
        DELAY_MS = 500
    }; /* each staple that arrives changes the sites, and must not set off a round of its own */
    link->ask_staples_ms = MIN(link->ask_staples_ms, now_ms(link) + DELAY_MS);
}

void acme_link_tick(struct acme_link *link, const struct sites *sites) {
    if (link->config != link->agent->config)
        follow_config(link);
    if (now_ms(link) < link->ask_staples_ms)
        return;
    link->ask_staples_ms = now_ms(link) + link->config->acme.retry_interval;
    ask_for_staples(link, sites);
}
