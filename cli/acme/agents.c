#include "cli/acme/agents.h"

#include <openssl/rand.h>
#include <stdlib.h>

#include "common/admin/gossip.h"
#include "common/dns/resolver.h"
#include "common/wire/messages.h"

enum { LEDGER_WAIT_MS = 300, SETTLING_MAX_MS = 6000, CONFIRM_CHECK_MS = 20, CONFIRM_WAIT_MS = 10000 };

enum subscription { UNSUBSCRIBED, REQUESTED, SUBSCRIBED };

struct agent_link {
    struct list node;
    struct channel *channel;
    enum subscription subscription;
    uint64_t confirmed; /* the number of the last challenge that it has taken */
};

struct challenge_call { /* from a job's thread to the loop's */
    struct agents *agents;
    struct published_challenge *challenge;
    bool finished;
    unsigned gagents, confirmed, unconfirmed;
};

static struct agent_link *link_at(struct list *node) {
    return CONTAINER_OF(node, struct agent_link, node);
}

static enum role role_for(const struct published_challenge *challenge) {
    return challenge->kind == CHALLENGE_HTTP ? ROLE_GAGENT : ROLE_HAGENT;
}

static void send_challenge(struct channel *channel, const struct published_challenge *challenge, bool ends) {
    struct msg_challenge message = { challenge->number, (uint8_t)challenge->kind,
                                     bytes_of_text(challenge->subject),
                                     bytes_of_text(ends ? "" : challenge->key_authorization) };
    if (channel->peer.role == role_for(challenge))
        msg_challenge_send(channel, &message, NO_PAYLOAD);
}

static bool on_open(void *context, struct channel *channel) {
    struct agents *agents = context;
    struct agent_link *link = channel->owner = calloc(1, sizeof *link);
    if (!link)
        return false;
    link->channel = channel;
    list_append(&agents->links, &link->node);
    LIST_EACH (node, &agents->challenges)
        send_challenge(channel, CONTAINER_OF(node, struct published_challenge, node), false);
    return true;
}

static bool on_ledger(struct agents *agents, struct channel *channel, const struct frame *frame) {
    struct error error;
    if (!gossip_receive(agents->ledger, agents->host.credential, channel, frame))
        return false;
    link_host_refresh(&agents->host); /* which cuts the links of revoked agents */
    if (!ledger_save(agents->ledger, &error))
        log_warning("%s", error.text);
    return true;
}

static bool on_frame(void *context, struct channel *channel, const struct frame *frame) {
    struct agents *agents = context;
    struct agent_link *link = channel->owner;
    struct msg_acme_request request;
    struct msg_challenge_ready ready;
    switch (frame->type) {
    case MSG_LEDGER:
        return on_ledger(agents, channel, frame);
    case MSG_ACME_REQUEST:
        if (!msg_acme_request_decode(frame->fields, &request))
            return false;
        link->subscription = REQUESTED;
        if (request.reloaded)
            agents->on_hagent_reloaded(agents->context);
        return true;
    case MSG_CHALLENGE_READY:
        if (!msg_challenge_ready_decode(frame->fields, &ready))
            return false;
        link->confirmed = MAX(link->confirmed, ready.number);
        return true;
    case MSG_STAPLE_REQUEST:
        return agents->on_staple_request(agents->context, channel, frame->payload);
    default:
        return true;
    }
}

static void on_close(void *context UNUSED, struct channel *channel) {
    struct agent_link *link = channel->owner;
    list_remove(&link->node);
    free(link);
}

static void dial_role(struct agents *agents, enum role role) {
    const struct config_endpoints *members = &agents->config->cluster.members[role];
    struct buffer all = { 0 };
    bool complete = true;
    for (size_t i = 0; complete && i < members->count; i++) {
        struct resolution found = resolver_find(agents->resolver, &members->items[i].endpoint);
        complete = found.resolved &&
                   buffer_append(&all, bytes_of(found.addresses, found.count * sizeof *found.addresses));
    }
    if (complete)
        mesh_set_members(&agents->mesh, role, (const void *)all.data,
                         buffer_len(&all) / sizeof(struct address));
    buffer_free(&all);
}

static void on_members_changed(struct deferred *deferred) {
    struct agents *agents = CONTAINER_OF(deferred, struct agents, members_changed);
    dial_role(agents, ROLE_GAGENT);
    dial_role(agents, ROLE_HAGENT);
}

bool agents_open(struct agents *agents, const char *name, const char *folder, struct credential *credential,
                 struct error *error) {
    static const struct channel_handler handler = { .on_open = on_open,
                                                    .on_frame = on_frame,
                                                    .on_close = on_close };
    struct path path;
    agents->self = (struct link_self){ .role = ROLE_ACME, .workers = 1 };
    agents->host = (struct link_host){
        .loop = agents->loop, .self = &agents->self, .seal_data = true, .handler = &handler, .context = agents
    };
    agents->members_changed.run = on_members_changed;
    agents->keys_withheld_until_ms = UINT64_MAX;
    link_host_init(&agents->host);
    mesh_init(&agents->mesh, &agents->host, LINK_INDEX_CONTROL);
    list_init(&agents->links);
    list_init(&agents->challenges);
    bytes_to_text(bytes_of_text(name), agents->self.name, sizeof agents->self.name);
    if (!path_format(&path, error, "%s/ledger", folder) ||
        !(agents->host.ledger = agents->ledger = ledger_open(path.text, credential, error)))
        return false;
    agents->resolver = resolver_new(agents->loop, &agents->members_changed);
    return (agents->resolver &&
            RAND_bytes((uint8_t *)&agents->self.instance, sizeof agents->self.instance) == 1) ||
           error_set(error, "there is no memory or no random number to start with");
}

bool agents_configure(struct agents *agents, const struct config *config, struct credential *credential) {
    agents->config = config;
    agents->host.credential = credential;
    bool done = resolver_follow(agents->resolver, &config->cluster.members[ROLE_GAGENT]) &&
                resolver_follow(agents->resolver, &config->cluster.members[ROLE_HAGENT]);
    resolver_commit(agents->resolver, &config->cluster);
    deferred_schedule(&agents->loop->scheduler, &agents->members_changed);
    link_host_refresh(&agents->host);
    return done;
}

static bool is_settled(const struct agents *agents) {
    return (resolver_settled(agents->resolver) && mesh_settled(&agents->mesh)) ||
           agents->loop->scheduler.now_ms >= SETTLING_MAX_MS;
}

/* An HAgent may have been revoked while this process was down. So no key is sent until every member has had
 * the time to pass on its ledger. */
void agents_tick(struct agents *agents) {
    uint64_t now_ms = agents->loop->scheduler.now_ms;
    if (is_settled(agents))
        agents->keys_withheld_until_ms = MIN(agents->keys_withheld_until_ms, now_ms + LEDGER_WAIT_MS);
    LIST_EACH (node, &agents->links) {
        struct agent_link *link = link_at(node);
        if (link->subscription == REQUESTED && now_ms >= agents->keys_withheld_until_ms) {
            link->subscription = SUBSCRIBED;
            agents->on_request(agents->context, link->channel);
        }
    }
}

void agents_close(struct agents *agents) {
    if (!agents->host.loop)
        return;
    deferred_cancel(&agents->members_changed);
    resolver_free(agents->resolver);
    mesh_free(&agents->mesh);
    link_host_close_all(&agents->host);
    ledger_free(agents->ledger);
}

void agents_each_hagent(struct agents *agents, void (*visit)(struct channel *, void *), void *context) {
    LIST_EACH (node, &agents->links)
        if (link_at(node)->subscription == SUBSCRIBED)
            visit(link_at(node)->channel, context);
}

static void publish(void *argument) {
    struct challenge_call *call = argument;
    call->challenge->number = ++call->agents->last_challenge;
    list_append(&call->agents->challenges, &call->challenge->node);
    LIST_EACH (node, &call->agents->links)
        send_challenge(link_at(node)->channel, call->challenge, false);
}

static void count_confirmations(void *argument) {
    struct challenge_call *call = argument;
    call->gagents = call->confirmed = 0;
    call->unconfirmed = !is_settled(call->agents);
    LIST_EACH (node, &call->agents->links) {
        const struct agent_link *link = link_at(node);
        const struct peer *peer = &link->channel->peer;
        call->gagents += peer->role == ROLE_GAGENT && !(peer->duty & DUTY_UNREADY);
        if (peer->role == role_for(call->challenge))
            ++*(link->confirmed >= call->challenge->number ? &call->confirmed : &call->unconfirmed);
    }
}

/* The CA may reach any agent, so all must know the challenge. One that has stalled is not waited for long. */
bool agents_publish(struct agents *agents, struct job *job, struct published_challenge *challenge) {
    struct challenge_call call = { .agents = agents, .challenge = challenge };
    uint64_t deadline_ms = clock_monotonic_ms() + CONFIRM_WAIT_MS;
    loop_call(agents->loop, publish, &call);
    for (bool late = false; !late;) {
        if (!job_sleep(job, CONFIRM_CHECK_MS))
            return false;
        loop_call(agents->loop, count_confirmations, &call);
        late = clock_monotonic_ms() >= deadline_ms;
        if (call.gagents > 0 && call.confirmed > 0 && (late || call.unconfirmed == 0))
            return true;
    }
    error_set(&job->error,
              "no %s is there to answer the CA's challenge; start one, and let the ACME client reach it",
              call.gagents == 0 ? "GAgent" : "HAgent");
    return job_fail_temporarily(job);
}

static void withdraw(void *argument) {
    struct challenge_call *call = argument;
    list_remove(&call->challenge->node);
    LIST_EACH (node, &call->agents->links)
        if (call->finished)
            send_challenge(link_at(node)->channel, call->challenge, true);
}

void agents_withdraw(struct agents *agents, struct published_challenge *challenge, bool finished) {
    loop_call(agents->loop, withdraw,
              &(struct challenge_call){ .agents = agents, .challenge = challenge, .finished = finished });
}
