#include "tests/unit/dagent/backend_rig.h"

#include <netinet/tcp.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/metrics.h"
#include "common/net/socket.h"
#include "dagent/backend/upstream.h"

#define BULK (12 * MIB) /* more than the kernel's buffers take */

static struct owner {
    size_t room;
    char data[64];
    unsigned connects, drains;
    bool ended;
    enum upstream_end end;
} owner;

static void on_connected(void *state UNUSED) {
    owner.connects++;
}

static size_t room(void *state UNUSED) {
    return owner.room;
}

static void on_data(void *state UNUSED, struct bytes data) {
    assert_in_range(data.len, 1, owner.room);
    bytes_copy(owner.data + strlen(owner.data), data);
    owner.room -= data.len;
}

static void on_drained(void *state UNUSED) {
    owner.drains++;
}

static void on_end(void *state UNUSED, enum upstream_end end) {
    assert_false(owner.ended);
    owner.ended = true;
    owner.end = end;
}

static const struct upstream_handler handler = {
    .on_connected = on_connected, .room = room, .on_data = on_data, .on_drained = on_drained, .on_end = on_end
};

static struct upstream *open_app(enum upstream_reuse reuse) {
    owner = (struct owner){ .room = sizeof owner.data - 1 };
    struct upstream_options request = { .backend = rig.config->backends, .reuse = reuse };
    return upstream_open(rig.backend_worker, &request, &handler, NULL);
}

static void write_text(struct upstream *upstream, const char *text) {
    struct bytes parts[] = { bytes_of(text, 1), { 0 }, bytes_of_text(text + 1) };
    upstream_write(upstream, parts, ARRAY_LEN(parts));
}

static void write_bulk(struct upstream *upstream) {
    static uint8_t block[64 * KIB];
    for (size_t sent = 0; sent < BULK; sent += sizeof block)
        upstream_write(upstream, &(struct bytes){ block, sizeof block }, 1);
}

static struct upstream *connect_one(const char *keys, int *server) {
    rig_configure(1, "", keys);
    rig_listen(0);
    struct upstream *upstream = open_app(REUSE_ANY);
    *server = rig_accept(0);
    RIG_RUN_UNTIL(owner.connects == 1);
    return upstream;
}

static void expect_end(struct upstream *upstream, enum upstream_end end) {
    RIG_RUN_UNTIL(owner.ended);
    assert_int_equal(owner.end, end);
    upstream_abort(upstream);
}

static int64_t pooled(void) {
    return metrics_total("cssl_backend_idle_connections");
}

static void retries_on_another_server_with_what_was_written(void **state UNUSED) {
    rig_configure(2, "", "");
    rig_listen(1);
    struct upstream *upstream = open_app(REUSE_ANY);
    write_text(upstream, "held");
    upstream_shut(upstream);
    assert_int_equal(upstream_backlog(upstream), 4);
    int server = rig_accept(1);
    RIG_RUN_UNTIL(owner.drains == 1);
    assert_string_equal(upstream_server(upstream), address_format(&rig.addresses[1]).text);
    rig_send(server, "reply");
    assert_int_equal(rig_read_to_end(server, true), 4);
    expect_end(upstream, UPSTREAM_CLOSED);
    assert_string_equal(owner.data, "reply");
}

static void tells_its_three_failures_apart(void **state UNUSED) {
    rig_configure(2, "", "");
    expect_end(open_app(REUSE_ANY), UPSTREAM_CONNECT_FAILED);

    rig_configure(1, "", "connect_timeout = 1s\ntls = yes"); /* a handshake that nobody answers */
    rig_listen(0);
    struct upstream *upstream = open_app(REUSE_ANY);
    rig_turn();
    rig_pass_time(950);
    assert_false(owner.ended);
    rig_pass_time(200);
    expect_end(upstream, UPSTREAM_CONNECT_TIMEOUT);

    struct config_backend removed = { .name = "gone" };
    owner.ended = false;
    expect_end(
        upstream_open(rig.backend_worker, &(struct upstream_options){ .backend = &removed }, &handler, NULL),
        UPSTREAM_NO_SERVER);
}

static void a_kept_alive_request_allocates_nothing(void **state UNUSED) {
    int server;
    upstream_release(connect_one("", &server));
    allocation_fail_after(0);
    struct upstream *upstream = open_app(REUSE_RECENT);
    assert_true(upstream_reused(upstream));
    write_text(upstream, "ask");
    rig_expect(server, "ask");
    rig_send(server, "answer");
    RIG_RUN_UNTIL(strcmp(owner.data, "answer") == 0);
    upstream_release(upstream);
    assert_false(allocation_fail_stop());
    close(server);
    RIG_RUN_UNTIL(pooled() == 0);
}

static void an_unsafe_request_gets_no_stale_connection(void **state UNUSED) {
    int server;
    upstream_release(connect_one("", &server));
    rig_pass_time(600);
    struct upstream *upstream = open_app(REUSE_ANY);
    assert_true(upstream_reused(upstream));
    upstream_release(upstream);
    rig_pass_time(600);
    upstream = open_app(REUSE_RECENT);
    assert_false(upstream_reused(upstream));
    rig_read_to_end(server, true);
    upstream_abort(upstream);
}

static void the_pool_is_bounded_in_size_and_time(void **state UNUSED) {
    int first;
    struct upstream *kept = connect_one("max_idle = 1\npool_timeout = 2s", &first),
                    *extra = open_app(REUSE_ANY);
    int second = rig_accept(0);
    RIG_RUN_UNTIL(owner.connects == 1);
    upstream_release(kept);
    upstream_release(extra);
    rig_read_to_end(second, true);
    assert_int_equal(pooled(), 1);
    rig_pass_time(2100);
    rig_read_to_end(first, true);
}

static void a_reload_keeps_only_connections_that_are_still_good(void **state UNUSED) {
    int server;
    upstream_release(connect_one("", &server));
    const struct config *older = config_ref(rig.config);
    rig_configure(2, "", "balance = least_connections");
    struct upstream_options request = { .backend = older->backends, .reuse = REUSE_ANY };
    struct upstream *upstream = upstream_open(rig.backend_worker, &request, &handler, NULL);
    config_unref(older);
    assert_true(upstream_reused(upstream) && upstream_wanted(upstream));
    rig_configure(2, "", "protocol = h2");
    assert_false(upstream_wanted(upstream));
    upstream_release(upstream);
    rig_read_to_end(server, true);
}

static void reads_no_more_than_its_owner_has_room_for(void **state UNUSED) {
    int server;
    struct upstream *upstream = connect_one("", &server);
    owner.room = 2;
    rig_send(server, "abcdef");
    close(server);
    RIG_RUN_UNTIL(owner.room == 0);
    rig_turn();
    owner.room = 10;
    rig_turn();
    assert_string_equal(owner.data, "ab");
    upstream_pause(upstream, false);
    expect_end(upstream, UPSTREAM_CLOSED);
    assert_string_equal(owner.data, "abcdef");
}

static void a_failed_write_hides_neither_the_response_nor_the_reset(void **state UNUSED) {
    int server;
    struct upstream *upstream = connect_one("", &server);
    upstream_pause(upstream, true);
    write_bulk(upstream);
    rig_send(server, "too large");
    RIG_RUN_UNTIL(socket_unsent(server) == 0);
    socket_reset(server);
    RIG_RUN_UNTIL(owner.drains == 1);
    assert_true(upstream_write_failed(upstream));
    upstream_pause(upstream, false);
    expect_end(upstream, UPSTREAM_RESET);
    assert_string_equal(owner.data, "too large");
}

static void closing_delivers_everything_first(void **state UNUSED) {
    rig_configure(1, "", "");
    rig_listen(0);
    for (int clean = 0; clean <= 1; clean++) {
        struct upstream *upstream = open_app(REUSE_NEVER);
        write_bulk(upstream);
        upstream_close(upstream, clean);
        assert_int_equal(backends_delivering(rig.backends), 1);
        int server = rig_accept(0);
        rig_send(server, "unread, this would turn a close into a reset");
        assert_int_equal(rig_read_to_end(server, clean), BULK);
        RIG_RUN_UNTIL(backends_delivering(rig.backends) == 0);
        assert_int_equal(owner.connects + owner.drains + owner.ended, 0);
    }
}

static void closing_gives_up_on_a_server_that_does_not_read(void **state UNUSED) {
    int server;
    struct upstream *upstream = connect_one("", &server);
    write_bulk(upstream);
    upstream_close(upstream, true);
    rig_pass_time(29000);
    assert_int_equal(backends_delivering(rig.backends), 1);
    rig_pass_time(280000);
    assert_int_equal(backends_delivering(rig.backends), 0);
    assert_in_range(rig_read_to_end(server, false), 1, BULK - 1);
}

static void idle_connections_make_way_when_descriptors_run_out(void **state UNUSED) {
    int server;
    upstream_release(connect_one("", &server));
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    int lowest_free = dup(0);
    close(lowest_free);
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){ (rlim_t)lowest_free + DESCRIPTORS_FOR_OPERATORS, before.rlim_max });
    struct upstream *lucky = open_app(REUSE_NEVER);
    RIG_RUN_UNTIL(owner.connects == 1);
    struct upstream *unlucky = open_app(REUSE_NEVER);
    rig_turn();
    setrlimit(RLIMIT_NOFILE, &before);
    expect_end(unlucky, UPSTREAM_CONNECT_FAILED);
    upstream_abort(lucky);
    rig_read_to_end(server, true);
}

static void give_up(void *upstream, enum upstream_end end UNUSED) {
    upstream_abort(upstream);
}

static struct upstream *share_one(bool takes_more) {
    static const struct upstream_handler sharing = { .on_end = give_up };
    struct upstream *upstream = upstream_open_shared(
        rig.backend_worker, &(struct upstream_options){ .backend = rig.config->backends });
    if (!upstream_owner(upstream))
        upstream_set_owner(upstream, &sharing, upstream);
    upstream_share(upstream, 1, takes_more);
    return upstream;
}

static void shared_connections_are_balanced_by_request(void **state UNUSED) {
    rig_configure(2, "", "protocol = h2");
    struct upstream *first = share_one(true), *second = share_one(true);
    assert_ptr_not_equal(first, second);
    assert_ptr_equal(share_one(false), first);
    assert_ptr_equal(share_one(true), second);
    struct upstream *third = share_one(true);
    assert_true(third != first && third != second);
}

static bool fits_nothing(void *upstream UNUSED, const void *context UNUSED) {
    return false;
}

static void a_request_may_refuse_a_shared_connection(void **state UNUSED) {
    rig_configure(1, "", "protocol = h2");
    struct upstream *first = share_one(true);
    struct upstream_options options = { .backend = rig.config->backends, .fits = fits_nothing };
    struct upstream *own = upstream_open_shared(rig.backend_worker, &options);
    assert_ptr_not_equal(own, first);
    upstream_abort(own);
}

static void a_freed_place_goes_to_the_longest_waiting(void **state UNUSED) {
    int server;
    struct upstream *first = connect_one("max_connections = 1\nmax_queue = 2\nqueue_timeout = 1s", &server);
    struct upstream *second = open_app(REUSE_ANY), *third = open_app(REUSE_ANY);
    expect_end(open_app(REUSE_ANY), UPSTREAM_BUSY);
    owner.ended = false;
    write_text(third, "third");
    write_text(second, "second");
    upstream_release(first);
    rig_expect(server, "second"); /* on the same connection */
    rig_pass_time(900);
    assert_false(owner.ended);
    rig_pass_time(500);
    expect_end(third, UPSTREAM_BUSY);
    upstream_release(second);
    struct upstream *relay = open_app(REUSE_NEVER);
    rig_read_to_end(server, true); /* the idle one makes way */
    upstream_abort(relay);
}

static void a_place_that_its_waiter_never_takes_is_passed_on(void **state UNUSED) {
    int server;
    struct upstream *first = connect_one("max_connections = 1", &server);
    struct upstream *leaves = open_app(REUSE_ANY), *stays = open_app(REUSE_ANY);
    rig_turn();
    upstream_release(first);
    upstream_abort(leaves);
    write_text(stays, "served");
    rig_expect(server, "served");
    upstream_abort(stays);
    close(server);
}

static void a_reload_that_lifts_the_limit_empties_the_queue(void **state UNUSED) {
    int server;
    struct upstream *first = connect_one("max_connections = 1", &server), *second = open_app(REUSE_ANY);
    rig_turn();
    rig_configure(1, "", "");
    rig_pass_time(400);
    close(rig_accept(0));
    upstream_abort(first);
    upstream_abort(second);
    close(server);
}

static void tcp_keepalive_reaches_the_socket(void **state UNUSED) {
    int server, fd, on = 0, seconds = 0;
    assert_true(
        upstream_export(connect_one("tcp_keepalive = 90s", &server), &fd, &(struct buffer){ 0 }, NULL));
    getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, &(socklen_t){ sizeof on });
    getsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, &(socklen_t){ sizeof seconds });
    assert_true(on && seconds == 90);
    close(fd);
    close(server);
}

static void survives_each_failed_allocation(void **state UNUSED) {
    rig_configure(2, "", "check = http");
    rig_listen(1);
    bool struck = true;
    for (unsigned successes = 0; struck; successes++) {
        allocation_fail_after(successes);
        struct backends *backends = backends_new(rig.loop, rig.config, &(struct error){ 0 });
        struct health_checks *checks = backends ? health_checks_new(rig.loop, backends) : NULL;
        struct backend_worker *backend_worker = backends ? backend_worker_new(backends, rig.loop) : NULL;
        struct upstream_options request = { .backend = rig.config->backends, .preface = BYTES_LITERAL("hi") };
        owner = (struct owner){ .room = 1 };
        struct upstream *upstream =
            backend_worker ? upstream_open(backend_worker, &request, &handler, NULL) : NULL;
        if (upstream) {
            write_text(upstream, "request");
            RIG_RUN_UNTIL(owner.ended || owner.connects > 0);
            upstream_close(upstream, true);
        }
        backend_worker_free(backend_worker);
        health_checks_free(checks);
        backends_free(backends);
        struck = allocation_fail_stop();
    }
    assert_true(owner.connects == 1 && !owner.ended);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(retries_on_another_server_with_what_was_written),
        RIG_TEST(tells_its_three_failures_apart),
        RIG_TEST(a_kept_alive_request_allocates_nothing),
        RIG_TEST(an_unsafe_request_gets_no_stale_connection),
        RIG_TEST(the_pool_is_bounded_in_size_and_time),
        RIG_TEST(a_reload_keeps_only_connections_that_are_still_good),
        RIG_TEST(reads_no_more_than_its_owner_has_room_for),
        RIG_TEST(a_failed_write_hides_neither_the_response_nor_the_reset),
        RIG_TEST(closing_delivers_everything_first),
        RIG_TEST(closing_gives_up_on_a_server_that_does_not_read),
        RIG_TEST(idle_connections_make_way_when_descriptors_run_out),
        RIG_TEST(shared_connections_are_balanced_by_request),
        RIG_TEST(a_request_may_refuse_a_shared_connection),
        RIG_TEST(a_freed_place_goes_to_the_longest_waiting),
        RIG_TEST(a_place_that_its_waiter_never_takes_is_passed_on),
        RIG_TEST(a_reload_that_lifts_the_limit_empties_the_queue),
        RIG_TEST(tcp_keepalive_reaches_the_socket),
        RIG_TEST(survives_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
