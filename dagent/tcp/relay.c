/* Each direction ends by itself, and each end is passed on as what it was: clean as clean, a cut as a cut. */
#include "dagent/tcp/relay.h"

#include <stdlib.h>

#include "common/base/metrics.h"
#include "common/config/routing.h"
#include "common/net/proxy_header.h"
#include "common/tls/suite.h"
#include "dagent/log/access_log.h"
#include "dagent/proxy/retry.h"
#include "dagent/proxy/traffic.h"
#include "dagent/session/protocols.h"

#define BACKLOG_PAUSE (64 * KIB)
enum { SILENCE_MS = 1000 };

/* These pass to a successor in an upgrade, so their numbers are fixed. */
enum relay_flag {
    CLIENT_CLOSED = 1 << 0,
    CLIENT_TRUNCATED = 1 << 1, /* it sent a FIN without close_notify, which anyone on the path could forge */
    BACKEND_CLOSED = 1 << 2,
    TUNNEL = 1 << 3,
};

struct relay {
    struct client_stream *stream;
    struct upstream *upstream; /* NULL once the relay has ended */
    uint8_t flags;
    bool require_close_notify;
    bool connected, client_paused, client_full;
    struct timer silence;
    uint64_t started_us, bytes_in, bytes_out;
    struct ip_port client;
    char backend[]; /* its name, and behind that the route's */
};

DEFINE_GAUGE(relays_open, "cssl_relays", "", "Connections in tcp mode, and tunnels after an HTTP upgrade.")

static const char *route_of(const struct relay *relay) {
    return relay->backend + strlen(relay->backend) + 1;
}

static void relay_log(const struct relay *relay, enum outcome outcome) {
    struct connection_info info;
    client_stream_info(relay->stream, &info);
    info.client = relay->client;
    struct traffic_sample sample = { .kind = SAMPLE_RELAY,
                                     .bytes_in = relay->bytes_in,
                                     .bytes_out = relay->bytes_out };
    traffic_count_by_name(TRAFFIC_LISTENER, info.session.listener, &sample);
    traffic_count_by_name(TRAFFIC_ROUTE, bytes_of_text(route_of(relay)), &sample);
    traffic_count_by_name(TRAFFIC_BACKEND, bytes_of_text(relay->backend), &sample);
    const char *server = relay->upstream ? upstream_server(relay->upstream) : "";
    log_debug(LOG_CONN "relay to backend %s (%s) ended: %s", info.number, relay->backend, server,
              outcomes[outcome].word);
    access_log_write(
        client_stream_context(relay->stream)->access_log,
        &(struct access_entry){ .info = &info,
                                .protocol = bytes_of_text(relay->flags & TUNNEL ? "tunnel" : "tcp"),
                                .bytes_in = relay->bytes_in,
                                .bytes_out = relay->bytes_out,
                                .started_us = relay->started_us,
                                .backend = relay->backend,
                                .server = server,
                                .outcome = outcomes[outcome].word });
}

/* The backend still gets all that the client sent, and a clean end only if the client made one. */
static void relay_leave_backend(struct relay *relay, enum outcome outcome) {
    relay_log(relay, outcome);
    timer_cancel(&relay->silence);
    client_stream_touch(relay->stream);
    if (relay->upstream)
        upstream_close(relay->upstream, relay->flags & CLIENT_CLOSED);
    relay->upstream = NULL;
}

static void relay_end(struct relay *relay, enum outcome outcome, bool clean_for_client) {
    relay_leave_backend(relay, outcome);
    client_stream_finish(relay->stream, clean_for_client);
}

/* After every event: ends the relay if nothing more can pass, or else regulates it. */
static void relay_update(struct relay *relay) {
    if (relay->flags & BACKEND_CLOSED) {
        bool refused = upstream_write_failed(relay->upstream);
        if (refused || relay->flags & (CLIENT_CLOSED | CLIENT_TRUNCATED)) {
            relay_end(relay, refused ? OUTCOME_BACKEND_STOPPED_READING : OUTCOME_OK, true);
            return;
        }
    }
    if (relay->flags & CLIENT_TRUNCATED)
        timer_set(client_stream_context(relay->stream)->scheduler, &relay->silence, SILENCE_MS);
    bool pause = upstream_backlog(relay->upstream) >= (relay->client_paused ? 1 : BACKLOG_PAUSE);
    if (pause != relay->client_paused) {
        relay->client_paused = pause;
        client_stream_pause(relay->stream, pause);
    }
}

static void on_silence(struct timer *timer) {
    struct relay *relay = CONTAINER_OF(timer, struct relay, silence);
    /* Until these pass the backend has had no chance to speak, and their passing starts the timer again. */
    if (relay->connected && !relay->client_full && upstream_backlog(relay->upstream) == 0)
        relay_end(relay, OUTCOME_CLIENT_TRUNCATED, false);
}

static void on_client_data(void *state, struct bytes plaintext, bool replayed) {
    struct relay *relay = state;
    if (replayed && relay->flags & TUNNEL) { /* a lost DAgent's tunnel may have carried these bytes */
        relay_end(relay, OUTCOME_NOT_REPEATED, false);
        return;
    }
    relay->bytes_in += plaintext.len;
    upstream_write(relay->upstream, &plaintext, 1);
    relay_update(relay);
}

static void on_client_end(void *state, enum input_end end) {
    struct relay *relay = state;
    if (end == INPUT_CUT) {
        relay_end(relay, OUTCOME_CLIENT_LEFT, false);
        return;
    }
    if (end == INPUT_CLOSED || !relay->require_close_notify) {
        relay->flags |= CLIENT_CLOSED;
        upstream_shut(relay->upstream);
    } else if (!(relay->flags & CLIENT_CLOSED)) {
        relay->flags |= CLIENT_TRUNCATED;
    }
    relay_update(relay);
}

static size_t backlog_for_backend(void *state) {
    const struct relay *relay = state;
    return relay->upstream ? upstream_undelivered(relay->upstream) : 0;
}

static void on_client_room(void *state) {
    struct relay *relay = state;
    relay->client_full = false;
    upstream_pause(relay->upstream, false);
    relay_update(relay);
}

static bool on_hand_over(void *state, struct relay_state *handed) {
    struct relay *relay = state;
    if (!relay->upstream || !upstream_export(relay->upstream, &handed->backend_fd, &handed->to_backend,
                                             handed->may_use_tls ? &handed->backend_tls : NULL))
        return false;
    handed->flags = relay->flags;
    relay->upstream = NULL;
    relay_leave_backend(relay, OUTCOME_HANDED_OVER);
    return true;
}

static bool describe(void *state, struct relay_state *described) {
    const struct relay *relay = state;
    described->flags = relay->flags;
    described->log = (struct relay_log){ .started_us = relay->started_us,
                                         .bytes_in = relay->bytes_in,
                                         .bytes_out = relay->bytes_out,
                                         .client = relay->client,
                                         .backend = bytes_of_text(relay->backend),
                                         .route = bytes_of_text(route_of(relay)) };
    return relay->upstream &&
           upstream_describe(relay->upstream, &described->backend_fd, &described->backend_tls);
}

static void on_close(void *state) {
    struct relay *relay = state;
    if (relay->upstream)
        relay_leave_backend(relay, OUTCOME_PROXY_CUT);
    metric_add(&relays_open, -1);
    free(relay);
}

static const struct protocol towards_client = { .on_data = on_client_data,
                                                .on_input_end = on_client_end,
                                                .on_room = on_client_room,
                                                .backlog = backlog_for_backend,
                                                .hand_over = on_hand_over,
                                                .describe = describe,
                                                .on_close = on_close };

static void on_backend_connected(void *owner) {
    struct relay *relay = owner;
    relay->connected = true;
    client_stream_touch(relay->stream);
    upstream_report(relay->upstream, true);
    relay_update(relay);
}

static size_t room_for_backend(void *owner) {
    struct relay *relay = owner;
    size_t room = client_stream_room(relay->stream);
    relay->client_full = room == 0;
    return room;
}

static void before_backend_io(void *owner) {
    client_stream_touch(((struct relay *)owner)->stream);
}

static void on_backend_data(void *owner, struct bytes data) {
    struct relay *relay = owner;
    relay->bytes_out += data.len;
    client_stream_write(relay->stream, &data, 1, WRITE_MORE);
    relay_update(relay);
}

static void on_backend_drained(void *owner) {
    relay_update(owner);
}

static void on_backend_end(void *owner, enum upstream_end end) {
    struct relay *relay = owner;
    bool told = relay->flags & BACKEND_CLOSED; /* by our predecessor */
    if (end != UPSTREAM_CLOSED && !told) {
        relay_end(relay, outcome_of_end(end), false);
        return;
    }
    relay->flags |= BACKEND_CLOSED;
    relay_update(relay);
    if (relay->upstream && !told)
        client_stream_write(relay->stream, NULL, 0, WRITE_SHUT);
}

static const struct upstream_handler towards_backend = { .on_connected = on_backend_connected,
                                                         .room = room_for_backend,
                                                         .before_io = before_backend_io,
                                                         .on_data = on_backend_data,
                                                         .on_drained = on_backend_drained,
                                                         .on_end = on_backend_end };

/* `match` has a backend even after a refusal, since a relay that a predecessor began goes on. */
static enum outcome relay_route(struct client_stream *stream, const struct connection_info *info,
                                struct route_match *match) {
    const struct config *config = client_stream_context(stream)->config;
    const struct config_listener *listener = routing_listener(config, info->session.listener);
    struct route_query query = { .sni = info->session.sni,
                                 .alpn = info->session.alpn,
                                 .client = info->client,
                                 .has_certificate = info->session.client_sha256.len > 0 };
    *match = (struct route_match){ 0 };
    enum route_verdict verdict = listener ? routing_match(config, listener, &query, match) : ROUTE_NONE;
    return verdict == ROUTE_DENIED                    ? OUTCOME_DENIED
           : verdict == ROUTE_FOUND && match->backend ? OUTCOME_OK
                                                      : OUTCOME_NO_ROUTE;
}

/* The log of a relay that starts now. `match` is what routing has found. */
static struct relay_log new_log(struct client_stream *stream, const struct connection_info *info,
                                struct route_match match) {
    return (struct relay_log){ .started_us = access_log_clock(client_stream_context(stream)->access_log),
                               .client = info->client,
                               .backend = bytes_of_text(match.backend ? match.backend->name : NULL),
                               .route = bytes_of_text(match.route ? match.route->name : NULL) };
}

static struct relay *relay_new(struct client_stream *stream, const struct connection_info *info,
                               struct relay_log log, uint8_t flags) {
    struct relay *relay = calloc(1, sizeof *relay + log.backend.len + log.route.len + 2);
    if (!relay)
        return NULL;
    const struct config_listener *listener =
        routing_listener(client_stream_context(stream)->config, info->session.listener);
    relay->stream = stream;
    relay->flags = flags;
    relay->require_close_notify = !listener || listener->require_close_notify;
    relay->silence.fire = on_silence;
    relay->started_us = log.started_us;
    relay->bytes_in = log.bytes_in;
    relay->bytes_out = log.bytes_out;
    relay->client = log.client;
    bytes_copy(relay->backend, log.backend);
    bytes_copy(relay->backend + log.backend.len + 1, log.route);
    return relay;
}

/* False, having freed the relay, if it has no upstream. */
static bool relay_start(struct relay *relay, struct upstream *upstream) {
    if (!upstream) {
        free(relay);
        return false;
    }
    relay->upstream = upstream;
    metric_add(&relays_open, 1);
    client_stream_serve(relay->stream, &towards_client, relay);
    return true;
}

static void put_proxy_header(struct writer *out, enum send_proxy version,
                             const struct connection_info *info) {
    const struct msg_session *session = &info->session;
    const struct tls_suite *suite = tls_suite_find(session->version, session->suite);
    struct proxy_origin origin = {
        .client = info->client,
        .server = info->local,
        .alpn = session->alpn,
        .authority = session->sni,
        .tls_version = bytes_of_text(session->version == TLS_VERSION_13 ? "TLSv1.3" : "TLSv1.2"),
        .cipher = bytes_of_text(suite ? suite->name : NULL),
        .common_name = session->client_common_name,
        .has_certificate = session->client_sha256.len > 0,
        .resumed = session->resumed,
    };
    if (version == SEND_PROXY_V1)
        proxy_header_put_v1(out, &origin);
    else
        proxy_header_put_v2(out, &origin);
}

bool relay_serve(struct client_stream *stream) {
    struct connection_info info;
    client_stream_info(stream, &info);
    struct route_match match;
    enum outcome outcome = relay_route(stream, &info, &match);
    if (outcome != OUTCOME_OK)
        match.backend = NULL;
    const struct config_backend *backend = match.backend;
    struct relay *relay = relay_new(stream, &info, new_log(stream, &info, match), 0);
    if (!relay)
        return false;
    if (!backend) {
        if (outcome == OUTCOME_NO_ROUTE)
            log_warning(LOG_CONN
                        "no route matches server name \"%.*s\"; add one, or give listener %.*s a backend",
                        info.number, BYTES_PRINT(info.session.sni), BYTES_PRINT(info.session.listener));
        relay_log(relay, outcome);
        return relay_start(relay, NULL);
    }
    uint8_t header[PROXY_HEADER_MAX];
    struct writer out = writer_of(header, sizeof header);
    if (backend->send_proxy != SEND_PROXY_NO)
        put_proxy_header(&out, backend->send_proxy, &info);
    struct upstream_options request = {
        .backend = backend, .client = info.client, .reuse = REUSE_NEVER, .preface = bytes_of(header, out.len)
    };
    return relay_start(relay, upstream_open(client_stream_context(stream)->backend_worker, &request,
                                            &towards_backend, relay));
}

bool relay_resume(struct client_stream *stream, struct relay_state *handed) {
    struct connection_info info;
    client_stream_info(stream, &info);
    struct route_match match = { 0 };
    if (!handed->has_log && !(handed->flags & TUNNEL))
        relay_route(stream, &info, &match);
    struct relay *relay = relay_new(
        stream, &info, handed->has_log ? handed->log : new_log(stream, &info, match), handed->flags);
    struct upstream *upstream = upstream_import(
        client_stream_context(stream)->backend_worker, relay ? relay->backend : "", handed->backend_fd,
        &handed->to_backend, buffer_bytes(&handed->backend_tls), &towards_backend, relay);
    handed->backend_fd = -1;
    relay_state_free_buffers(handed);
    if (!relay) {
        upstream_abort(upstream);
        return false;
    }
    if (!relay_start(relay, upstream))
        return false;
    relay->connected = true;
    if (relay->flags & CLIENT_CLOSED)
        upstream_shut(upstream);
    relay_update(relay);
    return true;
}

bool relay_take_over(struct client_stream *stream, struct upstream *upstream,
                     const struct config_backend *backend, const enum input_end *input_end) {
    struct connection_info info;
    client_stream_info(stream, &info);
    struct relay *relay =
        relay_new(stream, &info, new_log(stream, &info, (struct route_match){ .backend = backend }), TUNNEL);
    if (!relay || !relay_start(relay, upstream))
        return false;
    relay->connected = true;
    upstream_set_owner(upstream, &towards_backend, relay);
    upstream_pause(upstream, false);
    client_stream_pause(stream, false);
    if (input_end)
        on_client_end(relay, *input_end);
    else
        relay_update(relay);
    return true;
}
