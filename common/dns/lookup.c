#include "common/dns/lookup.h"

#include <errno.h>
#include <netdb.h>
#include <nss.h>
#include <pthread.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/metrics.h"

#define NO_ANSWER "the name server gives no usable answer"
#define SPACES " \t\r\n"

DEFINE_LIMIT_COUNTER(too_many_addresses, "addresses_per_name")

/* Other sources of nsswitch.conf would ignore the `nameserver` key, or claim names that end in .local. */
static void choose_sources(void) {
    __nss_configure_lookup("hosts", "files dns");
}

static bool use_nameserver(const struct address *server) {
    res_nclose(&_res); /* frees the system's list */
    _res.nscount = 1;
    if (server->any.sa_family == AF_INET) {
        _res.nsaddr_list[0] = server->v4;
        return true;
    }
    _res.nsaddr_list[0].sin_family = AF_UNSPEC; /* which marks an IPv6 server; libc frees the copy */
    _res._u._ext.nsaddrs[0] = malloc(sizeof server->v6);
    if (_res._u._ext.nsaddrs[0])
        *_res._u._ext.nsaddrs[0] = server->v6;
    return _res._u._ext.nsaddrs[0] != NULL;
}

static void result_add(struct lookup_result *result, const struct address *address) {
    for (size_t i = 0; i < result->count; i++) {
        if (address_equal(&result->addresses[i], address))
            return;
    }
    if (result->count < LOOKUP_ADDRESSES_MAX)
        result->addresses[result->count++] = *address;
    else
        metric_add(&too_many_addresses, 1);
}

static int add_family(struct lookup *lookup, const char *name, int family) {
    struct addrinfo hints = { .ai_family = family,
                              .ai_socktype = SOCK_STREAM,
                              .ai_flags = AI_CANONNAME | AI_NUMERICSERV },
                    *list;
    char port[8];
    (void)snprintf(port, sizeof port, "%u", lookup->endpoint.port);
    int code = getaddrinfo(name, port, &hints, &list);
    if (code != 0)
        return code;
    (void)snprintf(lookup->result.canonical_name, sizeof lookup->result.canonical_name, "%s",
                   list->ai_canonname ? list->ai_canonname : name);
    for (const struct addrinfo *each = list; each; each = each->ai_next) {
        struct address address = { .len = each->ai_addrlen };
        memcpy(&address.local, each->ai_addr, each->ai_addrlen);
        result_add(&lookup->result, &address);
    }
    freeaddrinfo(list);
    return 0;
}

/* A large answer needs TCP, where libc sends both questions at once. A server may close the connection after
 * its first answer, and then the other question is to be asked again (RFC 7766, 6.2.4). */
static int ask_for(struct lookup *lookup, const char *name) {
    lookup->result.count = 0;
    errno = 0;
    int code = add_family(lookup, name, AF_UNSPEC);
    if (code != EAI_AGAIN || errno == ETIMEDOUT || errno == ECONNREFUSED)
        return code;
    add_family(lookup, name, AF_INET);
    add_family(lookup, name, AF_INET6);
    return lookup->result.count > 0 ? 0 : code;
}

static bool is_denial(int code) {
    return code == EAI_NONAME || code == EAI_NODATA;
}

/* The system's search domains, between spaces. The caller frees them. NULL if there are none. */
static char *search_list(void) {
    const char *variable = getenv("LOCALDOMAIN");
    if (variable)
        return strdup(variable);
    FILE *file = fopen(_PATH_RESCONF, "re");
    char *line = NULL, *list = NULL;
    for (size_t size = 0; file && getline(&line, &size, file) > 0;) {
        if (strncmp(line, "search", 6) == 0 || strncmp(line, "domain", 6) == 0) {
            free(list);
            list = strdup(line + 6);
        }
    }
    free(line);
    if (file)
        (void)fclose(file);
    return list;
}

/* Once it is given a server of our choice, libc searches only the six domains that fit `_res`. */
static int search_further(struct lookup *lookup, int code) {
    char *list = search_list(), *rest = list, name[2 * sizeof lookup->endpoint.host];
    char *const *searched = _res.dnsrch;
    _res.options &= ~(unsigned long)(RES_DEFNAMES | RES_DNSRCH);
    for (const char *domain; rest && is_denial(code) && (domain = strtok_r(rest, SPACES, &rest));) {
        if (*searched)
            searched++;
        else if (snprintf(name, sizeof name, "%s.%s", lookup->endpoint.host, domain) < (int)sizeof name)
            code = ask_for(lookup, name);
    }
    free(list);
    return code;
}

static int ask(struct lookup *lookup) {
    char name[sizeof lookup->endpoint.host];
    memcpy(name, lookup->endpoint.host, sizeof name);
    char *last = name + strlen(name) - 1;
    bool absolute = *last == '.';
    unsigned long options = _res.options;
    if (absolute) { /* with its dot it would match no line of /etc/hosts */
        *last = '\0';
        _res.options &= ~(unsigned long)(RES_DEFNAMES | RES_DNSRCH);
    }
    int code = ask_for(lookup, name);
    if (is_denial(code) && !absolute && lookup->nameserver.len > 0)
        code = search_further(lookup, code);
    _res.options = options;
    return code;
}

static bool has_family(const struct lookup_result *result, int family) {
    for (size_t i = 0; i < result->count; i++) {
        if (result->addresses[i].any.sa_family == family)
            return true;
    }
    return false;
}

static bool has_lost(const struct lookup *lookup, int family) {
    return has_family(&lookup->previous, family) && !has_family(&lookup->result, family);
}

/* getaddrinfo reports one outcome for both families and all search domains, so it can pass off a failure as a
 * name that is gone. This asks the one question that matters. A referral (RFC 2308, 2.2) is no answer. */
static bool server_answers(const char *name, int family) {
    union {
        HEADER header;
        uint8_t bytes[PACKETSZ];
    } answer = { 0 };
    if (res_query(name, C_IN, family == AF_INET ? T_A : T_AAAA, answer.bytes, sizeof answer) >= 0)
        return true;
    return h_errno == HOST_NOT_FOUND || (h_errno == NO_DATA && (answer.header.aa || answer.header.ra));
}

static void keep_previous(struct lookup *lookup, int family) {
    const struct lookup_result *previous = &lookup->previous;
    for (size_t i = 0; i < previous->count; i++) {
        if (previous->addresses[i].any.sa_family == family)
            result_add(&lookup->result, &previous->addresses[i]);
    }
    memcpy(lookup->result.canonical_name, previous->canonical_name, sizeof previous->canonical_name);
    lookup->result.failed = true;
}

static int compare_addresses(const void *first, const void *second) {
    const struct address *a = first, *b = second;
    return a->len != b->len ? (int)a->len - (int)b->len : memcmp(&a->local, &b->local, a->len);
}

void lookup_run(struct lookup *lookup) {
    static const int families[] = { AF_INET, AF_INET6 };
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_sources);
    struct lookup_result *result = &lookup->result;
    *result = (struct lookup_result){ .addresses = malloc(LOOKUP_ADDRESSES_MAX * sizeof(struct address)) };
    if (!result->addresses)
        return;
    bool ready = res_init() == 0 && (lookup->nameserver.len == 0 || use_nameserver(&lookup->nameserver));
    int code = ready ? ask(lookup) : EAI_MEMORY;
    bool answered[ARRAY_LEN(families)] = { false };
    for (size_t i = 0; i < ARRAY_LEN(families) && (code == 0 || is_denial(code)); i++) {
        answered[i] =
            has_lost(lookup, families[i]) && server_answers(lookup->previous.canonical_name, families[i]);
        if (answered[i]) /* the server may have recovered just now */
            code = ask(lookup);
    }
    result->failed = code != 0 && !is_denial(code);
    for (size_t i = 0; i < ARRAY_LEN(families); i++) {
        if (has_lost(lookup, families[i]) && (!answered[i] || (code != 0 && !is_denial(code))))
            keep_previous(lookup, families[i]);
    }
    if (result->failed)
        result->problem =
            code == EAI_MEMORY || code == EAI_SYSTEM ? "out of memory or descriptors" : NO_ANSWER;
    else if (result->count == 0)
        result->problem = "it has no address";
    qsort(result->addresses, result->count, sizeof *result->addresses, compare_addresses);
}
