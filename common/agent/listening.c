#include "common/agent/listening.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SOCKETS_MAX = 16384, SYSTEMD_FIRST_FD = 3 };

static struct socket_set {
    size_t count;
    int fds[SOCKETS_MAX];
    struct slot *slots[SOCKETS_MAX];
} unused, in_use, activated;

static struct slots *store;

static void save(struct socket_set *set, size_t index) {
    slot_save(store, &set->slots[index], SLOT_LISTENING, set->fds[index],
              bytes_of(&(bool){ set == &activated }, sizeof(bool)));
}

static void set_add(struct socket_set *set, int fd, struct slot *slot) {
    set->fds[set->count] = fd;
    set->slots[set->count++] = slot;
}

/* Yields its slot. */
static struct slot *set_remove(struct socket_set *set, size_t index) {
    struct slot *slot = set->slots[index];
    size_t behind = --set->count - index;
    memmove(&set->fds[index], &set->fds[index + 1], behind * sizeof set->fds[0]);
    memmove((void *)&set->slots[index], (void *)&set->slots[index + 1], behind * sizeof(struct slot *));
    return slot;
}

static void set_drop(struct socket_set *set, size_t index) {
    struct slot *slot = set_remove(set, index);
    slot_free(store, &slot);
}

static void inherit(struct socket_set *set, int fd) {
    struct address bound;
    /* If a release that does not know ACTIVATED_VARIABLE passed it on, the descriptor may be gone. */
    if (set->count == SOCKETS_MAX || !socket_local_address(fd, &bound) ||
        fcntl(fd, F_SETFD, FD_CLOEXEC) != 0 || fcntl(fd, F_SETFL, O_NONBLOCK) != 0)
        return;
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    set_add(set, fd, NULL);
}

static void inherit_listed(struct socket_set *set, const char *variable) {
    char *end;
    for (const char *list = getenv(variable); list; list = end) {
        long fd = strtol(list, &end, 10);
        if (end == list)
            break;
        inherit(set, (int)fd);
    }
    unsetenv(variable);
}

void listening_inherit(void) {
    const char *pid = getenv("LISTEN_PID"), *count = getenv("LISTEN_FDS"); /* sd_listen_fds(3) */
    if (pid && count && strtol(pid, NULL, 10) == getpid())
        for (long i = 0; i < MIN(strtol(count, NULL, 10), SOCKETS_MAX); i++)
            inherit(&activated, SYSTEMD_FIRST_FD + (int)i);
    unsetenv("LISTEN_PID");
    unsetenv("LISTEN_FDS");
    inherit_listed(&activated, ACTIVATED_VARIABLE);
    inherit_listed(&unused, SOCKETS_VARIABLE);
}

void listening_save_in(struct slots *slots) {
    store = slots;
    for (size_t i = 0; i < activated.count; i++)
        save(&activated, i);
    for (size_t i = 0; i < unused.count; i++)
        save(&unused, i);
}

static bool restore(struct slot *slot, void *context UNUSED) {
    struct socket_set *set = slot->content[0] ? &activated : &unused;
    if (set->count == SOCKETS_MAX)
        return false;
    set_add(set, slot->fd, slot);
    return true;
}

void listening_restore(struct slots *slots) {
    store = slots;
    unused.count = activated.count = 0;
    slots_restore(slots, SLOT_LISTENING, restore, NULL);
}

void listening_drop_unused(void) {
    while (unused.count > 0) {
        int fd = unused.fds[unused.count - 1];
        set_drop(&unused, unused.count - 1);
        close(fd);
    }
}

/* The set's count if there is none. */
static size_t find(const struct socket_set *set, const struct address *address, bool any_wildcard) {
    size_t i = 0;
    for (struct address bound; i < set->count; i++)
        if (socket_local_address(set->fds[i], &bound) &&
            (any_wildcard ? address_is_wildcard(&bound) && ip_port_of(&bound).port == ip_port_of(address).port
                          : address_equal(&bound, address)))
            break;
    return i;
}

/* systemd's sockets stay open, and are only duplicated, so that a later reload can still take them. */
static int take_matching(const struct address *address, bool any_wildcard) {
    int fd = -1;
    size_t i = find(&unused, address, any_wildcard);
    if (i < unused.count && in_use.count < SOCKETS_MAX) {
        fd = unused.fds[i];
        set_add(&in_use, fd, set_remove(&unused, i));
        return fd;
    }
    if ((i = find(&activated, address, any_wildcard)) < activated.count)
        fd = fcntl(activated.fds[i], F_DUPFD_CLOEXEC, 0);
    struct error ignored;
    return listening_add(fd, &ignored);
}

int listening_take(const struct address *address) {
    int fd = take_matching(address, false);
    return fd < 0 && address_is_wildcard(address) ? take_matching(address, true) : fd;
}

int listening_add(int fd, struct error *error) {
    if (fd >= 0 && in_use.count == SOCKETS_MAX) {
        close(fd);
        error_set(error, "more than %d listening sockets; use fewer addresses or workers", SOCKETS_MAX);
        return -1;
    }
    if (fd >= 0) {
        set_add(&in_use, fd, NULL);
        save(&in_use, in_use.count - 1);
    }
    return fd;
}

int listening_open(const struct endpoint *endpoint, struct error *error) {
    struct address address;
    if (!socket_resolve_now(endpoint, &address, error))
        return -1;
    int fd = listening_take(&address);
    if (fd < 0) {
        /* No other thread makes files yet, and a Unix socket's mode comes only from the umask. */
        mode_t mask = umask(0);
        umask(getenv(OPEN_SOCKETS_VARIABLE) ? 0 : mask);
        fd = listening_add(socket_bind(&address, (struct bind_options){ 0 }, error), error);
        umask(mask);
    }
    if (fd < 0 || socket_listen(fd, error))
        return fd;
    listening_forget(fd);
    close(fd);
    return -1;
}

void listening_forget(int fd) {
    for (size_t i = 0; i < in_use.count; i++)
        if (in_use.fds[i] == fd)
            set_drop(&in_use, i);
}

int listening_at(size_t index) {
    return index < in_use.count ? in_use.fds[index] : -1;
}

int listening_activated_at(size_t index) {
    return index < activated.count ? activated.fds[index] : -1;
}

bool listening_is_activated(int fd) {
    struct stat ours, systemds;
    for (size_t i = 0; i < activated.count; i++)
        if (fstat(fd, &ours) == 0 && fstat(activated.fds[i], &systemds) == 0 &&
            ours.st_ino == systemds.st_ino)
            return true;
    /* Release 0.1.0 does not say which sockets were systemd's, but it gave all of its own this option. */
    int shared = 1;
    (void)getsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &shared, &(socklen_t){ sizeof shared });
    return !shared;
}
