#include "hagent/certs/client_trust.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "common/trust/revocation_id.h"
#include "hagent/certs/hello_info.h"
#include "hagent/certs/libssl.h"

enum { NOTED_CAS_MAX = 16 };
enum { ANNOUNCED_CAS_MAX = 64 }; /* with more, the request would outgrow what clients accept */

static void release_trust(void *thing) {
    struct client_trust *trust = thing;
    X509_STORE_free(trust->store);
    sk_X509_pop_free(trust->intermediates, X509_free);
    sk_X509_NAME_pop_free(trust->names, X509_NAME_free);
}

static bool has_issuer(const struct bundle *cas, X509 *ca) {
    for (size_t i = 0; i < cas->certificate_count; i++)
        if (X509_check_issued(cas->certificates[i], ca) == X509_V_OK)
            return true;
    return false;
}

/* An entry may also lift a hold (RFC 5280, 5.3.1). */
static bool revokes(X509_CRL *crl, X509 *certificate) {
    X509_REVOKED *entry;
    if (X509_CRL_get0_by_cert(crl, &entry, certificate) == 0)
        return false;
    ASN1_ENUMERATED *reason = X509_REVOKED_get_ext_d2i(entry, NID_crl_reason, NULL, NULL);
    bool lifted = reason && ASN1_ENUMERATED_get(reason) == CRL_REASON_REMOVE_FROM_CRL;
    ASN1_ENUMERATED_free(reason);
    return !lifted;
}

static bool is_revoked(const struct bundle *lists, X509 *ca) {
    for (size_t i = 0; i < lists->crl_count; i++)
        if (revokes(lists->crls[i], ca))
            return true;
    return false;
}

/* OpenSSL ends a partial chain at the first certificate that it finds in the store, and checks nothing above
 * it. So the store gets only roots, and CAs whose issuer is not in the file. OpenSSL cannot verify the list
 * of such an absent issuer, but the operator has supplied that list, so a CA that it names is left out. */
static bool add_ca(struct client_trust *trust, const struct bundle *bundle, X509 *ca) {
    if (X509_self_signed(ca, 0) == 1)
        return X509_STORE_add_cert(trust->store, ca);
    if (has_issuer(bundle, ca))
        return X509_add_cert(trust->intermediates, ca, X509_ADD_FLAG_UP_REF);
    X509_STORE_set_flags(trust->store, X509_V_FLAG_PARTIAL_CHAIN);
    return is_revoked(bundle, ca) || X509_STORE_add_cert(trust->store, ca);
}

static bool announce(struct client_trust *trust, const X509 *ca) {
    X509_NAME *name = X509_NAME_dup(X509_get_subject_name(ca));
    if (name && sk_X509_NAME_push(trust->names, name))
        return true;
    X509_NAME_free(name);
    return false;
}

static bool add_cas(struct client_trust *trust, const struct bundle *cas, EVP_MD_CTX *sum) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    for (size_t i = 0; i < cas->certificate_count; i++) {
        X509 *ca = cas->certificates[i];
        time_t expires = loader_time(X509_get0_notAfter(ca));
        trust->about.ca_expires = i == 0 ? expires : MIN(trust->about.ca_expires, expires);
        if (!add_ca(trust, cas, ca) || !X509_digest(ca, EVP_sha256(), digest, NULL) ||
            !EVP_DigestUpdate(sum, digest, sizeof digest) ||
            (cas->certificate_count <= ANNOUNCED_CAS_MAX && !announce(trust, ca)))
            return false;
    }
    return true;
}

/* A delta list (RFC 5280, 5.2.4) holds only what has changed since a complete one. */
static bool is_delta(const X509_CRL *crl) {
    return X509_CRL_get_ext_by_NID(crl, NID_delta_crl, -1) >= 0;
}

/* Deltas stay out of the store. OpenSSL uses one only if the certificates point to it, and may otherwise take
 * it for the complete list. verify_chain applies them. */
static bool add_crls(struct client_trust *trust, const struct bundle *lists, EVP_MD_CTX *sum) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    for (size_t i = 0; i < lists->crl_count; i++) {
        X509_CRL *crl = lists->crls[i];
        time_t expires = is_delta(crl) ? 0 : loader_time(X509_CRL_get0_nextUpdate(crl));
        if (expires != 0 && (trust->about.crl_expires == 0 || expires < trust->about.crl_expires))
            trust->about.crl_expires = expires;
        if ((!is_delta(crl) && !X509_STORE_add_crl(trust->store, crl)) ||
            !X509_CRL_digest(crl, EVP_sha256(), digest, NULL) ||
            !EVP_DigestUpdate(sum, digest, sizeof digest))
            return false;
        X509_STORE_set_flags(trust->store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
    }
    return true;
}

/* Only a CA that has issued no other in the file is expected to issue clients' certificates. */
static bool note_missing_crl(struct client_trust *trust, const struct bundle *bundle, struct arena *arena) {
    for (size_t i = 0; bundle->crl_count > 0 && i < bundle->certificate_count; i++) {
        const X509_NAME *name = X509_get_subject_name(bundle->certificates[i]);
        bool excused = false;
        for (size_t j = 0; j < bundle->crl_count; j++)
            excused = excused || (!is_delta(bundle->crls[j]) &&
                                  X509_NAME_cmp(X509_CRL_get_issuer(bundle->crls[j]), name) == 0);
        for (size_t j = 0; j < bundle->certificate_count; j++)
            excused = excused ||
                      (j != i && X509_NAME_cmp(X509_get_issuer_name(bundle->certificates[j]), name) == 0);
        if (excused)
            continue;
        char text[256];
        trust->about.ca_without_crl =
            arena_text(arena, bytes_of_text(X509_NAME_oneline(name, text, sizeof text)));
        return trust->about.ca_without_crl;
    }
    return true;
}

/* After a failure, `setting` is the one that is at fault. */
static bool read_files(struct loader *loader, const struct config_client_policy *policy,
                       struct bundle *bundle, const struct config_text **setting) {
    const struct config_text *ca = &policy->ca, *crl = &policy->crl;
    struct search search;
    *setting = ca;
    bool done = loader_search(loader, ca->text, SEARCH_CERTIFICATES, &search);
    for (size_t i = 0; done && i < search.count; i++)
        done = loader_read_bundle(loader, search.paths[i], TRUST_FILE_MAX, BUNDLE_CERTIFICATES, bundle);
    if (done && bundle->certificate_count == 0)
        done = error_set(loader->error, "%s holds no certificate; name the CA's certificate", ca->text);
    if (!done || !crl->text)
        return done;
    *setting = crl;
    return loader_read_bundle(loader, crl->text, TRUST_FILE_MAX, BUNDLE_CRLS, bundle) &&
           (bundle->crl_count > 0 ||
            error_set(loader->error, "%s holds no revocation list; name the file with BEGIN X509 CRL",
                      crl->text));
}

static bool read_or_keep_files(struct loader *loader, const struct config_client_policy *policy,
                               const struct client_trust *previous, struct bundle *bundle) {
    const struct config_text *setting;
    if (read_files(loader, policy, bundle, &setting))
        return true;
    *bundle = (struct bundle){ 0 };
    return loader_fail_at(loader, setting->place) &&
           (bundle_add_all(&loader->reader, bundle, &previous->files) || loader_out_of_memory(loader));
}

const struct client_trust *client_trust_load(struct loader *loader, const struct config_client_policy *policy,
                                             const struct client_trust *previous) {
    struct bundle bundle = { 0 };
    if (!read_or_keep_files(loader, policy, previous, &bundle))
        return NULL;
    struct client_trust *trust = arena_array(loader->arena, 1, sizeof *trust);
    EVP_MD_CTX *sum = EVP_MD_CTX_new();
    bool done = arena_adopt(loader->arena, trust, release_trust) && (trust->store = X509_STORE_new()) &&
                X509_STORE_set_ex_data(trust->store, 0, trust) &&
                (trust->intermediates = sk_X509_new_null()) && (trust->names = sk_X509_NAME_new_null()) &&
                sum && EVP_DigestInit(sum, EVP_sha256()) && add_cas(trust, &bundle, sum) &&
                add_crls(trust, &bundle, sum) && EVP_DigestFinal(sum, trust->digest, NULL) &&
                note_missing_crl(trust, &bundle, loader->arena);
    EVP_MD_CTX_free(sum);
    ERR_clear_error();
    if (!done) {
        loader_out_of_memory(loader);
        return NULL;
    }
    trust->about.policy = policy;
    trust->files = bundle;
    return trust;
}

/* The client's own issuer must have a list. A CA above it is checked if its list is there. */
static bool is_missing_optional_crl(X509_STORE_CTX *check) {
    int error = X509_STORE_CTX_get_error(check), depth = X509_STORE_CTX_get_error_depth(check);
    if (depth == 0)
        return false;
    /* For an anchor without its issuer, OpenSSL tries the anchor's own key on the issuer's list. */
    bool lacks_issuer = depth == sk_X509_num(X509_STORE_CTX_get0_chain(check)) - 1 &&
                        X509_self_signed(X509_STORE_CTX_get_current_cert(check), 0) != 1;
    return error == X509_V_ERR_UNABLE_TO_GET_CRL ||
           (lacks_issuer &&
            (error == X509_V_ERR_CRL_SIGNATURE_FAILURE || error == X509_V_ERR_KEYUSAGE_NO_CRL_SIGN));
}

static int on_verify(int good, X509_STORE_CTX *check) {
    if (good || !is_missing_optional_crl(check))
        return good;
    X509_STORE_CTX_set_error(check, X509_V_OK);
    return true;
}

/* The operator has supplied the lists, so their signatures are not checked. */
static bool is_revoked_by_delta(const struct bundle *lists, X509 *certificate) {
    for (size_t i = 0; i < lists->crl_count; i++)
        if (is_delta(lists->crls[i]) && revokes(lists->crls[i], certificate))
            return true;
    return false;
}

static bool check_deltas(const struct client_trust *trust, X509_STORE_CTX *check) {
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_chain(check);
    for (int i = 0; i < sk_X509_num(chain); i++) {
        if (is_revoked_by_delta(&trust->files, sk_X509_value(chain, i))) {
            X509_STORE_CTX_set_error(check, X509_V_ERR_CERT_REVOKED);
            return false;
        }
    }
    return true;
}

/* In TLS 1.2 libssl accepts a client's ECDSA key only on a curve of `groups`, which is meant for key
 * exchange. The group for that has been chosen by now, so the list can be replaced. */
static bool allow_every_curve(SSL *ssl) {
    return SSL_version(ssl) != TLS1_2_VERSION || SSL_set1_groups_list(ssl, "P-256:P-384:P-521");
}

/* A DAgent needs these to end the connection if a CA is revoked later. They go into the session, so that a
 * ticket carries them to a resumed handshake, which has no chain. */
static bool note_cas(SSL *ssl, X509_STORE_CTX *check) {
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_chain(check);
    struct revocation_id ids[NOTED_CAS_MAX];
    size_t count = 0;
    bool done = true;
    for (int i = 1; done && i < sk_X509_num(chain) && count < NOTED_CAS_MAX; i++) {
        X509 *ca = sk_X509_value(chain, i);
        struct bytes issuer;
        BIO *memory = revocation_print_name(X509_get_issuer_name(ca), &issuer);
        done = memory && revocation_id_of_serial(issuer, X509_get0_serialNumber(ca), &ids[count++]);
        BIO_free(memory);
    }
    return done && libssl_set_client_cas(ssl, bytes_of(ids, count * sizeof ids[0]));
}

/* Offers the file's intermediates beside those that the client sent, since many clients send none. */
static int verify_chain(X509_STORE_CTX *check, void *unused UNUSED) {
    const struct client_trust *trust = X509_STORE_get_ex_data(X509_STORE_CTX_get0_store(check), 0);
    SSL *ssl = X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx());
    hello_info_note_certificate(ssl, X509_STORE_CTX_get0_cert(check));
    STACK_OF(X509) *sent = X509_STORE_CTX_get0_untrusted(check);
    STACK_OF(X509) *offered = trust ? sk_X509_dup(trust->intermediates) : NULL;
    bool good = offered && X509_add_certs(offered, sent, X509_ADD_FLAG_DEFAULT) && allow_every_curve(ssl);
    X509_STORE_CTX_set0_untrusted(check, offered);
    if (good)
        good = X509_verify_cert(check) > 0 && libssl_check_strength(check) && check_deltas(trust, check) &&
               note_cas(ssl, check);
    else
        X509_STORE_CTX_set_error(check, X509_V_ERR_OUT_OF_MEM);
    X509_STORE_CTX_set0_untrusted(check, sent);
    sk_X509_free(offered);
    return good;
}

void client_trust_install(SSL_CTX *context) {
    SSL_CTX_set_cert_verify_callback(context, verify_chain, NULL);
}

bool client_trust_apply(const struct client_trust *trust, enum client_auth auth, SSL *ssl) {
    if (!trust) {
        SSL_set_verify(ssl, SSL_VERIFY_NONE, NULL);
        return true;
    }
    SSL_set_verify(ssl,
                   SSL_VERIFY_PEER | (auth == CLIENT_AUTH_REQUIRED ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                   on_verify);
    STACK_OF(X509_NAME) *names = SSL_dup_CA_list(trust->names);
    SSL_set_client_CA_list(ssl, names);
    return names && SSL_set1_verify_cert_store(ssl, trust->store);
}
