#include "common/net/socket.h"

#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BACKLOG = 65535 };               /* the kernel lowers it to net.core.somaxconn */
enum { KEEPALIVE_SECONDS_MAX = 32767 }; /* the kernel refuses more */

static void set_option(int fd, int level, int name, int value) {
    (void)setsockopt(fd, level, name, &value, sizeof value);
}

static int socket_open(const struct address *address) {
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && address->any.sa_family != AF_UNIX)
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1); /* accepted sockets inherit it */
    return fd;
}

static int close_keeping_errno(int fd) {
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int socket_connect(const struct address *address) {
    int fd = socket_open(address);
    if (fd >= 0 && connect(fd, &address->any, address->len) != 0 && errno != EINPROGRESS)
        return close_keeping_errno(fd);
    return fd;
}

int socket_connect_sparingly(const struct address *address) {
    int fd = socket_connect(address);
    struct rlimit limit;
    if (fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
        (rlim_t)fd + DESCRIPTORS_FOR_OPERATORS < limit.rlim_cur)
        return fd;
    errno = EMFILE;
    return close_keeping_errno(fd);
}

int socket_pending_error(int fd) {
    int code = 0;
    socklen_t len = sizeof code;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &len) == 0 ? code : errno;
}

static void remove_if_stale(const struct address *address) {
    struct stat status;
    if (lstat(address->local.sun_path, &status) != 0 || !S_ISSOCK(status.st_mode))
        return;
    int fd = socket_connect(address);
    if (fd >= 0)
        close(fd);
    else if (errno == ECONNREFUSED)
        unlink(address->local.sun_path);
}

static const char *bind_cure(int code, const struct address *address) {
    if (code == EADDRINUSE)
        return "stop the program that uses it, or choose another address";
    if (address->any.sa_family == AF_UNIX)
        return "check that its folder exists and that this user may write there";
    if (code == EACCES)
        return "use a port above 1023, or grant CAP_NET_BIND_SERVICE";
    return "choose an address that this machine has";
}

int socket_bind(const struct address *address, struct bind_options options, struct error *error) {
    int fd = socket_open(address);
    struct address all_v4 = { .v4 = { .sin_family = AF_INET, .sin_port = address->v6.sin6_port },
                              .len = sizeof all_v4.v4 };
    if (fd < 0 && errno == EAFNOSUPPORT && address_is_wildcard(address)) { /* a kernel without IPv6 */
        address = &all_v4;
        fd = socket_open(address);
    }
    if (fd >= 0) {
        if (address->any.sa_family == AF_UNIX) {
            remove_if_stale(address);
        } else {
            set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
            set_option(fd, SOL_SOCKET, SO_REUSEPORT, options.shared);
        }
        if (address->any.sa_family == AF_INET6)
            set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, options.v6_only);
        if (bind(fd, &address->any, address->len) == 0)
            return fd;
        close_keeping_errno(fd);
    }
    int cause = errno;
    error_set(error, "cannot listen on %s: %s; %s", address_format(address).text, strerror(cause),
              bind_cure(cause, address));
    return -1;
}

bool socket_listen(int fd, struct error *error) {
    if (listen(fd, BACKLOG) == 0)
        return true;
    int cause = errno;
    struct address address;
    socket_local_address(fd, &address);
    return error_set(error, "cannot listen on %s: %s; %s", address_format(&address).text, strerror(cause),
                     bind_cure(cause, &address));
}

int socket_accept(int listener, struct address *peer) {
    memset(peer, 0, sizeof *peer);
    peer->len = sizeof peer->local;
    return accept4(listener, &peer->any, &peer->len, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

bool socket_local_address(int fd, struct address *address) {
    memset(address, 0, sizeof *address);
    address->len = sizeof address->local;
    return getsockname(fd, &address->any, &address->len) == 0;
}

bool socket_resolve_now(const struct endpoint *endpoint, struct address *address, struct error *error) {
    *address = endpoint->address;
    if (address->len > 0)
        return true;
    char port[8];
    (void)snprintf(port, sizeof port, "%u", endpoint->port);
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
    int code = getaddrinfo(endpoint->host, port, &hints, &found);
    if (code != 0 || !found)
        return error_set(error, "cannot resolve %s: %s; check the name, or use an IP address", endpoint->host,
                         gai_strerror(code));
    const struct addrinfo *chosen = found;
    while (chosen && chosen->ai_family != AF_INET) /* "localhost" should be reachable at 127.0.0.1 */
        chosen = chosen->ai_next;
    chosen = chosen ? chosen : found;
    address->len = MIN(chosen->ai_addrlen, (socklen_t)sizeof address->local);
    memcpy(&address->local, chosen->ai_addr, address->len);
    freeaddrinfo(found);
    return true;
}

void socket_keepalive(int fd, uint32_t idle_ms) {
    if (idle_ms == 0)
        return;
    int seconds = (int)MIN(MAX(idle_ms / 1000, 1), KEEPALIVE_SECONDS_MAX);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, MAX(seconds / 3, 1));
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 3);
}

void socket_reset(int fd) {
    struct linger at_once = { .l_onoff = 1 };
    (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close(fd);
}

size_t socket_unsent(int fd) {
    int unsent = 0;
    return ioctl(fd, SIOCOUTQ, &unsent) == 0 && unsent > 0 ? (size_t)unsent : 0;
}

union descriptor_space {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

ssize_t socket_send_with(int socket_fd, struct bytes data, int fd) {
    union descriptor_space space = { .room = { 0 } };
    struct iovec vector = { (void *)data.at, data.len };
    struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };
    if (fd >= 0) {
        message.msg_control = &space;
        message.msg_controllen = sizeof space;
        space.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof fd),
                                         .cmsg_level = SOL_SOCKET,
                                         .cmsg_type = SCM_RIGHTS };
        memcpy(space.room + CMSG_LEN(0), &fd, sizeof fd);
    }
    return sendmsg(socket_fd, &message, MSG_NOSIGNAL);
}

ssize_t socket_receive_with(int socket_fd, void *room, size_t len, int *fd) {
    union descriptor_space space = { .room = { 0 } };
    struct iovec vector = { room, len };
    /* Room for exactly one: the kernel closes any others. */
    struct msghdr message = {
        .msg_iov = &vector, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = CMSG_LEN(sizeof *fd)
    };
    ssize_t got = recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC);
    *fd = -1;
    if (got > 0 && space.header.cmsg_type == SCM_RIGHTS && space.header.cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, space.room + CMSG_LEN(0), sizeof *fd);
    return got;
}
