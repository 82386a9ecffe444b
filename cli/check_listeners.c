#include "cli/check_listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/trust/file.h"

static bool find_hagent(struct path *program, struct error *error) {
    struct path self;
    if (!realpath("/proc/self/exe", self.text))
        return error_set(error, "cannot find this program's folder: %s; mount /proc", strerror(errno));
    return path_format(program, error, "%s/cssl-hagent", dirname(self.text));
}

/* 0 or an errno. Both of its streams go to one pipe, which keeps each finding beside its subject. */
static int start_hagent(const char *program, const char *config_path, int output, pid_t *pid) {
    const char *words[] = { program, "--listeners", "--config", config_path, NULL };
    posix_spawn_file_actions_t actions;
    int cause = posix_spawn_file_actions_init(&actions);
    if (cause)
        return cause;
    cause = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    cause = cause ? cause : posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    cause = cause ? cause : posix_spawn(pid, program, &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

static const char *after(const char *line, const char *prefix) {
    return strncmp(line, prefix, strlen(prefix)) == 0 ? line + strlen(prefix) : NULL;
}

static void relay_lines(struct findings *findings, FILE *input) {
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, input) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        const char *error = after(line, FINDINGS_ERROR), *warning = after(line, FINDINGS_WARNING);
        if (error || warning)
            findings_add(findings, error ? LEVEL_ERROR : LEVEL_WARNING, "%s", error ? error : warning);
        else
            puts(line);
    }
    free(line);
}

static bool run_hagent(struct findings *findings, const char *program, const char *config_path,
                       struct error *error) {
    int ends[2], status = -1;
    pid_t pid = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_set(error, "cannot make a pipe: %s; raise the limit on open files", strerror(errno));
    (void)signal(SIGCHLD, SIG_DFL); /* if it were ignored, the exit status would be lost */
    FILE *input = fdopen(ends[0], "r");
    int cause = input ? start_hagent(program, config_path, ends[1], &pid) : ENOMEM;
    close(ends[1]);
    unsigned errors_before = findings->errors;
    if (cause == 0) {
        relay_lines(findings, input);
        waitpid(pid, &status, 0);
    }
    (void)(input ? fclose(input) : close(ends[0]));
    if (cause)
        return error_set(error, "cannot run %s: %s; install it beside cssl", program, strerror(cause));
    return status == 0 || findings->errors > errors_before ||
           error_set(error, "%s failed to check the listeners; install the same version as of cssl", program);
}

void check_listeners(struct findings *findings, const char *config_path) {
    struct path program;
    struct error error;
    if (!find_hagent(&program, &error) || !run_hagent(findings, program.text, config_path, &error))
        findings_add(findings, LEVEL_ERROR, "%s", error.text);
}
