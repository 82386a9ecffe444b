#include "hagent/certs/bundle.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/base/metrics.h"
#include "common/config/text_file.h"
#include "common/trust/pem.h"
#include "hagent/certs/private_key.h"

DEFINE_COUNTER(
    files_parsed, "cssl_certificate_parses_total", "",
    "Times that a file of certificates, keys or revocation lists was parsed; unchanged files are not.")

struct digest_node { /* the first member of a thing that is looked up by its SHA-256 */
    struct idmap_node node;
    uint8_t digest[SHA256_DIGEST_LENGTH];
};

struct known_certificate {
    struct digest_node id;
    X509 *certificate;
};

struct known_file {
    struct digest_node id;
    struct bundle bundle;
};

struct bundle_object { /* one object on its way into a bundle */
    struct bundle_reader *reader;
    struct bundle *bundle;
    const char *label;
    struct bytes der; /* or PEM, for a key: its decoder reads both */
    struct error *error;
};

static void release_certificate(void *certificate) {
    X509_free(certificate);
}

static void release_key(void *key) {
    EVP_PKEY_free(key);
}

static void release_crl(void *crl) {
    X509_CRL_free(crl);
}

static bool damaged(const struct bundle_object *object) {
    ERR_clear_error();
    return error_set(object->error, "the %s is damaged, or of a kind that %s; get it again", object->label,
                     private_key_lacking);
}

static void *find_known(const struct idmap *map, struct digest_node *wanted) {
    memcpy(&wanted->node.key, wanted->digest, sizeof wanted->node.key);
    struct idmap_node *node = idmap_find(map, wanted->node.key);
    struct digest_node *found = node ? CONTAINER_OF(node, struct digest_node, node) : NULL;
    return found && memcmp(found->digest, wanted->digest, sizeof found->digest) == 0 ? found : NULL;
}

/* If another digest has the same key, the thing is simply not remembered. */
static bool remember(struct bundle_reader *reader, struct idmap *map, const void *thing, size_t size) {
    struct digest_node *copy = arena_array(&reader->arena, 1, size);
    if (copy)
        memcpy(copy, thing, size);
    return copy && (idmap_find(map, copy->node.key) || idmap_insert(map, &copy->node));
}

/* Makes the reader the owner of one reference. */
static bool adopt_certificate(struct bundle_reader *reader, const struct known_certificate *known) {
    return arena_adopt(&reader->arena, known->certificate, release_certificate) &&
           remember(reader, &reader->certificates, known, sizeof *known);
}

static bool push_certificate(struct bundle_reader *reader, struct bundle *bundle, X509 *certificate) {
    for (size_t i = 0; i < bundle->certificate_count; i++)
        if (bundle->certificates[i] == certificate)
            return true;
    X509 **slot = ARENA_PUSH(&reader->arena, bundle->certificates, bundle->certificate_count);
    if (slot)
        *slot = certificate;
    return slot;
}

static bool add_certificate(const struct bundle_object *object) {
    struct bundle_reader *reader = object->reader;
    struct known_certificate fresh = { 0 };
    if (!SHA256(object->der.at, object->der.len, fresh.id.digest))
        return error_set(object->error, "out of memory");
    const struct known_certificate *known = find_known(&reader->certificates, &fresh.id);
    const uint8_t *at = object->der.at;
    fresh.certificate = known ? known->certificate : d2i_X509(NULL, &at, (long)object->der.len);
    /* Asking for the flags also fills the caches that threads would otherwise fill under a lock. */
    if (!known && (!fresh.certificate || X509_get_extension_flags(fresh.certificate) & EXFLAG_INVALID ||
                   !X509_get0_pubkey(fresh.certificate))) {
        X509_free(fresh.certificate);
        return damaged(object);
    }
    return ((known || adopt_certificate(reader, &fresh)) &&
            push_certificate(reader, object->bundle, fresh.certificate)) ||
           error_set(object->error, "out of memory");
}

static bool add_parsed_certificate(struct bundle_reader *reader, struct bundle *bundle, X509 *certificate) {
    struct known_certificate fresh = { .certificate = certificate };
    if (!X509_digest(certificate, EVP_sha256(), fresh.id.digest, NULL))
        return false;
    const struct known_certificate *known = find_known(&reader->certificates, &fresh.id);
    return (known || (X509_up_ref(certificate) && adopt_certificate(reader, &fresh))) &&
           push_certificate(reader, bundle, known ? known->certificate : certificate);
}

static bool adopt_crl(struct bundle_reader *reader, struct bundle *bundle, X509_CRL *crl) {
    X509_CRL **slot = arena_adopt(&reader->arena, crl, release_crl)
                          ? ARENA_PUSH(&reader->arena, bundle->crls, bundle->crl_count)
                          : NULL;
    if (slot)
        *slot = crl;
    return slot;
}

static bool add_crl(const struct bundle_object *object) {
    const uint8_t *at = object->der.at;
    X509_CRL *crl = d2i_X509_CRL(NULL, &at, (long)object->der.len);
    if (!crl)
        return damaged(object);
    return adopt_crl(object->reader, object->bundle, crl) || error_set(object->error, "out of memory");
}

int bundle_give_passphrase(char *out, int size, int encrypting UNUSED, void *context) {
    struct bundle_reader *reader = context;
    struct bytes passphrase = buffer_bytes(&reader->passphrase);
    reader->passphrase_asked = true;
    if (passphrase.len == 0 || passphrase.len >= (size_t)size)
        return -1;
    bytes_copy(out, passphrase);
    return (int)passphrase.len;
}

bool bundle_explain_passphrase(const struct bundle_reader *reader, struct error *error) {
    ERR_clear_error();
    if (buffer_len(&reader->passphrase) > 0)
        return error_set(error, "the passphrase does not open the key; check key_passphrase_file");
    return error_set(error,
                     "the key needs a passphrase; put it in a file, and add key_passphrase_file = FILE");
}

bool bundle_add_key(struct bundle_reader *reader, struct bundle *bundle, EVP_PKEY *key) {
    EVP_PKEY **slot = arena_adopt(&reader->arena, key, release_key)
                          ? ARENA_PUSH(&reader->arena, bundle->keys, bundle->key_count)
                          : NULL;
    if (slot)
        *slot = key;
    return slot;
}

static bool add_key(const struct bundle_object *object) {
    struct bundle_reader *reader = object->reader;
    reader->passphrase_asked = false;
    EVP_PKEY *key = private_key_decode(reader, object->der);
    if (!key)
        return reader->passphrase_asked ? bundle_explain_passphrase(reader, object->error) : damaged(object);
    ERR_clear_error();
    return bundle_add_key(reader, object->bundle, key) || error_set(object->error, "out of memory");
}

static const struct kind {
    const char *label;
    enum bundle_part part;
    bool (*add)(const struct bundle_object *object);
} kinds[] = {
    { "CERTIFICATE", BUNDLE_CERTIFICATES, add_certificate },
    { "X509 CRL", BUNDLE_CRLS, add_crl },
    { "PRIVATE KEY", BUNDLE_KEYS, add_key },
    { "RSA PRIVATE KEY", BUNDLE_KEYS, add_key },
    { "EC PRIVATE KEY", BUNDLE_KEYS, add_key },
    { "ENCRYPTED PRIVATE KEY", BUNDLE_KEYS, add_key },
    { "TRUSTED CERTIFICATE", BUNDLE_CERTIFICATES, add_certificate },
    { "X509 CERTIFICATE", BUNDLE_CERTIFICATES, add_certificate },
};

static bool add_block(struct bundle_object *object, const struct pem_block *block, unsigned parts) {
    if (parts & BUNDLE_CERTIFICATES && bytes_equal(block->label, BYTES_LITERAL("PKCS7")))
        return error_set(object->error,
                         "this is PKCS#7; convert it with: openssl pkcs7 -print_certs -in FILE");
    const struct kind *kind = kinds;
    while (kind < kinds + ARRAY_LEN(kinds) && !bytes_equal(block->label, bytes_of_text(kind->label)))
        kind++;
    if (kind == kinds + ARRAY_LEN(kinds) || !(kind->part & parts))
        return true;
    BIO *text = pem_open(block);
    if (!text)
        return error_set(object->error, "out of memory");
    char *pem = NULL;
    uint8_t *der = NULL;
    long len = BIO_get_mem_data(text, &pem);
    bool is_key = kind->part == BUNDLE_KEYS;
    bool decoded = is_key || PEM_bytes_read_bio(&der, &len, NULL, kind->label, text, bundle_give_passphrase,
                                                object->reader);
    object->label = kind->label;
    object->der = bytes_of(is_key ? (const void *)pem : der, (size_t)len);
    bool done = decoded ? kind->add(object) : damaged(object);
    OPENSSL_free(der);
    BIO_free(text);
    return done;
}

static bool parse_pem(struct bundle_object *object, struct bytes text, const char *path, unsigned parts,
                      bool *found) {
    struct pem_reader pem = { .rest = text };
    struct pem_block block;
    while (pem_next(&pem, &block, object->error)) {
        if (block.label.len == 0)
            return true;
        *found = true;
        if (!add_block(object, &block, parts))
            break;
    }
    return error_prefix(object->error, "%s:%u: ", path, block.line);
}

/* DER has no label, so each kind is tried. One that is not wanted goes into a bundle that is dropped. */
static bool parse_der(struct bundle_object *object, const char *path, unsigned parts) {
    struct bundle *wanted = object->bundle, unwanted = { 0 };
    bool is_sequence = object->der.len > 0 && object->der.at[0] == 0x30;
    object->reader->passphrase_asked = false;
    for (const struct kind *kind = kinds; is_sequence && kind < kinds + ARRAY_LEN(kinds); kind++) {
        object->label = kind->label;
        object->bundle = kind->part & parts ? wanted : &unwanted;
        if (kind->add(object))
            return true;
        if (object->reader->passphrase_asked)
            return error_prefix(object->error, "%s: ", path);
    }
    return error_set(
        object->error, "%s %s", path,
        object->der.len == 0 ? "is empty; get it again, or remove it"
        : is_sequence
            ? "is not a certificate or key; if it is PKCS#12, convert it with: openssl pkcs12 -noenc -in FILE"
            : "is not a certificate or key, as it has no -----BEGIN line; replace or remove it");
}

static bool parse_content(struct bundle_reader *reader, struct bytes content, const char *path,
                          unsigned parts, struct bundle *bundle, struct error *error) {
    struct bundle_object object = { .reader = reader, .bundle = bundle, .der = content, .error = error };
    struct buffer text = { .secret = true };
    bool found = false;
    bool done = text_normalise(content, &text) ? parse_pem(&object, buffer_bytes(&text), path, parts, &found)
                                               : error_set(error, "out of memory");
    buffer_free(&text);
    return done && (found || parse_der(&object, path, parts));
}

bool bundle_add_all(struct bundle_reader *reader, struct bundle *to, const struct bundle *from) {
    bool done = true;
    for (size_t i = 0; done && i < from->certificate_count; i++)
        done = add_parsed_certificate(reader, to, from->certificates[i]);
    for (size_t i = 0; done && i < from->key_count; i++)
        done = EVP_PKEY_up_ref(from->keys[i]) && bundle_add_key(reader, to, from->keys[i]);
    for (size_t i = 0; done && i < from->crl_count; i++)
        done = X509_CRL_up_ref(from->crls[i]) && adopt_crl(reader, to, from->crls[i]);
    return done;
}

/* The passphrase counts too, or a wrong one would go unnoticed until the next start. */
static bool digest_input(const struct bundle_reader *reader, struct bytes content, unsigned parts,
                         uint8_t *digest) {
    struct bytes passphrase = buffer_bytes(&reader->passphrase);
    const size_t header[] = { parts, passphrase.len };
    EVP_MD_CTX *sum = EVP_MD_CTX_new();
    bool done = sum && EVP_DigestInit(sum, EVP_sha256()) && EVP_DigestUpdate(sum, header, sizeof header) &&
                EVP_DigestUpdate(sum, passphrase.at, passphrase.len) &&
                EVP_DigestUpdate(sum, content.at, content.len) && EVP_DigestFinal(sum, digest, NULL);
    EVP_MD_CTX_free(sum);
    return done;
}

bool bundle_parse(struct bundle_reader *reader, struct bytes content, const char *path, unsigned parts,
                  struct bundle *bundle, struct error *error) {
    struct known_file fresh = { 0 };
    if (!digest_input(reader, content, parts, fresh.id.digest))
        return error_set(error, "out of memory");
    const struct known_file *known = find_known(&reader->files, &fresh.id);
    const struct known_file *old = reader->previous ? find_known(&reader->previous->files, &fresh.id) : NULL;
    if (!known && !old) {
        if (!parse_content(reader, content, path, parts, &fresh.bundle, error))
            return false;
        metric_add(&files_parsed, 1);
    }
    bool remembered = known || ((!old || bundle_add_all(reader, &fresh.bundle, &old->bundle)) &&
                                remember(reader, &reader->files, &fresh, sizeof fresh));
    return (remembered && bundle_add_all(reader, bundle, known ? &known->bundle : &fresh.bundle)) ||
           error_set(error, "out of memory");
}

void bundle_reader_finish(struct bundle_reader *reader) {
    private_key_finish(reader);
    idmap_free(&reader->certificates);
    buffer_free(&reader->passphrase);
    *reader = (struct bundle_reader){ .arena = reader->arena, .files = reader->files };
}

void bundle_reader_free(struct bundle_reader *reader) {
    bundle_reader_finish(reader);
    idmap_free(&reader->files);
    arena_free(&reader->arena);
}
