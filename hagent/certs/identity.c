#include "hagent/certs/identity.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include "common/config/names.h"

enum { CHAIN_MAX = 16 };

static void release_identity(void *thing) {
    struct identity *identity = thing;
    X509_free(identity->about.leaf);
    sk_X509_pop_free(identity->about.chain, X509_free);
    EVP_PKEY_free(identity->key);
}

static const char *curve_name(const EVP_PKEY *key) {
    static const char *const names[][2] = { { "prime256v1", "ECDSA P-256" },
                                            { "secp384r1", "ECDSA P-384" },
                                            { "secp521r1", "ECDSA P-521" } };
    char group[64] = "";
    EVP_PKEY_get_group_name(key, group, sizeof group, NULL);
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (strcmp(group, names[i][0]) == 0)
            return names[i][1];
    return NULL;
}

static bool set_kind(struct identity *identity, struct loader *loader) {
    static const struct {
        int id;
        const char *name;
    } kinds[KIND_COUNT] = {
        [KIND_ECDSA] = { EVP_PKEY_EC, NULL },
        [KIND_RSA] = { EVP_PKEY_RSA, "RSA" },
        [KIND_RSA_PSS] = { EVP_PKEY_RSA_PSS, "RSA-PSS" },
        [KIND_ED25519] = { EVP_PKEY_ED25519, "Ed25519" },
        [KIND_ED448] = { EVP_PKEY_ED448, "Ed448" },
    };
    const EVP_PKEY *key = X509_get0_pubkey(identity->about.leaf);
    enum key_kind kind = 0;
    while (kind < KIND_COUNT && kinds[kind].id != EVP_PKEY_get_base_id(key))
        kind++;
    const char *name = kind == KIND_COUNT ? NULL : kind == KIND_ECDSA ? curve_name(key) : kinds[kind].name;
    if (!name)
        return error_set(loader->error,
                         "%s has a kind of key that clients do not accept; use ECDSA P-256, RSA or Ed25519",
                         identity->about.file);
    if (kind == KIND_RSA || kind == KIND_RSA_PSS)
        name = arena_printf(loader->arena, "%s %d", name, EVP_PKEY_get_bits(key));
    identity->kind = kind;
    identity->about.key_kind = name;
    return name || loader_out_of_memory(loader);
}

struct name_list {
    const char **names;
    size_t count;
};

/* A name that is no valid host name is left out, so that it never reaches a log or a metric. */
static bool add_name(struct name_list *list, struct arena *arena, struct bytes name) {
    name = name_without_final_dot(name);
    bool usable = name.len > 0 && name.len <= HOST_NAME_MAX_LEN && name.at[0] != '.';
    for (size_t i = 0; usable && i < name.len; i++)
        usable = isalnum(name.at[i]) || (name.at[i] && strchr("*.-_:", name.at[i]));
    if (!usable)
        return true;
    char *copy = arena_text(arena, name);
    for (size_t i = 0; copy && i < name.len; i++)
        copy[i] = (char)name_lower(name.at[i]);
    list->names[list->count++] = copy;
    return copy;
}

static struct bytes string_bytes(const ASN1_STRING *string) {
    return bytes_of(ASN1_STRING_get0_data(string), (size_t)ASN1_STRING_length(string));
}

static bool add_alternatives(struct name_list *list, struct arena *arena, const GENERAL_NAMES *names,
                             int type) {
    bool done = true;
    for (int i = 0; done && i < sk_GENERAL_NAME_num(names); i++) {
        int found_type;
        const ASN1_STRING *value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names, i), &found_type);
        if (found_type != type)
            continue;
        struct bytes name = string_bytes(value);
        char ip[INET6_ADDRSTRLEN];
        if (type == GEN_DNS)
            done = add_name(list, arena, name);
        else if (name.len == 4 || name.len == 16)
            done = add_name(
                list, arena,
                bytes_of_text(inet_ntop(name.len == 4 ? AF_INET : AF_INET6, name.at, ip, sizeof ip)));
    }
    return done;
}

static struct bytes common_name(const X509 *certificate) {
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    return at < 0 ? (struct bytes){ 0 }
                  : string_bytes(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
}

/* The common name counts only where there is no DNS name (RFC 6125, 6.4.4). */
const char *const *identity_names(struct arena *arena, const X509 *leaf) {
    GENERAL_NAMES *alternatives = X509_get_ext_d2i(leaf, NID_subject_alt_name, NULL, NULL);
    size_t max = (size_t)MAX(sk_GENERAL_NAME_num(alternatives), 0) + 1;
    struct name_list list = { arena_array(arena, max + 1, sizeof *list.names), 0 };
    bool done = list.names && add_alternatives(&list, arena, alternatives, GEN_DNS) &&
                (list.count > 0 || add_name(&list, arena, common_name(leaf))) &&
                add_alternatives(&list, arena, alternatives, GEN_IPADD);
    GENERAL_NAMES_free(alternatives);
    return done ? list.names : NULL;
}

static bool in_chain(const struct identity *identity, const X509 *certificate) {
    for (int i = 0; i < sk_X509_num(identity->about.chain); i++)
        if (sk_X509_value(identity->about.chain, i) == certificate)
            return true;
    return certificate == identity->about.leaf;
}

/* Issuers are matched by name, not by key, which keeps both forms of a cross-signed CA. */
static bool set_chain(struct identity *identity, const struct bundle *bundle) {
    STACK_OF(X509) *chain = identity->about.chain = sk_X509_new_null();
    for (int done = -1; chain && done < sk_X509_num(chain); done++) {
        X509 *child = done < 0 ? identity->about.leaf : sk_X509_value(chain, done);
        if (X509_self_signed(child, 0) == 1)
            continue;
        for (size_t i = 0; i < bundle->certificate_count && sk_X509_num(chain) < CHAIN_MAX; i++) {
            X509 *candidate = bundle->certificates[i];
            if (X509_NAME_cmp(X509_get_subject_name(candidate), X509_get_issuer_name(child)) == 0 &&
                !in_chain(identity, candidate) && !X509_add_cert(chain, candidate, X509_ADD_FLAG_UP_REF))
                return false;
        }
    }
    return chain;
}

/* Keeps the file's response if it is good, and lasts longer than the one that the identity has. */
static bool try_staple(struct identity *identity, struct loader *loader, const char *path,
                       const char **problem) {
    if (!path || !watch_file(loader->watch, loader->arena, path))
        return false;
    if (access(path, F_OK) != 0)
        return true;
    struct buffer content;
    struct staple staple = { 0 };
    *problem = "cannot be read, or is over 32 KiB";
    if (loader_read(loader, path, STAPLE_MAX, &content))
        *problem = staple_parse(buffer_bytes(&content), identity->about.leaf,
                                sk_X509_value(identity->about.chain, 0), &staple);
    if (!*problem && !staple_fresh(&staple, loader->now))
        *problem = staple.until <= loader->now ? "has expired" : "is not valid yet";
    bool better = staple.der.len > 0 && staple.until > identity->staple.until;
    if (better) {
        identity->staple = staple;
        identity->staple.der.at = (const uint8_t *)arena_text(loader->arena, staple.der);
        identity->about.staple_expires = *problem ? 0 : staple.until;
        identity->about.staple_refresh = staple.refresh;
    }
    buffer_free(&content);
    return !better || identity->staple.der.at;
}

/* A staple is optional, so a bad one is left out and the certificate is served without it. One that was
 * fetched is replaced by itself, so its faults are not reported. */
static bool set_staple(struct identity *identity, struct loader *loader) {
    struct fingerprint fingerprint;
    const char *unreported;
    return try_staple(identity, loader, arena_printf(&loader->scratch, "%s.ocsp", identity->about.file),
                      &identity->about.staple_problem) &&
           (!loader->fetches_staples ||
            (staple_fingerprint(identity->about.leaf, &fingerprint) &&
             try_staple(identity, loader,
                        arena_printf(&loader->scratch, "%s/%s.ocsp", loader->acme_folder, fingerprint.text),
                        &unreported)));
}

struct identity *identity_make(struct loader *loader, const char *path, X509 *leaf,
                               const struct bundle *bundle, const struct found_key *key) {
    struct arena *arena = loader->arena;
    struct identity *identity = arena_array(arena, 1, sizeof *identity);
    if (!arena_adopt(arena, identity, release_identity)) {
        loader_out_of_memory(loader);
        return NULL;
    }
    identity->key = EVP_PKEY_up_ref(key->key) ? key->key : NULL;
    identity->about = (struct site_certificate){
        .leaf = X509_up_ref(leaf) ? leaf : NULL,
        .file = arena_text(arena, bytes_of_text(path)),
        .key_file = key->file ? arena_text(arena, bytes_of_text(key->file)) : NULL,
        .names = identity_names(arena, leaf),
        .starts = loader_time(X509_get0_notBefore(leaf)),
        .expires = loader_time(X509_get0_notAfter(leaf)),
    };
    const struct site_certificate *about = &identity->about;
    if (identity->key && about->leaf && about->file && (about->key_file || !key->file) && about->names &&
        set_chain(identity, bundle) && set_staple(identity, loader))
        return set_kind(identity, loader) ? identity : NULL;
    loader_out_of_memory(loader);
    return NULL;
}

bool identity_refuse(const struct identity *identity, const char *reason, struct error *error) {
    return error_set(error,
                     "%s cannot be served: %s; get a certificate with ECDSA P-256 or RSA of 2048 bits, "
                     "signed with SHA-256",
                     identity->about.file, reason);
}
