#include "common/agent/reload_result.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { WAIT_SECONDS = 80 }; /* a little less than systemd's own default */

static bool socket_address(pid_t agent, struct sockaddr_un *address) {
    const char *folder = getenv("STATE_DIRECTORY");
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    return folder && (size_t)snprintf(address->sun_path, sizeof address->sun_path, "%s/reload.%d", folder,
                                      (int)agent) < sizeof address->sun_path;
}

/* An empty datagram means success. */
void reload_result_send(const struct error *error) {
    struct sockaddr_un address;
    int fd = socket_address(getpid(), &address)
                 ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)
                 : -1;
    if (fd < 0)
        return;
    const char *text = error ? error->text : "";
    (void)sendto(fd, text, strlen(text), MSG_NOSIGNAL, (struct sockaddr *)&address, sizeof address);
    close(fd);
}

static bool signal_and_wait(int fd, pid_t agent, struct error *error) {
    for (int second = 0; second < WAIT_SECONDS; second++) {
        if (kill(agent, second == 0 ? SIGHUP : 0) != 0)
            return error_set(error, "cannot signal process %d: %s", (int)agent, strerror(errno));
        char text[sizeof error->text];
        ssize_t len = poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 1000) == 1
                          ? recv(fd, text, sizeof text, 0)
                          : -1;
        if (len >= 0)
            return len == 0 || error_set(error, "the old config goes on serving: %.*s", (int)len, text);
    }
    return error_set(error, "process %d has not answered in %d s; see its log", (int)agent, WAIT_SECONDS);
}

bool reload_result_await(pid_t agent, struct error *error) {
    struct sockaddr_un address;
    if (!socket_address(agent, &address))
        return error_set(
            error, "--reload needs the agent's $STATE_DIRECTORY, of at most 90 bytes; or use `cssl reload`");
    unlink(address.sun_path);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool ok = fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0
                  ? signal_and_wait(fd, agent, error)
                  : error_set(error, "cannot make %s: %s; run this as the agent's user", address.sun_path,
                              strerror(errno));
    unlink(address.sun_path);
    if (fd >= 0)
        close(fd);
    return ok;
}
