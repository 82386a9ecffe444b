/* A link as protocol logic sees it: frames to and from one authenticated peer, and no socket.
 *
 * A frame is: type (8 bits), flags (8), length of the fields (16), length of the payload (32), the message's
 * fields, the payload. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/hash.h"
#include "common/base/list.h"
#include "common/base/role.h"
#include "common/wire/ring.h"

enum { FRAME_FILLER = 0 }; /* a type that no message has, so that it is always skipped */
enum { FRAME_HEADER_LEN = 8, FRAME_FIELDS_MAX = 16000, FRAME_PAYLOAD_MAX = 1 << 20 };

/* Past the first, senders of bulk data wait for on_drained. Past the second, the link is given up. */
#define CHANNEL_CONGESTED_AT (512 * KIB)
#define CHANNEL_QUEUE_MAX (64 * MIB)

struct frame {
    uint8_t type;
    struct bytes fields, payload; /* valid until the handler returns */
    bool in_ring;                 /* the payload is only a place in the ring; the carrier resolves that */
};

enum duty {                    /* why an agent wants no new work; 0 if it does */
            DUTY_STANDBY = 1,  /* its node plays the other role; it takes work only if no other agent can */
            DUTY_DRAINING = 2, /* by `cssl drain`, or because it is stopping */
            DUTY_REPLACED = 4, /* a successor now answers at its address */
            DUTY_UNREADY = 8,  /* it cannot serve, such as an HAgent with no DAgent to push to */
};

struct peer {
    char name[NODE_NAME_SIZE];
    enum role role;
    uint64_t name_hash;
    uint64_t instance; /* random; it tells processes of one name apart */
    uint64_t owner_id; /* bound to its name and credential; a successor in an upgrade inherits it */
    uint16_t workers;
    bool upgrade_peer; /* the other process of an upgrade in place */
    /* From its last heartbeat: */
    uint8_t duty;
    uint32_t features;      /* a set of enum feature */
    uint16_t busy_permille; /* its use of the CPU that its workers could have */
    uint32_t carrying;      /* connections or handshakes, in the whole process */
    uint32_t round_trip_us; /* 0 if unknown, as with release 0.1.0 */
    uint64_t backends_down; /* a DAgent's: the backend_bit of each backend of which it can use no server */
    bool suspect;           /* it has been silent for a short while */
};

struct bulk_state {          /* see bulk.h */
    struct channel *channel; /* NULL while the link has no bulk link */
    uint64_t marks_sent, mark_heard, mark_awaited;
    uint64_t batches_sent, batches_acknowledged;  /* ours */
    uint64_t batches_delivered, batches_reported; /* the peer's */
    bool batch_open;                              /* frames have been queued since the last batch */
    bool batch_urgent;                            /* a stream among them wants to return to the main link */
};

/* Backends may share a bit. Then one that is down everywhere can hide that another is down at one DAgent. */
static inline uint64_t backend_bit(const char *name) {
    return UINT64_C(1) << hash_bytes(bytes_of_text(name), 0) % 64;
}

struct channel {
    struct peer peer;
    struct buffer out;
    struct bulk_state bulk;
    struct ring_end ring;
    uint8_t *ring_room; /* for the frame that is reserved, or NULL */
    bool
        ring_by_copy; /* payloads are made and used in private memory, and only copied to and from the ring */
    bool dialled;     /* this side made the link */
    bool is_local;    /* over a Unix socket */
    uint16_t index;   /* the dialler's number for it, which picks the acceptor's worker */
    bool records_exposed; /* clients' records cross a network without the link's own layer */
    bool allows_bare;     /* a payload may cross without the link's own layer, if its sender asks */
    bool next_is_bare;
    bool was_congested;
    bool retired;        /* its address has left the members, or has a successor: give it no new work */
    bool indispensable;  /* set by the handler: no other peer could take over, so bear a longer silence */
    uint64_t handle;     /* what a predecessor's upgrade messages call it */
    uint32_t streams;    /* kept by the handler; a retired link is closed once it has none */
    const char *failure; /* once set, nothing more is queued or delivered */
    void (*wake)(struct channel *); /* tells the carrier that there is output, or a failure */
    void *owner;                    /* for the handler */
};

/* No callback comes from inside a send, so a sender need not expect its channel to vanish. */
struct channel_handler {
    /* False refuses the channel, and then no on_close follows. */
    bool (*on_open)(void *context, struct channel *channel);
    /* Only frames that the peer's role may send to ours. False if one is malformed, which ends the channel.
     */
    bool (*on_frame)(void *context, struct channel *channel, const struct frame *frame);
    void (*on_close)(void *context, struct channel *channel);
    void (*on_drained)(void *context, struct channel *channel);     /* optional: no longer congested */
    void (*on_peer_change)(void *context, struct channel *channel); /* optional: in `duty` or `suspect` */
    /* Optional: the address at which that peer last answered has failed to give a new link. */
    void (*on_unreachable)(void *context, enum role role, uint64_t name_hash);
};

struct frame_header {
    uint8_t type;
    size_t fields_len, payload_len;
    bool in_ring, bare;
};

struct frame_header frame_header_take(struct reader *in);
void frame_header_put(struct writer *out, struct frame_header header);

static inline bool frame_header_valid(struct frame_header header) {
    return header.fields_len <= FRAME_FIELDS_MAX && header.payload_len <= FRAME_PAYLOAD_MAX;
}

enum frame_framing { FRAME_WHOLE, FRAME_PARTIAL, FRAME_TOO_LONG };

/* Takes one frame off the front of `input`, or leaves `input` alone. */
enum frame_framing frame_take(struct bytes *input, struct frame *frame);

/* Checks a frame against the table of messages. False if it is to be skipped, or has failed the channel. */
bool channel_admit(struct channel *channel, enum role own_role, const struct frame *frame);

/* The two halves of sending, for the functions in messages.h. The first yields the place of the payload, or
 * NULL if the channel has failed. Nothing else may be sent between them. */
uint8_t *channel_reserve(struct channel *channel, uint8_t type, size_t fields_len, size_t payload_max);
void channel_commit(struct channel *channel, uint8_t type, size_t fields_len, size_t payload_len);

/* A smaller payload costs less to seal than to send apart. */
#define BARE_PAYLOAD_MIN (16 * KIB)

static inline bool channel_may_send_bare(const struct channel *channel, size_t payload_len) {
    return channel->allows_bare && payload_len >= BARE_PAYLOAD_MIN;
}

/* Lets the next frame's payload, which the network may see, go without the link's own layer. */
static inline void channel_send_next_bare(struct channel *channel, size_t payload_len) {
    channel->next_is_bare = channel_may_send_bare(channel, payload_len);
}

static inline uint8_t *channel_reserved_fields(const struct channel *channel) {
    return channel->out.data + channel->out.end + FRAME_HEADER_LEN;
}

/* Ends the channel at the end of the turn. `reason` is constant text. */
void channel_fail(struct channel *channel, const char *reason);

static inline bool channel_congested(const struct channel *channel) {
    return buffer_len(&channel->out) >= CHANNEL_CONGESTED_AT;
}
