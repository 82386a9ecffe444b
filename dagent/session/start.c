/* Starts a stream that has claimed its session: checks the cursor, and picks the protocol. */
#include <openssl/crypto.h>

#include "common/config/routing.h"
#include "dagent/session/protocols.h"
#include "dagent/session/stream.h"

bool stream_start_record_layer(struct client_stream *stream, const struct tls_cursor *cursor) {
    struct msg_session session;
    bool ok = msg_session_decode(session_fields(stream->session), &session);
    struct tls_secrets secrets = { .version = session.version,
                                   .suite = session.suite,
                                   .fragment_limit = session.fragment_limit };
    ok = ok && secrets_from_fields(&secrets, session.client_secret, session.server_secret) &&
         record_layer_init(&stream->layer, &secrets, TLS_SERVER, cursor);
    OPENSSL_cleanse(&secrets, sizeof secrets);
    stream->layer.cursor = *cursor; /* even after a failure, since the table's fence must not go back */
    return ok;
}

/* An http listener's client never gets a plain relay, whatever the GAgent says, because it could then write
 * its own identity headers. */
static enum stream_kind kind_of(const struct client_stream *stream, const struct msg_session *session,
                                const struct msg_attach *attach) {
    if (attach->kind == ATTACH_RELAY)
        return KIND_RELAY;
    if (attach->movable || attach->kind == ATTACH_INPUT_LOST)
        return KIND_HTTP1;
    const struct config_listener *listener =
        routing_listener(stream->worker->worker_context.config, session->listener);
    /* Only HTTP/2 asks for checkpoints here, even if a reload has since removed its listener or changed its
     * mode. */
    return attach->checkpoints || (listener && listener->mode != MODE_TCP) ? KIND_HTTP2 : KIND_RELAY;
}

static bool is_at_handover(const struct msg_session *session, const struct tls_cursor *cursor) {
    return tls_position_equal(cursor->read, (struct tls_position){ .sequence = session->read_sequence }) &&
           tls_position_equal(cursor->write, (struct tls_position){ .sequence = session->write_sequence });
}

/* Agents of release 0.1.0 neither sign cursors nor keep signatures. */
static bool may_be_unsigned(const struct client_stream *stream, const struct msg_session *session) {
    const struct dagent_worker *worker = stream->worker;
    return stream->kind != KIND_HTTP2 && !worker->worker_context.config->cluster.require_signed_cursors &&
           (!session->signed_cursors || table_has_met_old_release(worker->table));
}

static bool resume_relay(struct client_stream *stream, struct session_id id) {
    const struct dagent_worker_hooks *hooks = &stream->worker->hooks;
    struct relay_state relay;
    if (!hooks->take_relay(hooks->context, id, &relay))
        return false;
    if (relay.slot) { /* it may go on only from its own cursor, never from one that the GAgent brings */
        stream_drop_relay(stream->worker, &relay);
        return false;
    }
    if (relay.shut)
        stream_set_state(stream, STREAM_SHUT);
    return relay_resume(stream, &relay);
}

static bool start_protocol(struct client_stream *stream, const struct msg_session *session,
                           const struct msg_attach *attach) {
    if (attach->kind == ATTACH_INPUT_LOST) {
        http1_answer_lost_request(stream);
        return true;
    }
    if (stream->kind == KIND_HTTP1) {
        if (stream->worker->resuming.state.len == 0)
            stream_set_state(stream, STREAM_RESTING);
        return http1_serve(stream);
    }
    stream_grant_credit(stream); /* tells the GAgent that no miss will come, so that it need keep no input */
    if (stream->kind == KIND_HTTP2)
        return bytes_equal(session->alpn, BYTES_LITERAL("h2")) && http2_serve(stream);
    return attach->kind == ATTACH_RELAY ? resume_relay(stream, attach->id) : relay_serve(stream);
}

static void start_at_cursor(struct client_stream *stream, const struct msg_session *session,
                            const struct attach *attach) {
    const struct msg_attach *message = &attach->message;
    bool is_unsigned = message->state.len == 0 && !is_at_handover(session, &message->cursor);
    struct buffer base = { .secret = true }, state = { .secret = true };
    if (is_unsigned && !may_be_unsigned(stream, session)) {
        stream_refuse(stream, ANSWER_REFUSED, "its cursor is not signed");
    } else if (message->state.len > 0 && !stream_open_checkpoint(stream, attach, &base, &state)) {
        stream_refuse(stream, ANSWER_REFUSED, "its cursor or its checkpoint is forged, or memory is short");
    } else {
        stream->worker->resuming =
            (struct checkpoint){ buffer_bytes(&base), buffer_bytes(&state), !message->no_repeat };
        if (!stream_start_record_layer(stream, &message->cursor) || !start_protocol(stream, session, message))
            stream_cut(stream);
        else if (is_unsigned && client_stream_keeps_checkpoints(stream)) /* the next DAgent may insist */
            stream_report_rest(stream, true);
        stream->worker->resuming = (struct checkpoint){ 0 };
    }
    buffer_free(&base);
    buffer_free(&state);
}

void stream_start(struct client_stream *stream, const struct attach *attach) {
    const struct msg_attach *message = &attach->message;
    log_debug(LOG_CONN "attached for gagent %s at epoch %" PRIu32, message->stream,
              stream->link->channel->peer.name, message->epoch);
    stream_set_state(stream, STREAM_ACTIVE);
    stream->epoch = message->epoch;
    stream->confirmed_generation = message->cursor.write.generation;
    stream->keeps_checkpoints = message->checkpoints;
    stream->layer.cursor = message->cursor;
    stream->base_position = message->cursor.read;
    /* What this DAgent has read itself counts as replayed, whatever the GAgent says. */
    stream->replayed_until =
        MAX(message->cursor.read.count + message->seen, session_read_until(stream->session));
    struct msg_session session;
    if (!msg_session_decode(session_fields(stream->session), &session)) {
        stream_cut(stream);
        return;
    }
    stream->kind = (uint8_t)kind_of(stream, &session, message);
    start_at_cursor(stream, &session, attach);
    stream_check_revocation(stream);
}
