/* The roles of the cluster's members. The numbers are on the wire. */
#pragma once

#include "common/base/util.h"

enum role { ROLE_GAGENT, ROLE_HAGENT, ROLE_DAGENT, ROLE_OPERATOR, ROLE_ACME, ROLE_COUNT };
enum { AGENT_ROLE_COUNT = ROLE_OPERATOR, NODE_NAME_SIZE = 65 };

enum role_set {
    GAGENTS = 1 << ROLE_GAGENT,
    HAGENTS = 1 << ROLE_HAGENT,
    DAGENTS = 1 << ROLE_DAGENT,
    OPERATORS = 1 << ROLE_OPERATOR,
    ACME_CLIENTS = 1 << ROLE_ACME,
    AGENTS = GAGENTS | HAGENTS | DAGENTS,
    EVERYONE = AGENTS | OPERATORS | ACME_CLIENTS,
};

static inline bool role_in(enum role role, unsigned set) {
    return set >> role & 1;
}

const char *role_name(enum role role); /* "gagent" */
bool role_parse(const char *text, enum role *role);
uint16_t role_default_port(enum role role);
/* 1 to 64 letters, digits, dots, hyphens and underscores, the first a letter or digit. */
bool node_name_valid(const char *name);
/* How lists of replicas name a node. */
uint64_t node_name_hash(const char *name);
