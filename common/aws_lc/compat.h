/* What the code uses of OpenSSL 3's API, in terms of AWS-LC's. The compiler reads this before each file of an
 * HAgent on AWS-LC; see cmake/aws_lc.cmake. Where more than a name differs, a file in an aws_lc/ folder takes
 * the place of the file with the same name. */
#pragma once

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

/* A count is unsigned there, which would make `-1 < count` false. */
#define sk_X509_num(stack) ((int)(sk_X509_num)(stack))
#define sk_GENERAL_NAME_num(stack) ((int)(sk_GENERAL_NAME_num)(stack))

/* Algorithms are static objects. */
#define EVP_CIPHER_fetch(library, name, properties) ((EVP_CIPHER *)EVP_get_cipherbyname(name))
#define EVP_CIPHER_free(cipher) ((void)(cipher))
#define EVP_MD_fetch(library, name, properties) ((EVP_MD *)EVP_get_digestbyname(name))
#define EVP_MD_free(digest) ((void)(digest))

#define BIO_s_secmem BIO_s_mem /* it wipes all memory that it frees */
#define EVP_CipherInit_ex2(context, cipher, key, iv, direction, parameters) \
    EVP_CipherInit_ex(context, cipher, NULL, key, iv, direction)
#define EVP_PKEY_eq EVP_PKEY_cmp
#define EVP_PKEY_get_base_id EVP_PKEY_base_id
#define EVP_PKEY_get_bits EVP_PKEY_bits
#define PEM_write_bio_PrivateKey(out, key, ...) PEM_write_bio_PrivateKey(out, (EVP_PKEY *)(key), __VA_ARGS__)
#define PEM_write_bio_X509(out, certificate) PEM_write_bio_X509(out, (X509 *)(certificate))
#define X509_NAME_hash_ex(name, library, properties, ok) X509_NAME_hash((X509_NAME *)(name))
#define X509_self_signed(certificate, verify) ((X509_get_extension_flags(certificate) & EXFLAG_SS) != 0)
#define X509_set_subject_name(certificate, name) X509_set_subject_name(certificate, (X509_NAME *)(name))

/* The list for our own signatures is the list for the peer's too. */
#define SSL_CTX_set1_client_sigalgs_list SSL_CTX_set1_sigalgs_list
/* It has no levels; libssl_check_strength stands in for them where others choose the keys. */
#define SSL_CTX_set_security_level(context, level) ((void)(level))
#define SSL_R_BAD_EXTENSION SSL_R_ERROR_PARSING_EXTENSION

#define ERR_SYSTEM_ERROR(code) (ERR_GET_LIB(code) == ERR_LIB_SYS)
#define ERR_raise(library, reason) ERR_put_error(library, 0, reason, __FILE__, __LINE__)

/* As "no shared cipher" for NO_SHARED_CIPHER. The text lasts until the thread's next call. */
const char *compat_reason_in_words(unsigned long code);
#define ERR_reason_error_string compat_reason_in_words

/* X509_V_OK too if no certificate has been verified. */
long compat_verify_result(const SSL *ssl);
#define SSL_get_verify_result compat_verify_result

/* With words for the verdicts of libssl_check_strength too. */
const char *compat_verdict_in_words(long verdict);
#define X509_verify_cert_error_string compat_verdict_in_words

/* Prints every type of attribute as OpenSSL does. Backends match on this text, and a DAgent compares it with
 * the issuer of a revocation list. */
int compat_print_name(BIO *out, const X509_NAME *name, int indent, unsigned long flags);
#define X509_NAME_print_ex compat_print_name

EVP_PKEY *compat_generate_ec_key(const char *curve);
#define EVP_PKEY_Q_keygen(library, properties, kind, curve) compat_generate_ec_key(curve)

enum { X509_ADD_FLAG_DEFAULT, X509_ADD_FLAG_UP_REF };
int X509_add_cert(STACK_OF(X509) * stack, X509 *certificate, int flags);
int X509_add_certs(STACK_OF(X509) * stack, STACK_OF(X509) * certificates, int flags);
int EVP_PKEY_get_group_name(const EVP_PKEY *key, char *name, size_t size, size_t *len);
