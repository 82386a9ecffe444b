/* The front end for HTTP/1.0 and 1.1 clients: one exchange at a time, while pipelined requests wait. */
#include <stdlib.h>

#include "dagent/http1/body_reader.h"
#include "dagent/http1/serializer.h"
#include "dagent/http1/unparsed.h"
#include "dagent/protocols.h"
#include "dagent/proxy/exchange.h"
#include "dagent/tcp/relay.h"

enum {
    WAITING_INPUT_MAX = 16 * 1024, /* with more pipelined input than this, the client gets no credit */
    READ_MIN = 16 * 1024,          /* rather overdraw the conduit than read crumbs from the backend */
};

enum reading { READING_HEAD, READING_BODY, READING_DONE, READING_FAILED };

struct client { /* all that an idle connection costs */
    struct conduit *conduit;
    struct turn *turn; /* NULL between requests */
    struct buffer unparsed;
    struct chore advance;
    uint64_t fresh_len; /* of all input that was not replayed; replayed input comes before it */
    enum input_end input_end;
    bool input_ended, paused, closed;
};

struct turn { /* one request's turn on the connection */
    struct exchange exchange;
    struct client *client;
    struct timer timer; /* for the head; and once the client is gone, for the requests that it left waiting */
    struct head_search search;
    struct body_reader reader;
    enum reading reading;
    bool replayed, keep_alive, chunked;
};

static struct turn *turn_of(struct exchange *exchange) {
    return CONTAINER_OF(exchange, struct turn, exchange);
}

static struct agenda *client_agenda(const struct client *client) {
    return conduit_surroundings(client->conduit)->agenda;
}

static bool client_is_gone(const struct client *client) {
    return client->input_ended && client->input_end == INPUT_CUT;
}

static size_t client_room(struct client *client) {
    size_t room = client_is_gone(client) ? READ_MIN : conduit_room(client->conduit);
    return room > 0 ? MAX(room, READ_MIN) : 0;
}

static void client_pause(struct client *client, bool paused) {
    if (client->paused != paused)
        conduit_pause(client->conduit, paused);
    client->paused = paused;
}

static void client_end_turn(struct client *client, enum outcome otherwise) {
    struct turn *turn = client->turn;
    if (!turn)
        return;
    client->turn = NULL;
    timer_cancel(&turn->timer);
    exchange_end(&turn->exchange, otherwise);
    free(turn);
}

static void client_free(struct client *client) {
    client_end_turn(client, OUTCOME_CLIENT_LEFT);
    chore_cancel(&client->advance);
    buffer_free(&client->unparsed);
    free(client);
}

static void client_close(struct client *client, bool clean) {
    if (!client->closed)
        conduit_finish(client->conduit, clean);
    client->closed = true;
}

static void client_write(struct client *client, struct composition *out, enum conduit_then then) {
    if (out->failed)
        client_close(client, false);
    else if (!client->closed)
        conduit_write(client->conduit, out->parts, out->count, then);
    client->closed = client->closed || then == CONDUIT_CLOSE;
    composition_free(out);
}

static struct bytes skip_empty_lines(struct bytes in) { /* RFC 9112, 2.2 */
    size_t len = 0;
    while (len < in.len && (in.at[len] == '\r' || in.at[len] == '\n'))
        len++;
    return bytes_after(in, len);
}

/* What follows a complete response. */
static enum conduit_then turn_sequel(struct turn *turn) {
    struct client *client = turn->client;
    if (!turn->keep_alive || turn->reading == READING_FAILED)
        return CONDUIT_CLOSE;
    if (turn->reading == READING_BODY || skip_empty_lines(buffer_bytes(&client->unparsed)).len > 0)
        return CONDUIT_MORE;
    return client->input_ended ? CONDUIT_CLOSE : CONDUIT_REST;
}

static void turn_compose_head(struct turn *turn, struct composition *out, const struct response *head) {
    const struct exchange *exchange = &turn->exchange;
    turn->chunked = head->framing == FRAMING_STREAM && exchange->version == HTTP_11;
    bool ends_by_close =
        head->framing == FRAMING_CLOSE || (head->framing == FRAMING_STREAM && !turn->chunked);
    if (ends_by_close || outcomes[exchange->outcome].closes ||
        (turn->reading != READING_DONE && exchange->request_unwanted))
        turn->keep_alive = false;
    enum persistence kept = exchange->version == HTTP_10 ? PERSIST_KEEP_ALIVE : PERSIST_UNSAID;
    compose_response(out, head, turn->chunked, turn->keep_alive ? kept : PERSIST_CLOSE);
}

static void on_response(struct exchange *exchange, const struct response *head, const struct body *body) {
    struct turn *turn = turn_of(exchange);
    struct client *client = turn->client;
    struct composition out;
    composition_init(&out);
    if (head)
        turn_compose_head(turn, &out, head);
    compose_body(&out, body, turn->chunked);
    if (!body->last) {
        client_write(client, &out, CONDUIT_MORE);
        return;
    }
    bool upload_goes_on = turn->reading == READING_BODY && !exchange->request_unwanted;
    if (turn->reading == READING_BODY && !upload_goes_on)
        turn->keep_alive = false;
    enum conduit_then then = upload_goes_on ? CONDUIT_MORE : turn_sequel(turn);
    if (upload_goes_on && !turn->keep_alive)
        then = CONDUIT_SHUT;
    if (then == CONDUIT_REST) {
        buffer_free(&client->unparsed);
        client_pause(client, false);
    }
    client_write(client, &out, then);
    if (!upload_goes_on)
        client_end_turn(client, OUTCOME_OK);
    if (then == CONDUIT_MORE)
        chore_schedule(client_agenda(client), &client->advance);
}

static void on_interim(struct exchange *exchange, const struct response *head) {
    if (exchange->version == HTTP_10) /* RFC 9110, 15.2 */
        return;
    struct composition out;
    composition_init(&out);
    compose_response(&out, head, false, PERSIST_UNSAID);
    client_write(turn_of(exchange)->client, &out, CONDUIT_MORE);
}

static void on_switch(struct exchange *exchange, const struct response *head, struct bytes rest,
                      struct upstream *upstream) {
    struct client *client = turn_of(exchange)->client;
    struct body first;
    body_clear(&first, false);
    body_add(&first, rest);
    struct composition out;
    composition_init(&out);
    compose_response(&out, head, false, PERSIST_UNSAID);
    compose_body(&out, &first, false);
    client_write(client, &out, CONDUIT_MORE);
    struct bytes early = buffer_bytes(&client->unparsed);
    if (early.len > 0)
        upstream_write(upstream, &early, 1);
    const enum input_end *input_end = client->input_ended ? &client->input_end : NULL;
    if (!client->closed && relay_take_over(client->conduit, upstream, exchange->backend, input_end)) {
        client_free(client);
        return;
    }
    upstream_abort(upstream);
    client_close(client, false);
}

static size_t on_exchange_room(struct exchange *exchange) {
    return client_room(turn_of(exchange)->client);
}

static void on_drained(struct exchange *exchange) {
    struct client *client = turn_of(exchange)->client;
    chore_schedule(client_agenda(client), &client->advance);
}

static void on_cut(struct exchange *exchange) {
    client_close(turn_of(exchange)->client, false);
}

static const struct front http1_front = { .room = on_exchange_room,
                                          .on_interim = on_interim,
                                          .on_response = on_response,
                                          .on_switch = on_switch,
                                          .on_drained = on_drained,
                                          .on_cut = on_cut };

static void turn_fail(struct turn *turn, enum outcome outcome) {
    turn->reading = READING_FAILED;
    timer_cancel(&turn->timer);
    exchange_fail(&turn->exchange, outcome);
    if (turn->exchange.response_done)
        client_close(turn->client, true);
}

static void on_turn_timeout(struct timer *timer) {
    struct turn *turn = CONTAINER_OF(timer, struct turn, timer);
    if (turn->reading == READING_HEAD)
        turn_fail(turn, OUTCOME_HEADER_TIMEOUT);
    else
        client_close(turn->client, false);
}

static void turn_start_timer(struct turn *turn) {
    if (!timer_armed(&turn->timer))
        timer_set(client_agenda(turn->client), &turn->timer,
                  listener_limits(turn->exchange.listener)->header_timeout);
}

static bool client_begin_turn(struct client *client, bool replayed) {
    struct turn *turn = client->turn = malloc(sizeof *turn);
    if (!turn) {
        client_close(client, false);
        return false;
    }
    exchange_init(&turn->exchange, client->conduit, &http1_front);
    turn->client = client;
    turn->timer = (struct timer){ .fire = on_turn_timeout };
    turn->search.limit = (uint32_t)listener_limits(turn->exchange.listener)->max_header_size;
    turn->search.scanned = 0;
    turn->reading = READING_HEAD;
    turn->replayed = replayed;
    turn->keep_alive = turn->chunked = false;
    return true;
}

/* Each of the readers says whether there may be more to read in `in`. */
static bool turn_read_head(struct turn *turn, struct bytes *in) {
    struct fields fields, trailers;
    struct request request = { .fields = &fields };
    enum parse_result result = request_parse(in, &turn->search, &request);
    if (result == PARSE_NEED_MORE) {
        turn_start_timer(turn);
        return false;
    }
    timer_cancel(&turn->timer);
    struct body body;
    if (result == PARSE_OK) {
        turn->reader = body_reader_of(request.framing, request.length, turn->search.limit);
        result = body_read(&turn->reader, in, &trailers, &body);
    }
    if (result > PARSE_NEED_MORE || (turn->replayed && !method_is_safe(request.method))) {
        turn->reading = READING_FAILED;
        exchange_refuse(&turn->exchange, &request,
                        result > PARSE_NEED_MORE ? outcome_of_refusal(result) : OUTCOME_NOT_REPEATED);
        return true;
    }
    turn->keep_alive = request.keep_alive;
    turn->reading = body.last ? READING_DONE : READING_BODY;
    exchange_start(&turn->exchange, &request, &body);
    return result == PARSE_OK;
}

static bool turn_read_body(struct turn *turn, struct bytes *in) {
    struct fields trailers;
    struct body body;
    enum parse_result result = body_read(&turn->reader, in, &trailers, &body);
    if (result > PARSE_NEED_MORE) {
        turn_fail(turn, outcome_of_refusal(result));
        return true;
    }
    exchange_send(&turn->exchange, &body);
    if (body.last)
        turn->reading = READING_DONE;
    if (body.last && turn->exchange.response_done) {
        struct client *client = turn->client;
        if (!turn->keep_alive)
            client_close(client, true);
        client_end_turn(client, OUTCOME_OK);
    }
    return result == PARSE_OK;
}

static bool client_read(struct client *client, struct bytes *in) {
    if (!client->turn) {
        *in = skip_empty_lines(*in);
        /* A client that does not read its responses gets no more of them, not even error pages. */
        return in->len > 0 && client_room(client) > 0 &&
               client_begin_turn(client, in->len > client->fresh_len);
    }
    switch (client->turn->reading) {
    case READING_HEAD:
        return turn_read_head(client->turn, in);
    case READING_BODY:
        return turn_read_body(client->turn, in);
    case READING_FAILED:
        *in = (struct bytes){ 0 };
        return false;
    default:
        return false;
    }
}

static void turn_face_input_end(struct turn *turn) {
    struct client *client = turn->client;
    if (turn->reading == READING_HEAD || turn->reading == READING_BODY)
        turn_fail(turn, OUTCOME_REQUEST_CUT);
    if (!client_is_gone(client))
        return;
    if (turn->reading == READING_DONE && buffer_len(&client->unparsed) > 0) {
        turn_start_timer(turn);
        exchange_resume(&turn->exchange);
    } else {
        client_close(client, false);
    }
}

/* Decides what to wait for, once all that can be read has been. */
static void client_settle(struct client *client) {
    struct turn *turn = client->turn;
    size_t waiting = buffer_len(&client->unparsed);
    if (turn && turn->reading == READING_BODY)
        client_pause(client, exchange_congested(&turn->exchange));
    else
        client_pause(client, waiting > WAITING_INPUT_MAX && !(turn && turn->reading == READING_HEAD));
    if (!turn && waiting == 0) {
        if (client->input_ended)
            client_close(client, !client_is_gone(client));
        else
            conduit_write(client->conduit, NULL, 0, CONDUIT_REST);
    } else if (turn && turn->reading == READING_BODY && turn->exchange.response_done &&
               turn->exchange.request_unwanted) {
        client_close(client, true);
    } else if (turn && client->input_ended) {
        turn_face_input_end(turn);
    }
}

static void client_advance(struct client *client, struct bytes in) {
    if (client->closed)
        return;
    bool has_memory = unparsed_join(&client->unparsed, &in);
    while (has_memory && !client->closed && client_read(client, &in))
        ;
    if (!has_memory || !unparsed_keep(&client->unparsed, in))
        client_close(client, false);
    if (!client->closed)
        client_settle(client);
}

static void on_advance(struct chore *chore) {
    struct client *client = CONTAINER_OF(chore, struct client, advance);
    if (client->turn || buffer_len(&client->unparsed) > 0)
        client_advance(client, (struct bytes){ 0 });
}

static void on_data(void *state, struct bytes plaintext, bool replayed) {
    struct client *client = state;
    client->fresh_len = replayed ? 0 : client->fresh_len + plaintext.len;
    client_advance(client, plaintext);
}

static void on_input_end(void *state, enum input_end end) {
    struct client *client = state;
    client->input_ended = true;
    client->input_end = end;
    client_advance(client, (struct bytes){ 0 });
}

static void on_room(void *state) {
    struct client *client = state;
    if (client->turn)
        exchange_resume(&client->turn->exchange);
    else
        chore_schedule(client_agenda(client), &client->advance);
}

static void on_close(void *state) {
    client_free(state);
}

static struct client *client_new(struct conduit *conduit) {
    static const struct protocol http1 = {
        .on_data = on_data, .on_input_end = on_input_end, .on_room = on_room, .on_close = on_close
    };
    struct client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = (struct client){ .conduit = conduit, .advance.run = on_advance };
    conduit_serve(conduit, &http1, client);
    return client;
}

bool http1_serve(struct conduit *conduit) {
    return client_new(conduit) != NULL;
}

void http1_answer_lost_request(struct conduit *conduit) {
    struct client *client = client_new(conduit);
    if (!client)
        conduit_finish(conduit, false);
    else if (client_begin_turn(client, true))
        exchange_fail_now(&client->turn->exchange, OUTCOME_NOT_REPEATED);
}
