/* The start of a link: mutual TLS, then a hello each way that settles who is there and how frames travel. */
#include <libgen.h>
#include <openssl/err.h>
#include <openssl/sha.h>

#include "common/base/log.h"
#include "common/link/internal.h"
#include "common/trust/private_path.h"

const char *authentication_alert_meaning(uint8_t alert) {
    switch (alert) {
    case SSL_AD_CERTIFICATE_REVOKED:
        return "our credential is revoked; get a new one with `cssl issue`";
    case SSL_AD_CERTIFICATE_EXPIRED:
        return "our credential has expired; renew it, and check both clocks";
    case SSL_AD_UNKNOWN_CA:
    case SSL_AD_DECRYPT_ERROR:
        return "our credential is from another cluster's CA; use the same `cssl init` folder everywhere";
    default:
        return "its log says why";
    }
}

static void refuse(struct link *link, int alert) {
    if (link->state != LINK_HELLO)
        return;
    uint8_t sealed[128];
    struct writer out = writer_of(sealed, sizeof sealed);
    if (record_layer_seal_alert(&link->framing.layer, (enum tls_alert)alert, &out))
        (void)send(link->fd, sealed, out.len, MSG_NOSIGNAL);
}

bool authentication_refuse_revoked(struct link *link) {
    if (!link->host->ledger || link->channel.peer.upgrade_peer ||
        !ledger_revokes(link->host->ledger, &link->certified))
        return false;
    refuse(link, SSL_AD_CERTIFICATE_REVOKED);
    link_fail(link, "the credential of %s %s is revoked; `cssl issue` makes a new one",
              role_name(link->certified.role), link->certified.node);
    return true;
}

/* Whoever can replace a socket, or a folder above it, could relay the handshake and read all that follows. */
static bool in_private_folder(const struct link *link) {
    char path[sizeof link->address.local.sun_path + 1] = { 0 };
    memcpy(path, link->address.local.sun_path, sizeof link->address.local.sun_path);
    const struct link_self *self = link->host->self;
    struct error fault;
    return path_is_private(dirname(path),
                           &(struct path_owners){ self->agent_users, ARRAY_LEN(self->agent_users), false },
                           &fault);
}

static bool carries_records(const struct link *link) {
    unsigned ends = 1U << link->host->self->role | 1U << link->certified.role;
    return link->link_index != LINK_INDEX_CONTROL && ends == (GAGENTS | DAGENTS);
}

static bool may_use(const struct link *link, enum framing_kind kind) {
    if (kind == FRAMING_PLAIN)
        return link->address.any.sa_family == AF_UNIX && (!link->channel.dialled || in_private_folder(link));
    enum sealing sealing = carries_records(link) ? link->host->seal_data : SEAL_ALL;
    return kind == FRAMING_SEALED || (kind == FRAMING_MIXED && sealing != SEAL_ALL) ||
           (kind == FRAMING_SPLIT && sealing == SEAL_NOTHING);
}

/* The dialler proposes the cheapest framing that its config allows. */
static enum framing_kind propose_framing(const struct link *link) {
    static const enum framing_kind cheapest_first[] = { FRAMING_PLAIN, FRAMING_SPLIT, FRAMING_MIXED,
                                                        FRAMING_SEALED };
    const enum framing_kind *kind = cheapest_first;
    while (!may_use(link, *kind))
        kind++;
    return *kind;
}

/* The stricter of the two configs wins. Release 0.1.0 answers a proposal that it does not know with sealed.
 */
static enum framing_kind accept_framing(const struct link *link, enum framing_kind proposed) {
    if (may_use(link, proposed))
        return proposed;
    bool may_mix = proposed == FRAMING_SPLIT && link->channel.peer.features & FEATURE_MIXED_FRAMING;
    return may_mix && may_use(link, FRAMING_MIXED) ? FRAMING_MIXED : FRAMING_SEALED;
}

static void send_hello(struct link *link, enum framing_kind kind) {
    const struct link_self *self = link->host->self;
    struct msg_hello hello = {
        .version = PROTOCOL_VERSION,
        .oldest_version = PROTOCOL_VERSION_OLDEST,
        .role = (uint8_t)self->role,
        .name = bytes_of_text(self->name),
        .instance = self->instance,
        .owner_seed = self->owner_seed,
        .workers = self->workers,
        .link_index = link->link_index,
        .framing = (uint8_t)kind,
        .duty = self->duty,
        .features = FEATURES_OWN,
        .bulk_of = link->bulk_of,
    };
    msg_hello_send(&link->channel, &hello, NO_PAYLOAD);
}

static bool start_tls(struct link *link) {
    link->renewal.shown_us = credential_certified(link->host->credential)->issued_us;
    link->ssl = SSL_new(credential_context(link->host->credential));
    if (!link->ssl || !SSL_set_fd(link->ssl, link->fd) || !tls_export_begin(link->ssl, &link->export))
        return false;
    (link->channel.dialled ? SSL_set_connect_state : SSL_set_accept_state)(link->ssl);
    return true;
}

static bool finish_tls(struct link *link, struct error *error) {
    enum tls_side side = link->channel.dialled ? TLS_CLIENT : TLS_SERVER;
    bool ok = credential_read_peer(link->ssl, &link->certified, error) &&
              (renewal_bind(link) || error_set(error, "cannot export a key: %s", error_openssl_reason())) &&
              tls_export_finish(link->ssl, &link->export, error) &&
              (record_layer_init(&link->framing.layer, &link->export.secrets, side, &link->export.cursor) ||
               error_set(error, "the link's cipher suite is unknown"));
    SSL_free(link->ssl);
    link->ssl = NULL;
    OPENSSL_cleanse(&link->export, sizeof link->export);
    return ok;
}

static void check_role_and_send_hello(struct link *link) {
    enum role expected = link->channel.peer.role;
    if (link->certified.role != expected) {
        refuse(link, SSL_AD_ACCESS_DENIED);
        link_fail(link, "its credential has the wrong role: %s, not %s; check the members in [cluster]",
                  role_name(link->certified.role), role_name(expected));
        return;
    }
    send_hello(link, propose_framing(link));
}

void authentication_secure(struct link *link) {
    ERR_clear_error();
    if (!link->ssl && !start_tls(link)) {
        link_fail(link, "cannot start TLS: %s", error_openssl_reason());
        return;
    }
    struct error error;
    int outcome = SSL_get_error(link->ssl, SSL_do_handshake(link->ssl));
    if (outcome == SSL_ERROR_WANT_READ)
        return;
    if (outcome == SSL_ERROR_WANT_WRITE) {
        link_want_write(link);
        return;
    }
    if (outcome != SSL_ERROR_NONE)
        credential_explain_failure(link->ssl, &error);
    if (outcome != SSL_ERROR_NONE || !finish_tls(link, &error)) {
        link_fail(link, "%s", error.text);
        return;
    }
    link->state = LINK_HELLO;
    if (!authentication_refuse_revoked(link) && link->channel.dialled)
        check_role_and_send_hello(link);
}

/* The ID under which a GAgent owns its sessions. It hashes the certified name, so a process with another
 * node's credential cannot choose a seed that yields the same ID. */
static uint64_t owner_id_of(const struct link *link, uint64_t seed) {
    uint8_t text[2 * NODE_NAME_SIZE + 16], digest[SHA256_DIGEST_LENGTH] = { 0 };
    struct writer out = writer_of(text, sizeof text);
    put_blob(&out, bytes_of_text(link->certified.node));
    put_blob(&out, bytes_of_text(link->channel.peer.name));
    put_u64(&out, seed);
    SHA256(text, out.len, digest);
    struct reader in = reader_of(bytes_of(digest, sizeof digest));
    return take_u64(&in);
}

static bool check_hello(struct link *link, const struct msg_hello *hello, struct error *error) {
    const struct certified *certified = &link->certified;
    char *name = link->channel.peer.name;
    if (hello->version < PROTOCOL_VERSION_OLDEST || hello->oldest_version > PROTOCOL_VERSION)
        return error_set(error, "it speaks protocol %u and we speak %u; upgrade one release at a time",
                         hello->version, PROTOCOL_VERSION);
    if (!bytes_to_text(hello->name, name, NODE_NAME_SIZE) || !node_name_valid(name))
        return error_set(error, "its name is not valid; start it with another --name");
    if (hello->role != certified->role)
        return error_set(error, "%s has the wrong role: its credential is a %s's; give it its own role's",
                         name, role_name(certified->role));
    if (certified->node[0] && certified->role != ROLE_OPERATOR && strcmp(certified->node, name) != 0)
        return error_set(error, "it calls itself %s, but its credential is %s's; give it its own", name,
                         certified->node);
    /* Workers' links are dialled in the direction of the traffic: from a GAgent to the others, and from an
     * HAgent to a DAgent. */
    if (!link->channel.dialled && hello->link_index != LINK_INDEX_CONTROL &&
        certified->role >= link->host->self->role)
        return error_set(error, "%s %s has the wrong role to send us traffic", role_name(certified->role),
                         name);
    if (link->channel.dialled && !may_use(link, hello->framing))
        return error_set(error, "it would leave the link less protected than our config allows");
    return true;
}

void authentication_on_frame(struct link *link, const struct frame *frame) {
    struct msg_hello hello;
    struct error error = { "its first message is not a hello" };
    if (link->channel.peer.name[0] || frame->type != MSG_HELLO || !msg_hello_decode(frame->fields, &hello) ||
        !check_hello(link, &hello, &error)) {
        refuse(link, SSL_AD_ACCESS_DENIED);
        link_fail(link, "%s", error.text);
        return;
    }
    struct peer *peer = &link->channel.peer;
    peer->role = link->certified.role;
    peer->name_hash = node_name_hash(peer->name);
    peer->instance = hello.instance;
    peer->owner_id = owner_id_of(link, hello.owner_seed);
    peer->workers = hello.workers;
    peer->duty = hello.duty;
    peer->features = hello.features;
    enum framing_kind kind = hello.framing;
    if (!link->channel.dialled) {
        link->link_index = hello.link_index;
        link->bulk_of = hello.bulk_of;
        kind = accept_framing(link, kind);
        send_hello(link, kind);
        if (!link_pack(link))
            return;
    }
    link->framing.kind = kind;
    shared_ring_begin(link);
    if (link->channel.dialled || link->link_index == LINK_INDEX_CONTROL)
        link_open(link);
    else
        link->state = LINK_MOVING; /* the flush that our hello has scheduled moves it */
}
