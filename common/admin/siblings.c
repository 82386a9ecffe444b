#include "common/admin/siblings.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/metrics.h"
#include "common/base/role.h"
#include "common/net/socket.h"

enum { ROUND_MS = 3000, READ_SIZE = 32 * 1024, ANSWER_MAX = 16 * 1024 * 1024 };

struct sibling {
    struct siblings *all;
    char name[NODE_NAME_SIZE];
    struct address address;
    struct event readable;
    int fd; /* -1 unless it is being read */
    struct buffer answer;
};

struct siblings {
    struct loop *loop;
    void (*done)(void *);
    void *context;
    struct timer deadline; /* armed during a round */
    struct deferred finish;
    size_t count, pending;
    struct sibling items[SIBLINGS_MAX];
};

static void hang_up(struct sibling *sibling) {
    event_del(&sibling->readable);
    close(sibling->fd);
    sibling->fd = -1;
    sibling->all->pending--;
}

static void give_up(struct sibling *sibling) {
    if (sibling->fd >= 0)
        hang_up(sibling);
    buffer_free(&sibling->answer);
}

static void end_round(struct siblings *siblings) {
    timer_cancel(&siblings->deadline);
    deferred_cancel(&siblings->finish);
    for (size_t i = 0; i < siblings->count; i++)
        give_up(&siblings->items[i]);
}

static void finish(struct deferred *deferred) {
    struct siblings *siblings = CONTAINER_OF(deferred, struct siblings, finish);
    siblings->done(siblings->context);
    end_round(siblings);
}

static void on_deadline(struct timer *timer) {
    finish(&CONTAINER_OF(timer, struct siblings, deadline)->finish);
}

static void finish_if_all_read(struct siblings *siblings) {
    if (siblings->pending == 0)
        deferred_schedule(&siblings->loop->scheduler, &siblings->finish);
}

static void on_readable(evutil_socket_t fd, short what UNUSED, void *argument) {
    struct sibling *sibling = argument;
    uint8_t *room =
        buffer_len(&sibling->answer) < ANSWER_MAX ? buffer_reserve(&sibling->answer, READ_SIZE) : NULL;
    ssize_t got = room ? read(fd, room, READ_SIZE) : -1;
    if (got > 0)
        buffer_commit(&sibling->answer, (size_t)got);
    else if (got == 0)
        hang_up(sibling);
    else if (!room || !socket_should_retry(errno))
        give_up(sibling);
    finish_if_all_read(sibling->all);
}

/* A Unix socket connects at once or not at all, and has room for so short a request. */
static void ask(struct sibling *sibling) {
    struct bytes request = BYTES_LITERAL("GET /metrics HTTP/1.0\r\n\r\n");
    sibling->fd = socket_connect(&sibling->address);
    if (sibling->fd < 0)
        return;
    sibling->all->pending++;
    event_assign(&sibling->readable, sibling->all->loop->base, sibling->fd, EV_READ | EV_PERSIST, on_readable,
                 sibling);
    if (send(sibling->fd, request.at, request.len, MSG_NOSIGNAL) != (ssize_t)request.len ||
        event_add(&sibling->readable, NULL) != 0)
        give_up(sibling);
}

void siblings_read(struct siblings *siblings) {
    if (timer_armed(&siblings->deadline))
        return;
    timer_set(&siblings->loop->scheduler, &siblings->deadline, ROUND_MS);
    for (size_t i = 0; i < siblings->count; i++)
        ask(&siblings->items[i]);
    finish_if_all_read(siblings);
}

/* Empty unless it answered in time, and with success. */
static struct bytes body_of(const struct sibling *sibling) {
    struct bytes answer = buffer_bytes(&sibling->answer), success = BYTES_LITERAL("HTTP/1.0 200 ");
    bool whole = sibling->fd < 0 && bytes_equal(bytes_first(answer, success.len), success);
    const uint8_t *gap = whole ? memmem(answer.at, answer.len, "\r\n\r\n", 4) : NULL;
    return gap ? bytes_after(answer, (size_t)(gap - answer.at) + 4) : (struct bytes){ 0 };
}

bool siblings_merge(const struct siblings *siblings, struct exposition own, struct buffer *out) {
    struct exposition parts[SIBLINGS_MAX + 1] = { own };
    bool ok = metrics_render_heading(out, METRIC_GAUGE, "cssl_agent_up",
                                     "Under cssl run: 1 if the agent's metrics could be read.");
    for (size_t i = 0; ok && i < siblings->count; i++) {
        const struct sibling *sibling = &siblings->items[i];
        parts[i + 1] = (struct exposition){ sibling->name, body_of(sibling) };
        ok = buffer_printf(out, "cssl_agent_up{agent=\"%s\"} %d\n", sibling->name, parts[i + 1].text.len > 0);
    }
    return ok && exposition_merge(parts, siblings->count + 1, out);
}

static bool add_sibling(struct siblings *siblings, const char *line, size_t len) {
    size_t name_len = strcspn(line, "=");
    if (siblings->count == SIBLINGS_MAX || name_len >= len)
        return false;
    struct sibling *sibling = &siblings->items[siblings->count++];
    struct sockaddr_un *local = &sibling->address.local;
    sibling->all = siblings;
    sibling->fd = -1;
    sibling->address.len = sizeof *local;
    local->sun_family = AF_UNIX;
    return bytes_to_text(bytes_of(line, name_len), sibling->name, sizeof sibling->name) &&
           node_name_valid(sibling->name) &&
           bytes_to_text(bytes_after(bytes_of(line, len), name_len + 1), local->sun_path,
                         sizeof local->sun_path);
}

struct siblings *siblings_new(struct loop *loop, const char *list, void (*done)(void *), void *context) {
    struct siblings *siblings = calloc(1, sizeof *siblings);
    if (!siblings)
        return NULL;
    siblings->loop = loop;
    siblings->done = done;
    siblings->context = context;
    siblings->deadline.fire = on_deadline;
    siblings->finish.run = finish;
    for (size_t len; *list; list += len + (list[len] == '\n')) {
        len = strcspn(list, "\n");
        if (!add_sibling(siblings, list, len)) {
            free(siblings);
            return NULL;
        }
    }
    return siblings;
}

void siblings_free(struct siblings *siblings) {
    if (siblings)
        end_round(siblings);
    free(siblings);
}
