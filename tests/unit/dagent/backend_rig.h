/* Real backends and upstreams on one loop, with loopback servers that the test itself plays.
 * The scheduler's time passes only when the test says so. */
#pragma once

#include "tests/unit/support/unit.h"

#include "common/base/clock.h"
#include "dagent/health/health_check.h"

enum { RIG_SERVERS = 2 };

extern struct backend_rig {
    struct loop *loop;
    const struct config *config;
    struct backends *backends;
    struct health_checks *health_checks;
    struct backend_worker *backend_worker;
    int listeners[RIG_SERVERS]; /* bound; each refuses until rig_listen */
    struct address addresses[RIG_SERVERS];
} rig;

int rig_set_up(void **state);
int rig_tear_down(void **state);
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)

/* Loads or reloads a tcp listener "web" and a backend "app" of the first servers, each with more keys. */
void rig_configure(size_t server_count, const char *listener_keys, const char *backend_keys);
void rig_listen(size_t server);
void rig_turn(void);
void rig_pass_time(uint64_t ms);

#define RIG_RUN_UNTIL(condition)                                            \
    for (uint64_t deadline = clock_monotonic_ms() + 30000; !(condition);) { \
        assert_true(clock_monotonic_ms() < deadline);                       \
        rig_turn();                                                         \
    }

/* The servers' side. Each runs the loop while it waits. */
int rig_accept(size_t server);
void rig_send(int fd, const char *text);
void rig_expect(int fd, const char *text);
/* Counts the bytes before the end, which must be a FIN if `clean` and a reset otherwise, and closes. */
size_t rig_read_to_end(int fd, bool clean);
