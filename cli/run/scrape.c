#include "cli/run/scrape.h"

#include <stdio.h>
#include <unistd.h>

#include "common/net/socket.h"

enum { TIMEOUT_MS = 3000, READ_SIZE = 32 * 1024, RESPONSE_MAX = 64 * 1024 * 1024 };

static void fetch_close(struct fetch *fetch) {
    event_del(&fetch->readable);
    close(fetch->fd);
    fetch->fd = -1;
    fetch->scrape->pending--;
}

static void fetch_discard(struct fetch *fetch) {
    if (fetch->fd >= 0)
        fetch_close(fetch);
    buffer_free(&fetch->response);
}

static void finish(struct deferred *deferred) {
    struct scrape *scrape = CONTAINER_OF(deferred, struct scrape, finish);
    scrape->done(scrape);
    timer_cancel(&scrape->deadline);
    deferred_cancel(&scrape->finish);
    for (size_t i = 0; i < scrape->count; i++)
        fetch_discard(&scrape->fetches[i]);
}

static void on_deadline(struct timer *timer) {
    finish(&CONTAINER_OF(timer, struct scrape, deadline)->finish);
}

static void finish_if_all_read(struct scrape *scrape) {
    if (scrape->pending == 0)
        deferred_schedule(&scrape->loop->scheduler, &scrape->finish);
}

static void on_readable(evutil_socket_t fd, short what UNUSED, void *argument) {
    struct fetch *fetch = argument;
    uint8_t *room =
        buffer_len(&fetch->response) < RESPONSE_MAX ? buffer_reserve(&fetch->response, READ_SIZE) : NULL;
    ssize_t got = room ? read(fd, room, READ_SIZE) : -1;
    if (got > 0)
        buffer_commit(&fetch->response, (size_t)got);
    else if (got == 0)
        fetch_close(fetch);
    else if (!room || !socket_should_retry(errno))
        fetch_discard(fetch);
    finish_if_all_read(fetch->scrape);
}

/* A Unix socket connects at once or not at all, and has room for so short a request. */
static void fetch_start(struct scrape *scrape, size_t target) {
    struct fetch *fetch = &scrape->fetches[target];
    fetch->scrape = scrape;
    fetch->fd = socket_connect(&scrape->targets[target].address);
    if (fetch->fd < 0)
        return;
    scrape->pending++;
    event_assign(&fetch->readable, scrape->loop->base, fetch->fd, EV_READ | EV_PERSIST, on_readable, fetch);
    char request[64];
    int len = snprintf(request, sizeof request, "GET %s HTTP/1.0\r\n\r\n", scrape->path);
    if (send(fetch->fd, request, (size_t)len, MSG_NOSIGNAL) != len || event_add(&fetch->readable, NULL) != 0)
        fetch_discard(fetch);
}

void scrape_start(struct scrape *scrape) {
    if (timer_armed(&scrape->deadline))
        return;
    scrape->deadline.fire = on_deadline;
    scrape->finish.run = finish;
    timer_set(&scrape->loop->scheduler, &scrape->deadline, TIMEOUT_MS);
    for (size_t i = 0; i < scrape->count; i++)
        fetch_start(scrape, i);
    finish_if_all_read(scrape);
}

/* An agent answers with one of two statuses, and ends the body by closing. */
int scrape_response(const struct scrape *scrape, size_t target, struct bytes *body) {
    const struct fetch *fetch = &scrape->fetches[target];
    struct bytes response = buffer_bytes(&fetch->response), success = BYTES_LITERAL("HTTP/1.0 200 ");
    const uint8_t *gap =
        fetch->fd < 0 && response.len > 0 ? memmem(response.at, response.len, "\r\n\r\n", 4) : NULL;
    *body = gap ? bytes_after(response, (size_t)(gap - response.at) + 4) : (struct bytes){ 0 };
    return !gap ? 0 : bytes_equal(bytes_first(response, success.len), success) ? 200 : 503;
}
