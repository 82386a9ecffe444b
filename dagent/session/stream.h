/* A stream: one session as it is attached at this DAgent. The protocols know it as a client stream. */
#pragma once

#include "common/base/metrics.h"
#include "common/tls/record_layer.h"
#include "common/wire/bulk.h"
#include "dagent/session/checkpoint_cipher.h"
#include "dagent/session/worker.h"

struct gagent_link { /* a GAgent's channel, and the streams on it */
    struct list node;
    struct dagent_worker *worker;
    struct channel *channel;
    struct session_owner owner;
    struct idmap streams;
    struct blocked_streams blocked;
    struct channel ended_channel; /* takes the channel's place once that has closed, and takes no frame */
    uint64_t ended_ms;
};

enum stream_state { /* state.c has the transitions */
                    STREAM_NEW,
                    STREAM_PARKED, /* its attach waits for the session */
                    STREAM_ACTIVE,
                    STREAM_RESTING, /* the protocol holds nothing but what the GAgent has too */
                    STREAM_SHUT, /* an alert has been sealed as the last record; the client may still send */
                    STREAM_ABANDONED, /* the client is gone, or the relay has left for a successor: nothing
                                         more is sealed */
                    STREAM_ENDED,     /* it has left its link, and is freed at the end of the turn */
                    STREAM_STATE_COUNT,
};

enum stream_input {
    RECEIVING,
    RECEIVING_LAST, /* an alert or a bad record has been read, and the data before it is being delivered */
    RECEIVED_CLOSE, /* the protocol has been told of each of these three */
    RECEIVED_FIN,
    RECEIVED_CUT,
};

enum stream_drain {
    DRAIN_NONE,
    DRAIN_MOVE,  /* the GAgent would like to move the session, and the protocol knows */
    DRAIN_CLOSE, /* the stream is to close as soon as no request would fail */
};

struct attach { /* borrows from its frame, or from the parking */
    struct msg_attach message;
    struct bytes base;
};

struct parking { /* an attach that waits for its session, and what has come for it since */
    struct attach attach;
    struct buffer records;
    struct timer timer;
    struct client_stream *stream;
    unsigned requests; /* a bit for each enum request_kind */
    unsigned waits;
    bool contested;       /* the link that holds the session has been told to close */
    uint8_t checkpoint[]; /* the attach's state and base */
};

struct client_stream {
    struct idmap_node by_number;
    struct dagent_worker *worker;
    struct gagent_link *link; /* NULL once it has ended */
    struct list queued;       /* among the parked, the blocked or the ended */
    struct parking *parking;
    struct session *session;
    struct slot *slot;
    struct pending_save *save;   /* only during a turn that has changed the stream */
    struct postponed *postponed; /* NULL, or output that waits for a new link */
    struct record_layer layer;
    const struct protocol *protocol;
    void *protocol_state;
    struct ip_port client, local;
    int32_t credit;       /* for records to the GAgent */
    uint32_t held;        /* bytes of records from the GAgent that have earned no credit yet */
    struct window window; /* for those */
    struct stream_path path;
    uint64_t replayed_until;           /* a lost DAgent may have read the records before this count */
    struct tls_position base_position; /* the read position of the GAgent's cursor */
    struct checkpoint_cipher cipher;
    uint32_t epoch;
    uint32_t confirmed_generation; /* of the write key; the GAgent has had a record under it */
    uint8_t kind;                  /* enum stream_kind */
    bool keeps_checkpoints : 1, has_cipher : 1;
    bool keeps_slot : 1; /* as a relay does, under a keeper */
    uint8_t state;       /* enum stream_state */
    uint8_t input;       /* enum stream_input */
    uint8_t drain;       /* enum stream_drain */
    bool paused;         /* the protocol wants no new credit given */
    bool wants_room;     /* the protocol is owed an on_room */
};

static inline bool stream_ended(const struct client_stream *stream) {
    return stream->state == STREAM_ENDED;
}

static inline bool stream_may_seal(const struct client_stream *stream) {
    return stream->state == STREAM_ACTIVE || stream->state == STREAM_RESTING;
}

/* Where the next frame for its GAgent goes, which has a payload of `len` bytes. */
static inline struct channel *stream_channel(struct client_stream *stream, size_t len) {
    return stream_path_channel(&stream->path, stream->link->channel, len,
                               stream->worker->worker_context.scheduler->now_ms);
}

/* For an attach's `backlog`. */
static inline int32_t stream_first_credit(uint32_t backlog) {
    return (int32_t)WINDOW - (int32_t)MIN(backlog, 2 * WINDOW_MAX);
}

/* state.c: a transition that is not allowed is a bug, and cuts the stream. */
void stream_set_state(struct client_stream *stream, enum stream_state to);

/* attach.c */
/* A stream on that link, without a session. Without memory it answers a miss, and yields NULL. */
struct client_stream *stream_new(struct gagent_link *link, uint64_t number);
void stream_attach(struct gagent_link *link, const struct attach *attach);
void stream_park_records(struct client_stream *stream, struct bytes records);
/* Tries to start a parked stream. */
void stream_unpark(struct client_stream *stream);
void stream_answer(struct gagent_link *link, uint64_t number, enum answer_kind kind);
/* Answers the attach, and ends the stream. */
void stream_refuse(struct client_stream *stream, enum answer_kind kind, const char *why);
/* Takes it off its link; the protocol hears of it at the end of the turn. */
void stream_end(struct client_stream *stream);
void streams_reap(struct deferred *deferred);

/* reattach.c */
/* The link's channel has closed. It may free the link. */
void reattach_keep_streams(struct gagent_link *link);
/* Ends the kept streams whose time is up, or `all`. */
void reattach_expire(struct dagent_worker *worker, bool all);
/* Ends the kept streams that the GAgent would have attached again over this link. */
void reattach_on_end(struct gagent_link *link);
/* Ends the link's kept streams whose sessions the GAgent has attached anew. */
void reattach_yield_contested(struct gagent_link *link);
/* True if the stream has no link, and so has kept the parts for later, or has ended for lack of room. */
bool reattach_postpone(struct client_stream *stream, const struct bytes *parts, size_t part_count,
                       bool rests);
void reattach_free_postponed(struct client_stream *stream);
void stream_reattach(struct gagent_link *link, const struct msg_reattach *message);
/* Whether the GAgent has had every record up to `cursor`, and can send every record from there on. */
bool reattach_counts_agree(const struct msg_reattach *message, const struct tls_cursor *cursor);
/* Starts the windows of a stream that is on its new link, and answers. No other frame may come first. */
void reattach_accept(struct client_stream *stream, const struct msg_reattach *message);

/* start.c: sets up the record layer and the protocol of a stream that has claimed its session. */
void stream_start(struct client_stream *stream, const struct attach *attach);

MUST_CHECK bool stream_start_record_layer(struct client_stream *stream, const struct tls_cursor *cursor);

/* survival.c */
void stream_slot_begin(struct client_stream *stream);
void stream_slot_free(struct client_stream *stream);
/* Call it once records have been opened or sealed, and before a protocol or the GAgent can get them. */
void stream_advance_fence(struct client_stream *stream);
/* Answers a reattach for which there is no stream: goes on with the relay that a crashed process has left. */
void stream_restore(struct gagent_link *link, const struct msg_reattach *message);
/* Resets a relay that the hook take_relay has yielded. */
void stream_drop_relay(struct dagent_worker *worker, struct relay_state *relay);

/* checkpoint.c */
/* The cursor from which another DAgent would go on. */
struct tls_cursor stream_cursor(const struct client_stream *stream);
/* Moves the read cursor to the present position, where HTTP/1 rests and so needs no base. */
void stream_forget_base(struct client_stream *stream);
MUST_CHECK bool stream_seal_checkpoint(struct client_stream *stream, enum checkpoint_part part,
                                       struct bytes plaintext, uint8_t *out);
MUST_CHECK bool stream_open_checkpoint(struct client_stream *stream, const struct attach *attach,
                                       struct buffer *base, struct buffer *state);

/* request.c */
void stream_on_request(struct client_stream *stream, const struct msg_request *request);

/* inbound.c */
void stream_on_records(struct client_stream *stream, struct bytes records);
void stream_end_input(struct client_stream *stream, enum input_end end);
void stream_grant_credit(struct client_stream *stream);
void stream_update_window(struct client_stream *stream);

/* outbound.c */
bool stream_at_rest(const struct client_stream *stream);
/* Gives the GAgent the cursor of an HTTP/1 session at rest, if the cursor has moved or `again` is set. */
void stream_report_rest(struct client_stream *stream, bool again);
void stream_decline_renegotiation(struct client_stream *stream);
/* Sends a fatal alert, and tells the protocol that the client is gone. */
void stream_fail(struct client_stream *stream, enum tls_alert alert);
/* Ends the stream if its client's certificate has been revoked since the handshake. */
void stream_check_revocation(struct client_stream *stream);
void stream_send_alert(struct client_stream *stream, enum tls_alert alert);
void stream_on_credit(struct client_stream *stream, int64_t change);
void stream_offer_room(struct client_stream *stream);
/* Has the GAgent reset the client, and ends the stream. */
void stream_cut(struct client_stream *stream);
