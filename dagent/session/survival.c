/* Relays that outlive a crash of their DAgent. A relay's slot is busy from the first change in a turn, and is
 * saved at the turn's end if no byte is left in the process. The next process goes on from the slot's own
 * cursor, provided that the GAgent's record counts agree with it. */
#include <stdlib.h>

#include "dagent/session/protocols.h"
#include "dagent/session/relay_slot.h"
#include "dagent/session/stream.h"

struct pending_save { /* apart from the stream, so that an idle one does not pay for it */
    struct deferred deferred;
    struct client_stream *stream;
};

static struct slots *slots_of(const struct client_stream *stream) {
    return table_slots(stream->worker->table);
}

void stream_advance_fence(struct client_stream *stream) {
    if (!session_fence_outlives_crash(stream->session))
        return;
    /* A tunnel's stream is still of HTTP/1's kind, but nothing would be replayed to it. */
    struct tls_cursor cursor = stream->keeps_slot ? stream->layer.cursor : stream_cursor(stream);
    table_advance(stream->worker->table, stream->session, &cursor, stream->layer.cursor.read.count);
}

static bool cursor_says_all(const struct client_stream *stream) {
    return (stream_may_seal(stream) || stream->state == STREAM_SHUT) && stream->input != RECEIVING_LAST &&
           stream->input != RECEIVED_CUT && record_layer_at_boundary(&stream->layer) &&
           !client_stream_awaits_replay(stream);
}

static void free_pending_save(struct client_stream *stream) {
    if (stream->save)
        deferred_cancel(&stream->save->deferred);
    free(stream->save);
    stream->save = NULL;
}

static void save(struct deferred *deferred) {
    struct client_stream *stream = CONTAINER_OF(deferred, struct pending_save, deferred)->stream;
    free_pending_save(stream);
    if (!cursor_says_all(stream))
        return;
    struct saved_relay saved = { .id = session_id_of(stream->session),
                                 .epoch = stream->epoch,
                                 .cursor = stream->layer.cursor,
                                 .relay.shut = stream->state == STREAM_SHUT };
    if (stream->protocol->describe(stream->protocol_state, &saved.relay)) {
        stream_advance_fence(stream);
        relay_slot_save(slots_of(stream), &stream->slot, &saved);
    }
    relay_state_free_buffers(&saved.relay);
}

void client_stream_touch(struct client_stream *stream) {
    if (!stream->keeps_slot)
        return;
    slot_mark_busy(stream->slot);
    if (!stream->save) {
        if (!(stream->save = malloc(sizeof *stream->save)))
            return; /* the slot stays busy until a later turn */
        *stream->save = (struct pending_save){ .deferred.run = save, .stream = stream };
    }
    /* Whatever the GAgent has received is then in the slot too. */
    deferred_schedule_first(stream->worker->worker_context.scheduler, &stream->save->deferred);
}

void stream_slot_begin(struct client_stream *stream) {
    stream->keeps_slot = slots_of(stream) != NULL;
    client_stream_touch(stream);
}

void stream_slot_free(struct client_stream *stream) {
    stream->keeps_slot = false;
    free_pending_save(stream);
    slot_free(slots_of(stream), &stream->slot);
}

/* NULL, with the GAgent answered, if the relay cannot go on. */
static struct client_stream *claim(struct gagent_link *link, const struct msg_reattach *message,
                                   const struct saved_relay *saved) {
    struct client_stream *stream = stream_new(link, message->stream);
    if (!stream)
        return NULL;
    struct msg_attach attach = { .id = message->id, .epoch = message->epoch, .cursor = saved->cursor };
    if (table_claim(link->worker->table, &attach, &link->owner, &stream->session) == CLAIMED) {
        stream->client = message->client;
        stream->local = message->local;
        stream->epoch = saved->epoch;
        stream->kind = KIND_RELAY;
        stream_set_state(stream, STREAM_ACTIVE);
        if (stream_start_record_layer(stream, &saved->cursor))
            return stream;
    }
    stream_refuse(stream, ANSWER_MISS, NULL);
    return NULL;
}

static void go_on(struct client_stream *stream, const struct msg_reattach *message, struct saved_relay *saved,
                  struct slot *slot) {
    log_debug(LOG_CONN "going on with a relay that has outlived a crash", message->stream);
    slot_mark_busy(slot);
    if (saved->relay.shut)
        stream_set_state(stream, STREAM_SHUT);
    reattach_accept(stream, message);
    if (!relay_resume(stream, &saved->relay))
        stream_cut(stream);
    if (stream->keeps_slot)
        stream->slot = slot;
    else
        slot_free(slots_of(stream), &slot);
    stream_check_revocation(stream);
}

void stream_restore(struct gagent_link *link, const struct msg_reattach *message) {
    const struct dagent_worker_hooks *hooks = &link->worker->hooks;
    struct relay_state found;
    if (!hooks->take_relay(hooks->context, message->id, &found)) {
        stream_answer(link, message->stream, ANSWER_MISS);
        return;
    }
    struct saved_relay saved = { 0 };
    struct client_stream *stream = NULL;
    /* With another epoch, the flow has been at another DAgent since, whatever the counts say. */
    if (found.slot && relay_slot_load(found.slot, &saved) && saved.epoch == message->attach_epoch &&
        reattach_counts_agree(message, &saved.cursor))
        stream = claim(link, message, &saved);
    else
        stream_answer(link, message->stream, ANSWER_MISS);
    if (stream)
        go_on(stream, message, &saved, found.slot);
    else
        stream_drop_relay(link->worker, &found);
    relay_state_free_buffers(&saved.relay);
}

void stream_drop_relay(struct dagent_worker *worker, struct relay_state *relay) {
    slot_free(table_slots(worker->table), &relay->slot);
    worker->hooks.drop_relay(relay);
}
