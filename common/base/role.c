#include "common/base/role.h"

#include <ctype.h>
#include <strings.h>

#include "common/base/hash.h"

static const char *const names[ROLE_COUNT] = { "gagent", "hagent", "dagent", "operator", "acme" };

const char *role_name(enum role role) {
    return names[role];
}

bool role_parse(const char *text, enum role *role) {
    for (enum role candidate = 0; candidate < ROLE_COUNT; candidate++) {
        if (strcasecmp(text, names[candidate]) == 0) {
            *role = candidate;
            return true;
        }
    }
    return false;
}

uint16_t role_default_port(enum role role) {
    return (uint16_t)(7400 + role);
}

bool node_name_valid(const char *name) {
    size_t len = 0;
    for (; name[len]; len++)
        if (!isalnum((unsigned char)name[len]) && (len == 0 || !strchr(".-_", name[len])))
            return false;
    return len > 0 && len < NODE_NAME_SIZE;
}

uint64_t node_name_hash(const char *name) {
    return hash_bytes(bytes_of_text(name), 0);
}
