/* What the files of the HTTP/1.x front end share. It serves one request at a time, while pipelined ones wait.
 */
#pragma once

#include "dagent/http1/body_reader.h"
#include "dagent/http1/serializer.h"
#include "dagent/proxy/exchange.h"

enum reading { READING_HEAD, READING_BODY, READING_DONE, READING_FAILED };

enum client_state {
    CLIENT_SENDING,
    CLIENT_HALF_CLOSED, /* or closed altogether: only a write can tell */
    CLIENT_GONE,
};

struct http1_connection { /* all that an idle connection costs */
    struct client_stream *stream;
    struct transaction *transaction; /* NULL between requests */
    struct buffer unparsed;
    struct deferred advance;
    uint64_t received;  /* since the connection was last at rest, which is where a replay starts */
    uint64_t fresh_len; /* of all input that was not replayed; replayed input comes before it */
    enum client_state state;
    enum input_end input_end; /* unless it is CLIENT_SENDING */
    bool paused, closed, may_repeat;
};

struct continuation { /* a download that another DAgent began, until its request has been read again */
    uint64_t to_skip; /* of the replayed input, before that request */
    size_t saved_len;
    uint8_t saved[DOWNLOAD_SAVED_MAX];
};

struct transaction { /* one request and its response */
    struct exchange *exchange;
    const struct exchange_progress *progress;
    struct http1_connection *client;
    struct continuation *continuation; /* mostly NULL */
    struct timer timer;                /* for the head; later for a client that has stopped sending */
    struct head_search search;
    struct body_reader reader;
    uint64_t offset; /* of the request in what has been received */
    uint64_t sent;   /* of the response's body */
    unsigned probes; /* since the last write */
    enum reading reading;
    enum http_version version;
    bool replayed, keep_alive, chunked, offers_upgrade;
};

/* front.c: the connection. */
size_t http1_room(struct http1_connection *client);
void http1_pause(struct http1_connection *client, bool paused);
void http1_close(struct http1_connection *client, bool clean);
/* Frees `out`. */
void http1_write(struct http1_connection *client, struct serializer *out, enum write_end then);
void http1_schedule_advance(struct http1_connection *client);
void http1_free(struct http1_connection *client);

/* front_request.c */
/* False without memory, and then the connection is closed. */
bool transaction_begin(struct http1_connection *client, uint64_t offset, bool replayed);
void transaction_end(struct http1_connection *client, enum outcome otherwise); /* if there is one */
/* Whether there may be more to read in `in`. */
bool transaction_read(struct transaction *transaction, struct bytes *in);
/* Comes again after each event, once the client has stopped sending and all its input has been read. */
void transaction_on_input_end(struct transaction *transaction);
void transaction_note_write(struct transaction *transaction);
struct bytes skip_empty_lines(struct bytes in);

/* front_response.c */
extern const struct front http1_front;

/* front_checkpoint.c */
/* Writes the parts, if the response can be continued from their end. */
bool http1_checkpoint_write(struct transaction *transaction, const struct bytes *parts, size_t count);
/* Begins the transaction that the state speaks of. False if it is not valid, or without memory. */
MUST_CHECK bool http1_checkpoint_load(struct http1_connection *client, struct bytes state);
