/* evdns asks the questions. The search list is walked here, because evdns reports only the last candidate's
 * outcome, and so would pass off a failing server as a name that is gone. */
#include "common/net/resolver.h"

#include <event2/dns.h>
#include <pthread.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/base/idmap.h"
#include "common/base/log.h"
#include "common/base/metrics.h"
#include "common/config/text_file.h"
#include "common/net/dns_call.h"

#define HOSTS_FILE_MAX (16 * MIB)
enum { DOMAIN_SIZE = 256, FULL_NAME_SIZE = 2 * DOMAIN_SIZE, NO_CANDIDATE = -1 };
enum { EVDNS_ADDRESSES_MAX = 32 }; /* it drops the rest without a word */

_Static_assert((int)IP_SET_MAX == (int)RESOLVED_ADDRESSES_MAX, "a callback gets one whole set");

struct resolver {
    struct loop *loop;
    struct address nameserver;
    struct list watches;
    const char *hosts_path;
    struct buffer hosts;
    struct stat hosts_seen, settings_seen;
    struct evdns_base *dns; /* made when a name first needs it */
    char domains[MAXDNSRCH][DOMAIN_SIZE];
    int domain_count;
    unsigned ndots;
    unsigned failed_calls; /* each moves TCP on to the next server */
};

struct question {
    struct idmap_node ticket; /* its key is 0 while no answer is awaited from evdns */
    struct dns_call *call;
    struct resolver_watch *watch;
    uint8_t version;
};

struct resolver_watch {
    struct list node;
    struct resolver *resolver;
    struct endpoint endpoint;
    uint32_t interval_ms;
    resolver_callback *callback;
    void *context;
    struct deferred start;
    struct timer again;
    struct question questions[2];
    int candidate, source; /* the full name being asked for, and the one that gave `known` */
    bool reported;
    struct ip_set known, found;
};

DEFINE_COUNTER(questions_failed, "cssl_dns_failures_total", "", "DNS questions that got no usable answer.")

/* evdns may deliver an answer after its request was cancelled or its base freed, so it is given a number that
 * can be withdrawn rather than a pointer. */
static struct {
    pthread_mutex_t lock;
    struct idmap awaited;
    uintptr_t last;
} tickets = { .lock = PTHREAD_MUTEX_INITIALIZER };

static bool ticket_issue(struct question *question) {
    pthread_mutex_lock(&tickets.lock);
    question->ticket.key = ++tickets.last;
    if (!idmap_insert(&tickets.awaited, &question->ticket))
        question->ticket.key = 0;
    pthread_mutex_unlock(&tickets.lock);
    return question->ticket.key != 0;
}

static struct question *ticket_withdraw(uint64_t key) {
    pthread_mutex_lock(&tickets.lock);
    struct idmap_node *ticket = idmap_find(&tickets.awaited, key);
    if (ticket) {
        idmap_remove(&tickets.awaited, ticket);
        ticket->key = 0;
    }
    pthread_mutex_unlock(&tickets.lock);
    return ticket ? CONTAINER_OF(ticket, struct question, ticket) : NULL;
}

static bool watch_is_asking(const struct resolver_watch *watch) {
    for (size_t i = 0; i < ARRAY_LEN(watch->questions); i++) {
        if (watch->questions[i].ticket.key != 0 || watch->questions[i].call)
            return true;
    }
    return false;
}

static void watch_stop_asking(struct resolver_watch *watch) {
    for (size_t i = 0; i < ARRAY_LEN(watch->questions); i++) {
        ticket_withdraw(watch->questions[i].ticket.key);
        dns_call_free(watch->questions[i].call);
        watch->questions[i].call = NULL;
    }
}

static bool file_changed(const char *path, struct stat *seen) {
    struct stat now;
    if (stat(path, &now) != 0)
        memset(&now, 0, sizeof now);
    bool same = now.st_ino == seen->st_ino && now.st_size == seen->st_size &&
                now.st_ctim.tv_sec == seen->st_ctim.tv_sec && now.st_ctim.tv_nsec == seen->st_ctim.tv_nsec;
    *seen = now;
    return !same;
}

static void resolver_read_hosts(struct resolver *resolver) {
    struct stat seen = resolver->hosts_seen;
    if (!file_changed(resolver->hosts_path, &seen))
        return;
    struct buffer text = { 0 };
    if (seen.st_size > 0 &&
        !text_file_read(resolver->hosts_path, HOSTS_FILE_MAX, &text, &(struct error){ 0 })) {
        buffer_free(&text);
        return; /* perhaps for want of descriptors: the old text serves until the next try */
    }
    buffer_free(&resolver->hosts);
    resolver->hosts = text;
    resolver->hosts_seen = seen;
}

static void resolver_read_search_list(struct resolver *resolver) {
    struct __res_state settings = { 0 };
    if (res_ninit(&settings) != 0)
        return;
    resolver->ndots = settings.ndots;
    resolver->domain_count = 0;
    for (size_t i = 0; i < MAXDNSRCH && settings.dnsrch[i]; i++) {
        const char *domain = settings.dnsrch[i] + strspn(settings.dnsrch[i], ".");
        if (*domain &&
            bytes_to_text(bytes_of_text(domain), resolver->domains[resolver->domain_count], DOMAIN_SIZE))
            resolver->domain_count++;
    }
    res_nclose(&settings);
}

static void on_evdns_message(int is_warning, const char *message) {
    if (is_warning)
        log_debug("DNS: %s", message);
}

static void redirect_evdns_messages(void) {
    evdns_set_log_fn(on_evdns_message);
}

static void resolver_disconnect(struct resolver *resolver) {
    LIST_EACH (node, &resolver->watches) {
        struct resolver_watch *watch = CONTAINER_OF(node, struct resolver_watch, node);
        if (watch_is_asking(watch))
            timer_set(&resolver->loop->scheduler, &watch->again, 0);
        watch_stop_asking(watch);
    }
    if (resolver->dns)
        evdns_base_free(resolver->dns, 0);
    resolver->dns = NULL;
}

/* Leaves `dns` NULL if no server can be asked now. */
static void resolver_connect(struct resolver *resolver) {
    if (!file_changed(_PATH_RESCONF, &resolver->settings_seen) && resolver->dns)
        return;
    resolver_disconnect(resolver);
    resolver_read_search_list(resolver);
    struct evdns_base *dns = resolver->dns = evdns_base_new(resolver->loop->base, 0);
    if (!dns)
        return;
    if (resolver->nameserver.len > 0)
        evdns_base_nameserver_sockaddr_add(dns, &resolver->nameserver.any, resolver->nameserver.len, 0);
    else
        evdns_base_resolv_conf_parse(dns, DNS_OPTION_NAMESERVERS, _PATH_RESCONF);
    evdns_base_set_option(dns, "timeout:", "1");
    evdns_base_set_option(dns, "attempts:", "3");
    evdns_base_set_option(dns, "randomize-case:", "0"); /* not every server echoes the case */
    if (evdns_base_count_nameservers(dns) == 0)
        resolver_disconnect(resolver);
}

/* The full name to ask for, in the order of resolv.conf(5). False past the last. */
static bool watch_candidate_name(const struct resolver_watch *watch, char *name, size_t size) {
    const struct resolver *resolver = watch->resolver;
    const char *host = watch->endpoint.host;
    size_t len = strlen(host);
    unsigned dots = 0;
    for (size_t i = 0; i < len; i++)
        dots += host[i] == '.';
    bool absolute = len > 0 && host[len - 1] == '.';
    int domain_count = absolute ? 0 : resolver->domain_count;
    if (watch->candidate > domain_count)
        return false;
    int domain = watch->candidate - (dots >= resolver->ndots);
    if (domain >= 0 && domain < domain_count)
        (void)snprintf(name, size, "%s.%s", host, resolver->domains[domain]);
    else
        (void)snprintf(name, size, "%.*s", (int)(len - absolute), host);
    return true;
}

static struct address address_at(const struct ip_port *place, uint16_t port) {
    struct address address;
    memset(&address, 0, sizeof address);
    if (place->version == 4) {
        address.v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
        bytes_copy(&address.v4.sin_addr, ip_bytes(place));
        address.len = sizeof address.v4;
    } else {
        address.v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
        bytes_copy(&address.v6.sin6_addr, ip_bytes(place));
        address.len = sizeof address.v6;
    }
    return address;
}

static void watch_conclude(struct resolver_watch *watch) {
    timer_set(&watch->resolver->loop->scheduler, &watch->again, watch->interval_ms);
    watch->source = watch->found.count > 0 ? watch->candidate : NO_CANDIDATE;
    if (watch->reported && ip_set_equal(&watch->known, &watch->found))
        return;
    watch->reported = true;
    watch->known = watch->found;
    struct address addresses[RESOLVED_ADDRESSES_MAX];
    for (size_t i = 0; i < watch->known.count; i++)
        addresses[i] = address_at(&watch->known.items[i], watch->endpoint.port);
    watch->callback(watch->context, addresses, watch->known.count);
}

/* Silence is no news: what this name gave before still stands. */
static void question_fail(const struct question *question, const char *reason) {
    struct resolver_watch *watch = question->watch;
    metric_add(&questions_failed, 1);
    if (watch->candidate != watch->source) {
        log_debug("cannot resolve %s: %s", watch->endpoint.host, reason);
        return;
    }
    size_t count_before = watch->found.count;
    for (size_t i = 0; i < watch->known.count; i++) {
        if (watch->known.items[i].version == question->version)
            ip_set_add(&watch->found, ip_bytes(&watch->known.items[i]));
    }
    if (watch->found.count > count_before)
        log_warning("cannot resolve %s: %s; its last addresses stay in use; check the name server",
                    watch->endpoint.host, reason);
}

static void watch_advance(struct resolver_watch *watch);

static void on_call_done(void *context, const char *failure) {
    struct question *question = context;
    dns_call_free(question->call);
    question->call = NULL;
    if (failure) {
        question->watch->resolver->failed_calls++;
        question_fail(question, failure);
    }
    watch_advance(question->watch);
}

static void question_ask_over_tcp(struct question *question) { /* RFC 7766, 5 */
    struct resolver_watch *watch = question->watch;
    struct resolver *resolver = watch->resolver;
    int index = (int)(resolver->failed_calls % (unsigned)evdns_base_count_nameservers(resolver->dns));
    struct address server = { 0 };
    int len = evdns_base_get_nameserver_addr(resolver->dns, index, &server.any, sizeof server.local);
    server.len = (socklen_t)len;
    char name[FULL_NAME_SIZE];
    struct dns_query query = { &server, name, question->version, &watch->found, on_call_done, question };
    if (len > 0 && watch_candidate_name(watch, name, sizeof name))
        question->call = dns_call_start(resolver->loop, &query);
    if (!question->call)
        on_call_done(question, "its answer needs TCP, and no connection could be made");
}

static void on_answer(int result, char type, int count, int ttl UNUSED, void *ips, void *ticket) {
    struct question *question = ticket_withdraw((uintptr_t)ticket);
    if (!question)
        return;
    if (result == DNS_ERR_TRUNCATED || (result == DNS_ERR_NONE && count >= EVDNS_ADDRESSES_MAX)) {
        question_ask_over_tcp(question);
        return;
    }
    if (result == DNS_ERR_NONE) {
        size_t ip_len = type == DNS_IPv4_A ? 4 : 16;
        for (size_t i = 0; i < (size_t)count; i++)
            ip_set_add(&question->watch->found, bytes_of((const uint8_t *)ips + i * ip_len, ip_len));
    } else if (result != DNS_ERR_NOTEXIST && result != DNS_ERR_NODATA) {
        question_fail(question, evdns_err_to_string(result));
    }
    watch_advance(question->watch);
}

static void question_ask(struct question *question, const char *name) {
    struct evdns_base *dns = question->watch->resolver->dns;
    if (dns && ticket_issue(question)) {
        void *ticket = (void *)(uintptr_t)question->ticket.key;
        if (question->version == 4
                ? evdns_base_resolve_ipv4(dns, name, DNS_QUERY_NO_SEARCH, on_answer, ticket)
                : evdns_base_resolve_ipv6(dns, name, DNS_QUERY_NO_SEARCH, on_answer, ticket))
            return;
        ticket_withdraw(question->ticket.key);
    }
    question_fail(question, "the question could not be sent");
}

/* Asks for one candidate after another, until one has an address. */
static void watch_advance(struct resolver_watch *watch) {
    while (!watch_is_asking(watch)) {
        char name[FULL_NAME_SIZE];
        watch->candidate += watch->found.count == 0;
        if (watch->found.count > 0 || !watch_candidate_name(watch, name, sizeof name)) {
            watch_conclude(watch);
            return;
        }
        for (size_t i = 0; i < ARRAY_LEN(watch->questions); i++)
            question_ask(&watch->questions[i], name);
    }
}

static void watch_look_up(struct resolver_watch *watch) {
    struct resolver *resolver = watch->resolver;
    watch->candidate = NO_CANDIDATE;
    watch->found.count = 0;
    resolver_read_hosts(resolver);
    hosts_file_find(buffer_bytes(&resolver->hosts), watch->endpoint.host, &watch->found);
    if (watch->found.count == 0)
        resolver_connect(resolver);
    watch_advance(watch);
}

static void on_again(struct timer *timer) {
    watch_look_up(CONTAINER_OF(timer, struct resolver_watch, again));
}

static void on_start(struct deferred *deferred) {
    struct resolver_watch *watch = CONTAINER_OF(deferred, struct resolver_watch, start);
    if (watch->endpoint.address.len > 0)
        watch->callback(watch->context, &watch->endpoint.address, 1);
    else
        watch_look_up(watch);
}

struct resolver *resolver_new(struct loop *loop, const struct address *nameserver, struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, redirect_evdns_messages);
    struct resolver *resolver = calloc(1, sizeof *resolver);
    if (!resolver) {
        error_set(error, "out of memory");
        return NULL;
    }
    resolver->loop = loop;
    resolver->hosts_path = "/etc/hosts";
    if (nameserver)
        resolver->nameserver = *nameserver;
    list_init(&resolver->watches);
    return resolver;
}

void resolver_free(struct resolver *resolver) {
    if (!resolver)
        return;
    resolver_disconnect(resolver);
    buffer_free(&resolver->hosts);
    free(resolver);
}

void resolver_use_hosts_file(struct resolver *resolver, const char *path) {
    resolver->hosts_path = path;
}

struct resolver_watch *resolver_watch(struct resolver *resolver, const struct endpoint *endpoint,
                                      uint32_t interval_ms, resolver_callback *callback, void *context) {
    struct resolver_watch *watch = calloc(1, sizeof *watch);
    if (!watch)
        return NULL;
    watch->resolver = resolver;
    watch->endpoint = *endpoint;
    watch->interval_ms = interval_ms;
    watch->callback = callback;
    watch->context = context;
    watch->start.run = on_start;
    watch->again.fire = on_again;
    watch->source = NO_CANDIDATE;
    watch->questions[0] = (struct question){ .watch = watch, .version = 4 };
    watch->questions[1] = (struct question){ .watch = watch, .version = 6 };
    list_append(&resolver->watches, &watch->node);
    deferred_schedule(&resolver->loop->scheduler, &watch->start);
    return watch;
}

void resolver_unwatch(struct resolver_watch *watch) {
    if (!watch)
        return;
    watch_stop_asking(watch);
    deferred_cancel(&watch->start);
    timer_cancel(&watch->again);
    list_remove(&watch->node);
    free(watch);
}
