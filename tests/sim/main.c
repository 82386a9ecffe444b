/* cssl-sim: runs schedules of the simulated cluster, and stops at the first that breaks a promise. */
#include <signal.h>
#include <unistd.h>

#include "common/base/metrics.h"
#include "common/tls/record_layer.h"
#include "tests/sim/sim.h"
#include "tests/unit/support/unit.h"

#ifdef CSSL_SANITIZED
#include <sanitizer/common_interface_defs.h>
#endif

static const char usage[] =
    "usage: cssl-sim run COUNT [FIRST]   so many schedules, from seed FIRST (1)\n"
    "       cssl-sim seed SEED           one schedule, with a trace\n"
    "       cssl-sim oom SEED...         each again for every allocation, failing it\n";

static void name_seed(void) {
    fprintf(stderr, "the crash came in seed %" PRIu64 "\n", world.seed);
}

#ifdef CSSL_SANITIZED
static void name_seed_on_crash(void) {
    __sanitizer_set_death_callback(name_seed);
}
#else
static void on_crash(int number) {
    name_seed();
    _exit(128 + number);
}

static void name_seed_on_crash(void) {
    signal(SIGSEGV, on_crash);
    signal(SIGABRT, on_crash);
}
#endif

static bool show(const char *what, uint64_t count) {
    printf("%10" PRIu64 " %s\n", count, what);
    return count > 0;
}

static bool run(uint64_t count, uint64_t first) {
    static const char *const metrics[] = { "cssl_moves_total", "cssl_sessions_copied_total",
                                           "cssl_sessions_expired_total", "cssl_attaches_refused_total",
                                           "cssl_handshake_retries_total" };
    for (uint64_t seed = first; seed < first + count; seed++)
        world_run(seed);
    bool covered = show("schedules", count);
#define AS_SHOW(NAME, text) covered &= show(text, coverage[SAW_##NAME]);
    COVERAGE_POINTS(AS_SHOW)
#undef AS_SHOW
    for (size_t i = 0; i < ARRAY_LEN(metrics); i++)
        covered &= show(metrics[i], (uint64_t)metrics_total(metrics[i]));
    if (!covered)
        printf("no promise was broken, but some of these never happened; run more schedules\n");
    return covered;
}

static bool fail_allocations(uint64_t seed) {
    unsigned successes = 0;
    world.short_of_memory = true;
    for (bool failed = true; failed; successes += failed) {
        allocation_fail_after(successes);
        world_run(seed);
        failed = allocation_fail_stop();
    }
    return show("allocations failed in turn", successes);
}

static int run_command(const char *command, int count, char **numbers) {
    bool ok = true;
    if (strcmp(command, "run") == 0 && count <= 2) {
        ok = run(strtoull(numbers[0], NULL, 10), count == 2 ? strtoull(numbers[1], NULL, 10) : 1);
    } else if (strcmp(command, "seed") == 0 && count == 1) {
        world.tracing = true;
        log_threshold = LEVEL_DEBUG;
        world_run(strtoull(numbers[0], NULL, 10));
    } else if (strcmp(command, "oom") == 0) {
        for (int i = 0; i < count; i++)
            ok &= fail_allocations(strtoull(numbers[i], NULL, 10));
    } else {
        fputs(usage, stderr);
        return 2;
    }
    return !ok;
}

int main(int argc, char **argv) {
    log_threshold = LEVEL_ERROR;
    name_seed_on_crash();
    nodes_prepare();
    clients_prepare();
    int status = run_command(argc > 2 ? argv[1] : "", argc - 2, argv + 2);
    clients_release();
    nodes_release();
    buffer_cache_clear();
    record_layer_thread_end();
    return status;
}
