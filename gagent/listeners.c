#include "gagent/listeners.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/agent/listening.h"

static const struct listener_address *find(const struct listeners *listeners, const struct address *address) {
    for (size_t i = 0; listeners && i < listeners->count; i++)
        if (address_equal(&listeners->addresses[i].address, address))
            return &listeners->addresses[i];
    return NULL;
}

static bool plan_address(struct listeners *listeners, const struct config_listener *listener,
                         const struct config_endpoint *written, bool plain, struct error *error) {
    struct listener_address planned = { .listener = listener, .place = written->place, .plain = plain };
    if (!socket_resolve_now(&written->endpoint, &planned.address, error))
        return false;
    if (find(listeners, &planned.address))
        return error_set(error, "%s is the address of another listener too; give each its own",
                         address_format(&planned.address).text);
    if (!(planned.fds = calloc(listeners->workers, sizeof(int))))
        return error_set(error, "out of memory");
    for (unsigned i = 0; i < listeners->workers; i++)
        planned.fds[i] = -1;
    listeners->addresses[listeners->count++] = planned;
    return true;
}

static bool plan_addresses(struct listeners *listeners, const struct config_listener *listener, bool plain,
                           struct error *error) {
    const struct config_endpoints *addresses = plain ? &listener->redirect_from : &listener->addresses;
    for (size_t i = 0; i < addresses->count; i++)
        if (!plan_address(listeners, listener, &addresses->items[i], plain, error))
            return config_error_at(addresses->items[i].place, error);
    return true;
}

struct listeners *listeners_plan(const struct config *config, unsigned workers, struct error *error) {
    size_t count = 0;
    for (size_t i = 0; i < config->listener_count; i++)
        count += config->listeners[i].addresses.count + config->listeners[i].redirect_from.count;
    struct listeners *listeners = calloc(1, sizeof *listeners + count * sizeof(struct listener_address));
    if (!listeners) {
        error_set(error, "out of memory");
        return NULL;
    }
    listeners->config = config_ref(config);
    listeners->workers = workers;
    for (const struct config_listener *listener = config->listeners;
         listener < config->listeners + config->listener_count; listener++) {
        if (!plan_addresses(listeners, listener, false, error) ||
            !plan_addresses(listeners, listener, true, error)) {
            listeners_free(listeners);
            return NULL;
        }
    }
    return listeners;
}

/* [::] takes IPv4 too, unless the config gives that port an IPv4 address of its own. */
static bool must_be_v6_only(const struct listeners *listeners, const struct address *address) {
    for (size_t i = 0; i < listeners->count; i++) {
        struct ip_port other = ip_port_of(&listeners->addresses[i].address);
        if (other.version == 4 && other.port == ip_port_of(address).port)
            return true;
    }
    return false;
}

static int share(int fd, struct error *error) {
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        error_set(error, "cannot share a socket between workers: %s; raise the limit on open files",
                  strerror(errno));
    return listening_add(copy, error);
}

/* SO_REUSEPORT would let a second GAgent, started by mistake, take half of the clients in silence. */
static bool is_free(const struct address *address, struct bind_options options, const struct listeners *old,
                    struct error *error) {
    for (size_t i = 0; old && i < old->count; i++)
        if (ip_port_of(&old->addresses[i].address).port == ip_port_of(address).port)
            return true; /* the probe would only find ourselves */
    options.shared = false;
    int probe = socket_bind(address, options, error);
    return probe >= 0 && close(probe) == 0;
}

static bool bind_address(const struct listeners *listeners, struct listener_address *planned,
                         const struct listeners *old, struct error *error) {
    const struct address *address = &planned->address;
    struct bind_options options = { .shared = true, .v6_only = must_be_v6_only(listeners, address) };
    int *fds = planned->fds;
    bool inherited = (fds[0] = listening_take(address)) >= 0;
    bool single = inherited || address->any.sa_family == AF_UNIX;
    if (!single && !is_free(address, options, old, error))
        return false;
    for (unsigned i = inherited; i < listeners->workers; i++) {
        fds[i] = inherited ? listening_take(address) : -1;
        if (fds[i] < 0)
            fds[i] = single && i > 0 ? share(fds[0], error)
                                     : listening_add(socket_bind(address, options, error), error);
        if (fds[i] < 0)
            return false;
    }
    return true;
}

/* IPV6_V6ONLY cannot change once a socket is bound, so a change needs new sockets. Those of systemd stay. */
static bool can_keep(const struct listeners *listeners, const struct listener_address *bound) {
    int v6_only = 0;
    return !address_is_wildcard(&bound->address) || listening_is_activated(bound->fds[0]) ||
           getsockopt(bound->fds[0], IPPROTO_IPV6, IPV6_V6ONLY, &v6_only, &(socklen_t){ sizeof v6_only }) !=
               0 ||
           v6_only == must_be_v6_only(listeners, &bound->address);
}

bool listeners_bind(struct listeners *listeners, const struct listeners *old, struct error *error) {
    for (struct listener_address *planned = listeners->addresses;
         planned < listeners->addresses + listeners->count; planned++) {
        const struct listener_address *bound = find(old, &planned->address);
        if (bound && can_keep(listeners, bound))
            memcpy(planned->fds, bound->fds, listeners->workers * sizeof(int));
        else if (!bind_address(listeners, planned, old, error))
            return config_error_at(planned->place, error);
    }
    return true;
}

bool listeners_listen(const struct listeners *listeners, struct error *error) {
    for (size_t i = 0; i < listeners->count; i++)
        for (unsigned worker = 0; worker < listeners->workers; worker++)
            if (!socket_listen(listeners->addresses[i].fds[worker], error))
                return config_error_at(listeners->addresses[i].place, error);
    return true;
}

/* A Unix socket could never listen again, and an activated one is systemd's. Clients queue at those two. */
void listeners_refuse(const struct listeners *listeners) {
    for (const struct listener_address *bound = listeners->addresses;
         bound < listeners->addresses + listeners->count; bound++)
        for (unsigned worker = 0; worker < listeners->workers; worker++)
            if (bound->address.any.sa_family != AF_UNIX && !listening_is_activated(bound->fds[worker]))
                shutdown(bound->fds[worker], SHUT_RD);
}

void listeners_unshare(struct listeners *listeners, const struct listeners *other) {
    for (size_t i = 0; listeners && i < listeners->count; i++) {
        int *fds = listeners->addresses[i].fds;
        const struct listener_address *kept = find(other, &listeners->addresses[i].address);
        for (unsigned worker = 0; kept && worker < listeners->workers; worker++)
            if (fds[worker] == kept->fds[worker])
                fds[worker] = -1;
    }
}

void listeners_free(struct listeners *listeners) {
    if (!listeners)
        return;
    for (struct listener_address *bound = listeners->addresses;
         bound < listeners->addresses + listeners->count; bound++) {
        for (unsigned i = 0; i < listeners->workers && bound->fds[i] >= 0; i++) {
            listening_forget(bound->fds[i]);
            close(bound->fds[i]);
        }
        free(bound->fds);
    }
    config_unref(listeners->config);
    free(listeners);
}
