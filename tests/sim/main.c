/* cssl-sim: runs schedules of the simulated cluster, and stops at the first that breaks a promise. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/metrics.h"
#include "common/tls/record_layer.h"
#include "tests/sim/sim.h"
#include "tests/unit/support/unit.h"

#ifdef CSSL_SANITIZED
#include <sanitizer/common_interface_defs.h>
#endif

enum { ENOUGH_TO_COVER = 2000 }; /* so many schedules must reach every coverage point */

static const char usage[] =
    "usage: cssl-sim run COUNT [FIRST]   so many schedules, from seed FIRST (1)\n"
    "       cssl-sim find FOCUS REGEX    succeeds if a schedule with that focus reports a violation that "
    "matches\n"
    "       cssl-sim seed SEED [N]       one schedule with a trace, in which allocation N may fail\n"
    "       cssl-sim oom SEED...         each again for every allocation, failing it\n"
    "       cssl-sim kill SEED...        each again for every step, read and write, with a GAgent or a "
    "DAgent killed there\n"
    "       cssl-sim gagent|dagent SEED N  one of those with a trace\n";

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
    covered = covered || count < ENOUGH_TO_COVER;
    if (!covered)
        printf("no promise was broken, but some of these never happened; run more schedules\n");
    return covered;
}

/* A mutant may break other promises too, or crash, before it shows what its fence is for. Each such schedule
 * ends its process, and the next process goes on from the next seed. */
static bool find(const char *focus, const char *pattern) {
    enum { LAST_SEED = 5000 * FOCUS_COUNT };
#define AS_NAME(NAME) #NAME,
    static const char *const names[] = { FOCUSES(AS_NAME) };
#undef AS_NAME
    static regex_t wanted;
    uint64_t *seed = mmap(NULL, sizeof *seed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (seed == MAP_FAILED || regcomp(&wanted, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    while (*seed < FOCUS_COUNT && strcmp(names[*seed], focus) != 0)
        ++*seed;
    world.wanted = &wanted;
    for (bool known = *seed < FOCUS_COUNT; known && *seed < LAST_SEED;) {
        pid_t child = fork();
        while (child == 0 && *seed < LAST_SEED)
            world_run(*seed += FOCUS_COUNT);
        int status;
        if (child <= 0 || waitpid(child, &status, 0) < 0)
            _exit(1);
        if (status == 0)
            return true;
    }
    return false;
}

static bool fail_allocations(uint64_t seed) {
    unsigned successes = 0;
    world.short_of_memory = true;
    for (bool failed = true; failed; successes += failed) {
        allocation_fail_after(world.failing_allocation = successes);
        world_run(seed);
        failed = allocation_fail_stop();
    }
    return show("allocations failed in turn", successes);
}

static bool kill_everywhere(uint64_t seed, enum role role) {
    world.kill_role = role;
    world.only_kill = 0;
    do {
        world.only_kill++;
        world_run(seed);
    } while (world.kill_was_due);
    return show(role == ROLE_GAGENT ? "kills of a GAgent" : "kills of a DAgent", world.only_kill - 1);
}

static void run_with_trace(const char *seed) {
    world.tracing = true;
    log_threshold = LEVEL_DEBUG;
    world_run(strtoull(seed, NULL, 10));
}

static int run_command(const char *command, int count, char **words) {
    bool ok = true;
    if (strcmp(command, "run") == 0 && count <= 2) {
        ok = run(strtoull(words[0], NULL, 10), count == 2 ? strtoull(words[1], NULL, 10) : 1);
    } else if (strcmp(command, "find") == 0 && count == 2) {
        ok = find(words[0], words[1]);
    } else if (strcmp(command, "seed") == 0 && count <= 2) {
        world.short_of_memory = count == 2;
        if (world.short_of_memory)
            allocation_fail_after(world.failing_allocation = (unsigned)strtoul(words[1], NULL, 10));
        run_with_trace(words[0]);
    } else if ((strcmp(command, "gagent") == 0 || strcmp(command, "dagent") == 0) && count == 2) {
        world.kill_role = command[0] == 'g' ? ROLE_GAGENT : ROLE_DAGENT;
        world.only_kill = (unsigned)strtoul(words[1], NULL, 10);
        run_with_trace(words[0]);
    } else if (strcmp(command, "kill") == 0) {
        for (int i = 0; i < count; i++) {
            ok &= kill_everywhere(strtoull(words[i], NULL, 10), ROLE_GAGENT);
            ok &= kill_everywhere(strtoull(words[i], NULL, 10), ROLE_DAGENT);
        }
    } else if (strcmp(command, "oom") == 0) {
        for (int i = 0; i < count; i++)
            ok &= fail_allocations(strtoull(words[i], NULL, 10));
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
