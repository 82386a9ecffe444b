/* The relay between a make-believe client stream and a real socket, where the test controls time and order.
 */
#include "tests/unit/dagent/backend_rig.h"

#include <unistd.h>

#include "common/net/socket.h"
#include "dagent/session/protocols.h"
#include "dagent/tcp/relay.h"

static struct client_stream {
    struct worker_context worker_context;
    const struct protocol *protocol;
    void *state;
    size_t room;
    char written[64];
    enum write_end then;
    unsigned shuts;
    bool paused, touched;
} client;

void client_stream_serve(struct client_stream *stream, const struct protocol *protocol, void *state) {
    stream->protocol = protocol;
    stream->state = state;
}

struct worker_context *client_stream_context(const struct client_stream *stream UNUSED) {
    client.worker_context = (struct worker_context){ .scheduler = &rig.loop->scheduler,
                                                     .config = rig.config,
                                                     .backend_worker = rig.backend_worker };
    return &client.worker_context;
}

void client_stream_info(const struct client_stream *stream UNUSED, struct connection_info *info) {
    *info = (struct connection_info){ .session.listener = BYTES_LITERAL("web") };
}

void client_stream_touch(struct client_stream *stream) {
    stream->touched = true;
}

size_t client_stream_room(struct client_stream *stream) {
    return stream->room;
}

void client_stream_write(struct client_stream *stream, const struct bytes *parts, size_t part_count,
                         enum write_end then) {
    assert_true(stream->then < WRITE_CLOSE);
    for (size_t i = 0; i < part_count; i++)
        bytes_copy(stream->written + strlen(stream->written), parts[i]);
    stream->then = then;
    stream->shuts += then == WRITE_SHUT;
}

void client_stream_pause(struct client_stream *stream, bool paused) {
    stream->paused = paused;
}

static int start(const char *listener_keys) {
    rig_configure(1, listener_keys, "");
    rig_listen(0);
    client = (struct client_stream){ .room = 32 };
    assert_true(relay_serve(&client));
    client.protocol->on_data(client.state, BYTES_LITERAL("hello"), false);
    int server = rig_accept(0);
    rig_expect(server, "hello");
    return server;
}

static void end_input(enum input_end end) {
    client.protocol->on_input_end(client.state, end);
}

static void expect_finish(enum write_end then, const char *written) {
    RIG_RUN_UNTIL(client.then >= WRITE_CLOSE);
    assert_int_equal(client.then, then);
    assert_string_equal(client.written, written);
    client.protocol->on_close(client.state);
}

static size_t send_bulk(void) {
    static uint8_t block[16 * KIB];
    size_t sent = 0;
    for (; sent < 12 * MIB; sent += sizeof block) /* more than the kernel's buffers take */
        client.protocol->on_data(client.state, bytes_of(block, sizeof block), false);
    assert_true(client.paused);
    return sent;
}

static void a_cut_delivers_all_and_is_clean_only_after_close_notify(void **state UNUSED) {
    for (int closed_first = 0; closed_first <= 1; closed_first++) {
        int server = start("");
        size_t sent = send_bulk();
        if (closed_first)
            end_input(INPUT_CLOSED);
        end_input(INPUT_CUT);
        expect_finish(WRITE_CUT, "");
        assert_int_equal(rig_read_to_end(server, closed_first), sent);
    }
}

static void a_bare_fin_lasts_while_the_backend_speaks_or_cannot(void **state UNUSED) {
    int server = start("");
    end_input(INPUT_FIN);
    for (size_t i = 1; i <= 3; i++) {
        rig_pass_time(900);
        rig_send(server, "x");
        RIG_RUN_UNTIL(strlen(client.written) == i);
    }
    client.room = 0;
    rig_send(server, "y");
    RIG_RUN_UNTIL(socket_unsent(server) == 0);
    rig_turn();
    rig_pass_time(5000);
    client.room = 32;
    client.protocol->on_room(client.state);
    RIG_RUN_UNTIL(strlen(client.written) == 4);
    rig_pass_time(1100);
    expect_finish(WRITE_CUT, "xxxy");
    rig_read_to_end(server, false);
}

static void a_backend_that_has_closed_for_good_ends_the_relay(void **state UNUSED) {
    int server = start("");
    rig_send(server, "bye");
    close(server);
    RIG_RUN_UNTIL(client.then == WRITE_SHUT);
    RIG_RUN_UNTIL(
        (client.protocol->on_data(client.state, BYTES_LITERAL("more"), false), client.then != WRITE_SHUT));
    expect_finish(WRITE_CLOSE, "bye");
}

static void pass_to_successor(void) {
    struct relay_state handed = { 0 };
    assert_true(client.protocol->hand_over(client.state, &handed));
    client.protocol->on_close(client.state);
    client.paused = false;
    assert_true(relay_resume(&client, &handed));
}

static void a_successor_delivers_the_backlog_and_the_clients_end(void **state UNUSED) {
    int server = start("");
    size_t sent = send_bulk();
    end_input(INPUT_CLOSED);
    rig_send(server, "reply");
    pass_to_successor();
    assert_true(client.paused);
    assert_int_equal(rig_read_to_end(server, true), sent);
    expect_finish(WRITE_CLOSE, "reply");
}

static void a_successor_does_not_repeat_the_backends_end(void **state UNUSED) {
    int server = start("");
    shutdown(server, SHUT_WR);
    RIG_RUN_UNTIL(client.shuts == 1);
    pass_to_successor();
    rig_turn();
    client.protocol->on_data(client.state, BYTES_LITERAL("late"), false);
    end_input(INPUT_CLOSED);
    expect_finish(WRITE_CLOSE, "");
    assert_int_equal(client.shuts, 1);
    assert_int_equal(rig_read_to_end(server, true), 4);
}

static bool could_outlive_a_crash(void) {
    struct relay_state described = { 0 };
    return client.protocol->describe(client.state, &described);
}

static void is_described_only_while_it_holds_no_byte(void **state UNUSED) {
    int server = start("");
    assert_true(could_outlive_a_crash());
    send_bulk();
    assert_false(could_outlive_a_crash());
    static char room[256 * KIB];
    RIG_RUN_UNTIL((recv(server, room, sizeof room, MSG_DONTWAIT), could_outlive_a_crash()));
    client.touched = false;
    rig_send(server, "x");
    RIG_RUN_UNTIL(client.written[0] == 'x');
    assert_true(client.touched && could_outlive_a_crash());
    end_input(INPUT_CUT);
    assert_false(could_outlive_a_crash());
    expect_finish(WRITE_CUT, "x");
    close(server);
}

/* The kernel reports a reset once, so the next process would read a clean end. */
static void is_never_described_once_a_reset_has_been_taken(void **state UNUSED) {
    for (int by_write = 0; by_write <= 1; by_write++) {
        int server = start("");
        socket_reset(server);
        client.touched = false;
        if (by_write) {
            client.room = 0;
            RIG_RUN_UNTIL((client.protocol->on_data(client.state, BYTES_LITERAL("x"), false),
                           !could_outlive_a_crash()));
            client.room = 32;
            client.protocol->on_room(client.state);
        }
        RIG_RUN_UNTIL(client.then >= WRITE_CLOSE);
        assert_true(client.touched && !could_outlive_a_crash());
        expect_finish(WRITE_CUT, "");
    }
}

static void a_failed_allocation_ends_only_that_relay(void **state UNUSED) {
    rig_configure(1, "", "send_proxy = v2");
    rig_listen(0);
    bool struck = true;
    for (unsigned successes = 0; struck; successes++) {
        client = (struct client_stream){ .room = 32 };
        allocation_fail_after(successes);
        if (relay_serve(&client)) {
            client.protocol->on_data(client.state, BYTES_LITERAL("hello"), false);
            rig_turn();
            struct relay_state handed = { 0 };
            bool passed = client.protocol->hand_over(client.state, &handed);
            client.protocol->on_close(client.state);
            if (passed && relay_resume(&client, &handed))
                client.protocol->on_close(client.state);
        }
        struck = allocation_fail_stop();
    }
    assert_int_equal(client.then, WRITE_MORE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_cut_delivers_all_and_is_clean_only_after_close_notify),
        RIG_TEST(a_bare_fin_lasts_while_the_backend_speaks_or_cannot),
        RIG_TEST(a_backend_that_has_closed_for_good_ends_the_relay),
        RIG_TEST(a_successor_delivers_the_backlog_and_the_clients_end),
        RIG_TEST(a_successor_does_not_repeat_the_backends_end),
        RIG_TEST(is_described_only_while_it_holds_no_byte),
        RIG_TEST(is_never_described_once_a_reset_has_been_taken),
        RIG_TEST(a_failed_allocation_ends_only_that_relay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
