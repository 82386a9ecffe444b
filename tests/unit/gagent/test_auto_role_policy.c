#include "tests/unit/support/unit.h"

#include <stdlib.h>

#include "gagent/auto_role_policy.h"

enum { NODES_MAX = 8, STEP_MS = 100, DELAY_MS = 1000 };

/* Nodes that obey at once, and share each pool's work evenly. */
struct world {
    struct auto_role_policy policy;
    struct role_node nodes[NODES_MAX];
    size_t count;
    unsigned work[POOL_COUNT], switches;
};

/* Per node: h and d are fixed; in auto, H and D are the role it plays, B is both and N neither. */
static struct world world_of(const char *picture, unsigned handshake_work, unsigned data_work) {
    struct world world = { .count = strlen(picture), .work = { handshake_work, data_work } };
    for (size_t i = 0; i < world.count; i++) {
        char kind = picture[i];
        world.nodes[i] = (struct role_node){
            .name_hash = i + 1,
            .automatic = kind != 'h' && kind != 'd',
            .agents = { { .live = kind != 'd', .standby = kind == 'D' || kind == 'N', .workers = 1 },
                        { .live = kind != 'h', .standby = kind == 'H' || kind == 'N', .workers = 1 } },
        };
    }
    return world;
}

static unsigned pool_size(const struct world *world, enum role_pool pool) {
    unsigned size = 0;
    for (size_t i = 0; i < world->count; i++)
        size += world->nodes[i].agents[pool].live && !world->nodes[i].agents[pool].standby;
    return size;
}

static bool decide(struct world *world) {
    for (enum role_pool pool = 0; pool < POOL_COUNT; pool++)
        for (size_t i = 0; i < world->count; i++)
            world->nodes[i].agents[pool].busy_permille =
                (uint16_t)MIN(1000, world->work[pool] / MAX(pool_size(world, pool), 1));
    return auto_role_decide(&world->policy, world->nodes, world->count, STEP_MS, DELAY_MS);
}

static void live(struct world *world, unsigned ms) {
    for (; ms >= STEP_MS; ms -= STEP_MS) {
        world->switches += decide(world);
        for (struct role_node *node = world->nodes; node < world->nodes + world->count; node++) {
            if (node->node_role == NODE_AUTO)
                continue;
            node->agents[POOL_HANDSHAKE].standby = node->node_role == NODE_DATA;
            node->agents[POOL_DATA].standby = node->node_role == NODE_HANDSHAKE;
        }
    }
}

static void nodes_settle_where_the_load_is(void **state UNUSED) {
    static const struct {
        const char *name, *picture;
        unsigned handshake_work, data_work, want_handshake, want_data, want_turns;
    } rows[] = {
        { "bulk pulls a node over", "hHd", 100, 900, 1, 2, 1 },
        { "a storm pulls it back", "hDd", 900, 100, 2, 1, 1 },
        { "an idle cluster stays", "hHd", 0, 30, 2, 1, 0 },
        { "the donor could not bear it", "hHd", 800, 900, 2, 1, 0 },
        { "the last of a pool stays", "Hd", 0, 1000, 1, 1, 0 },
        { "all but the last go", "HHHHD", 10, 4000, 1, 4, 3 },
        { "fixed nodes never turn", "hhd", 0, 1000, 2, 1, 0 },
        { "a newcomer joins the busier pool", "hBd", 300, 200, 2, 1, 1 },
        { "a restarted node gets a side", "hNd", 0, 0, 1, 2, 1 },
        { "a lone node plays both", "N", 0, 900, 1, 1, 1 },
        { "two split up", "BB", 0, 0, 1, 1, 2 },
        { "an empty pool is refilled", "DD", 0, 1000, 1, 1, 1 },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct world world = world_of(rows[i].picture, rows[i].handshake_work, rows[i].data_work);
        live(&world, 20 * DELAY_MS);
        if (pool_size(&world, POOL_HANDSHAKE) != rows[i].want_handshake ||
            pool_size(&world, POOL_DATA) != rows[i].want_data || world.switches != rows[i].want_turns)
            fail_msg("%s: pools of %u and %u after %u turns", rows[i].name, pool_size(&world, POOL_HANDSHAKE),
                     pool_size(&world, POOL_DATA), world.switches);
    }
}

static void each_turn_waits_for_the_delay_and_bursts_turn_nothing(void **state UNUSED) {
    struct world world = world_of("HHHD", 0, 0);
    for (int burst = 0; burst < 20; burst++) {
        world.work[POOL_DATA] = burst % 2 ? 0 : 3000;
        live(&world, DELAY_MS - STEP_MS);
    }
    assert_int_equal(world.switches, 0);
    world.work[POOL_DATA] = 3000;
    for (unsigned turn = 0; turn < 2; turn++) {
        live(&world, DELAY_MS - STEP_MS);
        assert_int_equal(world.switches, turn);
        live(&world, STEP_MS);
        assert_int_equal(world.switches, turn + 1);
    }
}

static void no_second_node_turns_until_the_first_has(void **state UNUSED) {
    struct world world = world_of("HHHD", 0, 3000);
    while (!decide(&world))
        continue;
    for (unsigned ms = STEP_MS; ms < ROLE_SWITCH_TIMEOUT_MS; ms += STEP_MS) {
        assert_false(decide(&world));
        assert_true(world.nodes[0].node_role == NODE_DATA && world.nodes[1].node_role == NODE_HANDSHAKE);
    }
}

static void a_node_plays_the_one_agent_it_has_left(void **state UNUSED) {
    struct world world = world_of("hHd", 900, 0);
    world.nodes[1].agents[POOL_HANDSHAKE].live = false;
    live(&world, STEP_MS);
    assert_int_equal(world.nodes[1].node_role, NODE_DATA);
}

static void no_steady_load_flaps_or_empties_a_pool(void **state UNUSED) {
    unsigned seed = 1;
    for (int round = 0; round < 3000; round++) {
        char picture[NODES_MAX + 1] = "HD";
        for (int i = 2, count = rand_r(&seed) % (NODES_MAX + 1); i < count; i++)
            picture[i] = "hdHDBN"[rand_r(&seed) % 6];
        unsigned handshake_work = (unsigned)rand_r(&seed) % 4000, data_work = (unsigned)rand_r(&seed) % 4000;
        struct world world = world_of(picture, handshake_work, data_work);
        for (unsigned ms = 0; ms < 2 * NODES_MAX * DELAY_MS; ms += STEP_MS) {
            live(&world, STEP_MS);
            assert_true(pool_size(&world, POOL_HANDSHAKE) > 0 && pool_size(&world, POOL_DATA) > 0);
        }
        unsigned switches = world.switches;
        live(&world, 5 * DELAY_MS);
        if (world.switches != switches)
            fail_msg("%s flaps under %u and %u", picture, handshake_work, data_work);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nodes_settle_where_the_load_is),
        cmocka_unit_test(each_turn_waits_for_the_delay_and_bursts_turn_nothing),
        cmocka_unit_test(no_second_node_turns_until_the_first_has),
        cmocka_unit_test(a_node_plays_the_one_agent_it_has_left),
        cmocka_unit_test(no_steady_load_flaps_or_empties_a_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
