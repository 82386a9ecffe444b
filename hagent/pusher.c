#include "hagent/pusher.h"

#include <stdlib.h>

#include "common/base/hash.h"
#include "common/base/metrics.h"

DEFINE_COUNTER(pushes, "cssl_session_pushes_total", "", "Copies of sessions sent to DAgents.")
DEFINE_LIMIT_COUNTER(backlogs_given_up, "push_backlog")

struct dagent_link {
    struct list node;
    struct channel *channel;
    uint64_t chosen_at; /* the pusher's `choices` when its name was last made a replica */
};

enum dagent_fitness { FIT, FIT_AS_STANDBY, LEAVING, SILENT, UNFIT };

static struct dagent_link *link_of_node(struct list *node) {
    return CONTAINER_OF(node, struct dagent_link, node);
}

void pusher_init(struct pusher *pusher) {
    *pusher = (struct pusher){ .backlog_max = CHANNEL_CONGESTED_AT };
    list_init(&pusher->links);
}

bool pusher_add(struct pusher *pusher, struct channel *channel) {
    struct dagent_link *link = calloc(1, sizeof *link), *sibling = NULL;
    if (!link)
        return false;
    bool same_process = false;
    LIST_EACH (node, &pusher->links) {
        const struct peer *peer = &link_of_node(node)->channel->peer;
        if (peer->name_hash != channel->peer.name_hash ||
            (same_process && peer->instance != channel->peer.instance))
            continue;
        sibling = link_of_node(node);
        same_process = peer->instance == channel->peer.instance;
    }
    link->channel = channel;
    link->chosen_at = sibling ? sibling->chosen_at : 0;
    list_append(sibling ? sibling->node.next : &pusher->links, &link->node); /* in front of that node */
    channel->owner = link;
    if (pusher->has_pushed)
        msg_pushes_missed_send(channel, &(struct msg_pushes_missed){ 0 }, NO_PAYLOAD);
    return true;
}

void pusher_remove(struct channel *channel) {
    struct dagent_link *link = channel->owner;
    list_remove(&link->node);
    free(link);
    channel->owner = NULL;
}

/* A silent DAgent may only be busy, so it is sent sessions until they pile up. Its next link then starts
 * with pushes_missed. */
static void give_up_backlogs(struct pusher *pusher) {
    LIST_EACH (node, &pusher->links) {
        struct channel *channel = link_of_node(node)->channel;
        if (!channel->failure && channel->peer.suspect && buffer_len(&channel->out) >= pusher->backlog_max) {
            metric_add(&backlogs_given_up, 1);
            channel_fail(channel, "it is silent and does not read the sessions pushed to it");
        }
    }
}

static enum dagent_fitness fitness_of(const struct channel *channel) {
    if (channel->failure)
        return UNFIT;
    if (channel->peer.suspect)
        return SILENT;
    if (channel->retired)
        return LEAVING;
    return channel->peer.duty == 0 ? FIT : channel->peer.duty == DUTY_STANDBY ? FIT_AS_STANDBY : LEAVING;
}

static bool holds(const struct replica_set *replicas, uint64_t name_hash) {
    for (struct reader in = reader_of(bytes_of(replicas->hashes, replicas->len)); in.rest.len > 0;)
        if (take_u64(&in) == name_hash)
            return true;
    return false;
}

/* Among the fittest that lack the fewest backends: by rendezvous hashing if there is a `source`, or else the
 * one that has waited longest.
 */
static const struct dagent_link *next_replica(struct pusher *pusher, const struct ip_port *source,
                                              const struct replica_set *replicas) {
    const struct dagent_link *best = NULL;
    enum dagent_fitness best_fitness = UNFIT;
    int best_lacks = 0;
    uint64_t best_score = 0;
    LIST_EACH (node, &pusher->links) {
        const struct dagent_link *link = link_of_node(node);
        uint64_t name_hash = link->channel->peer.name_hash;
        uint64_t score = source ? hash_bytes(ip_bytes(source), name_hash) : UINT64_MAX - link->chosen_at;
        enum dagent_fitness fitness = fitness_of(link->channel);
        if (fitness == UNFIT || holds(replicas, name_hash))
            continue;
        int lacks = __builtin_popcountll(link->channel->peer.backends_down);
        if (fitness != best_fitness ? fitness < best_fitness
            : lacks != best_lacks   ? lacks < best_lacks
                                    : score > best_score) {
            best_lacks = lacks;
            best = link;
            best_fitness = fitness;
            best_score = score;
        }
    }
    return best;
}

static void choose_replicas(struct pusher *pusher, const struct config_cluster *cluster,
                            const struct ip_port *client, struct replica_set *replicas) {
    const struct ip_port *source = cluster->balance == AGENTS_SOURCE ? client : NULL;
    struct writer out = writer_of(replicas->hashes, sizeof replicas->hashes);
    replicas->len = 0;
    for (uint32_t i = 0; i < cluster->replicas; i++) {
        const struct dagent_link *chosen = next_replica(pusher, source, replicas);
        if (!chosen)
            return;
        put_u64(&out, chosen->channel->peer.name_hash);
        replicas->len = out.len;
        pusher->choices++;
        LIST_EACH (node, &pusher->links)
            if (link_of_node(node)->channel->peer.name_hash == chosen->channel->peer.name_hash)
                link_of_node(node)->chosen_at = pusher->choices;
    }
}

/* While a DAgent is upgraded, two processes have its name. The newer one has the later link. */
static const struct peer *sole_replica(const struct pusher *pusher, const struct replica_set *replicas) {
    const struct peer *newest = NULL;
    LIST_EACH (node, &pusher->links) {
        const struct channel *channel = link_of_node(node)->channel;
        if (replicas->len == sizeof(uint64_t) && holds(replicas, channel->peer.name_hash) &&
            !channel->failure && (!newest || !(channel->peer.duty & DUTY_REPLACED)))
            newest = &channel->peer;
    }
    return newest;
}

bool pusher_push(struct pusher *pusher, const struct config_cluster *cluster, const struct ip_port *client,
                 struct msg_session *session, struct replica_set *replicas) {
    give_up_backlogs(pusher);
    choose_replicas(pusher, cluster, client, replicas);
    session->replicas = bytes_of(replicas->hashes, replicas->len);
    const struct peer *served = NULL, *sole = sole_replica(pusher, replicas);
    session->exclusive = sole && sole->features & FEATURE_CHECKPOINTS;
    struct writer reached = writer_of(replicas->reached, sizeof replicas->reached);
    LIST_EACH (node, &pusher->links) {
        struct channel *channel = link_of_node(node)->channel;
        const struct peer *peer = &channel->peer;
        if ((cluster->replicas > 0 && !holds(replicas, peer->name_hash)) ||
            (session->exclusive && peer->instance != sole->instance) ||
            (served && served->name_hash == peer->name_hash && served->instance == peer->instance))
            continue;
        msg_session_send(channel, session, NO_PAYLOAD);
        if (channel->failure)
            continue;
        served = peer;
        metric_add(&pushes, 1);
        if (!peer->suspect)
            put_u64(&reached, peer->name_hash);
    }
    replicas->reached_len = reached.overrun ? 0 : reached.len;
    pusher->has_pushed = pusher->has_pushed || served;
    return served != NULL;
}
