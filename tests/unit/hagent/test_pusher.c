#include "tests/unit/support/unit.h"

#include "hagent/pusher.h"
#include "tests/unit/hagent/far_end.h"

static struct pusher pusher;
static struct config_cluster cluster;
static struct far_end links[8];
static size_t link_count;
static struct replica_set replicas;

static int set_up(void **state UNUSED) {
    pusher_init(&pusher);
    cluster = (struct config_cluster){ 0 };
    return 0;
}

static int tear_down(void **state UNUSED) {
    for (; link_count > 0; link_count--) {
        pusher_remove(&links[link_count - 1].channel);
        far_end_free(&links[link_count - 1]);
    }
    return pusher_has_dagent(&pusher);
}

static struct far_end *add(const char *name, uint64_t instance) {
    struct far_end *link = &links[link_count++];
    far_end_init(link, ROLE_DAGENT, name, instance);
    assert_true(pusher_add(&pusher, &link->channel));
    return link;
}

/* Yields a bit for each link that got the session. */
static unsigned push(uint8_t host) {
    struct ip_port client = { .version = 4, .ip = { 10, 0, 0, host }, .port = (uint16_t)pusher.choices };
    bool pushed = pusher_push(&pusher, &cluster, &client, &(struct msg_session){ 0 }, &replicas);
    unsigned reached = 0;
    for (size_t i = 0; i < link_count; i++)
        reached |= (unsigned)far_end_count(&links[i], MSG_SESSION) << i;
    assert_int_equal(pushed, reached != 0);
    return reached;
}

static void pushes_once_to_every_process(void **state UNUSED) {
    assert_int_equal(push(1), 0);
    add("d1", 1);
    add("d2", 2);
    add("d1", 3); /* a successor */
    add("d1", 1);
    add("d2", 2);
    assert_int_equal(push(1), 0x07);
    assert_int_equal(replicas.len, 0);
    channel_fail(&links[0].channel, "test");
    assert_int_equal(push(1), 0x0e);
}

static void tells_a_late_dagent_that_it_missed_pushes(void **state UNUSED) {
    assert_int_equal(far_end_next(add("d1", 1)).type, 0);
    push(1);
    assert_int_equal(far_end_next(add("d2", 2)).type, MSG_PUSHES_MISSED);
}

static void gives_up_only_on_a_dagent_that_is_both_silent_and_behind(void **state UNUSED) {
    static const uint8_t filler[CHANNEL_CONGESTED_AT];
    add("d1", 1)->channel.peer.suspect = true;
    add("d2", 2);
    add("d3", 3)->channel.peer.suspect = true;
    for (size_t i = 1; i < 3; i++)
        msg_pushes_missed_send(&links[i].channel, &(struct msg_pushes_missed){ 0 },
                               bytes_of(filler, sizeof filler));
    assert_int_equal(push(1), 0x03);
    assert_non_null(links[2].channel.failure);
}

static void spreads_replicas_evenly_over_the_fittest(void **state UNUSED) {
    cluster.replicas = 2;
    add("d1", 1);
    add("d2", 2);
    add("d3", 3);
    add("d4", 4)->channel.peer.duty = DUTY_STANDBY;
    add("d5", 5)->channel.peer.duty = DUTY_DRAINING;
    add("d6", 6)->channel.peer.suspect = true;
    add("d1", 1);
    unsigned counts[ARRAY_LEN(links)] = { 0 };
    for (int i = 0; i < 30; i++)
        for (unsigned reached = push(1), link = 0; link < link_count; link++)
            counts[link] += reached >> link & 1;
    assert_memory_equal(counts, ((unsigned[ARRAY_LEN(links)]){ 20, 20, 20 }), sizeof counts);
    for (cluster.replicas = 4; cluster.replicas <= REPLICAS_MAX; cluster.replicas++) {
        unsigned expected = MIN(cluster.replicas, 6);
        assert_int_equal(push(1), (1U << expected) - 1);
        assert_int_equal(replicas.len, 8 * expected);
    }
}

static void both_processes_of_an_upgrade_are_one_replica(void **state UNUSED) {
    cluster.replicas = 1;
    add("d1", 1)->channel.peer.duty = DUTY_REPLACED;
    add("d1", 2);
    assert_int_equal(push(1), 0x03);
    struct reader names = reader_of(bytes_of(replicas.hashes, replicas.len));
    assert_true(take_u64(&names) == node_name_hash("d1") && names.rest.len == 0);
}

static void a_source_keeps_its_replica_unless_a_newcomer_takes_it(void **state UNUSED) {
    cluster = (struct config_cluster){ .replicas = 1, .balance = AGENTS_SOURCE };
    add("d1", 1);
    add("d2", 2);
    unsigned before[64], seen = 0;
    for (size_t host = 0; host < ARRAY_LEN(before); host++)
        before[host] = push((uint8_t)host);
    add("d3", 3);
    for (size_t host = 0; host < ARRAY_LEN(before); host++) {
        unsigned now = push((uint8_t)host);
        assert_true(now == before[host] || now == 0x04);
        seen |= now;
    }
    assert_int_equal(seen, 0x07);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(pushes_once_to_every_process),
        TEST(tells_a_late_dagent_that_it_missed_pushes),
        TEST(gives_up_only_on_a_dagent_that_is_both_silent_and_behind),
        TEST(spreads_replicas_evenly_over_the_fittest),
        TEST(both_processes_of_an_upgrade_are_one_replica),
        TEST(a_source_keeps_its_replica_unless_a_newcomer_takes_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
