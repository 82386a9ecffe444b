#include "hagent/certs/sources.h"

#include <openssl/x509v3.h>
#include <unistd.h>

#include "common/acme/store.h"
#include "hagent/certs/libssl.h"

struct catalog_builder {
    struct catalog *catalog;
    struct loader *loader;
    const struct config_listener *listener;
    struct keyring ring;
    struct idmap leaves; /* by their address, since equal certificates are one object */
    size_t served;       /* certificates found with their key, repeats included */
    SSL *probe;
    const char *source; /* the setting that is being read */
    const char *domain; /* set while the file that ACME has delivered for it is read */
    const struct catalog *previous;
    struct name_index previous_by_file; /* built when it is first needed */
    X509 *keyless; /* the certificate that made the last file fail, if that was the cause */
    struct keyless_file *keyless_files;
    size_t keyless_count;
};

struct keyless_file {
    X509 *leaf;
    size_t problem; /* its place in the loader's list */
};

struct seen_leaf {
    struct idmap_node node;
    size_t number;
};

/* certbot's cert.pem and fullchain.pem hold the same leaf; the longer chain stays. What ACME has delivered
 * is kept apart, or it could take the place of a certificate that serves other names. */
static bool keep(struct catalog_builder *builder, struct identity *identity) {
    struct catalog *catalog = builder->catalog;
    uint64_t key = (uintptr_t)(identity->about.by_acme ? (const void *)identity : identity->about.leaf);
    struct idmap_node *node = idmap_find(&builder->leaves, key);
    if (node) {
        struct identity **kept = &catalog->identities[CONTAINER_OF(node, struct seen_leaf, node)->number];
        if (sk_X509_num(identity->about.chain) > sk_X509_num((*kept)->about.chain))
            *kept = identity;
        return true;
    }
    struct seen_leaf *seen = arena_array(&builder->loader->scratch, 1, sizeof *seen);
    if (!seen || !ARENA_PUSH(builder->loader->arena, catalog->identities, catalog->count))
        return false;
    *seen = (struct seen_leaf){ { .key = key }, catalog->count - 1 };
    catalog->identities[seen->number] = identity;
    return idmap_insert(&builder->leaves, &seen->node);
}

/* Whatever other names the certificate has, the ACME client may provide for this one only. */
static bool restrict_to_domain(struct identity *identity, const char *domain, struct arena *arena) {
    const char **names = arena_array(arena, 2, sizeof *names);
    if (names)
        names[0] = domain;
    identity->about.names = names;
    identity->about.by_acme = true;
    return names;
}

static bool add_identity(struct catalog_builder *builder, const char *path, X509 *leaf,
                         const struct bundle *bundle, const struct found_key *key) {
    struct loader *loader = builder->loader;
    struct identity *identity = identity_make(loader, path, leaf, bundle, key);
    if (!identity)
        return false;
    if (builder->domain && !restrict_to_domain(identity, builder->domain, loader->arena))
        return loader_out_of_memory(loader);
    identity->source = builder->source;
    identity->about.listener = builder->listener->name;
    if (!libssl_admit(identity, loader, builder->probe))
        return false;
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
    bool served = false;
    const char *mismatch = NULL;
    X509 *keyless = NULL;
    for (size_t i = 0; i < bundle->certificate_count; i++) {
        X509 *leaf = bundle->certificates[i];
        if (issued_another(leaf, bundle) || (!named && is_authority(leaf)))
            continue;
        /* The ACME client must bring the key, and gets no use of the operator's. */
        struct found_key key =
            builder->domain ? keyring_find_own(leaf, path, bundle) : (struct found_key){ 0 };
        if (!builder->domain && !keyring_find(&builder->ring, builder->loader, leaf, path, bundle, &key))
            return false;
        bool required = named || !may_be_authority(leaf) || shares_stem(key.file, path);
        if ((!key.key && required && !named && !builder->domain &&
             !keyring_search_folder(&builder->ring, builder->loader, leaf, path, &key)) ||
            (key.key && !add_identity(builder, path, leaf, bundle, &key)))
            return false;
        served = served || key.key;
        mismatch = mismatch ? mismatch : key.file;
        keyless = required && !keyless ? leaf : keyless;
    }
    if (served || (!keyless && !named))
        return true;
    builder->keyless = keyless;
    return refuse_keyless(builder->loader->error, path, mismatch);
}

/* dehydrated leaves an empty cert-TIME.pem behind after each order that fails. */
static bool has_time_stamp(const char *path) {
    enum { STAMP_DIGITS_MIN = 9 };
    const char *dash = strrchr(path, '-');
    size_t digits = dash ? strspn(dash + 1, "0123456789") : 0;
    return digits >= STAMP_DIGITS_MIN && strcmp(dash + 1 + digits, ".pem") == 0;
}

static bool add_content(struct catalog_builder *builder, struct bytes content, const char *path, bool named) {
    struct loader *loader = builder->loader;
    struct bundle bundle = { 0 };
    if (!named && (content.len == 0 ? has_time_stamp(path) : staple_is_response(content)))
        return true;
    if (!bundle_parse(&loader->reader, content, path, BUNDLE_CERTIFICATES, &bundle, loader->error))
        return false;
    if (bundle.certificate_count == 0)
        return !named || error_set(loader->error,
                                   "%s holds no certificate; name the file with BEGIN CERTIFICATE", path);
    return bundle_parse(&loader->reader, content, path, BUNDLE_KEYS, &bundle, loader->error) &&
           add_leaves(builder, path, named, &bundle);
}

static bool add_file(struct catalog_builder *builder, const char *path, bool named) {
    struct buffer content;
    builder->keyless = NULL;
    bool done = loader_read(builder->loader, path, SITE_FILE_MAX, &content) &&
                add_content(builder, buffer_bytes(&content), path, named);
    buffer_free(&content);
    return done;
}

static bool add_again(struct catalog_builder *builder, const struct identity *old) {
    struct bundle chain = { .certificate_count = (size_t)sk_X509_num(old->about.chain) };
    chain.certificates = arena_array(&builder->loader->scratch, chain.certificate_count + 1, sizeof(X509 *));
    if (!chain.certificates)
        return loader_out_of_memory(builder->loader);
    for (size_t i = 0; i < chain.certificate_count; i++)
        chain.certificates[i] = sk_X509_value(old->about.chain, (int)i);
    return add_identity(builder, old->about.file, old->about.leaf, &chain,
                        &(struct found_key){ old->key, old->about.key_file });
}

static bool index_by_file_and_folder(struct name_index *index, struct arena *arena,
                                     const struct identity *identity) {
    const char *file = identity->about.file;
    const char *folder = arena_text(arena, bytes_of(file, (size_t)(strrchr(file, '/') - file)));
    return folder && name_index_add(index, arena, file, identity) &&
           name_index_add(index, arena, folder, identity);
}

/* A file may be caught in the midst of its renewal, so what it held before goes on serving. The same holds
 * for a folder that can no longer be read. */
static bool keep_previous_of_file(struct catalog_builder *builder, const char *path) {
    const struct catalog *previous = builder->previous;
    struct name_index *index = &builder->previous_by_file;
    bool indexed = index->count > 0;
    for (size_t i = 0; !indexed && previous && i < previous->count; i++)
        if (!index_by_file_and_folder(index, &builder->loader->scratch, previous->identities[i]))
            return loader_out_of_memory(builder->loader);
    for (const struct name_entry *entry = name_index_find(index, bytes_of_text(path)); entry;
         entry = entry->next) {
        const struct identity *old = entry->thing;
        if (strncmp(old->about.file, path, strlen(path)) == 0 && !add_again(builder, old))
            return false;
    }
    return true;
}

/* One bad file among many must not stop the others from being served and renewed. */
static bool add_found_file(struct catalog_builder *builder, const char *path) {
    struct loader *loader = builder->loader;
    if (add_file(builder, path, false))
        return true;
    if (!loader_tolerate(loader))
        return false;
    struct site_problem *problem = &loader->problems[loader->problem_count - 1];
    problem->listener = builder->listener->name;
    problem->file = arena_text(loader->arena, bytes_of_text(path));
    if (!problem->file)
        return loader_out_of_memory(loader);
    if (builder->keyless) {
        struct keyless_file *slot =
            ARENA_PUSH(&loader->scratch, builder->keyless_files, builder->keyless_count);
        if (!slot)
            return loader_out_of_memory(loader);
        *slot = (struct keyless_file){ builder->keyless, loader->problem_count - 1 };
    }
    return keep_previous_of_file(builder, path);
}

static bool add_source(struct catalog_builder *builder, const char *pattern) {
    struct loader *loader = builder->loader;
    struct search search;
    if (!loader_search(loader, pattern, SEARCH_CERTIFICATES, &search))
        return false;
    size_t before = builder->served + loader->problem_count;
    for (size_t i = 0; i < search.count; i++)
        if (!(search.named ? add_file(builder, search.paths[i], true)
                           : add_found_file(builder, search.paths[i])))
            return false;
    return builder->served + loader->problem_count > before ||
           error_set(loader->error, "%s has no site's certificate with its key; check the path", pattern);
}

static bool keep_previous_of_source(struct catalog_builder *builder) {
    for (size_t i = 0; i < builder->previous->count; i++) {
        const struct identity *old = builder->previous->identities[i];
        if (old->source == builder->source && !add_again(builder, old))
            return false;
    }
    return true;
}

/* A domain has no file until its first order has succeeded. */
static bool add_domains(struct catalog_builder *builder) {
    struct loader *loader = builder->loader;
    const struct config_texts *domains = &builder->listener->domains;
    struct path path;
    bool done = true;
    for (size_t i = 0; done && loader->acme_folder && i < domains->count; i++) {
        builder->source = builder->domain = domains->items[i].text;
        done = acme_domain_path(&path, loader->acme_folder, builder->domain, ".pem", loader->error) &&
               (access(path.text, F_OK) == 0
                    ? add_found_file(builder, path.text)
                    : watch_file(loader->watch, loader->arena, path.text) || loader_out_of_memory(loader));
    }
    return done;
}

static bool add_sources(struct catalog_builder *builder) {
    const struct config_listener *listener = builder->listener;
    struct loader *loader = builder->loader;
    size_t first_problem = loader->problem_count;
    if (listener->certificates.count + listener->domains.count == 0) {
        error_set(loader->error, "[listener %s] has no certificate; add certificate = FILE, or domain = NAME",
                  listener->name);
        return config_error_at(listener->place, loader->error);
    }
    if (!keyring_load(&builder->ring, loader, listener))
        return false;
    for (size_t i = 0; i < listener->certificates.count; i++) {
        const struct config_text *source = &listener->certificates.items[i];
        builder->source = source->text;
        if (!add_source(builder, source->text) &&
            (!loader_fail_at(loader, source->place) || !keep_previous_of_source(builder)))
            return false;
    }
    if (builder->catalog->count + listener->domains.count == 0) {
        error_set(loader->error, "%s", loader->problems[first_problem].text);
        return config_error_at(listener->certificates.items[0].place, loader->error);
    }
    return keyring_check_used(&builder->ring, loader) && add_domains(builder);
}

/* Some tools keep old certificates, but overwrite the key. */
static bool excuse_superseded_files(struct catalog_builder *builder) {
    struct loader *loader = builder->loader;
    for (size_t i = 0; i < builder->keyless_count; i++) {
        X509 *leaf = builder->keyless_files[i].leaf;
        const char *const *names = identity_names(&loader->scratch, leaf);
        if (!names)
            return loader_out_of_memory(loader);
        /* One second more, or a copy of a certificate that is served would hide that its key has gone. */
        loader->problems[builder->keyless_files[i].problem].harmless =
            catalog_covers(builder->catalog, names, loader_time(X509_get0_notAfter(leaf)) + 1, loader->now);
    }
    return true;
}

bool sources_load(struct catalog *catalog, struct loader *loader, const struct config_listener *listener,
                  const struct catalog *previous, SSL *probe) {
    struct catalog_builder builder = {
        .catalog = catalog, .loader = loader, .listener = listener, .probe = probe, .previous = previous
    };
    bool done = add_sources(&builder) && catalog_index(catalog, loader, listener) &&
                excuse_superseded_files(&builder);
    idmap_free(&builder.leaves);
    keyring_free(&builder.ring);
    return done;
}
