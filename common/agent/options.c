#include "common/agent/options.h"

#include <openssl/crypto.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    OPTION_CONFIG,
    OPTION_NAME,
    OPTION_BIND,
    OPTION_WORKERS,
    OPTION_METRICS,
    OPTION_RELOAD,
    OPTION_LISTENERS,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT
};

static const struct flag_rule rules[OPTION_COUNT] = {
    [OPTION_CONFIG] = { "config", "FILE", .help = "the cluster's config file; `cssl check -c FILE` tests it",
                        .letter = 'c' },
    [OPTION_NAME] = { "name", "NAME", .help = "this node's name (default: the host name)" },
    [OPTION_BIND] = { "bind", "ADDR",
                      .help = "where other agents and `cssl` reach this one (default: all addresses)" },
    [OPTION_WORKERS] = { "workers", "N", .help = "threads that carry traffic (default: the usable cores)",
                         .min = 1, .max = WORKERS_MAX },
    [OPTION_METRICS] = { "metrics", "ADDR", .help = "serve /metrics and /healthz there (default: off)" },
    [OPTION_RELOAD] = { "reload", "PID",
                        .help = "reload that agent instead, and fail if it refuses; for systemd", .min = 1,
                        .max = INT32_MAX },
    [OPTION_LISTENERS] = { "listeners", NULL,
                           .help = "check the listeners' certificates instead; for `cssl check`" },
    [OPTION_HELP] = { "help", NULL, .help = "print this help", .letter = 'h' },
    [OPTION_VERSION] = { "version", NULL, .help = "print the version" },
};

static struct flag_table table_of(enum role role) {
    uint64_t allowed = role == ROLE_HAGENT ? UINT64_MAX : ~(UINT64_C(1) << OPTION_LISTENERS);
    return (struct flag_table){ rules, OPTION_COUNT, allowed, .lenient = true };
}

static void print_help(enum role role) {
    static const char *const jobs[AGENT_ROLE_COUNT] = {
        [ROLE_GAGENT] =
            "Takes clients' connections and dispatches their TLS records. It holds no key of a site.",
        [ROLE_HAGENT] = "Does TLS handshakes, and pushes each session to the DAgents.",
        [ROLE_DAGENT] = "Encrypts and decrypts established sessions, and talks to the backends.",
    };
    printf("Usage: cssl-%s -c FILE [--name NAME] [--bind ADDR] [--workers N] [--metrics ADDR]\n\n%s\n\n",
           role_name(role), jobs[role]);
    struct flag_table table = table_of(role);
    flags_print(&table, stdout);
    printf("\nThe default port of --bind is %u.\n"
           "SIGHUP reloads, SIGUSR1 reopens the access log, and SIGUSR2 upgrades in place.\n"
           "SIGTERM stops gracefully, and a second SIGTERM at once.\n",
           role_default_port(role));
}

static uint16_t usable_cores(void) {
    cpu_set_t cores;
    long count =
        sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN);
    return (uint16_t)MIN(MAX(count, 1), WORKERS_MAX);
}

static bool set_name(struct options *options, const char *name, struct error *error) {
    if (!node_name_valid(name))
        return error_set(error,
                         "\"%s\" cannot be a node's name; give --name up to 64 letters, digits, dots, "
                         "hyphens and underscores",
                         name);
    return bytes_to_text(bytes_of_text(name), options->name, sizeof options->name);
}

static bool apply(enum role role, const struct arguments *arguments, struct options *options,
                  struct error *error) {
    const char *const *text = arguments->text;
    if (arguments->operand_count > 0)
        return error_set(error, "unexpected argument \"%s\"; see --help", arguments->operands[0]);
    if (text[OPTION_RELOAD]) {
        *options = (struct options){ .reload_pid = (pid_t)arguments->number[OPTION_RELOAD] };
        return true;
    }
    if (!text[OPTION_CONFIG])
        return error_set(error, "no config file; give one with -c FILE, or see --help");
    *options = (struct options){
        .config_path = text[OPTION_CONFIG],
        .checks_listeners = text[OPTION_LISTENERS],
        .has_metrics = text[OPTION_METRICS],
        .workers = text[OPTION_WORKERS] ? (uint16_t)arguments->number[OPTION_WORKERS] : usable_cores(),
    };
    if (options->checks_listeners) /* which needs no valid host name */
        return true;
    if (!endpoint_parse(text[OPTION_BIND] ? text[OPTION_BIND] : "*", role_default_port(role), NULL,
                        &options->bind, error))
        return error_prefix(error, "--bind: ");
    if (options->has_metrics && !endpoint_parse(text[OPTION_METRICS], 0, NULL, &options->metrics, error))
        return error_prefix(error, "--metrics: ");
    char host[256] = { 0 };
    gethostname(host, sizeof host - 1);
    return set_name(options, text[OPTION_NAME] ? text[OPTION_NAME] : host, error);
}

enum options_outcome options_parse(enum role role, char *const *words, struct options *options,
                                   struct error *error) {
    struct arguments arguments;
    struct error fault;
    struct flag_table table = table_of(role);
    if (!flags_parse(&table, words, &arguments, &fault)) {
        error_set(error, "%s; see --help", fault.text);
        return OPTIONS_BAD;
    }
    if (arguments.text[OPTION_HELP])
        print_help(role);
    else if (arguments.text[OPTION_VERSION])
        printf("cssl-%s " CSSL_VERSION " (%s)\n", role_name(role), OpenSSL_version(OPENSSL_VERSION));
    else
        return apply(role, &arguments, options, error) ? OPTIONS_RUN : OPTIONS_BAD;
    return OPTIONS_DONE;
}
