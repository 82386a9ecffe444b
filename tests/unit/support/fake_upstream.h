/* upstream.h without sockets, for the proxy rig and the simulation. It aborts if an owner uses an upstream
 * that it has given up. It is a header so that only a program that includes it gets it in place of the real
 * one.
 *
 * The includer plays the servers: it first defines FAKE_SERVER_FIELDS, which holds what a server needs to
 * know about a connection, and afterwards the four fake_server_ functions. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "dagent/backend/upstream.h"

enum fate { FATE_OPEN, FATE_POOLED, FATE_CLOSED, FATE_CLOSED_BY_RESET, FATE_ABORTED, FATE_RELAYED };

struct upstream {
    const struct upstream_handler *handler;
    void *owner;
    enum fate fate;
    /* What the owner asked for. */
    const char *backend;
    enum upstream_reuse reuse;
    uint64_t preferred, avoided;
    /* What the server sets. */
    uint64_t server_hash;
    size_t backlog;
    bool connected, reused, ended;
    /* What the owner has said since. */
    unsigned failures, suspicions; /* the former include the latter */
    bool paused, shut, takes_more;
    FAKE_SERVER_FIELDS
};

/* A new connection or a pooled one; NULL stands for no memory. */
static struct upstream *fake_server_accept(struct backend_worker *worker,
                                           const struct upstream_options *options);
/* The shared connection after `previous`, which is NULL at first; or NULL. */
static struct upstream *fake_server_next_shared(struct upstream *previous);
static void fake_server_receive(struct upstream *upstream, const struct bytes *parts, size_t part_count);
/* `shut` or `fate` has changed. With a new fate, it may free the upstream. */
static void fake_server_notice_end(struct upstream *upstream);

static inline struct upstream *fake_owned(const struct upstream *upstream) {
    if (upstream->fate != FATE_OPEN) {
        fputs("an upstream is used after its owner gave it up\n", stderr);
        abort();
    }
    return (struct upstream *)upstream;
}

static inline void fake_give_up(struct upstream *upstream, enum fate fate) {
    fake_owned(upstream)->fate = fate;
    fake_server_notice_end(upstream);
}

/* NOLINTBEGIN(misc-definitions-in-headers) */
struct upstream *upstream_open(struct backend_worker *backend_worker, const struct upstream_options *options,
                               const struct upstream_handler *handler, void *owner) {
    struct upstream *upstream = fake_server_accept(backend_worker, options);
    if (!upstream)
        return NULL;
    upstream->backend = options->backend->name;
    upstream->reuse = options->reuse;
    upstream->preferred = options->preferred;
    upstream->avoided = options->avoided;
    upstream_set_owner(upstream, handler, owner);
    return upstream;
}

struct upstream *upstream_open_shared(struct backend_worker *backend_worker,
                                      const struct upstream_options *options) {
    for (struct upstream *shared = NULL; (shared = fake_server_next_shared(shared));)
        if (shared->fate == FATE_OPEN && shared->takes_more &&
            (!options->fits || options->fits(shared->owner, options->fits_context)))
            return shared;
    return upstream_open(backend_worker, options, NULL, NULL);
}

void upstream_set_owner(struct upstream *upstream, const struct upstream_handler *handler, void *owner) {
    fake_owned(upstream)->handler = handler;
    upstream->owner = owner;
}

void *upstream_owner(const struct upstream *upstream) {
    return fake_owned(upstream)->owner;
}

void upstream_share(struct upstream *upstream, uint32_t streams UNUSED, bool takes_more) {
    fake_owned(upstream)->takes_more = takes_more;
}

bool upstream_reused(const struct upstream *upstream) {
    return fake_owned(upstream)->reused;
}

const char *upstream_server(const struct upstream *upstream) {
    return fake_owned(upstream)->connected ? "192.0.2.80:80" : "";
}

uint64_t upstream_server_hash(const struct upstream *upstream) {
    return fake_owned(upstream)->server_hash;
}

bool upstream_wanted(const struct upstream *upstream) {
    return !fake_owned(upstream)->ended;
}

void upstream_write(struct upstream *upstream, const struct bytes *parts, size_t part_count) {
    fake_server_receive(fake_owned(upstream), parts, part_count);
}

size_t upstream_backlog(const struct upstream *upstream) {
    return fake_owned(upstream)->backlog;
}

size_t upstream_undelivered(const struct upstream *upstream) {
    return upstream_backlog(upstream);
}

bool upstream_write_failed(const struct upstream *upstream UNUSED) {
    return false;
}

void upstream_shut(struct upstream *upstream) {
    fake_owned(upstream)->shut = true;
    fake_server_notice_end(upstream);
}

void upstream_pause(struct upstream *upstream, bool paused) {
    fake_owned(upstream)->paused = paused;
}

void upstream_report(struct upstream *upstream, bool success) {
    fake_owned(upstream)->failures += !success;
}

void upstream_report_suspect(struct upstream *upstream) {
    fake_owned(upstream)->failures++;
    upstream->suspicions++;
}

void upstream_release(struct upstream *upstream) {
    fake_give_up(upstream, upstream->backlog > 0 || upstream->ended ? FATE_CLOSED : FATE_POOLED);
}

void upstream_close(struct upstream *upstream, bool clean) {
    fake_give_up(upstream, clean ? FATE_CLOSED : FATE_CLOSED_BY_RESET);
}

void upstream_abort(struct upstream *upstream) {
    if (upstream)
        fake_give_up(upstream, FATE_ABORTED);
}
/* NOLINTEND(misc-definitions-in-headers) */
