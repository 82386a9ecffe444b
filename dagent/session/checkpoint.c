/* A stream's checkpoints: opening the one that comes with an attach, and sealing new ones. */
#include "dagent/session/stream.h"

bool client_stream_keeps_checkpoints(const struct client_stream *stream) {
    return stream->keeps_checkpoints && stream->link &&
           stream->link->channel->peer.features & FEATURE_CHECKPOINTS;
}

const struct checkpoint *client_stream_checkpoint(const struct client_stream *stream) {
    return &stream->worker->resuming;
}

struct tls_cursor stream_cursor(const struct client_stream *stream) {
    struct tls_cursor cursor = stream->layer.cursor;
    if (stream->kind != KIND_RELAY)
        cursor.read = stream->base_position;
    return cursor;
}

/* A relay needs no key unless it passes to a successor, so the key is derived at its first use. */
static bool prepare_cipher(struct client_stream *stream) {
    struct msg_session session;
    stream->has_cipher =
        stream->has_cipher ||
        (msg_session_decode(session_fields(stream->session), &session) &&
         checkpoint_cipher_init(&stream->cipher, stream->worker->signer, &session, stream->epoch));
    return stream->has_cipher;
}

bool stream_seal_checkpoint(struct client_stream *stream, enum checkpoint_part part, struct bytes plaintext,
                            uint8_t *out) {
    struct tls_cursor cursor = stream_cursor(stream);
    struct checkpoint_binding binding = { session_id_of(stream->session), stream->kind, &cursor };
    return prepare_cipher(stream) && checkpoint_seal(&stream->cipher, &binding, part, plaintext, out);
}

void stream_forget_base(struct client_stream *stream) {
    stream->base_position = stream->layer.cursor.read;
    memset(stream->cipher.base_nonce, 0, sizeof stream->cipher.base_nonce);
}

bool stream_open_checkpoint(struct client_stream *stream, const struct attach *attach, struct buffer *base,
                            struct buffer *state) {
    const struct msg_attach *message = &attach->message;
    struct checkpoint_binding binding = { message->id, stream->kind, &message->cursor };
    return prepare_cipher(stream) &&
           (attach->base.len == 0 ||
            checkpoint_open(&stream->cipher, &binding, PART_BASE, attach->base, base)) &&
           checkpoint_open(&stream->cipher, &binding, PART_STATE, message->state, state);
}

bool client_stream_rebase(struct client_stream *stream, struct bytes base, struct bytes state, bool idle) {
    /* No cursor can point into a handshake message, or past an alert. */
    if (!client_stream_keeps_checkpoints(stream) || !stream_may_seal(stream) || stream->input != RECEIVING ||
        !record_layer_at_boundary(&stream->layer) || base.len > CHECKPOINT_BASE_MAX ||
        state.len > CHECKPOINT_STATE_MAX)
        return false;
    struct channel *channel = stream_channel(stream, 1);
    uint8_t sealed_state[CHECKPOINT_STATE_MAX + CHECKPOINT_OVERHEAD];
    struct msg_checkpoint message = { .stream = stream->by_number.key,
                                      .cursor = stream->layer.cursor,
                                      .at_rest = idle,
                                      .state = bytes_of(sealed_state, state.len + CHECKPOINT_OVERHEAD) };
    uint8_t *sealed_base = msg_checkpoint_reserve(channel, &message, base.len + CHECKPOINT_OVERHEAD);
    if (!sealed_base)
        return false;
    stream->base_position = stream->layer.cursor.read;
    if (!stream_seal_checkpoint(stream, PART_BASE, base, sealed_base) ||
        !stream_seal_checkpoint(stream, PART_STATE, state, sealed_state)) {
        stream_cut(stream);
        return false;
    }
    stream_advance_fence(stream);
    msg_checkpoint_commit(channel, &message, base.len + CHECKPOINT_OVERHEAD);
    if (idle)
        stream_path_rest(&stream->path);
    stream_set_state(stream, idle ? STREAM_RESTING : STREAM_ACTIVE);
    return true;
}
