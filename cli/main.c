/* cssl: the table of commands, and their help. */
#include <openssl/crypto.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "cli/check.h"
#include "cli/check_url.h"
#include "cli/commands.h"
#include "cli/run/metrics_server.h"
#include "common/agent/metrics_process.h"
#include "common/base/buffer.h"

#define EVERYWHERE (FLAG(HELP) | FLAG(VERSION))
#define RUN_FLAGS (FLAG(RENEW) - 1) /* all that come before it */

static bool check(const struct arguments *arguments, struct error *error) {
    if (arguments->text[FLAG_URL])
        return check_url_command(arguments, error);
    if (arguments->text[FLAG_HEADER] || arguments->text[FLAG_FROM])
        return error_set(error, "--header and --from describe a request; add --url");
    return check_command(arguments->text[FLAG_CONFIG]) == EXIT_SUCCESS;
}

/* clang-format off */
static const struct command {
    const char *name, *usage, *summary;
    command_function *run;
    size_t operands;
    uint64_t flags;
} commands[] = {
    { "run", "--listen ADDR --backend ADDR... [FLAGS]\n       cssl run -c FILE [FLAGS]\n"
             "       cssl run --domain NAME... --accept-terms --backend ADDR... [FLAGS]",
      "Serve on this machine, with the three agents as child processes", run_command, 0, RUN_FLAGS },
    { "acme", "-c FILE",
      "Get and renew a cluster's certificates, and give them to its HAgents", acme_command, 0,
      FLAG(CONFIG) | FLAG(NAME) },
    { "init", "DIR",
      "Make a cluster's CA, a shared credential per role, and the operator's", init_command, 1,
      FLAG(RENEW) | FLAG(DAYS) },
    { "issue", "DIR NAME gagent|hagent|dagent|acme",
      "Make a credential for one node, which can be revoked alone", issue_command, 3, FLAG(DAYS) },
    { "check", "-c FILE",
      "Test a config file and the certificates that it names", check, 0,
      FLAG(CONFIG) | FLAG(URL) | FLAG(HEADER) | FLAG(FROM) },
    { "status", "-c FILE",
      "Show every agent's health, duty and load, and what is wrong", status_command, 0,
      FLAG(CONFIG) | FLAG(JSON) | FLAG(WATCH) | FLAG(CHECK) },
    { "drain", "-c FILE NAME\n       cssl drain -c FILE --server BACKEND/ADDRESS",
      "Move all work off a node or a backend's server, and wait until it is empty", drain_command, 1,
      FLAG(CONFIG) | FLAG(TIMEOUT) | FLAG(FORCE) | FLAG(SERVER) },
    { "undrain", "-c FILE NAME\n       cssl undrain -c FILE --server BACKEND/ADDRESS",
      "Put a drained node or server back to work", undrain_command, 1, FLAG(CONFIG) | FLAG(SERVER) },
    { "role", "-c FILE NAME handshake|data|both|auto",
      "Choose which of a node's agents take work", role_command, 2, FLAG(CONFIG) | FLAG(TIMEOUT) },
    { "reload", "-c FILE",
      "Have every agent read its config, certificates and credential again", reload_command, 0, FLAG(CONFIG) },
    { "rekey", "-c FILE",
      "Replace the ticket keys, so that no earlier session resumes", rekey_command, 0, FLAG(CONFIG) },
    { "revoke", "-c FILE NAME",
      "Shut a node out, and close the sessions whose keys it held", revoke_command, 1,
      FLAG(CONFIG) | FLAG(FORCE) | FLAG(SHARED) },
};
/* clang-format on */

static void print_overview(FILE *out) {
    (void)fputs("Usage: cssl COMMAND [ARGUMENTS]\n\n"
                "C-SSL is a TLS load balancer that runs handshakes and record encryption apart.\n\n",
                out);
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        (void)fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].summary);
    (void)fputs("\nTo start: cssl run --listen :8443 --backend 127.0.0.1:8080\n"
                "`cssl COMMAND --help` lists a command's flags; `cssl --version` prints the version.\n",
                out);
}

static int print_help(const struct command *command) {
    if (!command) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    printf("Usage: cssl %s %s\n\n%s.\n\n", command->name, command->usage, command->summary);
    arguments_print_flags(command->flags | EVERYWHERE, stdout);
    return EXIT_SUCCESS;
}

static int print_version(void) {
    printf("cssl %s (%s)\n", CSSL_VERSION, OpenSSL_version(OPENSSL_VERSION));
    return EXIT_SUCCESS;
}

static const struct command *find_command(const char *name) {
    for (size_t i = 0; name && i < ARRAY_LEN(commands); i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    return NULL;
}

static int refuse_usage(const struct command *command, const char *fault) {
    (void)fprintf(stderr, "cssl %s: %s\nUsage: cssl %s %s\nSee `cssl %s --help`.\n", command->name, fault,
                  command->name, command->usage, command->name);
    return EXIT_USAGE;
}

static int dispatch(const struct command *command, char *const *words) {
    struct arguments arguments;
    struct error error = { 0 };
    if (!arguments_parse(words, command->flags | EVERYWHERE, &arguments, &error))
        return refuse_usage(command, error.text);
    if (arguments.text[FLAG_HELP])
        return print_help(command);
    if (arguments.text[FLAG_VERSION])
        return print_version();
    size_t operands = arguments.text[FLAG_SERVER] ? 0 : command->operands;
    if (arguments.operand_count != operands)
        return refuse_usage(command, arguments.operand_count < operands ? "an argument is missing"
                                                                        : "too many arguments");
    if ((command->flags & FLAG(CONFIG)) && command->run != run_command && !arguments.text[FLAG_CONFIG])
        return refuse_usage(command, "name the config file with -c FILE");
    if (command->run(&arguments, &error))
        return EXIT_SUCCESS;
    if (error.text[0]) /* or else the command has said why */
        (void)fprintf(stderr, "cssl %s: %s\n", command->name, error.text);
    return EXIT_FAILURE;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0)
        return print_help(find_command(argv[2]));
    if (strcmp(argv[1], "--version") == 0)
        return print_version();
    if (strcmp(argv[1], METRICS_COMMAND) == 0)
        return metrics_server_main(argv[2], argc > 3 ? argv[3] : NULL);
    const struct command *command = find_command(argv[1]);
    if (!command) {
        (void)fprintf(stderr, "cssl: there is no command \"%s\"; `cssl --help` lists them\n", argv[1]);
        return EXIT_USAGE;
    }
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }); /* a dump could hold the CA's key */
    prctl(PR_SET_DUMPABLE, 0); /* the limit does not hold for a dump into a pipe; see core(5) */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    int status = dispatch(command, argv + 2);
    buffer_cache_clear();
    return status;
}
