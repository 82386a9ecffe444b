#include "hagent/certs/sites.h"

#include <stdlib.h>

#include "common/acme/store.h"
#include "common/config/routing.h"
#include "hagent/certs/hello.h"
#include "hagent/certs/parameters.h"
#include "hagent/certs/sources.h"

struct sites {
    _Atomic size_t references;
    const struct config *config;
    struct arena arena;
    struct watch watch;
    struct bundle_reader parsed;  /* for the next load */
    const struct sites *previous; /* only while loading; may be NULL */
    void (*tune)(SSL_CTX *, void *);
    void *tune_context;
    struct site_problem *problems;
    size_t problem_count;
    EVP_MD *sha256;
    struct tls_listener *listeners; /* one for each listener */
    const struct client_trust **route_trusts;
    const struct client_trust **trusts; /* the distinct ones */
    size_t trust_count;
};

static void release_context(void *context) {
    SSL_CTX_free(context);
}

/* Thousands of routes may name the same files. */
static bool find_trust(struct sites *sites, struct loader *loader, const struct config_client_policy *policy,
                       const struct client_trust **trust) {
    if (policy->auth <= CLIENT_AUTH_NONE)
        return true;
    for (size_t i = 0; i < sites->trust_count; i++) {
        *trust = sites->trusts[i];
        if (config_same_trust((*trust)->about.policy, policy))
            return true;
    }
    *trust = client_trust_load(loader, policy,
                               loader->config_unchanged ? sites->previous->trusts[sites->trust_count] : NULL);
    if (!*trust)
        return false;
    const struct client_trust **slot = ARENA_PUSH(&sites->arena, sites->trusts, sites->trust_count);
    if (slot)
        *slot = *trust;
    return slot || loader_out_of_memory(loader);
}

static const struct catalog *previous_catalog(const struct sites *sites,
                                              const struct config_listener *listener) {
    const struct sites *previous = sites->previous;
    const struct config_listener *found =
        previous ? routing_listener(previous->config, bytes_of_text(listener->name)) : NULL;
    return found ? &previous->listeners[found - previous->config->listeners].catalog : NULL;
}

static bool load_listener(struct sites *sites, struct loader *loader, size_t number) {
    const struct config_listener *listener = &sites->config->listeners[number];
    struct tls_listener *tls = &sites->listeners[number];
    *tls = (struct tls_listener){ .config = sites->config,
                                  .listener = listener,
                                  .route_trusts = sites->route_trusts,
                                  .sha256 = sites->sha256 };
    tls->context = parameters_new_context(sites->config, listener, loader->error);
    if (!tls->context)
        return false;
    SSL *probe = arena_adopt(&sites->arena, tls->context, release_context) ? SSL_new(tls->context) : NULL;
    if (!probe)
        return loader_out_of_memory(loader);
    bool done = sources_load(&tls->catalog, loader, listener, previous_catalog(sites, listener), probe) &&
                find_trust(sites, loader, &listener->client, &tls->trust) &&
                (hello_install(tls) || loader_out_of_memory(loader));
    SSL_free(probe);
    return done;
}

static bool load_all(struct sites *sites, struct loader *loader) {
    const struct config *config = sites->config;
    sites->sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
    sites->listeners = arena_array(&sites->arena, config->listener_count, sizeof *sites->listeners);
    sites->route_trusts = arena_array(&sites->arena, config->route_count, sizeof *sites->route_trusts);
    if (!sites->sha256)
        return error_set(loader->error, "OpenSSL lacks SHA-256; activate the default provider in its config");
    bool done = (sites->listeners && sites->route_trusts) || loader_out_of_memory(loader);
    for (size_t i = 0; done && i < config->listener_count; i++)
        done = load_listener(sites, loader, i);
    for (size_t i = 0; done && i < config->route_count; i++)
        done = find_trust(sites, loader, &config->routes[i].client, &sites->route_trusts[i]);
    return done;
}

/* These keep no other site from being served, so they are not errors. */
static void log_warnings(const struct tls_listener *tls, time_t now) {
    for (size_t i = 0; i < tls->catalog.count; i++) {
        const struct site_certificate *about = &tls->catalog.identities[i]->about;
        if (about->superseded)
            continue;
        if (about->expires <= now)
            log_warning("%s has expired; renew it", about->file);
        if (about->staple_problem)
            log_warning("%s.ocsp %s, and is not stapled; fetch it again", about->file, about->staple_problem);
    }
}

static struct sites *load(const struct config *config, const struct sites *previous,
                          void (*tune)(SSL_CTX *, void *), void *context, struct error *error) {
    struct sites *sites = calloc(1, sizeof *sites);
    if (!sites) {
        error_set(error, "out of memory");
        return NULL;
    }
    *sites = (struct sites){ .references = 1,
                             .config = config_ref(config),
                             .previous = previous,
                             .tune = tune,
                             .tune_context = context };
    struct loader loader = { .arena = &sites->arena,
                             .watch = &sites->watch,
                             .reader.previous = previous ? &previous->parsed : NULL,
                             .config_unchanged = previous && previous->config == config,
                             .now = time(NULL),
                             .error = error };
    struct path acme_folder;
    if (config_acme_is_used(&config->acme) && acme_store_folder(&acme_folder, config, ROLE_HAGENT, error)) {
        loader.acme_folder = acme_folder.text;
        loader.fetches_staples = config->acme.ocsp;
    }
    bool done = load_all(sites, &loader);
    bundle_reader_finish(&loader.reader);
    arena_free(&loader.scratch);
    sites->parsed = loader.reader;
    sites->previous = NULL;
    sites->problems = loader.problems;
    sites->problem_count = loader.problem_count;
    if (!done) {
        sites_unref(sites);
        return NULL;
    }
    for (size_t i = 0; i < sites->problem_count; i++)
        if (!sites->problems[i].harmless)
            log_warning("the other certificates are served, but %s", sites->problems[i].text);
    for (size_t i = 0; i < config->listener_count; i++) {
        log_warnings(&sites->listeners[i], loader.now);
        if (tune)
            tune(sites->listeners[i].context, context);
    }
    return sites;
}

struct sites *sites_load(const struct config *config, void (*tune)(SSL_CTX *, void *), void *context,
                         struct error *error) {
    return load(config, NULL, tune, context, error);
}

struct sites *sites_reload(const struct sites *previous, const struct config *config, struct error *error) {
    return load(config, previous, previous->tune, previous->tune_context, error);
}

struct sites *sites_ref(struct sites *sites) {
    sites->references++;
    return sites;
}

void sites_unref(struct sites *sites) {
    if (!sites || --sites->references > 0)
        return;
    arena_free(&sites->arena);
    bundle_reader_free(&sites->parsed);
    EVP_MD_free(sites->sha256);
    config_unref(sites->config);
    free(sites);
}

bool sites_stale(const struct sites *sites) {
    return watch_changed(&sites->watch);
}

SSL *sites_new_ssl(struct sites *sites, struct bytes listener) {
    const struct config_listener *found = routing_listener(sites->config, listener);
    SSL *ssl = found ? SSL_new(sites->listeners[found - sites->config->listeners].context) : NULL;
    if (ssl)
        SSL_set_accept_state(ssl);
    return ssl;
}

bool sites_certificate(const struct sites *sites, size_t index, struct site_certificate *certificate) {
    for (size_t i = 0; i < sites->config->listener_count; i++) {
        const struct catalog *catalog = &sites->listeners[i].catalog;
        if (index < catalog->count) {
            *certificate = catalog->identities[index]->about;
            return true;
        }
        index -= catalog->count;
    }
    return false;
}

bool sites_has_name(const struct sites *sites, const char *listener, const char *name) {
    const struct config_listener *found = routing_listener(sites->config, bytes_of_text(listener));
    return found &&
           catalog_find(&sites->listeners[found - sites->config->listeners].catalog, bytes_of_text(name));
}

bool sites_client_trust(const struct sites *sites, size_t index, struct site_client_trust *trust) {
    if (index < sites->trust_count)
        *trust = sites->trusts[index]->about;
    return index < sites->trust_count;
}

bool sites_problem(const struct sites *sites, size_t index, struct site_problem *problem) {
    if (index < sites->problem_count)
        *problem = sites->problems[index];
    return index < sites->problem_count;
}

bool site_certificate_ends_soon(const struct site_certificate *certificate, time_t now) {
    enum { SOON = 30 * 86400 };
    return certificate->expires - now <
           MIN(SOON, (certificate->expires - certificate->starts) / (certificate->by_acme ? 6 : 3));
}
