#include "common/aws_lc/compat.h"

#include <ctype.h>
#include <openssl/ec_key.h>
#include <pthread.h>
#include <string.h>

#include "common/base/util.h"

#undef ERR_reason_error_string
#undef SSL_get_verify_result
#undef X509_NAME_print_ex
#undef X509_verify_cert_error_string

const char *compat_reason_in_words(unsigned long code) {
    static _Thread_local char words[96];
    const char *reason = ERR_reason_error_string((uint32_t)code);
    if (!reason)
        return NULL;
    OPENSSL_strlcpy(words, reason, sizeof words);
    for (char *at = words; *at; at++)
        *at = (char)(*at == '_' ? ' ' : tolower(*at));
    return words;
}

long compat_verify_result(const SSL *ssl) {
    long verdict = SSL_get_verify_result(ssl);
    return verdict == X509_V_ERR_INVALID_CALL && !SSL_get0_peer_certificate(ssl) ? X509_V_OK : verdict;
}

const char *compat_verdict_in_words(long verdict) {
    switch (verdict) {
    case X509_V_ERR_EE_KEY_TOO_SMALL:
        return "key too small";
    case X509_V_ERR_CA_KEY_TOO_SMALL:
        return "a CA's key too small";
    case X509_V_ERR_CA_MD_TOO_WEAK:
        return "a signature's digest too weak";
    default:
        return X509_verify_cert_error_string(verdict);
    }
}

static bool has_attribute_types;

/* Those that OpenSSL 3.0 has names for, and that AWS-LC would print as a number with a value in hexadecimal.
 */
static void add_attribute_types(void) {
    static const struct {
        const char *oid, *name;
    } types[] = {
        { "0.9.2342.19200300.100.1.44", "uid" },
        { "1.2.643.3.131.1.1", "INN" },
        { "1.2.643.100.1", "OGRN" },
        { "1.2.643.100.3", "SNILS" },
        { "1.2.643.100.5", "OGRNIP" },
        { "1.3.6.1.4.1.311.60.2.1.1", "jurisdictionL" },
        { "1.3.6.1.4.1.311.60.2.1.2", "jurisdictionST" },
        { "1.3.6.1.4.1.311.60.2.1.3", "jurisdictionC" },
        { "2.5.4.97", "organizationIdentifier" },
        { "2.5.4.98", "c3" },
        { "2.5.4.99", "n3" },
        { "2.5.4.100", "dnsName" },
    };
    for (size_t i = 0; i < ARRAY_LEN(types); i++)
        if (OBJ_txt2nid(types[i].oid) == NID_undef &&
            OBJ_create(types[i].oid, types[i].name, types[i].name) == NID_undef)
            return;
    has_attribute_types = true;
}

int compat_print_name(BIO *out, const X509_NAME *name, int indent, unsigned long flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_attribute_types);
    return has_attribute_types ? X509_NAME_print_ex(out, name, indent, flags) : -1;
}

EVP_PKEY *compat_generate_ec_key(const char *curve) {
    EVP_PKEY_CTX *generator = EVP_PKEY_CTX_new_id(EVP_PKEY_EC, NULL);
    EVP_PKEY *key = NULL;
    if (generator && EVP_PKEY_keygen_init(generator) &&
        EVP_PKEY_CTX_set_ec_paramgen_curve_nid(generator, EC_curve_nist2nid(curve)))
        EVP_PKEY_keygen(generator, &key);
    EVP_PKEY_CTX_free(generator);
    return key;
}

int X509_add_cert(STACK_OF(X509) * stack, X509 *certificate, int flags) {
    return sk_X509_push(stack, certificate) && (flags != X509_ADD_FLAG_UP_REF || X509_up_ref(certificate));
}

int X509_add_certs(STACK_OF(X509) * stack, STACK_OF(X509) * certificates, int flags) {
    for (int i = 0; i < sk_X509_num(certificates); i++)
        if (!X509_add_cert(stack, sk_X509_value(certificates, i), flags))
            return 0;
    return 1;
}

int EVP_PKEY_get_group_name(const EVP_PKEY *key, char *name, size_t size, size_t *len) {
    const EC_KEY *pair = EVP_PKEY_get0_EC_KEY(key);
    const char *found = pair ? OBJ_nid2sn(EC_GROUP_get_curve_name(EC_KEY_get0_group(pair))) : NULL;
    if (found && len)
        *len = strlen(found);
    return found && OPENSSL_strlcpy(name, found, size) < size;
}
