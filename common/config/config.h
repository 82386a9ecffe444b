/* The cluster's config file, read into an immutable snapshot that threads share by reference.
 * Each section has a header with its struct, and a C file with its keys and checks. */
#pragma once

#include "common/base/buffer.h"
#include "common/config/acme.h"
#include "common/config/backend.h"
#include "common/config/cluster.h"
#include "common/config/listener.h"
#include "common/config/route.h"

enum { CONFIG_NAME_SIZE = 65, CONFIG_FILE_MAX = 16 * 1024 * 1024 };

struct config {
    const char *path;
    struct config_cluster cluster;
    struct config_acme acme;
    struct config_listener *listeners;
    size_t listener_count;
    struct config_backend *backends;
    size_t backend_count;
    struct config_route *routes;
    size_t route_count;
    const struct route_index *index; /* for routing.h */
    struct config_texts warnings;    /* of settings that are legal, but probably not what was meant */
    /* Equal for two configs with the same settings in the same order, whatever their comments, spacing,
     * folder and environment. */
    char digest[17];
};

/* Reads and checks the file, and opens no file that it names but those it includes. NULL on failure. */
const struct config *config_load(const char *path, struct error *error);
/* The same for text in memory; `path` is for messages and relative paths. */
const struct config *config_parse(struct bytes text, const char *path, struct error *error);
/* For commands that only talk to the agents: reads what they need of [cluster], and passes over all other
 * lines and their faults. The result has no listener, backend or route. */
const struct config *config_load_members(const char *path, struct error *error);
const struct config *config_ref(const struct config *config);
void config_unref(const struct config *config); /* accepts NULL */
/* An agent may keep one object of its own with a config, until the last reference goes. It attaches that
 * before other threads see the config. */
void config_attach(const struct config *config, void *data, void (*destroy)(void *));
void *config_attachment(const struct config *config); /* NULL if there is none */

/* Appends the value, quoted so that it reads back unchanged as a path, an address or an item of their lists.
 * False without memory, or if it holds a line break. */
MUST_CHECK bool config_quote(struct buffer *out, const char *value);
/* Whether a `key` is a provider's URI, such as pkcs11:..., and not a path. */
bool config_is_uri(const char *source);

/* A listener's `suites` and `groups` hold OpenSSL's names. */
static inline bool config_suite_is_tls13(const char *suite) {
    return strncmp(suite, "TLS_", 4) == 0;
}

static inline bool config_group_is_hybrid(const char *group) {
    return strstr(group, "MLKEM");
}

/* IANA's number for an item of `groups`. */
uint16_t config_group_number(const char *group);

/* Puts "file:line: " in front of the error, and returns false. */
bool config_error_at(struct config_place place, struct error *error);
bool config_networks_contain(const struct config_networks *networks, const struct ip_port *place);
/* Whether both name the same CA and CRL files. */
bool config_same_trust(const struct config_client_policy *a, const struct config_client_policy *b);
