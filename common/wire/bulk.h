/* A link between a GAgent and a DAgent may have a second TCP connection, its bulk link. Streams that send
 * much use that, so that their queue and their lost packets do not hold up small requests on the main link.
 *
 * A stream's frames stay in order when it changes over:
 * - To the bulk link: the sender puts a mark on the main link, and the receiver holds the bulk link's later
 *   frames until it has seen that mark.
 * - Back: the bulk link's frames go in numbered batches, which the receiver acknowledges on the main link.
 *   A stream returns only once its last batch is acknowledged.
 *
 * Handlers get all frames as if they had come on the main channel. Nothing here knows a socket or a clock. */
#pragma once

#include "common/wire/channel.h"

/* A stream that has sent more than this in one burst is a bulk stream. */
#define BULK_THRESHOLD (64 * KIB)

/* Which link one direction of a stream uses. All zeroes is a new stream. */
struct stream_path {
    uint64_t last_batch; /* the batch that holds its last frame on the bulk link, or 0 */
    uint32_t burst;      /* bytes that it has sent lately */
    uint32_t sent_ms : 31;
    bool waiting : 1; /* it has had to wait for credit or room since it last sent */
};

/* The channel for the stream's next frame, with a payload of `len` bytes. Only credit may bypass this. */
struct channel *stream_path_channel(struct stream_path *path, struct channel *main, size_t len,
                                    uint64_t now_ms);
/* Counts a payload that has been sent. */
void stream_path_count(struct stream_path *path, size_t len, uint64_t now_ms);
/* Whether the stream must wait for on_drained. */
bool stream_path_congested(const struct stream_path *path, const struct channel *main, uint64_t now_ms);

/* The stream's next request is judged afresh. */
static inline void stream_path_rest(struct stream_path *path) {
    path->burst = 0;
}

/* Streams that wait for on_drained. Those that got no turn the last time go first, or else one stream with
 * enough credit would fill the queue each time. */
struct blocked_streams {
    struct list passed_over, served;
};

void blocked_streams_init(struct blocked_streams *blocked);
/* Does nothing if the node is in a list already. */
void blocked_streams_add(struct blocked_streams *blocked, struct list *node, struct stream_path *path);
/* Moves them all to the list `into`, which it initialises, in the order of their turns. */
void blocked_streams_take(struct blocked_streams *blocked, struct list *into);

/* The rest is for the carrier, and takes the main channel. */

/* Takes the three messages of the bulk protocol. False if the frame is another. */
bool bulk_take_frame(struct channel *main, const struct frame *frame);
/* Call these before the queue of the main link, and of the bulk link, is written. */
void bulk_flush_main(struct channel *main);
void bulk_flush(struct channel *main);
/* The bulk link has ended. That fails the main channel too, unless the peer has all that we sent on it. */
void bulk_on_loss(struct channel *main);

/* While this holds, no frame of the bulk link may be delivered. */
static inline bool bulk_is_held(const struct channel *main) {
    return main->bulk.mark_heard < main->bulk.mark_awaited;
}

static inline bool bulk_all_acknowledged(const struct channel *main) {
    return !main->bulk.batch_open && main->bulk.batches_acknowledged >= main->bulk.batches_sent;
}
