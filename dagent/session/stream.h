/* A stream: one session as it is attached at this DAgent. The protocols know it as a client stream. */
#pragma once

#include "common/base/metrics.h"
#include "common/tls/record_layer.h"
#include "dagent/session/worker.h"

struct gagent_link { /* a GAgent's channel, and the streams on it */
    struct list node;
    struct dagent_worker *worker;
    struct channel *channel;
    struct session_owner owner;
    struct idmap streams;
    struct list blocked; /* streams that wait for the channel to drain */
};

struct parking { /* an attach that waits for its session, and what has come for it since */
    struct msg_attach attach;
    struct buffer records;
    struct timer timer;
    struct client_stream *stream;
    unsigned requests; /* a bit for each enum request_kind */
    unsigned waits;
};

struct client_stream {
    struct idmap_node by_number;
    struct dagent_worker *worker;
    struct gagent_link *link; /* NULL once it has ended */
    struct list queued;       /* among the parked, the blocked or the ended */
    struct parking *parking;
    struct session *session;
    struct record_layer layer;
    const struct protocol *protocol;
    void *state;
    struct ip_port client, local;
    int32_t credit;          /* for records to the GAgent */
    int32_t receive_window;  /* what the GAgent may still send */
    uint64_t replayed_until; /* as in the cursor: so far a dead DAgent may have read */
    uint64_t rested_at;      /* the count of records read when the GAgent was last given a cursor */
    bool resting : 1;        /* the protocol is at rest */
    bool contested : 1;      /* it has told the session's old owner to go */
    bool paused : 1;
    bool wants_room : 1;
    bool closing : 1;    /* it is to close at its next rest */
    bool drained : 1;    /* the protocol has had on_drain */
    bool input_over : 1; /* no more records are opened */
    bool told_end : 1, told_cut : 1;
    bool shut : 1;        /* the last record has been sealed */
    bool alerted : 1;     /* and it was an alert */
    bool full_window : 1; /* the GAgent has been given more than the first */
    bool given_up : 1;    /* its relay has left for a successor */
    bool said_close : 1;  /* the client's last record was close_notify */
};

/* attach.c */
void stream_attach(struct gagent_link *link, const struct msg_attach *attach);
void stream_park_records(struct client_stream *stream, struct bytes records);
/* Tries to start a parked stream. */
void stream_unpark(struct client_stream *stream);
void stream_answer(struct gagent_link *link, uint64_t number, enum answer_kind kind,
                   const struct tls_cursor *cursor);
/* Takes it off its link; the protocol hears of it at the end of the turn. */
void stream_end(struct client_stream *stream);
void streams_reap(struct deferred *deferred);

/* request.c */
void stream_on_request(struct client_stream *stream, const struct msg_request *request);

/* inbound.c */
void stream_on_records(struct client_stream *stream, struct bytes records);
void stream_end_input(struct client_stream *stream, enum input_end end);
void stream_grant_credit(struct client_stream *stream);

/* outbound.c */
bool stream_at_rest(const struct client_stream *stream);
void stream_report_rest(struct client_stream *stream);
void stream_send_alert(struct client_stream *stream, enum tls_alert alert);
void stream_on_credit(struct client_stream *stream, uint32_t bytes);
void stream_offer_room(struct client_stream *stream);
/* Has the GAgent reset the client, and ends the stream. */
void stream_cut(struct client_stream *stream);
