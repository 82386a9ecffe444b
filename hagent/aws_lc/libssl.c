#include "hagent/certs/libssl.h"

#include <limits.h>
#include <openssl/pool.h>
#include <pthread.h>

#include "hagent/aws_lc/preferences.h"

/* OpenSSL's list, without Ed448 and the schemes for RSA-PSS keys. */
const char libssl_signatures[] =
    "ecdsa_secp256r1_sha256:ed25519:ecdsa_secp384r1_sha384:ecdsa_secp521r1_sha512:"
    "rsa_pss_rsae_sha256:rsa_pss_rsae_sha384:rsa_pss_rsae_sha512:"
    "rsa_pkcs1_sha256:rsa_pkcs1_sha384:rsa_pkcs1_sha512";

enum { HELLO_MAX = 128 * 1024, CURVE_BITS_MIN = 224, MODULUS_BITS_MIN = 2048, SIGNATURE_BITS_MIN = 112 };
enum { ED25519_BITS = 128 };

struct encoded_chain { /* so that a handshake need not encode it */
    size_t count;
    CRYPTO_BUFFER *certificates[]; /* the leaf first */
};

static int cas_index = -1;

static void free_cas(void *ssl UNUSED, void *cas, CRYPTO_EX_DATA *data UNUSED, int index UNUSED,
                     long number UNUSED, void *pointer UNUSED) {
    CRYPTO_BUFFER_free(cas);
}

static void take_cas_index(void) {
    cas_index = SSL_get_ex_new_index(0, NULL, NULL, NULL, free_cas);
}

bool libssl_configure(SSL_CTX *context, const struct config *config, const struct config_listener *listener) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, take_cas_index);
    SSL_CTX_set_session_psk_dhe_timeout(context, config->cluster.ticket_lifetime / 1000);
    /* Only a server that verifies its peers takes a message of over 16 KiB. The ClientHello callback then
     * sets the real policy. */
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_max_cert_list(context, HELLO_MAX);
    return cas_index >= 0 && preferences_install(context, listener);
}

/* RSA-PSS names its digest in its parameters, and means SHA-1 if it names none (RFC 4055, 3.1). */
static const EVP_MD *pss_digest_of(const X509 *certificate) {
    const X509_ALGOR *scheme;
    X509_get0_signature(NULL, &scheme, certificate);
    if (!scheme->parameter || scheme->parameter->type != V_ASN1_SEQUENCE)
        return NULL;
    const ASN1_STRING *der = scheme->parameter->value.sequence;
    const uint8_t *at = ASN1_STRING_get0_data(der);
    RSA_PSS_PARAMS *pss = d2i_RSA_PSS_PARAMS(NULL, &at, ASN1_STRING_length(der));
    if (!pss)
        return NULL;
    const EVP_MD *digest =
        pss->hashAlgorithm ? EVP_get_digestbyobj(pss->hashAlgorithm->algorithm) : EVP_sha1();
    RSA_PSS_PARAMS_free(pss);
    return digest;
}

/* In bits of security, which is half of a digest's length. An unknown scheme has none. */
static int signature_strength(X509 *certificate) {
    int scheme = X509_get_signature_nid(certificate), bits = 0;
    if (scheme == NID_ED25519)
        return ED25519_BITS;
    if (scheme == NID_rsassaPss) {
        const EVP_MD *digest = pss_digest_of(certificate);
        return digest ? (int)EVP_MD_size(digest) * CHAR_BIT / 2 : 0;
    }
    X509_get_signature_info(certificate, NULL, NULL, &bits, NULL);
    return bits;
}

/* An X509_V_ code, by the rules of OpenSSL's security level 2. Nobody relies on an anchor's signature. */
static int weakness_of(X509 *certificate, bool is_leaf, bool is_anchor) {
    const EVP_PKEY *key = X509_get0_pubkey(certificate);
    int kind = key ? EVP_PKEY_id(key) : EVP_PKEY_NONE;
    bool has_modulus = kind == EVP_PKEY_RSA || kind == EVP_PKEY_RSA_PSS || kind == EVP_PKEY_DSA;
    if (!key || EVP_PKEY_bits(key) < (has_modulus ? MODULUS_BITS_MIN : CURVE_BITS_MIN))
        return is_leaf ? X509_V_ERR_EE_KEY_TOO_SMALL : X509_V_ERR_CA_KEY_TOO_SMALL;
    bool is_strong = is_anchor || signature_strength(certificate) >= SIGNATURE_BITS_MIN;
    return is_strong ? X509_V_OK : X509_V_ERR_CA_MD_TOO_WEAK;
}

static void release_chain(void *thing) {
    struct encoded_chain *chain = thing;
    for (size_t i = 0; i < chain->count; i++)
        CRYPTO_BUFFER_free(chain->certificates[i]);
}

static bool encode(struct encoded_chain *chain, X509 *certificate) {
    uint8_t *der = NULL;
    int len = i2d_X509(certificate, &der);
    CRYPTO_BUFFER *buffer = len > 0 ? CRYPTO_BUFFER_new(der, (size_t)len, NULL) : NULL;
    OPENSSL_free(der);
    chain->certificates[chain->count++] = buffer;
    return buffer;
}

static bool install(const struct identity *identity, SSL *ssl) {
    const struct encoded_chain *chain = identity->encoded;
    return SSL_set_chain_and_key(ssl, chain->certificates, chain->count, identity->key, NULL);
}

bool libssl_admit(struct identity *identity, struct loader *loader, SSL *probe) {
    if (identity->kind == KIND_RSA_PSS)
        return identity_refuse(identity, "AWS-LC lacks RSA-PSS keys", loader->error);
    size_t count = 1 + (size_t)sk_X509_num(identity->about.chain);
    identity->encoded =
        arena_array(loader->arena, 1, sizeof *identity->encoded + count * sizeof(CRYPTO_BUFFER *));
    if (!arena_adopt(loader->arena, identity->encoded, release_chain))
        return loader_out_of_memory(loader);
    for (size_t i = 0; i < count; i++) {
        X509 *certificate = i == 0 ? identity->about.leaf : sk_X509_value(identity->about.chain, i - 1);
        int weakness = weakness_of(certificate, i == 0, X509_self_signed(certificate, 0));
        if (weakness != X509_V_OK)
            return identity_refuse(identity, X509_verify_cert_error_string(weakness), loader->error);
        if (!encode(identity->encoded, certificate))
            return loader_out_of_memory(loader);
    }
    return install(identity, probe) || identity_refuse(identity, error_openssl_reason(), loader->error);
}

/* The context stays empty, because AWS-LC cannot take a certificate out of a connection again. */
bool libssl_set_fallback(SSL_CTX *context UNUSED, const struct site *fallback UNUSED) {
    return true;
}

bool libssl_serve_site(SSL *ssl, const struct site *site, const struct site *fallback UNUSED) {
    for (enum key_kind kind = KIND_COUNT; kind-- > 0;) /* the last one is tried first */
        if (site->by_kind[kind] && !install(site->by_kind[kind], ssl))
            return false;
    return true;
}

bool libssl_serve_only(SSL *ssl, X509 *certificate, EVP_PKEY *key) {
    return SSL_use_cert_and_key(ssl, certificate, key, NULL, 1);
}

void libssl_disable_tickets(SSL *ssl) {
    SSL_set_options(ssl, SSL_OP_NO_TICKET);
}

bool libssl_check_strength(X509_STORE_CTX *check) {
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_chain(check);
    int weakness = X509_V_OK;
    for (int i = 0; weakness == X509_V_OK && i < sk_X509_num(chain); i++)
        weakness = weakness_of(sk_X509_value(chain, i), i == 0, i == sk_X509_num(chain) - 1);
    X509_STORE_CTX_set_error(check, weakness);
    return weakness == X509_V_OK;
}

/* They stay with the connection, and ticket_cipher.c puts them into its tickets. */
bool libssl_set_client_cas(SSL *ssl, struct bytes cas) {
    CRYPTO_BUFFER *old = SSL_get_ex_data(ssl, cas_index);
    CRYPTO_BUFFER *copy = cas.len > 0 ? CRYPTO_BUFFER_new(cas.at, cas.len, NULL) : NULL;
    bool done = (copy || cas.len == 0) && SSL_set_ex_data(ssl, cas_index, copy);
    CRYPTO_BUFFER_free(done ? old : copy);
    return done;
}

struct bytes libssl_client_cas(const SSL *ssl) {
    const CRYPTO_BUFFER *cas = SSL_get_ex_data(ssl, cas_index);
    return cas ? bytes_of(CRYPTO_BUFFER_data(cas), CRYPTO_BUFFER_len(cas)) : (struct bytes){ 0 };
}
