#include "common/agent/process.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

void process_harden(void) {
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
}

/* With a controlling terminal, the new user could type into root's shell, with TIOCSTI; see ioctl_tty(2).
 * Logging to the terminal and Ctrl-C go on working. A session's leader shares its terminal with no shell, and
 * would hang it up. */
static void leave_terminal(void) {
    int fd = getsid(0) == getpid() ? -1 : open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    (void)ioctl(fd, TIOCNOTTY);
    close(fd);
}

bool process_become(const char *user, struct error *error) {
    const struct passwd *entry = getpwnam(user);
    if (!entry)
        return error_set(error, "there is no user \"%s\"; create it with useradd --system, or name another",
                         user);
    uid_t uid = entry->pw_uid;
    gid_t gid = entry->pw_gid;
    if (geteuid() == uid)
        return true;
    leave_terminal();
    int death_signal = 0; /* a change of user clears it */
    prctl(PR_GET_PDEATHSIG, &death_signal);
    if (initgroups(user, gid) != 0 || setresgid(gid, gid, gid) != 0 || setresuid(uid, uid, uid) != 0)
        return error_set(error,
                         "cannot become user %s: %s; start as root or as that user, or remove this key", user,
                         strerror(errno));
    prctl(PR_SET_PDEATHSIG, death_signal);
    prctl(PR_SET_DUMPABLE, 0);
    return true;
}

char *process_program_path(const char *argv0) {
    if (!strchr(argv0, '/'))
        return realpath("/proc/self/exe", NULL);
    return strdup(argv0); /* an agent never changes its folder, so a relative path stays good */
}
