/* The types of the values that the sections of a config hold.
 * Durations are in milliseconds, sizes in bytes; paths are absolute, and NULL when unset. */
#pragma once

#include "common/net/address.h"

struct config_place { /* where something was written, for error messages */
    const char *file;
    unsigned line; /* 0 for a default */
};

struct config_text {
    const char *text;
    struct config_place place;
};

struct config_texts {
    struct config_text *items;
    size_t count;
};

enum server_role { SERVER_PRIMARY, SERVER_BACKUP, SERVER_DRAIN }; /* given two, the later counts */

struct config_endpoint {
    struct endpoint endpoint;
    uint32_t weight;       /* `server = ADDR weight=N`; 1 elsewhere */
    enum server_role role; /* `server = ADDR backup` */
    struct config_place place;
};

struct config_endpoints {
    struct config_endpoint *items;
    size_t count;
};

struct config_networks {
    struct ip_network *items;
    size_t count;
};

struct config_field {         /* of an HTTP message; both texts end with a NUL too */
    struct bytes name, value; /* the value is empty if none was written */
    struct config_place place;
};

struct config_fields {
    struct config_field *items;
    size_t count;
};

/* Without regard to case or punctuation, since CGI and its heirs read X_Tier and X-Tier as one name. */
bool config_field_names_alike(struct bytes a, struct bytes b);

enum client_auth { CLIENT_AUTH_UNSET, CLIENT_AUTH_NONE, CLIENT_AUTH_OPTIONAL, CLIENT_AUTH_REQUIRED };

struct config_client_policy { /* client_auth, client_ca, client_crl */
    enum client_auth auth;    /* UNSET only in a route, which then follows its listener */
    struct config_text ca, crl;
};
