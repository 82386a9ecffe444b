/* Ends a link when its peer's credential expires or that credential's CA is no longer trusted, and lets a
 * peer show a new credential first, so that the connections on the link go on.
 *
 * As in the exported authenticators of RFC 9261, which OpenSSL lacks, the peer signs a value that only the
 * two ends of this TLS connection know. The signature therefore cannot be replayed on another link, or
 * reflected on this one. */
#include "common/base/log.h"
#include "common/link/internal.h"

#define EXPORTER_LABEL "EXPERIMENTAL C-SSL link renewal" /* a label for private use (RFC 5705, 4) */

static const char *purpose(bool from_dialler) {
    return from_dialler ? "C-SSL renewal by the dialler" : "C-SSL renewal by the acceptor";
}

static const struct certified *own_certified(const struct link *link) {
    return credential_certified(link->host->credential);
}

bool renewal_bind(struct link *link) {
    link->renewal.bound =
        SSL_export_keying_material(link->ssl, link->renewal.binding, sizeof link->renewal.binding,
                                   EXPORTER_LABEL, strlen(EXPORTER_LABEL), NULL, 0, 0) == 1;
    return link->renewal.bound;
}

/* A link of release 0.1.0 cannot be renewed. Its dialler makes a new one, and retires the old. */
static void replace(struct link *link) {
    link->renewal.impossible = true;
    if (link->watcher)
        link->watcher(link->watcher_context, link, NULL);
}

static void offer(struct link *link) {
    link->renewal.shown_us = own_certified(link)->issued_us;
    if (!link->renewal.bound || !(link->channel.peer.features & FEATURE_RENEWAL)) {
        replace(link);
        return;
    }
    uint8_t fields[FRAME_FIELDS_MAX];
    struct writer out = writer_of(fields, sizeof fields);
    struct msg_renewal message;
    if (credential_sign(link->host->credential, purpose(link->channel.dialled),
                        bytes_of(link->renewal.binding, sizeof link->renewal.binding), &out) &&
        msg_renewal_decode(bytes_of(fields, out.len), &message))
        msg_renewal_send(&link->channel, &message, NO_PAYLOAD);
    else
        replace(link);
}

void renewal_check(struct link *link) {
    const struct certified *certified = &link->certified;
    if (link->state != LINK_OPEN || link->channel.peer.upgrade_peer || link->channel.failure)
        return;
    if (certified->expires < time(NULL))
        link_fail(link, "its credential has expired; renew that with `cssl init --renew` or `cssl issue`");
    else if (!credential_trusts_issuer(link->host->credential, certified->issuer))
        link_fail(link,
                  "the CA of its credential is no longer in ca.pem; give it a credential of the new CA");
    else if (link->renewal.shown_us != own_certified(link)->issued_us && role_in(certified->role, AGENTS) &&
             role_in(link->host->self->role, AGENTS))
        offer(link);
}

static bool accept_credential(struct link *link, const struct msg_renewal *message) {
    const struct peer *peer = &link->channel.peer;
    struct signed_text proof = { purpose(!link->channel.dialled),
                                 bytes_of(link->renewal.binding, sizeof link->renewal.binding),
                                 message->certificate, message->signature };
    struct certified fresh;
    if (!credential_verify(link->host->credential, &proof, &fresh) || fresh.role != peer->role ||
        (fresh.node[0] && strcmp(fresh.node, peer->name) != 0) || fresh.expires < time(NULL))
        return false;
    link->certified = fresh;
    authentication_refuse_revoked(link);
    return true;
}

/* A credential that is refused leaves the link under the old one, which is still good. */
bool renewal_on_frame(struct link *link, const struct frame *frame) {
    struct msg_renewal message;
    if (!msg_renewal_decode(frame->fields, &message))
        return false;
    if (!link->renewal.bound) {
        replace(link);
        return true;
    }
    buffer_free(&link->renewal.refused);
    if (accept_credential(link, &message))
        return true;
    log_warning("%s %s has a new credential that is not valid here; check that ca.pem has its CA, and reload",
                role_name(link->channel.peer.role), link->channel.peer.name);
    if (!buffer_append(&link->renewal.refused, frame->fields))
        link_fail(link, "out of memory");
    return true;
}

void renewal_retry(struct link *link) {
    struct msg_renewal message;
    if (buffer_len(&link->renewal.refused) > 0 &&
        msg_renewal_decode(buffer_bytes(&link->renewal.refused), &message) &&
        accept_credential(link, &message))
        buffer_free(&link->renewal.refused);
}
