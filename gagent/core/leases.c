/* Tells the DAgents which sessions are still wanted and which are over, in batches. */
#include "gagent/core/internal.h"

enum { BATCH_LEN = 512 * SESSION_ID_LEN };

static void flush(struct peer_link *link) {
    if (buffer_len(&link->released) > 0)
        msg_release_send(link->channel, &(struct msg_release){ buffer_bytes(&link->released) }, NO_PAYLOAD);
    if (buffer_len(&link->renewed) > 0)
        msg_renew_send(link->channel, &(struct msg_renew){ buffer_bytes(&link->renewed) }, NO_PAYLOAD);
    buffer_free(&link->released);
    buffer_free(&link->renewed);
}

void leases_flush(struct dispatcher *dispatcher) {
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT])
        flush(CONTAINER_OF(node, struct peer_link, node));
}

/* What is lost for lack of memory does no harm: a lease runs out, and is renewed several times before. */
static void tell_replicas(struct dispatcher *dispatcher, struct session_id id, struct bytes replicas,
                          bool release) {
    LIST_EACH (node, &dispatcher->links[ROLE_DAGENT]) {
        struct peer_link *link = CONTAINER_OF(node, struct peer_link, node);
        struct buffer *batch = release ? &link->released : &link->renewed;
        if (link->primary && replicas_include(replicas, link->channel->peer.name_hash) &&
            buffer_append(batch, bytes_of(id.bytes, sizeof id.bytes)) && buffer_len(batch) >= BATCH_LEN)
            flush(link);
    }
}

void lease_release(struct dispatcher *dispatcher, struct session_id id, struct bytes replicas) {
    tell_replicas(dispatcher, id, replicas, true);
}

void lease_renew(struct flow *flow) {
    tell_replicas(flow->dispatcher, flow->id, buffer_bytes(&flow->replicas), false);
}
