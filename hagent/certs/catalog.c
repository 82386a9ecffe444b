#include "hagent/certs/catalog.h"

#include <openssl/x509v3.h>

struct catalog_builder {
    struct catalog *catalog;
    struct loader *loader;
    const struct config_listener *listener;
    struct keyring ring;
    struct idmap leaves; /* by their address, since equal certificates are one object */
    size_t served;       /* certificates found with their key, repeats included */
    SSL *probe;
};

struct seen_leaf {
    struct idmap_node node;
    size_t number;
};

/* certbot's cert.pem and fullchain.pem hold the same leaf; the longer chain stays. */
static bool keep(struct catalog_builder *builder, struct identity *identity) {
    struct catalog *catalog = builder->catalog;
    uint64_t key = (uintptr_t)identity->about.leaf;
    struct idmap_node *node = idmap_find(&builder->leaves, key);
    if (node) {
        struct identity **kept = &catalog->identities[CONTAINER_OF(node, struct seen_leaf, node)->number];
        if (sk_X509_num(identity->about.chain) > sk_X509_num((*kept)->about.chain))
            *kept = identity;
        return true;
    }
    struct seen_leaf *seen = arena_array(&builder->loader->reader.arena, 1, sizeof *seen);
    if (!seen || !ARENA_PUSH(builder->loader->arena, catalog->identities, catalog->count))
        return false;
    *seen = (struct seen_leaf){ { .key = key }, catalog->count - 1 };
    catalog->identities[seen->number] = identity;
    return idmap_insert(&builder->leaves, &seen->node);
}

static bool add_identity(struct catalog_builder *builder, const char *path, X509 *leaf,
                         const struct bundle *bundle, const struct found_key *key) {
    struct loader *loader = builder->loader;
    struct identity *identity = identity_make(loader, path, leaf, bundle, key);
    if (!identity)
        return false;
    identity->about.listener = builder->listener->name;
    if (!identity_install(identity, builder->probe))
        return error_set(loader->error,
                         "%s cannot be served: %s; get a certificate with ECDSA P-256 or RSA of 2048 "
                         "bits, signed with SHA-256",
                         path, error_openssl_reason());
    builder->served++;
    return keep(builder, identity) || loader_out_of_memory(loader);
}

static bool issued_another(X509 *certificate, const struct bundle *bundle) {
    for (size_t i = 0; i < bundle->certificate_count; i++) {
        X509 *other = bundle->certificates[i];
        if (X509_NAME_cmp(X509_get_issuer_name(other), X509_get_subject_name(certificate)) == 0 &&
            X509_NAME_cmp(X509_get_issuer_name(other), X509_get_subject_name(other)) != 0)
            return true;
    }
    return false;
}

/* `openssl req -x509` marks a site's own certificate as a CA too, so that mark alone does not tell. */
static bool may_be_authority(X509 *certificate) {
    return X509_check_ca(certificate) && X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1) < 0;
}

static bool is_authority(X509 *certificate) {
    return may_be_authority(certificate) && X509_get_extension_flags(certificate) & EXFLAG_KUSAGE;
}

static bool shares_stem(const char *key_file, const char *path) {
    const char *dot = strrchr(path, '.');
    return key_file && dot && strncmp(key_file, path, (size_t)(dot - path) + 1) == 0;
}

static bool refuse_keyless(struct error *error, const char *path, const char *mismatch) {
    if (mismatch)
        return error_set(error,
                         "the key in %s does not match the certificate in %s; use the key that the "
                         "certificate was requested with",
                         mismatch, path);
    return error_set(error,
                     "no key matches the certificate in %s; put the key into that file, or beside it with "
                     "the ending .key, or add key = FILE",
                     path);
}

/* Of the files that a search finds, those with only keys, chains or parameters are passed over. */
static bool add_leaves(struct catalog_builder *builder, const char *path, bool named,
                       const struct bundle *bundle) {
    bool served = false, required = named;
    const char *mismatch = NULL;
    for (size_t i = 0; i < bundle->certificate_count; i++) {
        X509 *leaf = bundle->certificates[i];
        if (issued_another(leaf, bundle) || (!named && is_authority(leaf)))
            continue;
        struct found_key key;
        if (!keyring_find(&builder->ring, builder->loader, leaf, path, bundle, &key) ||
            (key.key && !add_identity(builder, path, leaf, bundle, &key)))
            return false;
        served = served || key.key;
        mismatch = mismatch ? mismatch : key.file;
        required = required || !may_be_authority(leaf) || shares_stem(key.file, path);
    }
    return served || !required || refuse_keyless(builder->loader->error, path, mismatch);
}

static bool add_file(struct catalog_builder *builder, const char *path, bool named) {
    struct loader *loader = builder->loader;
    struct buffer content;
    struct bundle bundle = { 0 };
    bool done = loader_read(loader, path, SITE_FILE_MAX, &content) &&
                bundle_parse(&loader->reader, buffer_bytes(&content), path, BUNDLE_CERTIFICATES, &bundle,
                             loader->error) &&
                (bundle.certificate_count == 0 || bundle_parse(&loader->reader, buffer_bytes(&content), path,
                                                               BUNDLE_KEYS, &bundle, loader->error));
    buffer_free(&content);
    if (done && named && bundle.certificate_count == 0)
        return error_set(loader->error, "%s holds no certificate; name the file with BEGIN CERTIFICATE",
                         path);
    return done && add_leaves(builder, path, named, &bundle);
}

static bool add_source(struct catalog_builder *builder, const char *pattern) {
    struct search search;
    if (!loader_search(builder->loader, pattern, SEARCH_CERTIFICATES, &search))
        return false;
    size_t before = builder->served;
    for (size_t i = 0; i < search.count; i++)
        if (!add_file(builder, search.paths[i], search.named))
            return false;
    return builder->served > before ||
           error_set(builder->loader->error, "%s has no site's certificate with its key; check the path",
                     pattern);
}

static bool add_sources(struct catalog_builder *builder) {
    const struct config_listener *listener = builder->listener;
    struct error *error = builder->loader->error;
    if (listener->certificates.count == 0) {
        error_set(error, "[listener %s] has no certificate; add certificate = FILE", listener->name);
        return config_error_at(listener->place, error);
    }
    if (!keyring_load(&builder->ring, builder->loader, listener))
        return false;
    for (size_t i = 0; i < listener->certificates.count; i++)
        if (!add_source(builder, listener->certificates.items[i].text))
            return config_error_at(listener->certificates.items[i].place, error);
    return keyring_check_used(&builder->ring, error);
}

static bool is_current(const struct identity *identity, time_t now) {
    return identity->about.starts <= now && now < identity->about.expires;
}

/* Of two with one name and kind, a valid one wins, and then the one that lasts longer: it is the renewal. */
static void offer(struct site *site, const struct identity *identity, time_t now) {
    const struct identity **slot = &site->by_kind[identity->kind];
    bool alike = *slot && is_current(*slot, now) == is_current(identity, now);
    if (!*slot || (alike ? identity->about.expires > (*slot)->about.expires : is_current(identity, now)))
        *slot = identity;
}

static struct site *site_for(struct catalog *catalog, struct arena *arena, const char *name) {
    struct bytes key = bytes_of_text(name + (strncmp(name, "*.", 2) == 0));
    struct site *site = (struct site *)name_index_first(&catalog->sites, key);
    if (site)
        return site;
    site = arena_array(arena, 1, sizeof *site);
    return site && name_index_add(&catalog->sites, arena, name, site) ? site : NULL;
}

static bool index_names(struct catalog *catalog, struct loader *loader) {
    for (size_t i = 0; i < catalog->count; i++) {
        for (const char *const *name = catalog->identities[i]->about.names; *name; name++) {
            struct site *site = site_for(catalog, loader->arena, *name);
            if (!site)
                return loader_out_of_memory(loader);
            offer(site, catalog->identities[i], loader->now);
        }
    }
    return true;
}

static bool choose_fallback(struct catalog *catalog, struct loader *loader,
                            const struct config_text *wanted) {
    const char *name = wanted->text ? wanted->text : catalog->identities[0]->about.names[0];
    catalog->fallback = catalog_find(catalog, bytes_of_text(name));
    if (catalog->fallback)
        return true;
    if (wanted->text) {
        error_set(loader->error, "no certificate of this listener is for %s; add one, or change default_name",
                  name);
        return config_error_at(wanted->place, loader->error);
    }
    struct site *nameless = arena_array(loader->arena, 1, sizeof *nameless);
    for (size_t i = 0; nameless && i < catalog->count; i++)
        if (!catalog->identities[i]->about.names[0])
            offer(nameless, catalog->identities[i], loader->now);
    catalog->fallback = nameless;
    return nameless || loader_out_of_memory(loader);
}

bool catalog_load(struct catalog *catalog, struct loader *loader, const struct config_listener *listener,
                  SSL *probe) {
    struct catalog_builder builder = {
        .catalog = catalog, .loader = loader, .listener = listener, .probe = probe
    };
    bool done = add_sources(&builder) && index_names(catalog, loader) &&
                choose_fallback(catalog, loader, &listener->default_name);
    idmap_free(&builder.leaves);
    return done;
}

const struct site *catalog_find(const struct catalog *catalog, struct bytes name) {
    if (name.len == 0 || name.at[0] == '.')
        return NULL;
    const struct site *site = name_index_first(&catalog->sites, name);
    return site ? site : name_index_first(&catalog->sites, name_parent(name));
}
