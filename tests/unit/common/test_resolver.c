/* The resolver against a name server of our own, on its loop and on loopback. */
#include "tests/unit/support/unit.h"

#include <arpa/inet.h>
#include <event2/dns.h>
#include <event2/dns_struct.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/net/resolver.h"
#include "common/net/socket.h"

static struct rig {
    struct loop *loop;
    int fd;
    struct evdns_server_port *port;
    struct resolver *resolver;
    struct resolver_watch *watch;
    char hosts_path[32];
    const char *name, *ips[4]; /* the server's one name */
    int failure;
    unsigned questions, reports;
    char report[256];
} rig;

static void on_question(struct evdns_server_request *request, void *context UNUSED) {
    const struct evdns_server_question *question = request->questions[0];
    bool known = rig.name && strcmp(question->name, rig.name) == 0;
    for (const char **text = rig.ips; known && !rig.failure && *text; text++) {
        uint8_t ip[16];
        if (question->type == EVDNS_TYPE_A && inet_pton(AF_INET, *text, ip) == 1)
            evdns_server_request_add_a_reply(request, rig.name, 1, ip, 1);
        if (question->type == EVDNS_TYPE_AAAA && inet_pton(AF_INET6, *text, ip) == 1)
            evdns_server_request_add_aaaa_reply(request, rig.name, 1, ip, 1);
    }
    rig.questions++;
    evdns_server_request_respond(request, known ? rig.failure : DNS_ERR_NOTEXIST);
}

static void on_resolved(void *context UNUSED, const struct address *addresses, size_t count) {
    struct writer out = writer_of(rig.report, sizeof rig.report - 1);
    for (size_t i = 0; i < count; i++) {
        put_bytes(&out, bytes_of_text(address_format(&addresses[i]).text));
        put_u8(&out, ' ');
    }
    rig.report[out.len] = '\0';
    rig.reports++;
}

static int set_up(void **state UNUSED) {
    rig = (struct rig){ .loop = loop_new(), .hosts_path = "/tmp/cssl-hosts-XXXXXX" };
    close(mkstemp(rig.hosts_path));
    struct address address = { .v4 = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } } };
    rig.fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    if (rig.fd < 0 || bind(rig.fd, &address.any, sizeof address.v4) != 0 ||
        !socket_local_address(rig.fd, &address))
        return -1;
    rig.port = evdns_add_server_port_with_base(rig.loop->base, rig.fd, 0, on_question, NULL);
    rig.resolver = resolver_new(rig.loop, &address, &(struct error){ 0 });
    resolver_use_hosts_file(rig.resolver, rig.hosts_path);
    return 0;
}

static int tear_down(void **state UNUSED) {
    resolver_unwatch(rig.watch);
    resolver_free(rig.resolver);
    evdns_close_server_port(rig.port);
    loop_free(rig.loop);
    return unlink(rig.hosts_path);
}

static void watch(const char *text) {
    struct endpoint endpoint;
    assert_true(endpoint_parse(text, 80, NULL, &endpoint, &(struct error){ 0 }));
    resolver_unwatch(rig.watch);
    unsigned before = rig.reports;
    rig.watch = resolver_watch(rig.resolver, &endpoint, 0, on_resolved, NULL);
    assert_int_equal(rig.reports, before);
}

static void run_until_grown(const unsigned *counter, unsigned by) {
    uint64_t deadline = clock_monotonic_ms() + 30000;
    unsigned goal = *counter + by;
    for (scheduler_run_deferred(&rig.loop->scheduler); *counter < goal;
         scheduler_run_deferred(&rig.loop->scheduler)) {
        assert_true(clock_monotonic_ms() < deadline);
        event_base_loop(rig.loop->base, EVLOOP_ONCE);
    }
}

static void expect_report(const char *addresses) {
    run_until_grown(&rig.reports, 1);
    assert_string_equal(rig.report, addresses);
}

static void write_hosts(const char *text) {
    FILE *file = fopen(rig.hosts_path, "we");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void follows_a_name_through_changes_failures_and_its_end(void **state UNUSED) {
    rig.name = "app.one.test"; /* one that is gone, two.test's, is asked for after it */
    memcpy(rig.ips, (const char *[]){ "::1", "127.0.0.3", "127.0.0.2", NULL }, sizeof rig.ips);
    watch("app");
    expect_report("127.0.0.2:80 127.0.0.3:80 [::1]:80 ");
    rig.ips[1] = "127.0.0.2";
    rig.ips[2] = "127.0.0.3";
    run_until_grown(&rig.questions, 4);
    rig.failure = DNS_ERR_FORMAT;
    run_until_grown(&rig.questions, 6);
    assert_int_equal(rig.reports, 1);
    rig.failure = 0;
    rig.ips[2] = NULL;
    expect_report("127.0.0.2:80 [::1]:80 ");
    rig.name = NULL;
    expect_report("");
}

static void searches_as_resolv_conf_says(void **state UNUSED) {
    static const struct {
        const char *written, *served, *report;
    } rows[] = {
        { "app", "app", "127.0.0.2:80 " },
        { "app.space", "app.space.two.test", "127.0.0.2:80 " },
        { "a.b.c.test", "a.b.c.test", "127.0.0.2:80 " },
        { "a.b.c", "a.b.c.one.test", "127.0.0.2:80 " },
        { "app.", "app", "127.0.0.2:80 " },
        { "app.", "app.one.test", "" },
        { "127.0.0.9:1", NULL, "127.0.0.9:1 " },
    };
    rig.ips[0] = "127.0.0.2";
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        rig.name = rows[i].served;
        watch(rows[i].written);
        expect_report(rows[i].report);
    }
}

static void reads_the_hosts_file_again_when_it_changes(void **state UNUSED) {
    write_hosts("\xef\xbb\xbf"
                "127.0.0.4\tother  APP\r\n# 127.0.0.5 app\n127.0.0.6 apple # app\njunk app\n ::1 app.");
    watch("app");
    expect_report("127.0.0.4:80 [::1]:80 ");
    write_hosts("127.0.0.7 app\n");
    expect_report("127.0.0.7:80 ");
    assert_int_equal(rig.questions, 0);
    write_hosts("");
    expect_report("");
}

static void an_ended_watch_hears_no_late_answer(void **state UNUSED) {
    watch("first");
    scheduler_run_deferred(&rig.loop->scheduler);
    rig.name = "second";
    rig.ips[0] = "127.0.0.2";
    watch("second");
    expect_report("127.0.0.2:80 ");
    watch("third"); /* still unanswered when the resolver is freed */
    scheduler_run_deferred(&rig.loop->scheduler);
    assert_int_equal(rig.reports, 1);
}

int main(void) {
    setenv("LOCALDOMAIN", "one.test two.test", 1);
    setenv("RES_OPTIONS", "ndots:2", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(follows_a_name_through_changes_failures_and_its_end, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(searches_as_resolv_conf_says, set_up, tear_down),
        cmocka_unit_test_setup_teardown(reads_the_hosts_file_again_when_it_changes, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_ended_watch_hears_no_late_answer, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
