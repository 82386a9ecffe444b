/* What the sections' checks share. Those checks resolve names, and refuse settings that contradict each
 * other. */
#pragma once

#include "common/config/parse_state.h"

/* Sets the error, with the place in front, and returns false. */
bool validate_refuse(const struct parse_state *state, struct config_place place, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Adds to the config's warnings. */
void validate_warn(struct parse_state *state, struct config_place place, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Where the key was first written; the file is NULL if it was not. */
struct config_place key_place(const struct parsed_section *section, const char *key);
bool key_written(const struct parsed_section *section, const char *key);

/* The section of that name. NULL, with the error set, if there is none. */
const struct parsed_section *validate_resolve(const struct parse_state *state, enum section_kind kind,
                                              struct config_text name);
/* Leaves `backend` as it is if the section names none. */
bool validate_resolve_backend(const struct parse_state *state, const struct parsed_section *section,
                              const struct config_backend **backend);

/* Adds the addresses to `seen`, and refuses one that is there already. */
bool validate_unique_addresses(struct parse_state *state, struct name_index *seen,
                               const struct config_endpoints *list);
bool validate_client_policy(const struct parse_state *state, const struct parsed_section *section,
                            const struct config_client_policy *policy);
/* `user` is the listener or route that sends the listener's clients to the backend. */
bool validate_send_proxy(const struct parse_state *state, const struct config_listener *listener,
                         const struct config_backend *backend, const struct parsed_section *user);
