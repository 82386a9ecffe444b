/* The ACME client's links to every GAgent and HAgent. */
#pragma once

#include "cli/acme/job.h"
#include "common/acme/challenges.h"
#include "common/link/mesh.h"

struct agents { /* zero it, fill in the first group, then call agents_open */
    struct loop *loop;
    void *context;
    /* The HAgent wants every certificate and state. */
    void (*on_request)(void *context, struct channel *channel);
    void (*on_hagent_reloaded)(void *context);
    bool (*on_staple_request)(void *context, struct channel *channel, struct bytes certificates);

    const struct config *config;
    struct link_self self;
    struct link_host host;
    struct mesh mesh;
    struct resolver *resolver;
    struct deferred members_changed;
    struct ledger *ledger;
    struct list links, challenges;
    uint64_t last_challenge;
    uint64_t keys_withheld_until_ms;
};

struct published_challenge {
    enum challenge_kind kind;
    const char *subject, *key_authorization;
    struct list node;
    uint64_t number;
};

/* `folder` keeps the operator's revocations. Close it whatever happens. */
bool agents_open(struct agents *agents, const char *name, const char *folder, struct credential *credential,
                 struct error *error);
/* Borrows both until the next call. False without memory. */
bool agents_configure(struct agents *agents, const struct config *config, struct credential *credential);
void agents_tick(struct agents *agents);
void agents_close(struct agents *agents);

/* Visits the HAgents whose request has been answered, and which are therefore to hear of every change. */
void agents_each_hagent(struct agents *agents, void (*visit)(struct channel *, void *), void *context);

/* These two are for a job's thread. The first waits until the agents can answer the challenge. Call the
 * second even if the first has failed; unless `finished`, the agents go on answering, since the CA may still
 * ask. */
bool agents_publish(struct agents *agents, struct job *job, struct published_challenge *challenge);
void agents_withdraw(struct agents *agents, struct published_challenge *challenge, bool finished);
