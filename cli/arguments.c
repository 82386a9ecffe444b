#include "cli/arguments.h"

#include "cli/authority.h"

static const struct flag_rule rules[FLAG_COUNT] = {
    [FLAG_CONFIG] = { "config", "FILE", .help = "the config file", .letter = 'c' },
    [FLAG_LISTEN] = { "listen", "ADDR", .help = "where clients connect, such as :443; repeatable",
                      .repeatable = true },
    [FLAG_BACKEND] = { "backend", "ADDR", .help = "a server to pass them to; repeatable",
                       .repeatable = true },
    [FLAG_CERT] = { "cert", "FILE",
                    .help = "a certificate file, folder or glob (default: self-signed); repeatable",
                    .repeatable = true },
    [FLAG_KEY] = { "key", "FILE", .help = "its key, unless that is in or beside it; repeatable",
                   .repeatable = true },
    [FLAG_DOMAIN] = { "domain", "NAME",
                      .help = "get its certificate by ACME, and listen on 443 and 80; repeatable",
                      .repeatable = true },
    [FLAG_ACCEPT_TERMS] = { "accept-terms", NULL, .help = "agree to the CA's terms of service" },
    [FLAG_EMAIL] = { "email", "ADDRESS", .help = "where the CA can reach you" },
    [FLAG_ACME_DIRECTORY] = { "acme-directory", "URL", .help = "the CA (default: Let's Encrypt)" },
    [FLAG_ACME_CA] = { "acme-ca", "FILE",
                       .help = "the roots for the CA's HTTPS server (default: the system's)" },
    [FLAG_STATE_DIR] = { "state-dir", "DIR",
                         .help = "for those certificates (default: /var/lib/cssl or ~/.local/state/cssl)" },
    [FLAG_NAME] = { "name", "NAME", .help = "the node that its credential was issued to (default: acme)" },
    [FLAG_MODE] = { "mode", "http|tcp", .help = "tcp relays any protocol (default: http)" },
    [FLAG_HAGENTS] = { "hagents", "N", .help = "how many handshake agents", .min = 1, .max = 64,
                       .fallback = 1 },
    [FLAG_DAGENTS] = { "dagents", "N", .help = "how many data agents", .min = 1, .max = 64, .fallback = 1 },
    [FLAG_WORKERS] = { "workers", "N", .help = "threads per agent (default: the usable cores)", .min = 1,
                       .max = 256 },
    [FLAG_RUN_DIR] = { "run-dir", "DIR",
                       .help = "for cssl.conf, credentials and sockets (default: a temporary one)" },
    [FLAG_METRICS] = { "metrics", "ADDR", .help = "serve /metrics, /healthz and a status page there" },
    [FLAG_GAGENT_USER] = { "gagent-user", "USER",
                           .help = "when started as root, run the GAgent as this user" },
    [FLAG_HAGENT_USER] = { "hagent-user", "USER", .help = "the same for the HAgents" },
    [FLAG_DAGENT_USER] = { "dagent-user", "USER", .help = "the same for the DAgents" },
    [FLAG_RENEW] = { "renew", NULL,
                     .help = "keep the CA, and replace the shared credentials and the operator's" },
    [FLAG_DAYS] = { "days", "N", .help = "how long a credential lasts", .min = 1, .max = CREDENTIAL_DAYS_MAX,
                    .fallback = CREDENTIAL_DAYS_DEFAULT },
    [FLAG_URL] = { "url", "URL", .help = "instead, say which route and backend this request would get" },
    [FLAG_HEADER] = { "header", "FIELD", .help = "a field of that request, as in 'X-Canary: 1'; repeatable",
                      .repeatable = true },
    [FLAG_FROM] = { "from", "IP", .help = "the address of its client" },
    [FLAG_JSON] = { "json", NULL, .help = "print JSON instead of a table" },
    [FLAG_WATCH] = { "watch", NULL, .help = "print it again every second" },
    [FLAG_CHECK] = { "check", NULL, .help = "exit with 1 if there is any warning" },
    [FLAG_SHARED] = { "shared", NULL,
                      .help = "NAME is a role, or operator: revoke its earlier shared credentials" },
    [FLAG_TIMEOUT] = { "timeout", "S", .help = "seconds to wait for connections to leave",
                       .max = 7 * 24 * 3600, .fallback = 60, .unit = "s" },
    [FLAG_FORCE] = { "force", NULL, .help = "go ahead where the command would refuse" },
    [FLAG_SERVER] = { "server", "SERVER",
                      .help = "a backend's server in place of a node, as BACKEND/ADDRESS" },
    [FLAG_HELP] = { "help", NULL, .help = "print this help", .letter = 'h' },
    [FLAG_VERSION] = { "version", NULL, .help = "print the version" },
};

const char *arguments_flag_name(enum flag flag) {
    return rules[flag].name;
}

void arguments_print_flags(uint64_t allowed, FILE *out) {
    flags_print(&(struct flag_table){ rules, FLAG_COUNT, allowed, false }, out);
}

bool arguments_parse(char *const *words, uint64_t allowed, struct arguments *arguments, struct error *error) {
    return flags_parse(&(struct flag_table){ rules, FLAG_COUNT, allowed, false }, words, arguments, error);
}
