/* A stream: one session as it is attached at this DAgent. The protocols know it as a conduit. */
#pragma once

#include "common/base/metrics.h"
#include "common/tls/record_layer.h"
#include "dagent/session/worker.h"

struct feed { /* a GAgent's channel, and the streams on it */
    struct list node;
    struct depot *depot;
    struct channel *channel;
    struct claimant claimant;
    struct idmap streams;
    struct list blocked; /* streams that wait for the channel to drain */
};

struct parking { /* an attach that waits for its session, and what has come for it since */
    struct msg_attach attach;
    struct buffer records;
    struct timer timer;
    struct conduit *stream;
    unsigned requests; /* a bit for each enum request_kind */
    unsigned waits;
};

struct conduit {
    struct idmap_node by_number;
    struct depot *depot;
    struct feed *feed;  /* NULL once it has ended */
    struct list queued; /* among the parked, the blocked or the ended */
    struct parking *parking;
    struct session *session;
    struct record_layer layer;
    const struct protocol *protocol;
    void *state;
    struct ip_port client, local;
    int32_t credit;          /* for records to the GAgent */
    int32_t allowance;       /* what the GAgent may still send */
    uint64_t replayed_until; /* as in the cursor: so far a dead DAgent may have read */
    uint64_t rested_at;      /* the count of records read when the GAgent was last given a cursor */
    bool resting : 1;        /* the protocol is at rest */
    bool contested : 1;      /* it has told the session's old claimant to go */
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
void stream_attach(struct feed *feed, const struct msg_attach *attach);
void stream_park_records(struct conduit *stream, struct bytes records);
/* Tries to start a parked stream. */
void stream_unpark(struct conduit *stream);
void stream_answer(struct feed *feed, uint64_t number, enum answer_kind kind,
                   const struct tls_cursor *cursor);
/* Takes it off its feed; the protocol hears of it at the end of the turn. */
void stream_end(struct conduit *stream);
void streams_bury(struct chore *chore);

/* request.c */
void stream_on_request(struct conduit *stream, const struct msg_request *request);

/* inbound.c */
void stream_on_records(struct conduit *stream, struct bytes records);
void stream_end_input(struct conduit *stream, enum input_end end);
void stream_grant_credit(struct conduit *stream);

/* outbound.c */
bool stream_at_rest(const struct conduit *stream);
void stream_report_rest(struct conduit *stream);
void stream_send_alert(struct conduit *stream, enum tls_alert alert);
void stream_on_credit(struct conduit *stream, uint32_t bytes);
void stream_offer_room(struct conduit *stream);
/* Has the GAgent reset the client, and ends the stream. */
void stream_cut(struct conduit *stream);
