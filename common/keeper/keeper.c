#include "common/keeper/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/keeper/ending.h"

enum { CRASH_LOOP_COUNT = 3, CRASH_LOOP_MS = 10000, RETRY_US = 100 * 1000, POLL_US = 200 };
enum { ANSWER_WAIT_MS = 5000 };

struct watch { /* the keeper's own */
    struct keeper *keeper;
    const char *name;
    const struct keeper_hooks *hooks;
    sigset_t signals;
    pid_t working;
    bool stopping, has_user;
    uint64_t suspect_until_ms[CRASH_LOOP_COUNT - 1]; /* of the last crashes, the oldest first */
};

/* As fork, but for the shared table. An address space of its own keeps the keys out of the keeper, and the
 * keeper out of the reach of the out-of-memory killer, which takes all who share one. */
static pid_t start_working_process(struct keeper *keeper) {
    keeper->page->announced = false;
    return (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, NULL, NULL, NULL, NULL);
}

/* False if the keeper lives and does not answer, as when it has been stopped. */
static bool await_keeper(const struct keeper *keeper, const _Atomic bool *done) {
    uint64_t deadline_ms = clock_monotonic_ms() + ANSWER_WAIT_MS;
    while (!*done && keeper_is_alive(keeper)) {
        if (clock_monotonic_ms() > deadline_ms)
            return *done;
        usleep(POLL_US);
    }
    return true;
}

static void answer_user(struct watch *watch) {
    struct keeper_page *page = watch->keeper->page;
    if (watch->has_user || !page->user_wanted)
        return;
    watch->has_user = true;
    char user[KEEPER_USER_SIZE] = { 0 };
    memcpy(user, page->user, sizeof user - 1);
    struct error error;
    page->user_taken = watch->hooks->become(user, &error);
    page->user_answered = true;
}

/* Passes signals on until the working process ends, and leaves that a zombie. A pipe loses none to a crash,
 * and lets the working process tell them from those that it was sent itself. */
static siginfo_t await_end(struct watch *watch) {
    for (;;) {
        siginfo_t end = { 0 };
        if (waitid(P_PID, (id_t)watch->working, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid != 0)
            return end;
        int number = sigwaitinfo(&watch->signals, NULL);
        watch->stopping = watch->stopping || number == SIGTERM || number == SIGINT;
        if (number == SIGCHLD)
            answer_user(watch);
        else if (number > 0 && write(watch->keeper->signals[1], &(uint8_t){ (uint8_t)number }, 1) != 1)
            log_warning("dropped signal %d: %s does not take its signals", number, watch->name);
    }
}

static bool is_crash(const struct watch *watch, const siginfo_t *end) {
    int phase = watch->keeper->page->phase;
    return end->si_code != CLD_EXITED && !watch->stopping &&
           (phase == KEEPER_SERVING || (phase == KEEPER_RESTORING && !watch->keeper->starts_empty));
}

/* SIGKILL comes from outside, and so says nothing against the slots of a process that had restored them. */
static bool is_crash_loop(struct watch *watch, const siginfo_t *end) {
    if (end->si_status == SIGKILL && watch->keeper->page->phase == KEEPER_SERVING)
        return false;
    uint64_t now_ms = clock_monotonic_ms(), *until_ms = watch->suspect_until_ms;
    bool loops = now_ms < until_ms[0];
    memmove(until_ms, until_ms + 1, sizeof watch->suspect_until_ms - sizeof *until_ms);
    until_ms[ARRAY_LEN(watch->suspect_until_ms) - 1] = now_ms + CRASH_LOOP_MS;
    return loops;
}

/* It returns only in a new working process. */
static void keep(struct watch *watch) {
    struct keeper *keeper = watch->keeper;
    prctl(PR_SET_NAME, KEEPER_PROCESS_NAME);
    for (pid_t crashed = 0; watch->working != 0;) {
        /* Until the supervisor knows the new process, it must find the old one if we die. */
        watch->hooks->announce(watch->working, keeper->crashes);
        if (crashed != 0)
            waitpid(crashed, NULL, 0);
        keeper->page->announced = true;
        siginfo_t end = await_end(watch);
        if (!is_crash(watch, &end))
            ending_imitate(&end);
        crashed = watch->working;
        keeper->crashes++;
        keeper->starts_empty = is_crash_loop(watch, &end);
        keeper->page->phase = KEEPER_RESTORING;
        log_error("%s was killed by signal %d; its keeper starts another process%s", watch->name,
                  end.si_status,
                  keeper->starts_empty ? ", without the connections, since it keeps crashing" : "");
        if (keeper->starts_empty)
            usleep(RETRY_US);
        if ((watch->working = start_working_process(keeper)) < 0) {
            log_error("cannot start that process: %s; raise the limits on tasks and memory", strerror(errno));
            ending_imitate(&end);
        }
    }
}

bool keeper_start(struct keeper *keeper, const char *name, const struct keeper_hooks *hooks,
                  struct error *error) {
    struct watch watch = { .keeper = keeper, .name = name, .hooks = hooks };
    char working_name[16] = { 0 };
    prctl(PR_GET_NAME, working_name);
    ending_block_signals(&watch.signals);
    *keeper = (struct keeper){
        .pid = getpid(),
        .page = mmap(NULL, sizeof *keeper->page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
        .slots_fd = memfd_create("cssl-slots", MFD_CLOEXEC),
    };
    if (keeper->page == MAP_FAILED || keeper->slots_fd < 0 ||
        pipe2(keeper->signals, O_CLOEXEC | O_NONBLOCK) != 0 ||
        (watch.working = start_working_process(keeper)) < 0) {
        keeper->pid = 0;
        return error_set(error, "cannot start under a keeper: %s; raise the limits, or set `keeper = no`",
                         strerror(errno));
    }
    if (watch.working != 0)
        keep(&watch);
    prctl(PR_SET_NAME, working_name);
    if (keeper->crashes == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_UNBLOCK, &child, NULL);
    if (!await_keeper(keeper, &keeper->page->announced)) /* or the supervisor would not know who speaks */
        log_warning(
            "going on, though the keeper (process %d) does not answer; if it is stopped, send it SIGCONT",
            (int)keeper->pid);
    return true;
}

void keeper_set_phase(const struct keeper *keeper, enum keeper_phase phase) {
    if (keeper->pid != 0)
        keeper->page->phase = (int)phase;
}

void keeper_clear_death_signal(const struct keeper *keeper) {
    if (keeper->pid != 0)
        prctl(PR_SET_PDEATHSIG, 0);
}

bool keeper_is_alive(const struct keeper *keeper) {
    return keeper->pid != 0 && getppid() == keeper->pid;
}

bool keeper_become(const struct keeper *keeper, const char *user, struct error *error) {
    struct keeper_page *page = keeper->page;
    if (keeper->pid == 0 || geteuid() != 0 || page->user_wanted)
        return true;
    (void)snprintf(page->user, sizeof page->user, "%s", user);
    page->user_wanted = true;
    kill(keeper->pid, SIGCHLD);
    if (!await_keeper(keeper, &page->user_answered))
        return error_set(error, "the keeper (process %d) does not answer; if it is stopped, send it SIGCONT",
                         (int)keeper->pid);
    return page->user_taken || error_set(error, "the keeper cannot become user %s; name another", user);
}
