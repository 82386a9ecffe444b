#include "gagent/plain_client.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/acme/challenges.h"
#include "common/base/metrics.h"
#include "common/config/routing.h"
#include "common/net/proxy_header.h"
#include "common/net/socket.h"
#include "gagent/admission.h"
#include "gagent/plain_request.h"

enum { CHALLENGE_FILE_MAX = 4096, READ_MAX = 8 * 1024, LINGER_MS = 2000 };

enum plain_state {
    PLAIN_PROXY_HEADER,
    PLAIN_REQUEST,
    PLAIN_ANSWERED, /* input is read and dropped, since closing on unread input would reset the answer */
};

struct plain_client {
    struct list node;
    struct gagent_worker *owner;
    const struct config *config;
    const struct config_listener *listener;
    enum plain_state state;
    struct ip_port from;
    struct address_count *address;
    struct buffer input;
    struct event readable;
    struct timer deadline;
    int fd;
};

#define DEFINE_ANSWER_COUNTER(variable, answer)                                    \
    DEFINE_COUNTER(variable, "cssl_plain_requests_total", "answer=\"" answer "\"", \
                   "Requests at a redirect_from address, by their answer.")
DEFINE_ANSWER_COUNTER(redirects, "redirect")
DEFINE_ANSWER_COUNTER(challenges, "challenge")
DEFINE_ANSWER_COUNTER(refusals, "refusal")
DEFINE_LIMIT_COUNTER(timeouts, "plain_request_timeout")

static void client_free(struct plain_client *client) {
    event_del(&client->readable);
    timer_cancel(&client->deadline);
    list_remove(&client->node);
    close(client->fd);
    admission_leave_address(client->owner->admission, client->address);
    admission_leave(client->owner->admission);
    buffer_free(&client->input);
    config_unref(client->config);
    free(client);
}

static void on_deadline(struct timer *timer) {
    struct plain_client *client = CONTAINER_OF(timer, struct plain_client, deadline);
    metric_add(&timeouts, client->state != PLAIN_ANSWERED);
    client_free(client);
}

/* Closes `folder`. If that is -1, so is the result, and errno stays. */
static int open_within(int folder, const char *name, int flags) {
    if (folder < 0)
        return -1;
    int fd = openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW), code = errno;
    close(folder);
    errno = code;
    return fd;
}

/* Follows no link below the folder, so whoever may write there cannot have the GAgent's own files served. */
static struct bytes read_challenge(const char *folder, struct bytes token, uint8_t room[CHALLENGE_FILE_MAX]) {
    char name[NAME_MAX + 1];
    if (!bytes_to_text(token, name, sizeof name))
        return (struct bytes){ 0 };
    int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    fd = open_within(fd, ".well-known", O_PATH | O_DIRECTORY);
    fd = open_within(fd, "acme-challenge", O_PATH | O_DIRECTORY);
    fd = open_within(fd, name, O_RDONLY | O_NOCTTY | O_NONBLOCK);
    if (fd < 0) {
        if (errno != ENOENT)
            log_warning("cannot read %s/.well-known/acme-challenge/%s: %s; make it a plain file that the "
                        "GAgent's user may read, with no symbolic link below %s",
                        folder, name, strerror(errno), folder);
        return (struct bytes){ 0 };
    }
    struct stat status;
    bool fits = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= CHALLENGE_FILE_MAX;
    ssize_t got = fits ? read(fd, room, CHALLENGE_FILE_MAX) : 0;
    close(fd);
    return bytes_of(room, got > 0 ? (size_t)got : 0);
}

/* A challenge is open to every address, since a CA does not say where it validates from. */
static struct plain_answer choose_answer(const struct plain_client *client,
                                         const struct plain_request *request,
                                         uint8_t room[CHALLENGE_FILE_MAX]) {
    const struct config_listener *listener = client->listener;
    struct plain_answer answer = { .status = request->refusal,
                                   .https_port = (uint16_t)listener->redirect_port,
                                   .date = time(NULL) };
    if (request->refusal != 0)
        return answer;
    struct key_authorization own;
    /* Only for a name in `domain`, or the ACME client could get certificates for the other sites too. */
    if (request->token.len > 0 && config_acme_domain(&client->config->acme, request->host) &&
        challenges_find(CHALLENGE_HTTP, request->token, &own)) {
        answer.key_authorization = bytes_of(room, strlen(own.text));
        bytes_copy(room, bytes_of_text(own.text));
        answer.status = 200;
        return answer;
    }
    if (request->token.len > 0 && listener->acme_challenges.text) {
        answer.key_authorization = read_challenge(listener->acme_challenges.text, request->token, room);
        answer.status = answer.key_authorization.len > 0 ? 200 : 404;
        return answer;
    }
    answer.status = listener_admits_peer(listener, &client->from) ? 308 : 403;
    return answer;
}

/* An answer fits into an empty socket buffer, so there is never output to queue. */
static bool send_answer(struct plain_client *client, const struct plain_request *request) {
    uint8_t room[CHALLENGE_FILE_MAX];
    struct plain_answer answer = choose_answer(client, request, room);
    metric_add(answer.status == 308 ? &redirects : answer.status == 200 ? &challenges : &refusals, 1);
    struct buffer out = { 0 };
    bool sent =
        plain_answer_write(&out, request, &answer) &&
        send(client->fd, buffer_bytes(&out).at, buffer_len(&out), MSG_NOSIGNAL) == (ssize_t)buffer_len(&out);
    buffer_free(&out);
    buffer_free(&client->input);
    client->state = PLAIN_ANSWERED;
    timer_set(&client->owner->worker->loop->scheduler, &client->deadline, LINGER_MS);
    return sent && shutdown(client->fd, SHUT_WR) == 0;
}

static bool begin_request(struct plain_client *client, bool inherited) {
    client->state = PLAIN_REQUEST;
    client->address = admission_enter_address(client->owner->admission, &client->from, inherited);
    return client->address;
}

/* False if the connection must end. `seen` is how much input there was before this read. */
static bool take_input(struct plain_client *client, size_t seen) {
    if (client->state == PLAIN_PROXY_HEADER) {
        struct proxy_header header;
        enum proxy_header_result result = proxy_header_parse(buffer_bytes(&client->input), &header);
        if (result != PROXY_HEADER_OK)
            return result == PROXY_HEADER_NEED_MORE && buffer_len(&client->input) < PROXY_HEADER_MAX;
        if (header.client.version != 0)
            client->from = header.client;
        buffer_consume(&client->input, header.len);
        seen = 0;
        if (!begin_request(client, false))
            return false;
    }
    struct plain_request request;
    return !plain_request_parse(buffer_bytes(&client->input), seen, &request) ||
           send_answer(client, &request);
}

static void on_readable(evutil_socket_t fd, short what UNUSED, void *argument) {
    struct plain_client *client = argument;
    uint8_t room[READ_MAX];
    ssize_t got = recv(fd, room, sizeof room, 0);
    if (got < 0 ? socket_should_retry(errno) : got > 0 && client->state == PLAIN_ANSWERED)
        return;
    size_t seen = buffer_len(&client->input);
    if (got <= 0 || !buffer_append(&client->input, bytes_of(room, (size_t)got)) || !take_input(client, seen))
        client_free(client);
}

/* Takes the socket, even if it returns NULL. */
static struct plain_client *client_new(struct gagent_worker *self, const struct config *config,
                                       const struct config_listener *listener, int fd, bool inherited) {
    struct plain_client *client = calloc(1, sizeof *client);
    if (!client || !admission_enter(self->admission, inherited)) {
        free(client);
        close(fd);
        return NULL;
    }
    *client = (struct plain_client){ .owner = self,
                                     .config = config_ref(config),
                                     .listener = listener,
                                     .state = PLAIN_PROXY_HEADER,
                                     .deadline.fire = on_deadline,
                                     .fd = fd };
    list_append(&self->plain_clients, &client->node);
    timer_set(&self->worker->loop->scheduler, &client->deadline, listener->handshake_timeout);
    event_assign(&client->readable, self->worker->loop->base, fd, EV_READ | EV_PERSIST, on_readable, client);
    if (event_add(&client->readable, NULL) == 0)
        return client;
    client_free(client);
    return NULL;
}

void plain_client_accept(struct gagent_worker *self, const struct config *config,
                         const struct config_listener *listener, int fd, const struct ip_port *from) {
    struct plain_client *client = client_new(self, config, listener, fd, false);
    if (!client)
        return;
    client->from = *from;
    if (!config_networks_contain(&listener->accept_proxy, from) && !begin_request(client, false))
        client_free(client);
}

void plain_clients_close(struct gagent_worker *self) {
    LIST_EACH (node, &self->plain_clients)
        client_free(CONTAINER_OF(node, struct plain_client, node));
}

bool plain_clients_pass(struct gagent_worker *self, int socket_fd) {
    LIST_EACH (node, &self->plain_clients) {
        const struct plain_client *client = CONTAINER_OF(node, struct plain_client, node);
        struct msg_upgrade_plain message = { .listener = bytes_of_text(client->listener->name),
                                             .client = client->from,
                                             .awaits_proxy_header = client->state == PLAIN_PROXY_HEADER };
        struct bytes parts[UPGRADE_MESSAGE_PARTS] = { buffer_bytes(&client->input) };
        if (client->state != PLAIN_ANSWERED &&
            !msg_upgrade_plain_pass(socket_fd, &message, parts, client->fd))
            return false;
    }
    return true;
}

bool plain_client_adopt(struct gagent_worker *self, struct upgrade_message *received) {
    struct msg_upgrade_plain message;
    if (received->fd < 0 || !msg_upgrade_plain_decode(received->fields, &message))
        return false;
    const struct config *config = self->worker->config;
    const struct config_listener *listener = routing_listener(config, message.listener);
    if (!listener || listener->redirect_from.count == 0)
        return true; /* the new config has no use for it, and it is closed with the message */
    struct plain_client *client = client_new(self, config, listener, received->fd, true);
    received->fd = -1;
    if (!client)
        return false;
    client->from = message.client;
    return buffer_append(&client->input, received->parts[0]) &&
           (message.awaits_proxy_header || begin_request(client, true));
}
