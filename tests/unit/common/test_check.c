#include "tests/unit/support/unit.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/check.h"
#include "common/base/metrics.h"

static void aborts_in_tests(void **state UNUSED) {
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
        _exit(CHECK(getpid() == 0));
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

static void is_counted_and_survived_in_production(void **state UNUSED) {
    unsetenv(CHECK_ABORT_VARIABLE);
    assert_true(CHECK(getpid() > 0));
    assert_false(CHECK(getpid() == 0));
    assert_int_equal(metrics_total("cssl_internal_errors_total"), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = { cmocka_unit_test(aborts_in_tests),
                                        cmocka_unit_test(is_counted_and_survived_in_production) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
