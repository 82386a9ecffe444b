/* One worker's channels to DAgents, and the choice of those that get a session. */
#pragma once

#include "common/config/config.h"
#include "common/wire/messages.h"

struct pusher {
    struct list links;  /* those of one name are neighbours, and among them those of one process */
    size_t backlog_max; /* towards a silent DAgent */
    uint64_t choices;
    bool has_pushed;
};

enum { REACHED_MAX = 256 };

struct replica_set { /* as in the messages: none stands for all */
    uint8_t hashes[REPLICAS_MAX * sizeof(uint64_t)];
    size_t len;
    uint8_t reached[REACHED_MAX * sizeof(uint64_t)]; /* those that were sent the session and are answering */
    size_t reached_len;
};

void pusher_init(struct pusher *pusher);
/* It takes the channel's `owner`. False without memory. */
MUST_CHECK bool pusher_add(struct pusher *pusher, struct channel *channel);
void pusher_remove(struct channel *channel);

static inline bool pusher_has_dagent(const struct pusher *pusher) {
    return !list_empty(&pusher->links);
}

/* Chooses the replicas, and sends each the session, with its `replicas` set. False if nobody got it. */
MUST_CHECK bool pusher_push(struct pusher *pusher, const struct config_cluster *cluster,
                            const struct ip_port *client, struct msg_session *session,
                            struct replica_set *replicas);
