#include "tests/unit/dagent/backend_rig.h"

#include <unistd.h>

#include "common/net/socket.h"

struct backend_rig rig;

static void rig_wake(evutil_socket_t fd UNUSED, short what UNUSED, void *argument UNUSED) {
}

int rig_set_up(void **state UNUSED) {
    rig = (struct backend_rig){ .loop = loop_new() };
    log_threshold = LEVEL_ERROR;
    struct timeval often = { .tv_usec = 1000 }; /* it only wakes the loop */
    event_del(&rig.loop->tick);
    event_assign(&rig.loop->tick, rig.loop->base, -1, EV_PERSIST, rig_wake, NULL);
    event_add(&rig.loop->tick, &often);
    for (size_t i = 0; i < RIG_SERVERS; i++) {
        struct address any_port = { .v4 = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } },
                                    .len = sizeof any_port.v4 };
        rig.listeners[i] = socket_bind(&any_port, (struct bind_options){ 0 }, &(struct error){ 0 });
        if (!socket_local_address(rig.listeners[i], &rig.addresses[i]))
            return -1;
    }
    return 0;
}

int rig_tear_down(void **state UNUSED) {
    backend_worker_free(rig.backend_worker);
    health_checks_free(rig.health_checks);
    backends_free(rig.backends);
    config_unref(rig.config);
    loop_free(rig.loop);
    for (size_t i = 0; i < RIG_SERVERS; i++)
        close(rig.listeners[i]);
    return 0;
}

void rig_configure(size_t server_count, const char *listener_keys, const char *backend_keys) {
    struct buffer text = { 0 };
    assert_true(buffer_printf(
        &text, "[listener web]\naddress = 127.0.0.1:1\nmode = tcp\nbackend = app\n%s\n[backend app]\n%s\n",
        listener_keys, backend_keys));
    for (size_t i = 0; i < server_count; i++)
        assert_true(buffer_printf(&text, "server = %s\n", address_format(&rig.addresses[i]).text));
    struct error error;
    config_unref(rig.config);
    rig.config = config_parse(buffer_bytes(&text), "/rig.conf", &error);
    buffer_free(&text);
    if (!rig.config)
        fail_msg("%s", error.text);
    if (rig.backends) {
        assert_true(backends_reload(rig.backends, rig.config, &error));
        backend_worker_refresh(rig.backend_worker);
    } else {
        rig.backends = backends_new(rig.loop, rig.config, &error);
        rig.health_checks = health_checks_new(rig.loop, rig.backends);
        rig.backend_worker = backend_worker_new(rig.backends, rig.loop);
    }
}

void rig_listen(size_t server) {
    assert_true(socket_listen(rig.listeners[server], &(struct error){ 0 }));
}

void rig_turn(void) {
    scheduler_run_deferred(&rig.loop->scheduler);
    event_base_loop(rig.loop->base, EVLOOP_ONCE);
    scheduler_run_deferred(&rig.loop->scheduler);
}

void rig_pass_time(uint64_t ms) {
    for (uint64_t passed = 0; passed < ms; passed += SCHEDULER_TICK_MS) {
        scheduler_tick(&rig.loop->scheduler);
        scheduler_run_deferred(&rig.loop->scheduler);
    }
}

int rig_accept(size_t server) {
    int fd;
    RIG_RUN_UNTIL((fd = socket_accept(rig.listeners[server], &(struct address){ 0 })) >= 0);
    return fd;
}

void rig_send(int fd, const char *text) {
    assert_int_equal(send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

void rig_expect(int fd, const char *text) {
    char got[256] = "";
    RIG_RUN_UNTIL(recv(fd, got, strlen(text), MSG_PEEK) == (ssize_t)strlen(text));
    assert_int_equal(recv(fd, got, strlen(text), 0), strlen(text));
    assert_string_equal(got, text);
}

size_t rig_read_to_end(int fd, bool clean) {
    static uint8_t room[MIB];
    size_t total = 0;
    ssize_t len;
    uint64_t deadline = clock_monotonic_ms() + 30000;
    while ((len = recv(fd, room, sizeof room, 0)) > 0 || (len < 0 && errno == EAGAIN)) {
        assert_true(clock_monotonic_ms() < deadline);
        total += (size_t)MAX(len, 0);
        if (len < 0 && backends_delivering(rig.backends) > 0 && clock_monotonic_ms() % 8 == 0)
            rig_pass_time(
                SCHEDULER_TICK_MS); /* a closing connection looks for acknowledgements by its timer */
        if (len < 0)
            rig_turn();
    }
    assert_int_equal(len == 0 ? 0 : errno, clean ? 0 : ECONNRESET);
    close(fd);
    return total;
}
