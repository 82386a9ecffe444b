#include "dagent/session/revocations.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

#include "common/config/names.h"
#include "common/config/routing.h"
#include "common/config/text_file.h"
#include "common/trust/file.h"
#include "common/trust/pem.h"
#include "common/trust/revocation_id.h"

enum { CRL_FILE_MAX = 64 * 1024 * 1024 };

struct crl_file {
    struct crl_file *next;
    const char *path;
    uint64_t stamp;
    struct buffer ids; /* sorted */
    bool unreadable;
};

struct revocations {
    struct arena arena;
    struct crl_file *files;
    struct name_index by_path;
};

static const struct crl_file *find_file(const struct revocations *revocations, const char *path) {
    const struct name_entry *entry =
        revocations && path ? name_index_find(&revocations->by_path, bytes_of_text(path)) : NULL;
    while (entry && strcmp(((const struct crl_file *)entry->thing)->path, path) != 0)
        entry = entry->next;
    return entry ? entry->thing : NULL;
}

/* Takes the list, which may be NULL. The operator has supplied it, so its signature is not checked. */
static bool add_list(struct buffer *ids, X509_CRL *crl) {
    struct bytes issuer;
    BIO *memory = crl ? revocation_print_name(X509_CRL_get_issuer(crl), &issuer) : NULL;
    bool done = memory;
    for (int i = 0; done && i < sk_X509_REVOKED_num(X509_CRL_get_REVOKED(crl)); i++) {
        const X509_REVOKED *entry = sk_X509_REVOKED_value(X509_CRL_get_REVOKED(crl), i);
        ASN1_ENUMERATED *reason = X509_REVOKED_get_ext_d2i(entry, NID_crl_reason, NULL, NULL);
        struct revocation_id id;
        done = ASN1_ENUMERATED_get(reason) == CRL_REASON_REMOVE_FROM_CRL ||
               (revocation_id_of_serial(issuer, X509_REVOKED_get0_serialNumber(entry), &id) &&
                buffer_append(ids, bytes_of(&id, sizeof id)));
        ASN1_ENUMERATED_free(reason);
    }
    BIO_free(memory);
    X509_CRL_free(crl);
    return done;
}

static bool parse_lists(struct bytes content, struct buffer *ids) {
    struct buffer text = { 0 };
    struct error error;
    struct pem_block block;
    char no_passphrase[] = "";
    bool done = text_normalise(content, &text), is_pem = false;
    struct pem_reader reader = { .rest = buffer_bytes(&text) };
    while (done && (done = pem_next(&reader, &block, &error)) && block.label.len > 0) {
        if (!bytes_equal(block.label, BYTES_LITERAL(PEM_STRING_X509_CRL)))
            continue;
        BIO *strict = pem_open(&block);
        done = strict && add_list(ids, PEM_read_bio_X509_CRL(strict, NULL, NULL, no_passphrase));
        BIO_free(strict);
        is_pem = true;
    }
    buffer_free(&text);
    done = done &&
           (is_pem || (content.len > 0 && add_list(ids, d2i_X509_CRL(NULL, &content.at, (long)content.len))));
    ERR_clear_error();
    return done;
}

static int compare_ids(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct revocation_id));
}

static size_t id_count(const struct crl_file *file) {
    return buffer_len(&file->ids) / sizeof(struct revocation_id);
}

static bool read_file(struct crl_file *file, const struct crl_file *old) {
    struct buffer content = { 0 };
    struct error error;
    file->stamp = file_stamp(file->path);
    file->unreadable = !text_file_read(file->path, CRL_FILE_MAX, &content, &error) ||
                       !parse_lists(buffer_bytes(&content), &file->ids);
    buffer_free(&content);
    if (file->unreadable) {
        buffer_free(&file->ids);
        return !old || buffer_append(&file->ids, buffer_bytes(&old->ids));
    }
    if (id_count(file) > 0)
        qsort(file->ids.data, id_count(file), sizeof(struct revocation_id), compare_ids);
    return true;
}

static bool add_policy(struct revocations *revocations, const struct config_client_policy *policy,
                       const struct revocations *previous) {
    const char *path = policy->crl.text;
    if (!path || policy->auth <= CLIENT_AUTH_NONE || find_file(revocations, path))
        return true;
    struct crl_file *file = arena_array(&revocations->arena, 1, sizeof *file);
    if (!file || !(file->path = arena_text(&revocations->arena, bytes_of_text(path))))
        return false;
    file->next = revocations->files;
    revocations->files = file;
    return name_index_add(&revocations->by_path, &revocations->arena, file->path, file) &&
           read_file(file, find_file(previous, path));
}

struct revocations *revocations_load(const struct config *config, const struct revocations *previous) {
    struct revocations *revocations = calloc(1, sizeof *revocations);
    bool done = revocations;
    for (size_t i = 0; done && i < config->listener_count; i++)
        done = add_policy(revocations, &config->listeners[i].client, previous);
    for (size_t i = 0; done && i < config->route_count; i++)
        done = add_policy(revocations, &config->routes[i].client, previous);
    if (done)
        return revocations;
    revocations_free(revocations);
    return NULL;
}

void revocations_free(struct revocations *revocations) {
    if (!revocations)
        return;
    for (struct crl_file *file = revocations->files; file; file = file->next)
        buffer_free(&file->ids);
    arena_free(&revocations->arena);
    free(revocations);
}

bool revocations_empty(const struct revocations *revocations) {
    return !revocations->files;
}

bool revocations_stale(const struct revocations *revocations) {
    for (const struct crl_file *file = revocations->files; file; file = file->next)
        if (file_stamp(file->path) != file->stamp)
            return true;
    return false;
}

void revocations_warn(const struct revocations *revocations, struct warnings *warnings) {
    for (const struct crl_file *file = revocations->files; file; file = file->next)
        if (file->unreadable)
            warnings_add(warnings, WARNING_CLIENT_TRUST, "give the DAgents a copy that their user may read",
                         "%s cannot be read, so a client that it revokes stays connected", file->path);
}

static bool is_listed(const struct crl_file *file, const void *id) {
    return bsearch(id, file->ids.data, id_count(file), sizeof(struct revocation_id), compare_ids);
}

bool revocations_cover(const struct revocations *revocations, const struct config *config,
                       const struct msg_session *session) {
    const struct config_listener *listener =
        session->client_serial.len > 0 ? routing_listener(config, session->listener) : NULL;
    const struct crl_file *file =
        listener ? find_file(revocations, routing_client_policy(config, listener, session->sni)->crl.text)
                 : NULL;
    if (!file || id_count(file) == 0)
        return false;
    struct revocation_id own;
    bool revoked =
        !revocation_id_of_text(session->client_issuer, session->client_serial, &own) || is_listed(file, &own);
    for (struct bytes cas = session->client_cas; !revoked && cas.len >= sizeof own;
         cas = bytes_after(cas, sizeof own))
        revoked = is_listed(file, cas.at);
    return revoked;
}
