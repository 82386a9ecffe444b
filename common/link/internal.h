/* The inside of a link, for the files of this folder. */
#pragma once

#include "common/link/framing.h"
#include "common/link/link.h"
#include "common/tls/export.h"
#include "common/wire/bulk.h"
#include "common/wire/messages.h"

enum { BEAT_MS = 250 };

enum link_state {
    LINK_CONNECTING, /* waits for the TCP connection */
    LINK_SECURING,   /* in the TLS handshake */
    LINK_HELLO,      /* waits for the peer's hello */
    LINK_MOVING,     /* on its way from the control thread to a worker */
    LINK_OPEN,
};

struct link {
    struct channel channel;
    struct link_host *host;
    struct list node;
    enum link_state state;
    int fd;
    struct address address;
    uint16_t link_index;
    struct certified certified;
    struct {
        uint8_t binding[32]; /* from the TLS exporter, if `bound` */
        bool bound, impossible;
        uint64_t shown_us;     /* the time of issue of the credential that the peer has last seen of us */
        struct buffer refused; /* the fields of the peer's last renewal, if that was not valid here */
    } renewal;
    struct framing framing;
    struct event readable, writable;
    struct deferred flush;
    struct timer beat;
    unsigned silent_beats, unused_beats;
    unsigned excused_beats; /* of the silent ones, those in which no other peer of its role answered either */
    uint64_t read_at_ms;
    uint64_t peer_clock_us, peer_clock_at_us; /* from its last heartbeat, and our time of that */
    struct link *bulk, *main;                 /* the other of the pair, if it is one of a pair */
    uint64_t id, peer_link_id;                /* the acceptor's number for it, at each side, or 0 */
    uint64_t bulk_of;                         /* in a bulk link, that number of its main link */
    size_t bytes_in_beat;
    unsigned bulk_redial_beats;
    bool given_up;        /* it ends with a reset, so that the kernel does not deliver its queue late */
    bool unauthenticated; /* counted in the host's `unauthenticated` */
    bool introduced;      /* the handler has accepted the channel */
    link_watcher *watcher;
    void *watcher_context;
    struct ring_pair *shared; /* or NULL */
    int shared_fd;
    uint64_t trimmed_at; /* the position in the ring when its pages were last given back */
    bool awaits_memory;
    struct buffer ring_copy;
    SSL *ssl; /* only while securing */
    struct tls_export export;
    char failure[sizeof(struct error)];
};

/* A link in no host and without events. It takes the socket; NULL without memory. */
struct link *link_new(int fd, const struct address *address, enum link_state state);
void link_free(struct link *link);
/* Puts it in the host, and starts its events and its heartbeat. */
void link_join(struct link *link, struct link_host *host);
/* Hands the channel to the host's handler. */
void link_open(struct link *link);
void link_fail(struct link *link, const char *format, ...) PRINTF_LIKE(2, 3);
void link_want_write(struct link *link);
/* Seals what is queued, so that later frames may use another framing. */
bool link_pack(struct link *link);

/* heartbeat.c */
void heartbeat_send(struct link *link);
void heartbeat_on_timer(struct timer *timer);
bool heartbeat_on_frame(struct link *link, const struct frame *frame);
/* Any byte shows that the peer is alive. */
void heartbeat_note_input(struct link *link);

/* bulk_link.c */
bool bulk_link_is_possible(const struct link *link);
/* Dials the bulk link once the link is busy. */
void bulk_link_on_beat(struct link *link);
void bulk_link_pair(struct link *main, struct link *bulk);
void bulk_link_open(struct link *bulk);
/* The peer's first heartbeat shows that it has paired the two as well, so streams may use the bulk link. */
void bulk_link_on_heartbeat(struct link *bulk);
/* Either link of a pair is ending. */
void bulk_link_part(struct link *link);

/* renewal.c */
MUST_CHECK bool renewal_bind(struct link *link); /* after the TLS handshake */
/* Ends the link if the peer's credential is no longer good, and shows the peer ours if that is new. */
void renewal_check(struct link *link);
bool renewal_on_frame(struct link *link, const struct frame *frame);
/* Judges a refused credential again, since a reload may have brought its CA. The peer shows it only once. */
void renewal_retry(struct link *link);

/* shared_ring.c */
void shared_ring_begin(struct link *link);
/* As recv, for the first bytes after shared_ring_begin has set `awaits_memory`. */
ssize_t shared_ring_receive(struct link *link, uint8_t *room, size_t len);
/* Owns the descriptor from here on, even if it fails. */
bool shared_ring_map(struct link *link, int fd);
/* Gives the pages of our direction back to the kernel, if the peer has read all. */
void shared_ring_trim(struct link *link);
void shared_ring_end(struct link *link);

/* authentication.c: from a connected socket to a known peer. */
void authentication_secure(struct link *link);
void authentication_on_frame(struct link *link, const struct frame *frame);
/* Fails the link if the operator has revoked its peer. */
bool authentication_refuse_revoked(struct link *link);
const char *authentication_alert_meaning(uint8_t alert);
