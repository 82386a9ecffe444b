/* Between the parts of the HTTP/2 front end: a client's connection, its streams, and its checkpoints. */
#pragma once

#include "dagent/http2/goaway.h"
#include "dagent/proxy/exchange.h"

enum front_state {
    FRONT_CATCHING_UP, /* after a move: it skims the input that the last owner had read, and writes nothing */
    FRONT_SERVING,
    FRONT_INPUT_ENDED, /* the client has half-closed, or is gone */
    FRONT_CLOSED,      /* only on_close is left to come */
};

struct front_connection {
    struct http2_connection http2;
    struct client_stream *client;
    struct scheduler *scheduler;
    enum front_state state;
    enum outcome outcome;                /* of the streams that are still open at on_close */
    struct list streams, closed_streams; /* the latter are freed at the end of the turn */
    bool has_blocked_streams;            /* some wait for the output queue to be written */
    size_t heads_cost;                   /* the sum of the streams' head_cost */
    uint32_t header_timeout, idle_timeout;
    struct deferred flush;
    struct timer header_timer, idle_timer, quiet_timer, probe_timer, move_timer;
    struct goaway goaway;

    bool keeps_checkpoints;
    bool move_wanted;
    bool base_wanted;       /* the GAgent may lack the last one */
    bool downloads_unsaved; /* the last state had no room for them all */
    enum replay replay;     /* for the requests that the last owner may have seen */
    /* Offsets in the client's plaintext: of what has arrived, of the GAgent's base, and of the saved state.
     */
    uint64_t input_offset, base_offset, resume_offset;
    size_t heads_size; /* of the requests that were open at the last base */
};

struct front_stream {
    struct http2_stream http2;
    struct front_connection *connection;
    struct list node;
    struct exchange *exchange; /* NULL once it has been ended */
    struct timer timer;        /* the GAgent sees only whether the connection as a whole is silent */
    uint32_t timeout;
    size_t head_cost; /* the memory that one copy of the request's head takes */
    bool blocked;     /* the exchange waits for exchange_resume */

    /* What another DAgent needs to go on. */
    struct header_list head; /* of the request, for as long as it might be sent again */
    struct buffer download;  /* from exchange_save_download */
    bool download_saved;     /* the exchange has been asked for that */
    bool head_unsaved;       /* the base had no room for the head */
    bool had_content;
    bool upload_lost; /* while catching up: the backend was still reading the request after its response */
};

static inline struct front_connection *front_connection_of(struct http2_connection *http2) {
    return CONTAINER_OF(http2, struct front_connection, http2);
}

static inline struct front_stream *front_stream_of(struct http2_stream *http2) {
    return CONTAINER_OF(http2, struct front_stream, http2);
}

/* Has the connection write and tidy up at the end of the turn. */
static inline void front_schedule_flush(struct front_connection *connection) {
    deferred_schedule(connection->scheduler, &connection->flush);
}

/* front_stream.c */

/* Callbacks of the http2_handler. */
void front_stream_on_request(struct http2_connection *http2, uint32_t id, struct header_list *head,
                             bool ended);
void front_stream_on_content(struct http2_stream *http2, struct bytes content, bool ended);
void front_stream_on_trailers(struct http2_stream *http2, struct header_list *list);
void front_stream_on_sent(struct http2_stream *http2);
void front_stream_on_close(struct http2_stream *http2, enum stream_closer closer, uint32_t error);

/* It has no exchange, and is not open yet. NULL without memory. */
struct front_stream *front_stream_new(struct front_connection *connection);
/* Decides what becomes of a stream that was loaded from a checkpoint. */
void front_stream_resume(struct front_stream *stream);
/* Sets `download`, if the response has begun and can be continued. */
void front_stream_save_download(struct front_stream *stream);
/* The output queue has been written, so streams that waited for that may go on. */
void front_streams_unblock(struct front_connection *connection);
/* The client sends no more: fails the requests that are incomplete, and the responses that lack credit. */
void front_streams_end_input(struct front_connection *connection);
/* Frees the streams of one of the connection's lists. They must not be open. */
void front_streams_free(struct list *streams, enum outcome if_unfinished);

/* front_checkpoint.c */

/* Writes the parts, with the state that holds once they have reached the client. False, and nothing is
 * written, if the state is too large. */
MUST_CHECK bool front_write_checkpoint(struct front_connection *connection, const struct bytes *parts,
                                       size_t count);
/* Whether the GAgent keeps so much of the client's input that a new base is worth its cost. */
bool front_rebase_due(const struct front_connection *connection);
/* Replaces the input that the GAgent keeps by a base. False if that is impossible just now. */
bool front_rebase(struct front_connection *connection, bool idle);
/* Into a new connection. False if it is not valid, or without memory. */
MUST_CHECK bool front_load_checkpoint(struct front_connection *connection,
                                      const struct checkpoint *checkpoint);
/* Takes off `in` what the last owner had read. With the last of that, the connection starts serving. */
void front_catch_up(struct front_connection *connection, struct bytes *in);
