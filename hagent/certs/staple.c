#include "hagent/certs/staple.h"

#include <openssl/err.h>
#include <openssl/ocsp.h>

#include "hagent/certs/loader.h"

enum { CLOCK_SLACK = 300, UNDATED_LIFETIME = 86400 };

static bool is_about(const OCSP_SINGLERESP *single, X509 *leaf) {
    ASN1_OCTET_STRING *name_hash;
    ASN1_OBJECT *algorithm;
    ASN1_INTEGER *serial;
    uint8_t hash[EVP_MAX_MD_SIZE];
    unsigned len;
    if (!OCSP_id_get0_info(&name_hash, &algorithm, NULL, &serial,
                           (OCSP_CERTID *)OCSP_SINGLERESP_get0_id(single)))
        return false;
    const EVP_MD *digest = EVP_get_digestbyobj(algorithm);
    return digest && ASN1_INTEGER_cmp(serial, X509_get0_serialNumber(leaf)) == 0 &&
           X509_NAME_digest(X509_get_issuer_name(leaf), digest, hash, &len) &&
           bytes_equal(bytes_of(hash, len),
                       bytes_of(ASN1_STRING_get0_data(name_hash), (size_t)ASN1_STRING_length(name_hash)));
}

/* By the issuer, or by a responder to which it has delegated (RFC 6960, 4.2.2.2). */
static bool signed_for(OCSP_BASICRESP *basic, X509 *issuer) {
    X509_STORE *store = X509_STORE_new();
    STACK_OF(X509) *signers = sk_X509_new_null();
    bool good = store && signers && X509_STORE_add_cert(store, issuer) && sk_X509_push(signers, issuer) &&
                X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN) &&
                OCSP_basic_verify(basic, signers, store, OCSP_TRUSTOTHER) == 1;
    sk_X509_free(signers);
    X509_STORE_free(store);
    return good;
}

static const char *check_response(OCSP_BASICRESP *basic, X509 *leaf, X509 *issuer, struct staple *staple) {
    OCSP_SINGLERESP *single = NULL;
    for (int i = 0; !single && i < OCSP_resp_count(basic); i++)
        if (is_about(OCSP_resp_get0(basic, i), leaf))
            single = OCSP_resp_get0(basic, i);
    if (!single)
        return "is for another certificate";
    if (issuer && !signed_for(basic, issuer))
        return "is not signed for the certificate's issuer";
    ASN1_GENERALIZEDTIME *this_update = NULL, *next_update = NULL;
    int status = OCSP_single_get0_status(single, NULL, NULL, &this_update, &next_update);
    if (status != V_OCSP_CERTSTATUS_GOOD)
        return status == V_OCSP_CERTSTATUS_REVOKED ? "says that the certificate is revoked"
                                                   : "says that the certificate is unknown";
    staple->from = loader_time(this_update) - CLOCK_SLACK;
    staple->until = next_update ? loader_time(next_update) : loader_time(this_update) + UNDATED_LIFETIME;
    staple->refresh = (loader_time(this_update) + staple->until) / 2;
    return NULL;
}

bool staple_fingerprint(const X509 *leaf, struct fingerprint *fingerprint) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!X509_digest(leaf, EVP_sha256(), digest, NULL))
        return false;
    for (size_t i = 0; i < sizeof digest; i++)
        (void)snprintf(fingerprint->text + 2 * i, sizeof "FF", "%02X", digest[i]);
    return true;
}

bool staple_is_response(struct bytes der) {
    OCSP_RESPONSE *response = der.len > 0 && der.at[0] == (V_ASN1_CONSTRUCTED | V_ASN1_SEQUENCE)
                                  ? d2i_OCSP_RESPONSE(NULL, &der.at, (long)der.len)
                                  : NULL;
    bool parsed = response;
    OCSP_RESPONSE_free(response);
    ERR_clear_error();
    return parsed;
}

const char *staple_parse(struct bytes der, X509 *leaf, X509 *issuer, struct staple *staple) {
    const uint8_t *end = der.at;
    OCSP_RESPONSE *response = der.len > 0 ? d2i_OCSP_RESPONSE(NULL, &end, (long)der.len) : NULL;
    bool answered = response && OCSP_response_status(response) == OCSP_RESPONSE_STATUS_SUCCESSFUL;
    OCSP_BASICRESP *basic = answered ? OCSP_response_get1_basic(response) : NULL;
    const char *problem = response ? "holds the responder's refusal" : "is not an OCSP response in DER";
    *staple = (struct staple){ 0 };
    if (basic && !(problem = check_response(basic, leaf, issuer, staple)))
        staple->der = bytes_first(der, (size_t)(end - der.at));
    OCSP_BASICRESP_free(basic);
    OCSP_RESPONSE_free(response);
    ERR_clear_error();
    return problem;
}
