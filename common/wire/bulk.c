#include "common/wire/bulk.h"

#include "common/wire/messages.h"

enum { BURST_LEAK_PER_MS = 64, SENT_MS_MASK = INT32_MAX };
#define BURST_MAX (2 * BULK_THRESHOLD)

/* A stream that sends slowly of its own accord is forgiven its burst, but not one that we have held back. */
static size_t burst_at(const struct stream_path *path, uint64_t now_ms) {
    uint64_t quiet_ms = path->waiting ? 0 : (now_ms - path->sent_ms) & SENT_MS_MASK;
    return path->burst - MIN(path->burst, quiet_ms * BURST_LEAK_PER_MS);
}

static bool is_bulk(const struct stream_path *path, size_t len, uint64_t now_ms) {
    return burst_at(path, now_ms) + len > BULK_THRESHOLD;
}

static bool has_frames_on_bulk_link(const struct stream_path *path, const struct channel *main) {
    return path->last_batch > main->bulk.batches_acknowledged;
}

static void send_order(struct channel *main) {
    struct bulk_state *bulk = &main->bulk;
    bulk->batches_reported = bulk->batches_delivered;
    msg_bulk_order_send(main, &(struct msg_bulk_order){ bulk->marks_sent, bulk->batches_delivered },
                        NO_PAYLOAD);
}

struct channel *stream_path_channel(struct stream_path *path, struct channel *main, size_t len,
                                    uint64_t now_ms) {
    struct bulk_state *bulk = &main->bulk;
    bool wants_bulk = is_bulk(path, len, now_ms);
    if (!bulk->channel || main->failure || (!wants_bulk && !has_frames_on_bulk_link(path, main))) {
        path->last_batch = 0;
        return main;
    }
    /* A frame without a payload may end the stream, and so must not overtake the credit sent before it. */
    if (path->last_batch == 0 || len == 0) {
        bulk->marks_sent++;
        send_order(main);
        msg_bulk_wait_send(bulk->channel, &(struct msg_bulk_wait){ bulk->marks_sent }, NO_PAYLOAD);
    }
    path->last_batch = bulk->batches_sent + 1;
    bulk->batch_open = true;
    bulk->batch_urgent = bulk->batch_urgent || !wants_bulk;
    return bulk->channel;
}

void stream_path_count(struct stream_path *path, size_t len, uint64_t now_ms) {
    if (len == 0)
        return;
    path->burst = (uint32_t)MIN(burst_at(path, now_ms) + len, BURST_MAX);
    path->sent_ms = now_ms & SENT_MS_MASK;
    path->waiting = false;
}

/* A queue counts as congested until it has drained, so that nobody overtakes the streams that wait. */
bool stream_path_congested(const struct stream_path *path, const struct channel *main, uint64_t now_ms) {
    bool on_bulk = main->bulk.channel && is_bulk(path, 1, now_ms);
    return (on_bulk ? main->bulk.channel : main)->was_congested;
}

void blocked_streams_init(struct blocked_streams *blocked) {
    list_init(&blocked->passed_over);
    list_init(&blocked->served);
}

void blocked_streams_add(struct blocked_streams *blocked, struct list *node, struct stream_path *path) {
    if (!list_linked(node))
        list_append(path->waiting ? &blocked->passed_over : &blocked->served, node);
    path->waiting = true;
}

void blocked_streams_take(struct blocked_streams *blocked, struct list *into) {
    list_take_all(into, &blocked->passed_over);
    for (struct list *node; (node = list_pop(&blocked->served));)
        list_append(into, node);
}

bool bulk_take_frame(struct channel *main, const struct frame *frame) {
    struct bulk_state *bulk = &main->bulk;
    struct msg_bulk_order order;
    struct msg_bulk_wait wait;
    struct msg_bulk_batch batch;
    if (frame->type == MSG_BULK_ORDER && msg_bulk_order_decode(frame->fields, &order)) {
        bulk->mark_heard = order.mark;
        bulk->batches_acknowledged =
            MAX(bulk->batches_acknowledged, MIN(order.delivered, bulk->batches_sent));
    } else if (frame->type == MSG_BULK_WAIT && msg_bulk_wait_decode(frame->fields, &wait)) {
        bulk->mark_awaited = wait.mark;
    } else if (frame->type == MSG_BULK_BATCH && msg_bulk_batch_decode(frame->fields, &batch)) {
        bulk->batches_delivered = batch.number;
        if (batch.urgent)
            send_order(main);
    } else if (frame->type >= MSG_BULK_ORDER && frame->type <= MSG_BULK_BATCH) {
        channel_fail(main, "it sent a malformed message about its bulk link");
    } else {
        return false;
    }
    return true;
}

/* An acknowledgement waits for other output, a heartbeat at the latest, and so costs no write of its own. */
void bulk_flush_main(struct channel *main) {
    if (main->bulk.batches_reported != main->bulk.batches_delivered && buffer_len(&main->out) > 0)
        send_order(main);
}

void bulk_flush(struct channel *main) {
    struct bulk_state *bulk = &main->bulk;
    if (!bulk->batch_open || !bulk->channel)
        return;
    struct msg_bulk_batch batch = { ++bulk->batches_sent, bulk->batch_urgent };
    bulk->batch_open = bulk->batch_urgent = false;
    msg_bulk_batch_send(bulk->channel, &batch, NO_PAYLOAD);
}

void bulk_on_loss(struct channel *main) {
    if (!bulk_all_acknowledged(main))
        channel_fail(main, "its bulk link ended with frames under way");
    main->bulk.channel = NULL;
    main->bulk.mark_awaited = 0;
}
