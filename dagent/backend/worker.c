/* A worker's view of the roster: a berth for each server, kept for as long as the server stays. */
#include <stdlib.h>

#include "dagent/backend/internal.h"

enum { FOLLOW_INTERVAL_MS = 1000 }; /* so that an idle worker too lets go of servers that have left */

void berth_unref(struct berth *berth) {
    if (--berth->references > 0)
        return;
    server_unref(berth->candidate.server);
    free(berth);
}

static struct berth *berth_for(struct upstreams *upstreams, struct server *server) {
    struct idmap_node *known = idmap_find(&upstreams->berths, server->id);
    if (known)
        return CONTAINER_OF(known, struct berth, by_server);
    struct berth *berth = calloc(1, sizeof *berth);
    if (!berth)
        return NULL;
    berth->by_server.key = server->id;
    if (!idmap_insert(&upstreams->berths, &berth->by_server)) {
        free(berth);
        return NULL;
    }
    berth->candidate.server = server_ref(server);
    berth->references = 1;
    list_init(&berth->idle);
    list_init(&berth->open);
    return berth;
}

static void berth_unlist(struct idmap_node *node, void *context UNUSED) {
    CONTAINER_OF(node, struct berth, by_server)->pool = NULL;
}

static void berth_tidy(struct idmap_node *node, void *context) {
    struct upstreams *upstreams = context;
    struct berth *berth = CONTAINER_OF(node, struct berth, by_server);
    pooling_trim(berth, berth->pool ? berth->pool->backend->max_idle : 0);
    if (berth->pool)
        return;
    idmap_remove(&upstreams->berths, node);
    berth_unref(berth);
}

/* Takes the reference. Without memory the old roster stays, and the next call tries again. */
static void upstreams_switch(struct upstreams *upstreams, struct roster *roster) {
    struct candidate **candidates = calloc(roster->member_count + 1, sizeof *candidates);
    for (size_t i = 0; candidates && i < roster->member_count; i++) {
        struct berth *berth = berth_for(upstreams, roster->members[i].server);
        if (berth) {
            candidates[i] = &berth->candidate;
        } else {
            free(candidates);
            candidates = NULL;
        }
    }
    if (candidates) {
        idmap_each(&upstreams->berths, berth_unlist, NULL);
        for (const struct pool *pool = roster->pools; pool < roster->pools + roster->config->backend_count;
             pool++) {
            for (size_t i = pool->first; i < pool->first + pool->count; i++) {
                candidates[i]->weight = roster->members[i].weight;
                berth_of(candidates[i])->pool = pool;
            }
        }
        free(upstreams->candidates);
        upstreams->candidates = candidates;
        roster_unref(upstreams->roster);
        upstreams->roster = roster;
    } else {
        roster_unref(roster);
    }
    idmap_each(&upstreams->berths, berth_tidy, upstreams);
}

void upstreams_refresh(struct upstreams *upstreams) {
    struct backends *backends = upstreams->backends;
    if (upstreams->roster && upstreams->roster->generation == backends->generation)
        return;
    pthread_mutex_lock(&backends->lock);
    struct roster *roster = roster_ref(backends->roster);
    pthread_mutex_unlock(&backends->lock);
    upstreams_switch(upstreams, roster);
}

struct berth *upstreams_pick(struct upstreams *upstreams, const struct pool *pool,
                             const struct balance_query *query) {
    return berth_of(balance_pick(upstreams->candidates + pool->first, pool->count, query));
}

struct berth *upstreams_berth_at(struct upstreams *upstreams, const struct address *address) {
    for (size_t i = 0; i < upstreams->roster->member_count; i++) {
        if (address_equal(&upstreams->candidates[i]->server->address, address))
            return berth_of(upstreams->candidates[i]);
    }
    return NULL;
}

static void on_follow(struct timer *timer) {
    struct upstreams *upstreams = CONTAINER_OF(timer, struct upstreams, follow);
    timer_repeat(&upstreams->loop->agenda, timer, FOLLOW_INTERVAL_MS);
    upstreams_refresh(upstreams);
}

struct upstreams *upstreams_new(struct backends *backends, struct loop *loop) {
    struct upstreams *upstreams = calloc(1, sizeof *upstreams);
    if (!upstreams)
        return NULL;
    upstreams->backends = backends;
    upstreams->loop = loop;
    upstreams->follow.fire = on_follow;
    list_init(&upstreams->shared);
    list_init(&upstreams->closing);
    on_follow(&upstreams->follow);
    if (upstreams->roster)
        return upstreams;
    upstreams_free(upstreams);
    return NULL;
}

void upstreams_free(struct upstreams *upstreams) {
    if (!upstreams)
        return;
    for (struct list *node; (node = list_pop(&upstreams->shared));) {
        struct upstream *upstream = CONTAINER_OF(node, struct upstream, node);
        upstream->handler->on_end(upstream->owner, UPSTREAM_RESET);
    }
    idmap_each(&upstreams->berths, berth_unlist, NULL);
    idmap_each(&upstreams->berths, berth_tidy, upstreams);
    for (struct list *node; (node = list_pop(&upstreams->closing));)
        upstream_abort(CONTAINER_OF(node, struct upstream, node));
    timer_cancel(&upstreams->follow);
    idmap_free(&upstreams->berths);
    free(upstreams->candidates);
    roster_unref(upstreams->roster);
    free(upstreams);
}
