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
    IMPATIENCE_SPAN_US = 1000 * 1000,
    USUAL_FLIGHT_LEN = 4096,
    USUAL_FACTS_LEN = 256,
};

static void report(uint64_t stream, const struct ip_port *client, enum outcome outcome, const char *reason) {
    if (outcome == OUTCOME_REFUSED)
        log_warning(LOG_CONN "handshake with %s refused: %s", stream, ip_port_format(client).text, reason);
    else if (outcome == OUTCOME_ABANDONED) /* each has a rate limit of its own */
        log_info(LOG_CONN "handshake with %s abandoned: %s", stream, ip_port_format(client).text, reason);
    else
        log_info(LOG_CONN "handshake with %s failed: %s", stream, ip_port_format(client).text, reason);
}

static void set_in_hello_queue(struct handshaker *handshaker, struct visit *visit, bool in_queue) {
    if (visit->in_hello_queue == in_queue)
        return;
    visit->in_hello_queue = in_queue;
    handshaker->hellos = in_queue ? handshaker->hellos + 1 : handshaker->hellos - 1;
    tally_queue(in_queue ? 1 : -1);
}

static void visit_free(struct visit *visit) {
    handshake_clear(&visit->handshake);
    buffer_free(&visit->arrived);
    free(visit);
}

static void visit_end(struct visit *visit, enum outcome outcome, const char *reason) {
    struct handshaker *handshaker = visit->gagent->handshaker;
    if (outcome != OUTCOME_OK)
        report(visit->by_stream.key, &visit->client, outcome, reason);
    tally_end(outcome, visit->version);
    set_in_hello_queue(handshaker, visit, false);
    handshaker->open--;
    idmap_remove(&visit->gagent->visits, &visit->by_stream);
    list_remove(&visit->node);
    timer_cancel(&visit->deadline);
    visit->gagent = NULL;
    if (visit->lent)
        atomic_store_explicit(&visit->handshake.cancelled, true, memory_order_relaxed);
    else
        visit_free(visit);
}

static void visit_fail(struct visit *visit, enum outcome outcome, const char *reason, struct bytes records) {
    struct msg_handshake_failed failed = { .stream = visit->by_stream.key,
                                           .retry = outcome == OUTCOME_REFUSED };
    msg_handshake_failed_send(visit->gagent->channel, &failed, records);
    visit_end(visit, outcome, reason);
}

void visit_turn_away(struct visit *visit, const char *reason) {
    visit_fail(visit, visit->version ? OUTCOME_FAILED : OUTCOME_REFUSED, reason, NO_PAYLOAD);
}

static void note_impatience(const struct visit *visit) {
    struct handshaker *handshaker = visit->gagent->handshaker;
    uint64_t now_us = handshaker_now_us(handshaker);
    if (visit->in_hello_queue && now_us - visit->ready_at_us >= LONG_WAIT_US)
        handshaker->impatient_until_us = now_us + IMPATIENCE_SPAN_US;
}

void visit_abandon(struct visit *visit, const char *reason) {
    note_impatience(visit);
    visit_end(visit, OUTCOME_ABANDONED, reason);
}

static void visit_lose_client(struct visit *visit) {
    note_impatience(visit);
    visit_fail(visit, OUTCOME_ABANDONED, "the client closed the connection", NO_PAYLOAD);
}

static void on_deadline(struct timer *timer) {
    metric_add(&too_old, 1);
    visit_fail(CONTAINER_OF(timer, struct visit, deadline), OUTCOME_FAILED,
               "it took longer than handshake_timeout", NO_PAYLOAD);
}

/* Finds the next place for a visit that is in no list and is not lent. */
static void visit_place(struct visit *visit) {
    struct handshaker *handshaker = visit->gagent->handshaker;
    if (buffer_len(&visit->arrived) > 0) {
        visit->ready_at_us = handshaker_now_us(handshaker);
        set_in_hello_queue(handshaker, visit, !visit->version);
        list_append(&handshaker->ready[visit->version ? STEP_UNDER_WAY : STEP_HELLO], &visit->node);
        if (handshaker->on_work)
            chore_schedule(handshaker->agenda, handshaker->on_work);
    } else if (visit->input_overflowed) {
        metric_add(&too_many_bytes, 1);
        visit_fail(visit, OUTCOME_FAILED, "the client sent more than 128 KiB of handshake", NO_PAYLOAD);
    } else if (visit->input_ended) {
        visit_lose_client(visit);
    } else {
        list_append(&handshaker->awaiting_client, &visit->node);
    }
}

void visit_receive(struct visit *visit, struct bytes records, bool last) {
    if (last && !visit->version) { /* every handshake needs a reply to our answer, so spare the work */
        visit_lose_client(visit);
        return;
    }
    /* What passes the limit may be application data behind a Finished, which the GAgent has kept. So it is
     * dropped, and fails the handshake only if libssl asks for it. */
    struct bytes kept = bytes_first(records, HANDSHAKE_INPUT_MAX - visit->received);
    bool placed = visit->lent || buffer_len(&visit->arrived) > 0;
    if (!buffer_append(&visit->arrived, kept)) {
        visit_turn_away(visit, "out of memory");
        return;
    }
    visit->received += (uint32_t)kept.len;
    visit->input_overflowed = visit->input_overflowed || kept.len < records.len;
    visit->input_ended = visit->input_ended || last;
    if (!placed) {
        list_remove(&visit->node);
        visit_place(visit);
    }
}

static size_t share_of(const struct handshaker *handshaker, size_t limit) {
    size_t workers = MAX(handshaker->workers, 1);
    return (limit + workers - 1) / workers;
}

/* NULL if there is room for one more, or else why not. */
static const char *make_room(struct handshaker *handshaker) {
    size_t queue_max = handshaker->config->cluster.max_handshake_queue;
    if (handshaker->hellos >= share_of(handshaker, queue_max)) {
        metric_add(&queue_full, 1);
        return "the queue is full; add an HAgent, or raise max_handshake_queue";
    }
    if (handshaker->open < share_of(handshaker, MAX(HANDSHAKES_OPEN_MAX, OPEN_PER_QUEUED * queue_max)))
        return NULL;
    metric_add(&too_many_open, 1);
    if (list_empty(&handshaker->awaiting_client))
        return "too many handshakes are open; add an HAgent";
    visit_fail(visit_of(handshaker->awaiting_client.next), OUTCOME_FAILED,
               "too many handshakes are open, and this client had been silent longest", NO_PAYLOAD);
    return NULL;
}

static struct visit *visit_new(struct gagent_peer *gagent, const struct msg_handshake_begin *begin,
                               const struct config_listener *listener) {
    struct handshaker *handshaker = gagent->handshaker;
    struct visit *visit = malloc(sizeof *visit);
    if (!visit)
        return NULL;
    *visit = (struct visit){ .gagent = gagent,
                             .by_stream.key = begin->stream,
                             .deadline.fire = on_deadline,
                             .client = begin->client,
                             .began_at_us = handshaker_now_us(handshaker),
                             .timeout_ms = listener->handshake_timeout,
                             .http = listener->mode == MODE_HTTP };
    if (!bytes_to_text(bytes_of_text(listener->name), visit->handshake.listener, CONFIG_NAME_SIZE) ||
        !idmap_insert(&gagent->visits, &visit->by_stream)) {
        free(visit);
        return NULL;
    }
    visit->handshake.sites = sites_ref(handshaker->sites);
    timer_set(handshaker->agenda, &visit->deadline, (uint64_t)visit->timeout_ms + HANDSHAKE_GRACE_MS);
    handshaker->open++;
    return visit;
}

void visit_begin(struct gagent_peer *gagent, const struct msg_handshake_begin *begin, struct bytes records) {
    struct handshaker *handshaker = gagent->handshaker;
    const struct config_listener *listener = routing_listener(handshaker->config, begin->listener);
    const char *obstacle = !listener ? "the listener is unknown here; give all agents the same config"
                           : !pusher_has_dagent(&handshaker->pusher) ? "no DAgent is linked to this HAgent"
                                                                     : make_room(handshaker);
    tally_begin();
    struct visit *visit = obstacle ? NULL : visit_new(gagent, begin, listener);
    if (visit) {
        visit_receive(visit, records, false);
        return;
    }
    tally_end(OUTCOME_REFUSED, 0);
    report(begin->stream, &begin->client, OUTCOME_REFUSED, obstacle ? obstacle : "out of memory");
    msg_handshake_failed_send(gagent->channel, &(struct msg_handshake_failed){ begin->stream, true },
                              NO_PAYLOAD);
}

/* Hellos are served in order, and shed once half their time is gone. But while clients give up in the queue,
 * those at its front are about to do the same, and work on them is wasted: then the newest goes first. */
static struct visit *next_hello(struct handshaker *handshaker) {
    struct list *queue = &handshaker->ready[STEP_HELLO];
    LIST_EACH (node, queue) {
        struct visit *oldest = visit_of(node);
        uint64_t now_us = handshaker_now_us(handshaker), waited_us = now_us - oldest->ready_at_us;
        if (waited_us <= (uint64_t)oldest->timeout_ms * 1000 / 2)
            return waited_us >= LONG_WAIT_US && now_us < handshaker->impatient_until_us
                       ? visit_of(queue->prev)
                       : oldest;
        metric_add(&waited_too_long, 1);
        visit_turn_away(oldest, "its hello waited for half of handshake_timeout; add an HAgent");
    }
    return NULL;
}

struct handshake *handshaker_lend(struct handshaker *handshaker, enum step_kind kind) {
    if (list_empty(&handshaker->ready[kind]))
        return NULL;
    struct visit *visit =
        kind == STEP_HELLO ? next_hello(handshaker) : visit_of(handshaker->ready[kind].next);
    if (!visit)
        return NULL;
    list_remove(&visit->node);
    visit->lent = true;
    struct handshake *handshake = &visit->handshake;
    handshake->input = visit->arrived; /* libssl asks for more only once it has read all */
    visit->arrived = (struct buffer){ 0 };
    handshake->stepped_at_us = handshaker_now_us(handshaker);
    if (handshaker->ticket_keys && handshaker->ticket_keys != handshake->ticket_keys) {
        ticket_keys_unref(handshake->ticket_keys);
        handshake->ticket_keys = ticket_keys_ref(handshaker->ticket_keys);
    }
    /* Memory is taken on the thread that will give it back. If there is none, the step finds that out. */
    UNUSED bool reserved = buffer_reserve(&handshake->output, USUAL_FLIGHT_LEN) &&
                           (kind == STEP_HELLO || buffer_reserve(&handshake->facts, USUAL_FACTS_LEN));
    return handshake;
}

static bool describe_session(const struct visit *visit, struct msg_session *session) {
    const struct handshake *handshake = &visit->handshake;
    const struct tls_secrets *secrets = &handshake->export.secrets;
    if (!msg_session_decode(buffer_bytes(&handshake->facts), session))
        return false;
    session->id = handshake->id;
    session->owner = visit->gagent->channel->peer.lineage;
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

static void visit_hand_over(struct visit *visit) {
    struct handshaker *handshaker = visit->gagent->handshaker;
    const struct handshake *handshake = &visit->handshake;
    struct msg_session session;
    struct holders holders;
    if (!describe_session(visit, &session) ||
        !pusher_push(&handshaker->pusher, &handshaker->config->cluster, &visit->client, &session, &holders)) {
        visit_turn_away(visit, "no DAgent could be sent the session");
        return;
    }
    struct msg_handshake_done done = { .stream = visit->by_stream.key,
                                       .id = handshake->id,
                                       .consumed = handshake->consumed,
                                       .cursor = handshake->export.cursor,
                                       .holders = session.holders,
                                       .movable =
                                           visit->http && !bytes_equal(session.alpn, BYTES_LITERAL("h2")) };
    msg_handshake_done_send(visit->gagent->channel, &done, buffer_bytes(&handshake->output));
    log_debug(LOG_CONN "handshake with %s done", done.stream, ip_port_format(&visit->client).text);
    tally_completion(session.resumed, handshaker_now_us(handshaker) - visit->began_at_us);
    visit_end(visit, OUTCOME_OK, NULL);
}

static void visit_answer(struct visit *visit) {
    struct handshake *handshake = &visit->handshake;
    visit->version = handshake->version;
    if (buffer_len(&handshake->output) > 0) {
        struct msg_handshake_down down = { visit->by_stream.key, visit->version == TLS_VERSION_13 };
        msg_handshake_down_send(visit->gagent->channel, &down, buffer_bytes(&handshake->output));
    }
    buffer_free(&handshake->input);
    buffer_free(&handshake->output);
    visit_place(visit);
}

void handshaker_take_back(struct handshaker *handshaker, struct handshake *handshake) {
    struct visit *visit = CONTAINER_OF(handshake, struct visit, handshake);
    visit->lent = false;
    if (!visit->gagent) {
        visit_free(visit);
        return;
    }
    if (visit->in_hello_queue)
        tally_queue_delay(handshake->stepped_at_us - visit->ready_at_us);
    set_in_hello_queue(handshaker, visit, false);
    switch (handshake->state) {
    case HANDSHAKE_WANTS_INPUT:
        visit_answer(visit);
        break;
    case HANDSHAKE_COMPLETE:
        visit_hand_over(visit);
        break;
    case HANDSHAKE_REJECTED:
        visit_fail(visit, OUTCOME_FAILED, handshake->reason, buffer_bytes(&handshake->output));
        break;
    case HANDSHAKE_BROKEN:
        visit_turn_away(visit, handshake->reason);
        break;
    }
}
