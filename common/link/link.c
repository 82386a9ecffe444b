/* A link's socket: reading, one write per loop turn, and closing. */
#include <netinet/tcp.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/metrics.h"
#include "common/link/internal.h"
#include "common/net/socket.h"

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif

enum {
    UNAUTHENTICATED_MAX = 1024, /* every worker of every peer dials at once after a restart */
    LINKS_MAX = 65536,
    UNIX_SOCKET_BUFFER = 4 << 20,
    KERNEL_QUEUE_MAX = 128 * 1024,
    RETRANSMIT_PAUSE_MAX_MS = 1000,
    READS_PER_TURN = 4,
    STALL_MS = 3 * BEAT_MS,
};

DEFINE_COUNTER(links_refused, "cssl_links_refused_total", "",
               "Links that a peer began and that never opened.")
DEFINE_COUNTER(links_lost, "cssl_links_lost_total", "", "Open links to other agents that ended.")
DEFINE_LIMIT_COUNTER(too_many_links, "links")
DEFINE_LIMIT_COUNTER(too_many_unauthenticated, "unauthenticated_links")

struct channel *link_channel(struct link *link) {
    return &link->channel;
}

struct link *link_of(struct channel *channel) {
    return CONTAINER_OF(channel, struct link, channel);
}

const struct address *link_address(const struct link *link) {
    return &link->address;
}

const struct certified *link_certified(const struct link *link) {
    return &link->certified;
}

bool link_is_to_self(const struct link *link) {
    const struct peer *peer = &link->channel.peer;
    return peer->name[0] && peer->role == link->host->self->role &&
           peer->instance == link->host->self->instance;
}

void link_watch(struct link *link, link_watcher *watcher, void *context) {
    link->watcher = watcher;
    link->watcher_context = context;
}

void link_unwatch(struct link *link) {
    link->watcher = NULL;
}

void link_fail(struct link *link, const char *format, ...) {
    if (link->channel.failure)
        return;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(link->failure, sizeof link->failure, format, arguments);
    va_end(arguments);
    channel_fail(&link->channel, link->failure);
}

static void leave_host(struct link *link) {
    event_del(&link->readable);
    event_del(&link->writable);
    deferred_cancel(&link->flush);
    timer_cancel(&link->beat);
    list_remove(&link->node);
    link->host->self->links--;
    link->host->unauthenticated -= link->unauthenticated;
    link->unauthenticated = false;
}

void link_free(struct link *link) {
    SSL_free(link->ssl);
    shared_ring_end(link);
    buffer_free(&link->ring_copy);
    buffer_free(&link->renewal.refused);
    framing_free(&link->framing);
    buffer_free(&link->channel.out);
    if (link->given_up)
        socket_reset(link->fd);
    else
        close(link->fd);
    OPENSSL_cleanse(link, sizeof *link);
    free(link);
}

static void link_end(struct link *link) {
    const char *why = link->channel.failure;
    const struct peer *peer = &link->channel.peer;
    bulk_link_part(link);
    if (link->introduced) {
        link->state = LINK_HELLO; /* so that link_host_each skips it */
        link->host->handler->on_close(link->host->context, &link->channel);
        metric_add(&links_lost, peer->role != ROLE_OPERATOR);
        log_debug("link with %s %s ended: %s", role_name(peer->role), peer->name, why);
    } else if (link->bulk_of != 0) {
        log_debug("bulk link with %s %s ended: %s", role_name(peer->role), peer->name, why);
    } else if (!link->channel.dialled && !link_is_to_self(link)) {
        metric_add(&links_refused, 1);
        log_warning("refused a link from %s: %s", address_format(&link->address).text, why);
    }
    if (link->watcher)
        link->watcher(link->watcher_context, link, why);
    leave_host(link);
    link_free(link);
}

void link_want_write(struct link *link) {
    if (event_add(&link->writable, NULL) != 0)
        link_fail(link, "out of memory");
}

bool link_pack(struct link *link) {
    struct bytes parts[2];
    if (!framing_pack(&link->framing, &link->channel.out, parts))
        link_fail(link, "out of memory");
    return !link->channel.failure;
}

/* False once nothing more can be sent in this turn. */
static bool send_some(struct link *link) {
    struct bytes parts[2];
    if (!framing_pack(&link->framing, &link->channel.out, parts)) {
        link_fail(link, "out of memory");
        return false;
    }
    size_t len = parts[0].len + parts[1].len;
    if (len == 0)
        return false;
    struct iovec vector[2] = { { (void *)parts[0].at, parts[0].len }, { (void *)parts[1].at, parts[1].len } };
    struct bytes only = parts[parts[0].len == 0];
    /* A short last segment waits for what follows at once, which spares the peer a packet and a wake-up. */
    int flags = MSG_NOSIGNAL | (buffer_len(&link->channel.out) > parts[1].len ? MSG_MORE : 0);
    ssize_t sent = only.len == len
                       ? send(link->fd, only.at, len, flags)
                       : sendmsg(link->fd, &(struct msghdr){ .msg_iov = vector, .msg_iovlen = 2 }, flags);
    if (sent < 0 && !socket_should_retry(errno)) {
        /* The peer's last frames may still be unread, so the read path ends the link after them. */
        shutdown(link->fd, SHUT_RD);
        return false;
    }
    framing_sent(&link->framing, &link->channel.out, (size_t)MAX(sent, 0));
    link->bytes_in_beat += (size_t)MAX(sent, 0);
    if (sent != (ssize_t)len)
        link_want_write(link);
    return sent == (ssize_t)len;
}

static void arrive_at_worker(void *argument) {
    struct link *link = argument;
    link_join(link, link->host);
    link_open(link);
}

static void move_to_worker(struct link *link) {
    leave_host(link);
    link->host = link->host->host_for_link_index(link->host, link->link_index);
    if (!loop_post(link->host->loop, arrive_at_worker, link))
        link_free(link);
}

/* The channel that the handler knows. */
static struct channel *served_channel(struct link *link) {
    return link->main ? &link->main->channel : &link->channel;
}

static void flush(struct deferred *deferred) {
    struct link *link = CONTAINER_OF(deferred, struct link, flush);
    struct channel *channel = &link->channel;
    if (link->state == LINK_MOVING && !channel->failure) {
        move_to_worker(link);
        return;
    }
    if (link->main)
        bulk_flush(&link->main->channel);
    else
        bulk_flush_main(channel);
    if (link->state >= LINK_HELLO && !event_pending(&link->writable, EV_WRITE, NULL))
        while (!channel->failure && send_some(link))
            ;
    if (channel->failure) {
        link_end(link);
    } else if (channel->was_congested && buffer_len(&channel->out) < CHANNEL_CONGESTED_AT / 2) {
        channel->was_congested = false;
        if (link->host->handler->on_drained)
            link->host->handler->on_drained(link->host->context, served_channel(link));
    }
}

static void wake(struct channel *channel) {
    struct link *link = link_of(channel);
    deferred_schedule(&link->host->loop->scheduler, &link->flush);
}

static bool handle(struct link *link, const struct frame *frame) {
    if (frame->type == MSG_HEARTBEAT)
        return heartbeat_on_frame(link, frame);
    if (frame->type == MSG_RENEWAL)
        return renewal_on_frame(link, frame);
    struct channel *channel = served_channel(link);
    return bulk_take_frame(channel, frame) ||
           link->host->handler->on_frame(link->host->context, channel, frame);
}

static void deliver(struct link *link, const struct frame *frame) {
    if (link->state == LINK_HELLO)
        authentication_on_frame(link, frame);
    else if (channel_admit(&link->channel, link->host->self->role, frame) && !handle(link, frame))
        link_fail(link_of(served_channel(link)), "it sent a malformed message of type %u", frame->type);
}

static bool is_held(const struct link *link) {
    return link->main && (link->main->channel.failure || bulk_is_held(&link->main->channel));
}

static void deliver_from_ring(struct link *link, struct frame *frame) {
    struct channel *channel = &link->channel;
    if (!ring_read(&channel->ring, frame->payload, &frame->payload) ||
        frame->payload.len > FRAME_PAYLOAD_MAX) {
        link_fail(link, "it sent a place that is not in the ring");
        return;
    }
    if (channel->ring_by_copy) {
        buffer_consume(&link->ring_copy, SIZE_MAX);
        if (!buffer_append(&link->ring_copy, frame->payload)) {
            link_fail(link, "out of memory");
            return;
        }
        frame->payload = buffer_bytes(&link->ring_copy);
    }
    deliver(link, frame);
    ring_release(&channel->ring);
}

static void deliver_all(struct link *link) {
    while (!link->channel.failure && link->state != LINK_MOVING && !is_held(link)) {
        struct frame frame;
        switch (framing_unpack(&link->framing, &frame)) {
        case UNPACKED:
            if (frame.in_ring)
                deliver_from_ring(link, &frame);
            else
                deliver(link, &frame);
            break;
        case UNPACK_NEED_MORE:
            return;
        case UNPACK_CLOSED:
            link_fail(link, "it closed the link");
            break;
        case UNPACK_ALERT:
            if (link->framing.fault.alert == SSL_AD_CERTIFICATE_REVOKED)
                link->host->self->refused_as_revoked_ms = clock_monotonic_ms();
            link_fail(link, "it refused us: %s", authentication_alert_meaning(link->framing.fault.alert));
            break;
        case UNPACK_BAD:
            link_fail(link, "%s", link->framing.fault.reason);
            break;
        }
    }
}

static void resume_if_released(struct link *bulk) {
    if (bulk->state != LINK_OPEN || is_held(bulk) || event_pending(&bulk->readable, EV_READ, NULL))
        return;
    deliver_all(bulk);
    if (!is_held(bulk) && event_add(&bulk->readable, NULL) != 0)
        link_fail(bulk, "out of memory");
}

/* A DAgent that wakes from a stall may find requests in its socket that the GAgent has since answered with
 * 502 or sent elsewhere. The kernel delivers those before it reports the close, so ask about the close first.
 */
static bool closed_during_stall(struct link *link) {
    if (link->state != LINK_OPEN || link->channel.peer.role != ROLE_GAGENT || link->channel.dialled)
        return false;
    uint64_t now_ms = clock_monotonic_ms(), last_ms = link->read_at_ms;
    link->read_at_ms = now_ms;
    return now_ms - last_ms > STALL_MS && poll(&(struct pollfd){ link->fd, POLLRDHUP, 0 }, 1, 0) > 0;
}

/* Returns whether more may be waiting. */
static bool receive_some(struct link *link) {
    if (closed_during_stall(link)) {
        link_fail(link, "it gave the link up while we were stalled");
        return false;
    }
    size_t room_len;
    uint8_t *room = framing_room(&link->framing, &room_len);
    ssize_t got = !room                 ? -1
                  : link->awaits_memory ? shared_ring_receive(link, room, room_len)
                                        : recv(link->fd, room, room_len, 0);
    if (got <= 0) {
        if (got == 0 || !socket_should_retry(errno))
            link_fail(link, "%s", got == 0 ? "it closed the link" : strerror(errno));
        return false;
    }
    buffer_commit(&link->framing.wire_in, (size_t)got);
    if (link->state == LINK_OPEN)
        heartbeat_note_input(link);
    link->bytes_in_beat += (size_t)got;
    deliver_all(link);
    if (is_held(link))
        event_del(&link->readable);
    else if (link->bulk)
        resume_if_released(link->bulk);
    return (size_t)got == room_len && link->state == LINK_OPEN && !link->channel.failure && !is_held(link);
}

/* A read yields one large frame. Several in a turn share its write of credit. */
static void receive(struct link *link) {
    for (int reads = 0; reads < READS_PER_TURN && receive_some(link); reads++)
        ;
}

static void on_socket(evutil_socket_t fd, short what, void *argument) {
    struct link *link = argument;
    if (link->channel.failure || link->state == LINK_MOVING)
        return;
    if (link->state == LINK_CONNECTING) {
        int code = socket_pending_error(fd);
        if (code != 0) {
            link_fail(link, "%s", strerror(code));
            return;
        }
        link->state = LINK_SECURING;
    }
    if (link->state == LINK_SECURING)
        authentication_secure(link);
    else if (what & EV_WRITE)
        wake(&link->channel);
    else
        receive(link);
}

static void set_option(const struct link *link, int level, int name, int value) {
    (void)setsockopt(link->fd, level, name, &value, sizeof value);
}

static void tune_socket(const struct link *link) {
    if (link->address.any.sa_family == AF_UNIX) { /* TCP sizes its buffers by itself */
        set_option(link, SOL_SOCKET, SO_SNDBUF, UNIX_SOCKET_BUFFER);
        return;
    }
    /* What the kernel has taken can no longer be overtaken, so it gets little beyond what is in flight. */
    set_option(link, IPPROTO_TCP, TCP_NOTSENT_LOWAT, KERNEL_QUEUE_MAX);
    /* From Linux 6.15 on. Otherwise the pauses between retransmissions double, and a link may need as long
     * to recover as the outage lasted. */
    set_option(link, IPPROTO_TCP, TCP_RTO_MAX_MS, RETRANSMIT_PAUSE_MAX_MS);
}

struct link *link_new(int fd, const struct address *address, enum link_state state) {
    struct link *link = calloc(1, sizeof *link);
    if (!link) {
        close(fd);
        return NULL;
    }
    link->fd = fd;
    link->address = *address;
    link->state = state;
    link->link_index = LINK_INDEX_CONTROL;
    link->channel.wake = wake;
    link->flush.run = flush;
    link->beat.fire = heartbeat_on_timer;
    tune_socket(link);
    return link;
}

void link_join(struct link *link, struct link_host *host) {
    link->host = host;
    list_append(&host->links, &link->node);
    host->self->links++;
    event_assign(&link->readable, host->loop->base, link->fd, EV_READ | EV_PERSIST, on_socket, link);
    event_assign(&link->writable, host->loop->base, link->fd, EV_WRITE, on_socket, link);
    if (event_add(&link->readable, NULL) != 0)
        link_fail(link, "out of memory");
    timer_repeat(&host->loop->scheduler, &link->beat, BEAT_MS);
}

void link_open(struct link *link) {
    struct link_host *host = link->host;
    struct channel *channel = &link->channel;
    host->unauthenticated -= link->unauthenticated;
    link->unauthenticated = false;
    link->state = LINK_OPEN;
    link->silent_beats = 0;
    channel->index = link->link_index;
    channel->is_local = link->address.any.sa_family == AF_UNIX;
    channel->records_exposed = link->framing.kind == FRAMING_SPLIT;
    channel->allows_bare = link->framing.kind == FRAMING_MIXED;
    bool keyless = host->self->role == ROLE_GAGENT || channel->peer.role == ROLE_GAGENT;
    channel->out.secret = link->framing.opened.secret = link->framing.wire_in.secret = !keyless;
    if (authentication_refuse_revoked(link))
        return;
    if (link->bulk_of != 0) {
        bulk_link_open(link);
        return;
    }
    if (!channel->dialled && bulk_link_is_possible(link))
        link->id = ++host->last_link_id;
    if (!channel->dialled && host->self->links > LINKS_MAX) {
        metric_add(&too_many_links, 1);
        link_fail(link, "this agent has %d links already; give its peers fewer workers", LINKS_MAX);
        return;
    }
    if (link_is_to_self(link)) { /* the acceptor sends its hello, and waits for the dialler to close */
        link->state = LINK_HELLO;
        if (channel->dialled)
            link_fail(link, "it is this agent itself");
        return;
    }
    heartbeat_send(link); /* the duty may have changed since the hello */
    link->introduced = host->handler->on_open(host->context, channel);
    if (!link->introduced)
        link_fail(link, "this agent has no use for it, or no memory");
    else if (link->watcher)
        link->watcher(link->watcher_context, link, NULL);
}

struct link *link_dial(struct link_host *host, const struct address *address, enum role expected,
                       uint16_t link_index, link_watcher *watcher, void *context, struct error *error) {
    int fd = socket_connect_sparingly(address);
    struct link *link = fd < 0 ? NULL : link_new(fd, address, LINK_CONNECTING);
    if (!link) {
        error_set(error, "%s", strerror(errno));
        return NULL;
    }
    link->link_index = link_index;
    link->channel.dialled = true;
    link->channel.peer.role = expected;
    link_watch(link, watcher, context);
    link_join(link, host);
    link_want_write(link);
    return link;
}

/* Closes the oldest, so that idle connections from strangers cannot keep a real peer out. */
static void evict_unauthenticated(struct link_host *host) {
    LIST_EACH (node, &host->links) {
        struct link *link = CONTAINER_OF(node, struct link, node);
        if (link->unauthenticated && !link->channel.failure) {
            metric_add(&too_many_unauthenticated, 1);
            link_fail(link, "%u newer links wait to authenticate", host->unauthenticated);
            return;
        }
    }
}

void link_accept(struct link_host *host, int fd, const struct address *from) {
    struct rlimit descriptors = { .rlim_cur = RLIM_INFINITY };
    getrlimit(RLIMIT_NOFILE, &descriptors);
    if (host->unauthenticated >= MIN(UNAUTHENTICATED_MAX, descriptors.rlim_cur / 4))
        evict_unauthenticated(host);
    struct link *link = link_new(fd, from, LINK_SECURING);
    if (!link)
        return;
    link->unauthenticated = true;
    host->unauthenticated++;
    link_join(link, host);
}

struct link *link_to_upgrade_peer(struct link_host *host, int fd, bool dialled,
                                  uint64_t upgrade_peer_instance) {
    struct link *link = link_new(fd, &(struct address){ .local.sun_family = AF_UNIX }, LINK_HELLO);
    if (!link)
        return NULL;
    struct peer *peer = &link->channel.peer;
    *peer = (struct peer){ .role = host->self->role,
                           .name_hash = node_name_hash(host->self->name),
                           .instance = upgrade_peer_instance,
                           .upgrade_peer = true };
    memcpy(peer->name, host->self->name, sizeof peer->name);
    link->certified = *credential_certified(host->credential);
    link->channel.dialled = dialled;
    link->framing.kind = FRAMING_PLAIN;
    link_join(link, host);
    link_open(link);
    return link;
}

void link_host_init(struct link_host *host) {
    list_init(&host->links);
}

void link_host_each(const struct link_host *host, void (*visit)(struct channel *, void *), void *context) {
    LIST_EACH (node, &host->links) {
        struct link *link = CONTAINER_OF(node, struct link, node);
        if (link->state == LINK_OPEN && link->introduced && !link->channel.failure)
            visit(&link->channel, context);
    }
}

static void refresh(struct channel *channel, void *context UNUSED) {
    if (!authentication_refuse_revoked(link_of(channel)))
        heartbeat_send(link_of(channel));
}

void link_host_refresh(struct link_host *host) {
    link_host_each(host, refresh, NULL);
    LIST_EACH (node, &host->links) {
        renewal_retry(CONTAINER_OF(node, struct link, node));
        renewal_check(CONTAINER_OF(node, struct link, node));
    }
}

bool link_host_flushed(const struct link_host *host) {
    LIST_EACH (node, &host->links) {
        const struct link *link = CONTAINER_OF(node, struct link, node);
        const struct channel *channel = &link->channel;
        if (link->introduced && !channel->failure && !channel->peer.suspect &&
            (buffer_len(&channel->out) + buffer_len(&link->framing.wire_out) > 0 ||
             socket_unsent(link->fd) > 0 || !bulk_all_acknowledged(channel)))
            return false;
    }
    return true;
}

void link_host_close_all(struct link_host *host) {
    LIST_EACH (node, &host->links) /* all fail first, so that no stream fails over among them */
        link_fail(CONTAINER_OF(node, struct link, node), "we are stopping");
    for (struct list *node; (node = list_pop(&host->links));)
        link_end(CONTAINER_OF(node, struct link, node));
}
