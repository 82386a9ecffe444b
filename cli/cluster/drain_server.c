#include "cli/cluster/drain_server.h"

#include <ctype.h>
#include <strings.h>

#include "cli/cluster/statements.h"
#include "common/base/clock.h"

enum { POLL_MS = 200, PROGRESS_EVERY_MS = 1000, DRAINED_MAX = 256, SUBJECT_SIZE = 240 };

struct target {
    char backend[CONFIG_NAME_SIZE];
    struct endpoint endpoint;
    char subject[SUBJECT_SIZE]; /* "BACKEND/ADDRESS", spelt the same way however it was typed */
    bool in_ledger;             /* as drained */
    size_t drains_in_force;
};

struct sighting { /* of the target, summed over the DAgents that answer */
    unsigned dagents, servers, drained, others_up;
    json_int_t active;
    const struct member *outdated;
};

static void normalise_host(char *host) {
    size_t len = strlen(host);
    for (size_t i = 0; i < len; i++)
        host[i] = (char)tolower((unsigned char)host[i]);
    if (len > 0 && host[len - 1] == '.')
        host[len - 1] = '\0';
}

static bool target_parse(const struct config *config, const char *text, struct target *target,
                         struct error *error) {
    const char *slash = strchr(text, '/');
    if (!slash || slash == text ||
        !bytes_to_text(bytes_of(text, (size_t)(slash - text)), target->backend, sizeof target->backend))
        return error_set(error, "write --server BACKEND/ADDRESS, as in app/10.0.0.1:8080");
    for (size_t i = 0; i < config->backend_count; i++) {
        if (strcasecmp(config->backends[i].name, target->backend) == 0)
            (void)snprintf(target->backend, sizeof target->backend, "%s", config->backends[i].name);
    }
    if (!endpoint_parse(slash + 1, 0, NULL, &target->endpoint, error))
        return false;
    normalise_host(target->endpoint.host);
    return snprintf(target->subject, sizeof target->subject, "%s/%s", target->backend,
                    endpoint_format(&target->endpoint).text) < (int)sizeof target->subject ||
           error_set(error, "that name is too long; give the server's address");
}

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool target_is(const struct target *target, const json_t *server) {
    struct endpoint listed;
    if (!endpoint_parse(text_of(server, "address"), 0, NULL, &listed, &(struct error){ 0 }))
        return false;
    if (target->endpoint.address.len > 0)
        return address_equal(&listed.address, &target->endpoint.address);
    (void)snprintf(listed.host, sizeof listed.host, "%s", text_of(server, "host"));
    normalise_host(listed.host);
    return listed.port == target->endpoint.port && strcmp(listed.host, target->endpoint.host) == 0;
}

static void sight_in_pool(const struct target *target, const struct member *member, const json_t *servers,
                          struct sighting *sighting) {
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i), *drained = json_object_get(server, "drained");
        if (!drained)
            sighting->outdated = member;
        if (target_is(target, server)) {
            sighting->servers++;
            sighting->drained += json_is_true(drained);
            sighting->active += json_integer_value(json_object_get(server, "active"));
        } else if (!json_is_true(drained) && strcmp(text_of(server, "state"), "up") == 0 &&
                   strcmp(text_of(server, "role"), "drain") != 0) {
            sighting->others_up++;
        }
    }
}

static struct sighting sight(const struct cluster *cluster, const struct target *target) {
    struct sighting sighting = { 0 };
    EACH_MEMBER (member, cluster) {
        const json_t *pools = json_object_get(member->status, "backends");
        sighting.dagents += member->role == ROLE_DAGENT && member->status;
        for (size_t i = 0; member->role == ROLE_DAGENT && i < json_array_size(pools); i++) {
            const json_t *pool = json_array_get(pools, i);
            if (strcmp(text_of(pool, "name"), target->backend) == 0)
                sight_in_pool(target, member, json_object_get(pool, "servers"), &sighting);
        }
    }
    return sighting;
}

static bool target_load(const struct cluster *cluster, const char *text, struct target *target,
                        struct error *error) {
    *target = (struct target){ 0 };
    if (!target_parse(cluster->config, text, target, error))
        return false;
    struct buffer drained = { 0 };
    bool ok = ledger_drained_servers(cluster->ledger, &drained) || error_set(error, "out of memory");
    for (struct bytes rest = buffer_bytes(&drained); rest.len > 0; target->drains_in_force++) {
        target->in_ledger |= strcmp((const char *)rest.at, target->subject) == 0;
        rest = bytes_after(rest, strlen((const char *)rest.at) + 1);
    }
    buffer_free(&drained);
    return ok;
}

static bool refuse_unknown(const struct target *target, const struct sighting *sighting,
                           struct error *error) {
    if (sighting->dagents == 0)
        return error_set(error, "no DAgent answers; see `cssl status`");
    return error_set(error, "no DAgent has a server %s; `cssl status --json` lists each backend's servers",
                     target->subject);
}

static bool await_empty(struct cluster *cluster, const struct target *target, unsigned seconds,
                        struct error *error) {
    uint64_t deadline_ms = clock_monotonic_ms() + seconds * UINT64_C(1000), progress_at_ms = 0;
    json_int_t shown = 0;
    unsigned dagents = sight(cluster, target).dagents;
    /* A worker may have picked the server just before it heard, so one empty reading proves nothing. */
    for (bool was_empty = false;; cluster_survey(cluster)) {
        struct sighting sighting = sight(cluster, target);
        uint64_t now_ms = clock_monotonic_ms();
        if (sighting.dagents < dagents)
            return error_set(error, "lost a DAgent while waiting; %s stays drained, so run this again",
                             target->subject);
        if (sighting.drained < sighting.servers)
            return error_set(error,
                             "a DAgent still uses %s: another command has overruled this one, or its log "
                             "says why",
                             target->subject);
        if (sighting.active == 0 && was_empty)
            return true;
        if (sighting.active > 0 && now_ms >= deadline_ms)
            return error_set(error,
                             "%s still has %" JSON_INTEGER_FORMAT
                             " in use after %u s, and stays drained; run "
                             "this again to wait longer",
                             target->subject, sighting.active, seconds);
        if (sighting.active > 0 && sighting.active != shown && now_ms >= progress_at_ms) {
            printf("%s has %" JSON_INTEGER_FORMAT " in use; waiting up to %" PRIu64 " s more\n",
                   target->subject, sighting.active, (deadline_ms - now_ms + 999) / 1000);
            shown = sighting.active;
            progress_at_ms = now_ms + PROGRESS_EVERY_MS;
        }
        was_empty = sighting.active == 0;
        cluster_pause(cluster, POLL_MS);
    }
}

bool drain_server(struct cluster *cluster, const struct arguments *arguments, struct error *error) {
    struct target target;
    if (!target_load(cluster, arguments->text[FLAG_SERVER], &target, error))
        return false;
    struct sighting sighting = sight(cluster, &target);
    if (sighting.servers == 0)
        return refuse_unknown(&target, &sighting, error);
    if (sighting.outdated)
        return error_set(error, "%s is of a release that cannot drain a server; upgrade it first",
                         member_label(sighting.outdated).text);
    if (!target.in_ledger && sighting.others_up == 0 && !arguments->text[FLAG_FORCE])
        return error_set(error,
                         "%s is the last server of its backend that is up; start another, or add --force",
                         target.subject);
    if (!target.in_ledger && target.drains_in_force >= DRAINED_MAX)
        return error_set(error,
                         "%d servers are drained already; undrain those that are gone, which `cssl status "
                         "--json` lists as drained_servers",
                         DRAINED_MAX);
    if (!statement_supersede(cluster, STATEMENT_SERVER_DRAIN, target.subject, 1, error) ||
        !statements_publish(cluster, error))
        return false;
    printf("Draining %s.\n", target.subject);
    if (!await_empty(cluster, &target, arguments->number[FLAG_TIMEOUT], error))
        return false;
    printf("%s is drained and empty. It stays out until `cssl undrain --server`.\n", target.subject);
    return true;
}

bool undrain_server(struct cluster *cluster, const struct arguments *arguments, struct error *error) {
    struct target target;
    if (!target_load(cluster, arguments->text[FLAG_SERVER], &target, error))
        return false;
    struct sighting sighting = sight(cluster, &target);
    if (!target.in_ledger && sighting.servers == 0)
        return refuse_unknown(&target, &sighting, error);
    if (target.in_ledger &&
        (!statement_supersede(cluster, STATEMENT_SERVER_DRAIN, target.subject, 0, error) ||
         !statements_publish(cluster, error)))
        return false;
    if (sight(cluster, &target).drained > 0)
        return error_set(error,
                         "%s is also drained under its name or address; undrain it as `cssl status --json` "
                         "lists it in drained_servers",
                         target.subject);
    printf("%s is no longer drained.\n", target.subject);
    return true;
}
