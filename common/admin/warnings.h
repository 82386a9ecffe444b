/* What an agent tells the operator is wrong. A warning is in `cssl status`, on the status page, in the metric
 * cssl_warnings{kind} and so in an alert. A new kind needs a row here and one in docs/monitoring.md. */
#pragma once

#include <jansson.h>

#include "common/base/buffer.h"

/* A critical kind hurts clients now. Some texts quote files or other programs, and so might hold a secret;
 * the last column is what the GAgent and its page get in place of such a text. */
/* clang-format off */
#define WARNING_KINDS(X) \
    /* NAME                  name                  critical  public text */ \
    X(BACKEND_DOWN,          backend_down,         true,     NULL) \
    X(SERVER_DOWN,           server_down,          false,    NULL) \
    X(NAME_UNRESOLVED,       name_unresolved,      false,    NULL) \
    X(CERTIFICATE_EXPIRED,   certificate_expired,  true,     NULL) \
    X(CERTIFICATE_MISSING,   certificate_missing,  true,     NULL) \
    X(CERTIFICATE_EXPIRING,  certificate_expiring, false,    NULL) \
    X(CERTIFICATE_UNUSABLE,  certificate_unusable, false,    "a certificate fails to load") \
    X(CLIENT_TRUST,          client_trust,         false,    NULL) \
    X(ACME_FAILING,          acme_failing,         false,    "a certificate cannot be got from the ACME CA") \
    X(RELOAD_REFUSED,        reload_refused,       false,    "the last reload was refused, and the old config serves") \
    X(CONFIG_INVALID,        config_invalid,       false,    "the files on disk would fail a reload or restart") \
    X(PEER_UNREACHABLE,      peer_unreachable,     false,    NULL) \
    X(PAIR_BROKEN,           pair_broken,          false,    NULL) \
    X(COPYING_SESSIONS,      copying_sessions,     false,    NULL) \
    X(KEEPER_MISSING,        keeper_missing,       false,    NULL) \
    X(REVOKED,               revoked,              true,     NULL)
/* clang-format on */

enum warning_kind {
#define AS_KIND(NAME, name, critical, public_text) WARNING_##NAME,
    WARNING_KINDS(AS_KIND) WARNING_KIND_COUNT
#undef AS_KIND
};

enum audience {
    AUDIENCE_OPERATOR,
    AUDIENCE_PUBLIC, /* a GAgent, and whoever can reach its metrics address */
};

enum { WARNINGS_LISTED_PER_KIND = 20 };

struct warnings {
    enum audience audience;
    json_t *list; /* NULL if they are only counted */
    unsigned counts[WARNING_KIND_COUNT];
};

/* The text names the object and the fault, and the cure is a command: "backend app has no server up", "start
 * its servers". Leave out this agent's name, so that equal warnings of several agents can be shown as one. */
void warnings_add(struct warnings *warnings, enum warning_kind kind, const char *cure, const char *format,
                  ...) PRINTF_LIKE(4, 5);
/* Yields the list, with one more entry for each kind of which some were left out. */
json_t *warnings_finish(struct warnings *warnings);
MUST_CHECK bool warnings_render_metric(const struct warnings *warnings, struct buffer *out);
/* One entry of such a list. */
json_t *warning_new(const char *kind, bool critical, const char *text, const char *cure);
