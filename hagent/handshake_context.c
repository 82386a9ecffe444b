#include "hagent/handshake_context.h"

#include "common/base/metrics.h"
#include "common/config/routing.h"

DEFINE_LIMIT_COUNTER(queue_full, "max_handshake_queue")
DEFINE_LIMIT_COUNTER(too_many_open, "open_handshakes")
DEFINE_LIMIT_COUNTER(too_many_bytes, "handshake_bytes")
DEFINE_LIMIT_COUNTER(too_old, "handshake_age")
DEFINE_LIMIT_COUNTER(waited_too_long, "hello_wait")

enum {
    OPEN_PER_QUEUED = 4,
    LONG_WAIT_US = 250 * 1000,
    LIFO_SPAN_US = 1000 * 1000,
    USUAL_FLIGHT_LEN = 4096,
    USUAL_SESSION_INFO_LEN = 256,
};

/* `hello` may be NULL. Each outcome has a call of its own, and so its own rate limit in the log. */
static void report(uint64_t stream, const struct ip_port *client, struct bytes listener,
                   const struct hello_info *hello, enum handshake_outcome outcome, const char *reason) {
#define REPORT(level, verb)                                                           \
    LOG_AT(level, LOG_CONN "handshake with %s " verb ": %s; listener=%.*s%s", stream, \
           ip_port_format(client).text, reason, BYTES_PRINT(listener),                \
           hello ? hello_info_format(hello).text : "")
    if (outcome == OUTCOME_REFUSED)
        REPORT(LEVEL_WARNING, "refused");
    else if (outcome == OUTCOME_ABANDONED)
        REPORT(LEVEL_INFO, "abandoned");
    else
        REPORT(LEVEL_INFO, "failed");
#undef REPORT
}

static void set_in_hello_queue(struct hagent_worker *core, struct handshake_context *ctx, bool in_queue) {
    if (ctx->in_hello_queue == in_queue)
        return;
    ctx->in_hello_queue = in_queue;
    core->hellos = in_queue ? core->hellos + 1 : core->hellos - 1;
    core->totals->hellos += in_queue ? 1 : (size_t)-1;
    handshake_stats_queue(in_queue ? 1 : -1);
}

static void handshake_context_free(struct handshake_context *ctx) {
    handshake_clear(&ctx->handshake);
    buffer_free(&ctx->arrived);
    free(ctx);
}

static void handshake_context_end(struct handshake_context *ctx, enum handshake_outcome outcome,
                                  const char *reason) {
    struct hagent_worker *core = ctx->gagent->core;
    if (outcome != OUTCOME_OK)
        report(ctx->by_stream.key, &ctx->client, bytes_of_text(ctx->handshake.listener),
               ctx->in_progress ? NULL : &ctx->handshake.hello, outcome, reason);
    handshake_stats_end(outcome, ctx->version);
    set_in_hello_queue(core, ctx, false);
    core->open--;
    core->totals->open--;
    idmap_remove(&ctx->gagent->handshakes, &ctx->by_stream);
    list_remove(&ctx->node);
    timer_cancel(&ctx->deadline);
    ctx->gagent = NULL;
    if (ctx->in_progress)
        atomic_store_explicit(&ctx->handshake.cancelled, true, memory_order_relaxed);
    else
        handshake_context_free(ctx);
}

static void handshake_context_fail(struct handshake_context *ctx, enum handshake_outcome outcome,
                                   const char *reason, struct bytes records) {
    struct msg_handshake_failed failed = { .stream = ctx->by_stream.key,
                                           .retry = outcome == OUTCOME_REFUSED };
    msg_handshake_failed_send(ctx->gagent->channel, &failed, records);
    handshake_context_end(ctx, outcome, reason);
}

void handshake_context_refuse(struct handshake_context *ctx, const char *reason) {
    handshake_context_fail(ctx, ctx->version ? OUTCOME_FAILED : OUTCOME_REFUSED, reason, NO_PAYLOAD);
}

static void note_queue_abandonment(const struct handshake_context *ctx) {
    struct hagent_worker *core = ctx->gagent->core;
    uint64_t now_us = hagent_worker_now_us(core);
    if (ctx->in_hello_queue && now_us - ctx->ready_at_us >= LONG_WAIT_US)
        core->lifo_until_us = now_us + LIFO_SPAN_US;
}

void handshake_context_abandon(struct handshake_context *ctx, const char *reason) {
    note_queue_abandonment(ctx);
    handshake_context_end(ctx, OUTCOME_ABANDONED, reason);
}

static void handshake_context_lose_client(struct handshake_context *ctx) {
    note_queue_abandonment(ctx);
    handshake_context_fail(ctx, OUTCOME_ABANDONED, "the client closed the connection", NO_PAYLOAD);
}

static void on_deadline(struct timer *timer) {
    metric_add(&too_old, 1);
    handshake_context_fail(CONTAINER_OF(timer, struct handshake_context, deadline), OUTCOME_FAILED,
                           "it took longer than handshake_timeout", NO_PAYLOAD);
}

/* Puts a handshake that is in no list into the list that fits its input, or fails it. */
static void handshake_context_enqueue(struct handshake_context *ctx) {
    struct hagent_worker *core = ctx->gagent->core;
    if (buffer_len(&ctx->arrived) > 0) {
        ctx->ready_at_us = hagent_worker_now_us(core);
        set_in_hello_queue(core, ctx, !ctx->version);
        list_append(&core->ready[ctx->version ? STEP_UNDER_WAY : STEP_HELLO], &ctx->node);
        if (core->on_work)
            deferred_schedule(core->scheduler, core->on_work);
    } else if (ctx->input_overflowed) {
        metric_add(&too_many_bytes, 1);
        handshake_context_fail(ctx, OUTCOME_FAILED, "the client sent more than 128 KiB of handshake",
                               NO_PAYLOAD);
    } else if (ctx->input_ended) {
        handshake_context_lose_client(ctx);
    } else {
        list_append(&core->awaiting_client, &ctx->node);
    }
}

void handshake_context_receive(struct handshake_context *ctx, struct bytes records, bool last) {
    if (last &&
        !ctx->version) { /* a client that has closed cannot reply to our answer, so none is computed */
        handshake_context_lose_client(ctx);
        return;
    }
    /* What passes the limit may be application data that follows Finished, which the GAgent has kept. So it
     * is dropped, and fails the handshake only if libssl asks for it. */
    struct bytes kept = bytes_first(records, HAGENT_HANDSHAKE_BYTES_MAX - ctx->received);
    bool placed = ctx->in_progress || buffer_len(&ctx->arrived) > 0;
    if (!buffer_append(&ctx->arrived, kept)) {
        handshake_context_refuse(ctx, "out of memory");
        return;
    }
    ctx->received += (uint32_t)kept.len;
    ctx->input_overflowed = ctx->input_overflowed || kept.len < records.len;
    ctx->input_ended = ctx->input_ended || last;
    if (!placed) {
        list_remove(&ctx->node);
        handshake_context_enqueue(ctx);
    }
}

static size_t open_limit(const struct hagent_worker *core) {
    return MAX(HANDSHAKES_OPEN_MAX, OPEN_PER_QUEUED * (size_t)core->config->cluster.max_handshake_queue);
}

static size_t open_share(const struct hagent_worker *core) {
    return open_limit(core) / MAX(core->workers, 1);
}

static bool close_longest_silent(struct hagent_worker *core) {
    metric_add(&too_many_open, 1);
    struct list *oldest = list_pop(&core->awaiting_client);
    if (!oldest)
        return false;
    handshake_context_fail(handshake_context_of(oldest), OUTCOME_FAILED,
                           "too many handshakes are open, and this client had been silent longest",
                           NO_PAYLOAD);
    return true;
}

void hagent_worker_shed(struct hagent_worker *core) {
    while (core->totals->open > open_limit(core) && core->open > open_share(core) &&
           !list_empty(&core->awaiting_client))
        close_longest_silent(core);
}

/* NULL if there is room for one more, or else why not. A worker can close only its own handshakes. So one
 * that is below its share admits the client, and leaves it to hagent_worker_shed on the others to make the
 * room. */
static const char *make_room(struct hagent_worker *core) {
    if (core->totals->hellos >= core->config->cluster.max_handshake_queue) {
        metric_add(&queue_full, 1);
        return "the queue is full; add an HAgent, or raise max_handshake_queue";
    }
    if (core->totals->open < open_limit(core) || core->open < open_share(core) || close_longest_silent(core))
        return NULL;
    return "too many handshakes are open; add an HAgent, or raise max_handshake_queue";
}

static struct handshake_context *handshake_context_new(struct gagent_peer *gagent,
                                                       const struct msg_handshake_begin *begin,
                                                       const struct config_listener *listener) {
    struct hagent_worker *core = gagent->core;
    struct handshake_context *ctx = malloc(sizeof *ctx);
    if (!ctx)
        return NULL;
    *ctx = (struct handshake_context){ .gagent = gagent,
                                       .by_stream.key = begin->stream,
                                       .deadline.fire = on_deadline,
                                       .client = begin->client,
                                       .handshake.hello.local = begin->local,
                                       .began_at_us = hagent_worker_now_us(core),
                                       .timeout_ms = listener->handshake_timeout,
                                       .http = listener->mode == MODE_HTTP };
    if (!bytes_to_text(bytes_of_text(listener->name), ctx->handshake.listener, CONFIG_NAME_SIZE) ||
        !idmap_insert(&gagent->handshakes, &ctx->by_stream)) {
        free(ctx);
        return NULL;
    }
    ctx->handshake.sites = sites_ref(core->sites);
    timer_set(core->scheduler, &ctx->deadline, (uint64_t)ctx->timeout_ms + HANDSHAKE_GRACE_MS);
    core->open++;
    core->totals->open++;
    return ctx;
}

void handshake_context_begin(struct gagent_peer *gagent, const struct msg_handshake_begin *begin,
                             struct bytes records) {
    struct hagent_worker *core = gagent->core;
    const struct config_listener *listener = routing_listener(core->config, begin->listener);
    const char *obstacle = !listener ? "the listener is unknown here; give all agents the same config"
                           : !pusher_has_dagent(&core->pusher) ? "no DAgent is linked to this HAgent"
                                                               : make_room(core);
    handshake_stats_begin();
    struct handshake_context *ctx = obstacle ? NULL : handshake_context_new(gagent, begin, listener);
    if (ctx) {
        handshake_context_receive(ctx, records, false);
        return;
    }
    handshake_stats_end(OUTCOME_REFUSED, 0);
    report(begin->stream, &begin->client, begin->listener, NULL, OUTCOME_REFUSED,
           obstacle ? obstacle : "out of memory");
    msg_handshake_failed_send(gagent->channel, &(struct msg_handshake_failed){ begin->stream, true },
                              NO_PAYLOAD);
}

/* Hellos are served in order, and shed once half their time is gone. But while clients give up in the queue,
 * those at its front are about to do the same, and work on them is wasted: then the newest goes first. */
static struct handshake_context *next_hello(struct hagent_worker *core) {
    struct list *queue = &core->ready[STEP_HELLO];
    LIST_EACH (node, queue) {
        struct handshake_context *oldest = handshake_context_of(node);
        uint64_t now_us = hagent_worker_now_us(core), waited_us = now_us - oldest->ready_at_us;
        if (waited_us <= (uint64_t)oldest->timeout_ms * 1000 / 2)
            return waited_us >= LONG_WAIT_US && now_us < core->lifo_until_us
                       ? handshake_context_of(queue->prev)
                       : oldest;
        metric_add(&waited_too_long, 1);
        handshake_context_refuse(oldest, "its hello waited for half of handshake_timeout; add an HAgent");
    }
    return NULL;
}

struct handshake *hagent_worker_dequeue(struct hagent_worker *core, enum step_kind kind) {
    if (list_empty(&core->ready[kind]))
        return NULL;
    struct handshake_context *ctx =
        kind == STEP_HELLO ? next_hello(core) : handshake_context_of(core->ready[kind].next);
    if (!ctx)
        return NULL;
    list_remove(&ctx->node);
    ctx->in_progress = true;
    struct handshake *handshake = &ctx->handshake;
    handshake->input = ctx->arrived; /* libssl asks for more only once it has read all */
    ctx->arrived = (struct buffer){ 0 };
    handshake->stepped_at_us = hagent_worker_now_us(core);
    if (core->ticket_keys && core->ticket_keys != handshake->ticket_keys) {
        ticket_keys_unref(handshake->ticket_keys);
        handshake->ticket_keys = ticket_keys_ref(core->ticket_keys);
    }
    /* The buffers are allocated on this thread because it also frees them, and the buffer cache is per
     * thread. If allocation fails here, the step tries again and reports it. */
    UNUSED bool reserved =
        buffer_reserve(&handshake->output, USUAL_FLIGHT_LEN) &&
        (kind == STEP_HELLO || buffer_reserve(&handshake->session_info, USUAL_SESSION_INFO_LEN));
    return handshake;
}

static bool describe_session(const struct handshake_context *ctx, struct msg_session *session) {
    const struct handshake *handshake = &ctx->handshake;
    const struct tls_secrets *secrets = &handshake->export.secrets;
    if (!msg_session_decode(buffer_bytes(&handshake->session_info), session))
        return false;
    session->id = handshake->id;
    session->signed_cursors = ctx->gagent->channel->peer.features & FEATURE_CHECKPOINTS;
    session->owner = ctx->gagent->channel->peer.owner_id;
    session->version = secrets->version;
    session->suite = secrets->suite;
    session->fragment_limit = secrets->fragment_limit;
    session->client_secret = bytes_of(secrets->client, secrets->secret_len);
    session->server_secret = bytes_of(secrets->server, secrets->secret_len);
    session->read_sequence = handshake->export.cursor.read.sequence;
    session->write_sequence = handshake->export.cursor.write.sequence;
    session->listener = bytes_of_text(handshake->listener);
    return true;
}

static void handshake_context_hand_over(struct handshake_context *ctx) {
    struct hagent_worker *core = ctx->gagent->core;
    const struct handshake *handshake = &ctx->handshake;
    struct msg_session session;
    struct replica_set replicas;
    if (!describe_session(ctx, &session) ||
        !pusher_push(&core->pusher, &core->config->cluster, &ctx->client, &session, &replicas)) {
        handshake_context_refuse(ctx, "no DAgent could be sent the session");
        return;
    }
    bool http2 = ctx->http && bytes_equal(session.alpn, BYTES_LITERAL("h2"));
    struct msg_handshake_done done = { .stream = ctx->by_stream.key,
                                       .id = handshake->id,
                                       .consumed = handshake->consumed,
                                       .cursor = handshake->export.cursor,
                                       .replicas = session.replicas,
                                       .pushed_to = bytes_of(replicas.reached, replicas.reached_len),
                                       .movable = ctx->http && !http2,
                                       .http2 = http2 };
    msg_handshake_done_send(ctx->gagent->channel, &done, buffer_bytes(&handshake->output));
    log_debug(LOG_CONN "handshake with %s done", done.stream, ip_port_format(&ctx->client).text);
    handshake_stats_completion(session.resumed, hagent_worker_now_us(core) - ctx->began_at_us);
    handshake_context_end(ctx, OUTCOME_OK, NULL);
}

static void handshake_context_answer(struct handshake_context *ctx) {
    struct handshake *handshake = &ctx->handshake;
    ctx->version = handshake->version;
    if (buffer_len(&handshake->output) > 0) {
        struct msg_handshake_down down = { ctx->by_stream.key, ctx->version == TLS_VERSION_13 };
        msg_handshake_down_send(ctx->gagent->channel, &down, buffer_bytes(&handshake->output));
    }
    buffer_free(&handshake->input);
    buffer_free(&handshake->output);
    handshake_context_enqueue(ctx);
}

void hagent_worker_complete(struct hagent_worker *core, struct handshake *handshake) {
    struct handshake_context *ctx = CONTAINER_OF(handshake, struct handshake_context, handshake);
    ctx->in_progress = false;
    if (!ctx->gagent) {
        handshake_context_free(ctx);
        return;
    }
    if (ctx->in_hello_queue)
        handshake_stats_queue_delay(handshake->stepped_at_us - ctx->ready_at_us);
    set_in_hello_queue(core, ctx, false);
    switch (handshake->state) {
    case HANDSHAKE_WANTS_INPUT:
        handshake_context_answer(ctx);
        break;
    case HANDSHAKE_COMPLETE:
        handshake_context_hand_over(ctx);
        break;
    case HANDSHAKE_CHALLENGE_ANSWERED:
        handshake_context_fail(ctx, OUTCOME_ABANDONED, "it was a CA's challenge, and has been answered",
                               buffer_bytes(&handshake->output));
        break;
    case HANDSHAKE_REJECTED:
        handshake_context_fail(ctx, OUTCOME_FAILED, handshake->reason, buffer_bytes(&handshake->output));
        break;
    case HANDSHAKE_BROKEN:
        handshake_context_refuse(ctx, handshake->reason);
        break;
    }
}
