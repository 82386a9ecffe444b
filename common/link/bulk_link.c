/* Dials and accepts the bulk link of a link; common/wire/bulk.h says what it is for. */
#include "common/base/clock.h"
#include "common/base/metrics.h"
#include "common/link/internal.h"

enum { REDIAL_AFTER_BEATS = 8 };

DEFINE_GAUGE(bulk_links, "cssl_bulk_links", "",
             "Second connections that carry the large transfers of a link.")

bool bulk_link_is_possible(const struct link *link) {
    unsigned ends = 1U << link->host->self->role | 1U << link->channel.peer.role;
    return ends == (GAGENTS | DAGENTS) && link->link_index != LINK_INDEX_CONTROL &&
           link->address.any.sa_family != AF_UNIX && link->bulk_of == 0;
}

void bulk_link_pair(struct link *main, struct link *bulk) {
    main->bulk = bulk;
    bulk->main = main;
    metric_add(&bulk_links, 1);
}

void bulk_link_on_beat(struct link *link) {
    bool busy = link->bytes_in_beat >= BULK_THRESHOLD;
    link->bytes_in_beat = 0;
    link->bulk_redial_beats -= link->bulk_redial_beats > 0;
    const struct channel *channel = &link->channel;
    if (!busy || !channel->dialled || link->bulk || link->peer_link_id == 0 || link->bulk_redial_beats > 0 ||
        channel->retired || channel->failure)
        return;
    link->bulk_redial_beats = REDIAL_AFTER_BEATS;
    struct error error; /* the main link does the work meanwhile, and reports any fault that both have */
    struct link *bulk =
        link_dial(link->host, &link->address, channel->peer.role, link->link_index, NULL, NULL, &error);
    if (!bulk)
        return;
    bulk->bulk_of = link->peer_link_id;
    bulk_link_pair(link, bulk);
}

/* Only the GAgent that has a link may add to it, and it must protect records there no less. */
static bool belong_together(const struct link *main, const struct link *bulk) {
    const struct peer *peer = &main->channel.peer;
    return peer->role == bulk->channel.peer.role && peer->owner_id == bulk->channel.peer.owner_id &&
           main->framing.kind == bulk->framing.kind && !main->channel.failure &&
           (!main->channel.dialled || peer->instance == bulk->channel.peer.instance);
}

void bulk_link_open(struct link *bulk) {
    LIST_EACH (node, &bulk->host->links) {
        struct link *main = CONTAINER_OF(node, struct link, node);
        if (!bulk->channel.dialled && main->id == bulk->bulk_of && !main->bulk && belong_together(main, bulk))
            bulk_link_pair(main, bulk);
    }
    if (bulk->main && belong_together(bulk->main, bulk))
        heartbeat_send(bulk);
    else
        link_fail(bulk, "it is a bulk link without a main link");
}

void bulk_link_on_heartbeat(struct link *bulk) {
    struct bulk_state *state = &bulk->main->channel.bulk;
    if (state->channel)
        return;
    state->channel = &bulk->channel;
    /* A GAgent that was rolled back to release 0.1.0 and upgraded again has lost these counts, and its peer
     * has not. Starting from the clock keeps them rising. */
    state->marks_sent = MAX(state->marks_sent, clock_monotonic_us());
    state->batches_acknowledged = state->batches_sent = MAX(state->batches_sent, clock_monotonic_us());
}

void bulk_link_part(struct link *link) {
    struct link *main = link->main ? link->main : link, *bulk = main->bulk;
    if (!bulk)
        return;
    if (link == main) {
        bulk->given_up = main->given_up;
        link_fail(bulk, "its main link has ended");
    } else if (!main->channel.failure && !bulk_all_acknowledged(&main->channel)) {
        main->given_up = true;
        link_fail(main, "its bulk link ended: %s", bulk->channel.failure);
    }
    bulk_on_loss(&main->channel);
    main->bulk = bulk->main = NULL;
    metric_add(&bulk_links, -1);
}
