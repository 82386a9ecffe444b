#include "dagent/proxy/resources.h"

#include <stdlib.h>

struct resources {
    struct traffic **traffic[TRAFFIC_KINDS]; /* by the section's index */
    size_t counts[TRAFFIC_KINDS];
    struct buffer *error_pages; /* by the backend's index */
};

static void resources_free(void *data) {
    struct resources *resources = data;
    for (size_t i = 0; resources->error_pages && i < resources->counts[TRAFFIC_BACKEND]; i++)
        buffer_free(&resources->error_pages[i]);
    free(resources->error_pages);
    for (size_t kind = 0; kind < TRAFFIC_KINDS; kind++) {
        for (size_t i = 0; resources->traffic[kind] && i < resources->counts[kind]; i++)
            traffic_release(resources->traffic[kind][i]);
        free(resources->traffic[kind]);
    }
    free(resources);
}

static bool resources_acquire(struct resources *resources, const struct config *config,
                              enum traffic_kind kind) {
    struct traffic **traffic = resources->traffic[kind] =
        calloc(resources->counts[kind] + 1, sizeof(struct traffic *));
    for (size_t i = 0; traffic && i < resources->counts[kind]; i++) {
        const char *name = kind == TRAFFIC_LISTENER ? config->listeners[i].name
                           : kind == TRAFFIC_ROUTE  ? config->routes[i].name
                                                    : config->backends[i].name;
        if (!(traffic[i] = traffic_acquire(kind, name)))
            return false;
    }
    return traffic != NULL;
}

bool resources_load(const struct config *config, struct error *error) {
    if (config_attachment(config))
        return true;
    struct resources *resources = calloc(1, sizeof *resources);
    if (!resources)
        return error_set(error, "out of memory");
    resources->counts[TRAFFIC_LISTENER] = config->listener_count;
    resources->counts[TRAFFIC_ROUTE] = config->route_count;
    resources->counts[TRAFFIC_BACKEND] = config->backend_count;
    resources->error_pages = calloc(config->backend_count + 1, sizeof *resources->error_pages);
    bool ok = resources->error_pages != NULL;
    for (enum traffic_kind kind = 0; ok && kind < TRAFFIC_KINDS; kind++)
        ok = resources_acquire(resources, config, kind);
    if (!ok)
        error_set(error, "out of memory");
    for (size_t i = 0; ok && i < config->backend_count; i++)
        ok = config_read_error_page(&config->backends[i], &resources->error_pages[i], error);
    if (ok)
        config_attach(config, resources, resources_free);
    else
        resources_free(resources);
    return ok;
}

struct bytes resources_error_page(const struct config *config, const struct config_backend *backend) {
    const struct resources *resources = config_attachment(config);
    return resources && backend ? buffer_bytes(&resources->error_pages[backend - config->backends])
                                : (struct bytes){ 0 };
}

void resources_count(const struct config *config, const struct config_listener *listener,
                     const struct config_route *route, const struct config_backend *backend,
                     const struct traffic_sample *sample) {
    const struct resources *resources = config_attachment(config);
    if (resources && listener)
        traffic_count(resources->traffic[TRAFFIC_LISTENER][listener - config->listeners], sample);
    if (resources && route)
        traffic_count(resources->traffic[TRAFFIC_ROUTE][route - config->routes], sample);
    if (resources && backend)
        traffic_count(resources->traffic[TRAFFIC_BACKEND][backend - config->backends], sample);
}
