#include "hagent/certs/catalog.h"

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

static bool has_current(const struct site *site, time_t expires, time_t now) {
    for (enum key_kind kind = 0; site && kind < KIND_COUNT; kind++)
        if (site->by_kind[kind] && is_current(site->by_kind[kind], now) &&
            site->by_kind[kind]->about.expires >= expires)
            return true;
    return false;
}

static bool is_wildcard(const char *name) {
    return strncmp(name, "*.", 2) == 0;
}

/* The site that is filed under this very name, which may be a wildcard. */
static struct site *site_of(const struct catalog *catalog, const char *name) {
    return (struct site *)name_index_first(&catalog->sites, bytes_of_text(name + is_wildcard(name)));
}

static bool add_names(struct catalog *catalog, struct loader *loader, const struct identity *identity) {
    for (const char *const *name = identity->about.names; *name; name++) {
        struct site *site = site_of(catalog, *name);
        if (!site && (!(site = arena_array(loader->arena, 1, sizeof *site)) ||
                      !name_index_add(&catalog->sites, loader->arena, *name, site)))
            return loader_out_of_memory(loader);
        offer(site, identity, loader->now);
    }
    return true;
}

/* Any valid certificate for the name, even a wildcard or one of another kind, beats one that is not valid. */
static void prefer_current(const struct catalog *catalog, const char *name, time_t now) {
    struct site *site = site_of(catalog, name);
    const struct site *wildcard =
        is_wildcard(name) ? NULL : name_index_first(&catalog->sites, name_parent(bytes_of_text(name)));
    if (wildcard && !has_current(site, 0, now) && has_current(wildcard, 0, now))
        *site = *wildcard;
    for (enum key_kind kind = 0; kind < KIND_COUNT; kind++)
        if (site->by_kind[kind] && !is_current(site->by_kind[kind], now) && has_current(site, 0, now))
            site->by_kind[kind] = NULL;
}

static bool is_superseded(const struct catalog *catalog, const struct identity *identity) {
    for (const char *const *name = identity->about.names; *name; name++)
        if (site_of(catalog, *name)->by_kind[identity->kind] == identity)
            return false;
    return identity->about.names[0];
}

static bool awaits_certificate(const struct config_listener *listener, const char *name) {
    for (size_t i = 0; i < listener->domains.count; i++) {
        const char *domain = listener->domains.items[i].text;
        if (strcmp(domain, name) == 0 ||
            (is_wildcard(domain) && name_equal(bytes_of_text(domain + 1), name_parent(bytes_of_text(name)))))
            return true;
    }
    return false;
}

static bool choose_fallback(struct catalog *catalog, struct loader *loader,
                            const struct config_listener *listener) {
    const struct config_text *wanted = &listener->default_name;
    catalog->fallback = catalog_find(catalog, bytes_of_text(wanted->text));
    if (wanted->text && !catalog->fallback && !awaits_certificate(listener, wanted->text)) {
        error_set(loader->error, "no certificate of this listener is for %s; add one, or change default_name",
                  wanted->text);
        if (!loader_fail_at(loader, wanted->place))
            return false;
    }
    if (!catalog->fallback && catalog->count > 0)
        catalog->fallback = catalog_find(catalog, bytes_of_text(catalog->identities[0]->about.names[0]));
    if (catalog->fallback)
        return true;
    struct site *nameless = arena_array(loader->arena, 1, sizeof *nameless);
    for (size_t i = 0; nameless && i < catalog->count; i++)
        if (!catalog->identities[i]->about.names[0])
            offer(nameless, catalog->identities[i], loader->now);
    catalog->fallback = nameless;
    return nameless || loader_out_of_memory(loader);
}

bool catalog_index(struct catalog *catalog, struct loader *loader, const struct config_listener *listener) {
    for (size_t i = 0; i < catalog->count; i++)
        if (!add_names(catalog, loader, catalog->identities[i]))
            return false;
    for (size_t i = 0; i < catalog->count; i++) {
        struct identity *identity = catalog->identities[i];
        for (const char *const *name = identity->about.names; *name; name++)
            prefer_current(catalog, *name, loader->now);
        identity->about.superseded = is_superseded(catalog, identity);
        watch_time(loader->watch, identity->about.starts, loader->now);
        watch_time(loader->watch, identity->about.expires, loader->now);
    }
    return choose_fallback(catalog, loader, listener);
}

bool catalog_covers(const struct catalog *catalog, const char *const *names, time_t expires, time_t now) {
    for (const char *const *name = names; *name; name++)
        if (!has_current(catalog_find(catalog, bytes_of_text(*name)), expires, now))
            return false;
    return names[0];
}

const struct site *catalog_find(const struct catalog *catalog, struct bytes name) {
    if (name.len == 0 || name.at[0] == '.')
        return NULL;
    const struct site *site = name_index_first(&catalog->sites, name);
    return site ? site : name_index_first(&catalog->sites, name_parent(name));
}
