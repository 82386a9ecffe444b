/* The keeper, in a state that a whole agent cannot be brought into at will. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/keeper/keeper.h"
#include "tests/unit/support/unit.h"

enum { WENT_ON = 42 };

static void stop_before_announcing(pid_t working UNUSED, uint64_t crashes UNUSED) {
    (void)raise(SIGSTOP);
}

static void test_a_working_process_goes_on_beside_a_stopped_keeper(void **state UNUSED) {
    pid_t pid = fork();
    if (pid == 0) {
        static const struct keeper_hooks hooks = { .announce = stop_before_announcing };
        struct keeper keeper;
        struct error error;
        if (!keeper_start(&keeper, "g1", &hooks, &error))
            _exit(EXIT_FAILURE);
        bool announced = keeper.page->announced;
        kill(keeper.pid, SIGCONT);
        _exit(announced ? EXIT_FAILURE : WENT_ON);
    }
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), WENT_ON);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_working_process_goes_on_beside_a_stopped_keeper),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
