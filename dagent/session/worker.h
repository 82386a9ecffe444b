/* One worker's share of the DAgent: its channels from GAgents and HAgents, and the streams on them.
 * It knows no socket or clock. */
#pragma once

#include <openssl/types.h>

#include "common/tls/record.h"
#include "common/wire/window.h"
#include "dagent/session/client_stream.h"
#include "dagent/session/table.h"

#define PLAINTEXT_BATCH (256 * KIB)
#define PARKED_BYTES_MAX (64 * MIB) /* for attaches that wait for their session, and their records */

struct dagent_worker_hooks { /* what a worker needs of its process */
    /* The table has changed: have dagent_worker_recheck called in other workers with parked streams, or in
     * `all`. */
    void (*recheck_others)(void *context, bool all);
    /* This DAgent lacks sessions that it should hold. */
    void (*copy_again)(void *context);
    /* Whether a copy of the table is under way, so that a miss would be premature. */
    bool (*copying)(void *context);
    /* Passes the stream's relay to that successor, by stream_give_up_relay, if the successor can take it. */
    bool (*pass_relay)(void *context, uint64_t successor, struct client_stream *stream);
    /* Takes what the predecessor has passed or left for the session, if it has come. With NULL, it only
     * looks. */
    bool (*take_relay)(void *context, struct session_id id, struct relay_state *relay);
    /* Resets its backend connection, and frees its buffers. */
    void (*drop_relay)(struct relay_state *relay);
    void *context;
};

struct dagent_worker {
    struct worker_context worker_context;
    struct table *table;
    struct dagent_worker_hooks hooks;
    struct list links, parked, ended;
    _Atomic uint32_t parked_count; /* any thread may read it */
    bool contested;                /* another worker holds a session that a parked stream claims */
    uint8_t duty;                  /* of its process, which sets this */
    size_t parked_bytes;
    uint64_t next_copy_ms;      /* before then, the renewal of an unknown session starts no copy */
    struct checkpoint resuming; /* while a protocol starts */
    struct windows windows;     /* its process may point their `total` at one that all workers share */
    struct buffer_total own_total;
    EVP_MAC_CTX *signer;
    struct timer tick;
    struct deferred reap, announce;
    uint8_t plaintext[PLAINTEXT_BATCH + RECORD_MAX];
};

/* The context of its callbacks is the worker. */
extern const struct channel_handler dagent_worker_channels;

struct dagent_worker *dagent_worker_new(const struct worker_context *worker_context, struct table *table,
                                        const struct dagent_worker_hooks *hooks);
void dagent_worker_free(struct dagent_worker *worker); /* once its channels have closed */

/* Tries the parked streams again, and drops the channels that their GAgent has given up. */
void dagent_worker_recheck(struct dagent_worker *worker);
/* Ends the streams of clients that the context's revocations name. */
void dagent_worker_cut_revoked(struct dagent_worker *worker);
void dagent_worker_cut_all(struct dagent_worker *worker);
/* Streams in all workers of the process. */
uint32_t dagent_worker_streams_total(void);

/* `relay` comes zeroed, but for `may_use_tls`. */
MUST_CHECK bool stream_give_up_relay(struct client_stream *stream, struct session_id *id,
                                     struct relay_state *relay);
