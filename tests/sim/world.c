/* One schedule: whatever can happen happens in a random order, until all is over and cleared away. */
#include <stdarg.h>
#include <unistd.h>

#include "common/base/hash.h"
#include "common/base/metrics.h"
#include "tests/sim/sim.h"

enum {
    REPORT_MAX = 256,
    OFFERS_MAX = 1024,
    STEPS_PER_TICK_MAX = 1000000,
    CLIENTS_DONE_MS = 90000,
    CLEARED_MS = 60000
};

struct world world;
uint64_t coverage[COVERAGE_POINT_COUNT];

static struct offer {
    struct node *node;
    void (*act)(void *);
    void *argument;
} offers[OFFERS_MAX];
static size_t offer_count;

uint64_t random_below(uint64_t below) {
    world.random += UINT64_C(0x9e3779b97f4a7c15);
    return hash_mix(world.random) % below;
}

size_t random_piece(size_t len) {
    if (len == 0 || !one_in(4))
        return len;
    return 1 + random_below(one_in(2) ? len : MIN(len, 16));
}

/* Session IDs decide the order of a table's copy, so they too must track_frame from the seed. */
int __wrap_RAND_bytes(unsigned char *out, int len);
int __wrap_RAND_bytes(unsigned char *out, int len) {
    for (int i = 0; i < len; i++)
        out[i] = (unsigned char)random_below(256);
    return 1;
}

static void report(const char *text) {
    fprintf(stderr, "seed %" PRIu64 " at %" PRIu64 " ms: %s\n", world.seed, world.now_ms, text);
}

void trace(const char *format, ...) {
    if (!world.tracing)
        return;
    char text[REPORT_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    report(text);
}

void violation(const char *format, ...) {
    char text[REPORT_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    report(text);
    if (world.wanted)
        _exit(regexec(world.wanted, text, 0, NULL, 0) != 0);
    fprintf(stderr, "to see it happen: cssl-sim %s %" PRIu64,
            world.only_kill ? role_name(world.kill_role) : "seed", world.seed);
    if (world.short_of_memory || world.only_kill)
        fprintf(stderr, " %u", world.only_kill ? world.only_kill : world.failing_allocation);
    fputc('\n', stderr);
    _exit(1);
}

void offer(struct node *node, void (*act)(void *), void *argument) {
    if (offer_count < OFFERS_MAX && (!node || node_runs(node)))
        offers[offer_count++] = (struct offer){ node, act, argument };
}

static bool step(void) {
    offer_count = 0;
    nodes_offer();
    links_offer();
    clients_offer();
    backend_offer();
    if (offer_count == 0)
        return false;
    struct offer chosen = offers[random_below(offer_count)];
    world.acting = chosen.node;
    chosen.act(chosen.argument);
    if (chosen.node && !one_in(4)) /* otherwise more events share the turn */
        scheduler_run_deferred(&chosen.node->scheduler);
    survival_on_step();
    kill_point(NULL, NULL);
    return true;
}

static void run_tick(void) {
    for (unsigned steps = 0; step(); steps++) {
        if (steps == STEPS_PER_TICK_MAX)
            violation("the cluster spins");
        if (world.aims_faults ? world.writer && one_in(world.steps_per_fault / 8)
                              : one_in(world.steps_per_fault))
            fault_inject(world.aims_faults ? world.writer : NULL);
        world.writer = NULL;
        monitor_mark_may_fail();
    }
    world.now_ms += SCHEDULER_TICK_MS;
    faults_tick();
    nodes_tick();
    survival_on_step();
    kill_point(NULL, NULL);
    links_tick();
}

static void plan(uint64_t seed) {
    world.seed = seed;
    world.focus = (enum focus)(seed % FOCUS_COUNT);
    world.random = hash_mix(seed);
    world.now_ms = world.recovered_ms = world.handshakes_safe_ms = world.all_safe_ms = 0;
    world.serial = 0;
    world.upgraded_ms = world.survivor_upgraded_ms = 0;
    world.has_asked_to_move = false;
    list_init(&world.passed_relays);
    list_init(&world.links);
    list_init(&world.upstreams);
    world.survivor = favoured(FOCUS_SOLE_REPLICA, 6)
                         ? NULL
                         : &world.nodes[FIRST_DAGENT + random_below(MEMBERS - FIRST_DAGENT)];
    world.exposed = world.focus != FOCUS_SEALING && one_in(4)
                        ? (unsigned)(one_in(2) ? ~0U : random_below(1U << MEMBERS))
                        : 0;
    world.sealed = one_in(3) ? (unsigned)random_below(1U << MEMBERS) : 0;
    world.old_members =
        one_in(10) ? (unsigned)random_below(1U << MEMBERS) >> FIRST_DAGENT << FIRST_DAGENT : 0;
    world.gagents_lie = !world.old_members &&
                        one_in(world.focus == FOCUS_SOLE_REPLICA || world.focus == FOCUS_FORGERY ? 2 : 10);
    world.link_capacity = (size_t)4096 << random_below(9);
    world.links_per_peer = 1 + (unsigned)random_below(LINKS_PER_PEER_MAX);
    world.faults_left = (unsigned)random_below(13);
    world.aims_faults = world.focus == FOCUS_SEALING || favoured(FOCUS_DOWNLOADS, 3);
    world.steps_per_fault = 20U << random_below(world.aims_faults ? 3 : 6);
    nodes_plan(world.survivor ? 0 : world.focus == FOCUS_SOLE_REPLICA ? 1 : 2 * one_in(2));
    world.settings = (struct dispatcher_settings){ .balance = (enum agent_balance)random_below(3),
                                                   .session_lease = world.config->cluster.session_lease,
                                                   .buffered_max = world.config->cluster.max_buffered };
    if (!world.survivor && one_in(8)) {
        world.settings.buffered_max = 64 * KIB;
        world.all_safe_ms = UINT64_MAX;
    }
    if (world.short_of_memory)
        world.all_safe_ms = UINT64_MAX;
    world.kill_countdown = world.only_kill;
    if (world.only_kill > 0)
        world.faults_left = 0;
    monitor_reset();
    clients_plan();
}

static bool cleared(void) {
    for (size_t i = 0; i < NODES; i++)
        if (!node_idle(&world.nodes[i]))
            return false;
    return list_empty(&world.upstreams);
}

static void check_gauges(void) {
    static const char *const zeroes[] = { "cssl_connections",       "cssl_buffered_bytes",
                                          "cssl_sessions",          "cssl_relays",
                                          "cssl_sessions_attached", "cssl_record_errors_total" };
    for (size_t i = 0; i < ARRAY_LEN(zeroes); i++)
        if (metrics_total(zeroes[i]) != 0)
            violation("%s is %" PRId64 " at the end", zeroes[i], metrics_total(zeroes[i]));
}

void world_run(uint64_t seed) {
    plan(seed);
    nodes_tick();
    links_tick();
    while (!clients_done()) {
        if (world.nodes[FIRST_GAGENT].frozen_ms + world.nodes[FIRST_GAGENT + 1].frozen_ms + CLIENTS_DONE_MS <
            world.now_ms)
            violation("a client is stalled");
        run_tick();
    }
    world.faults_left = 0;
    world.kill_was_due = world.kill_countdown == 0;
    world.kill_countdown = 0;
    for (uint64_t deadline_ms = world.now_ms + CLEARED_MS; !cleared(); run_tick())
        if (world.now_ms > deadline_ms)
            violation("the tables do not return to empty");
    check_gauges();
    clients_check_delivery();
    for (size_t i = 0; i < NODES; i++)
        node_stop(&world.nodes[i]);
    links_free();
}
