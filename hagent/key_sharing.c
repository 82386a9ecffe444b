/* The ticket ring's shell, on the control thread. */
#include "common/base/clock.h"
#include "hagent/service.h"

static void send_new_keys(struct channel *channel, void *ring) {
    ticket_ring_send_new_keys(ring, channel);
}

static void publish(struct service *service) {
    struct ticket_keys *keys = ticket_ring_snapshot(&service->ring), *old = service->ticket_keys;
    if (!keys && !old)
        return;
    pthread_mutex_lock(&service->lock);
    service->ticket_keys = keys; /* even if NULL: no tickets are better than those of an old epoch */
    service->keys_version++;
    pthread_mutex_unlock(&service->lock);
    ticket_keys_unref(old);
}

static void share_changes(struct service *service) {
    struct link_host *control = &service->agent->control;
    if (service->ring.has_new_keys) {
        link_host_each(control, send_new_keys, &service->ring);
        ticket_ring_mark_sent(&service->ring);
    }
    if (service->ring.changed)
        publish(service);
}

void key_sharing_advance(struct agent *agent) {
    struct service *service = agent->state;
    struct ticket_ring_settings settings = { .now_ms = clock_read_us(CLOCK_BOOTTIME) /
                                                       1000, /* keys age in a suspend */
                                             .epoch = ledger_ticket_epoch(agent->ledger),
                                             .rotation_ms = agent->config->cluster.ticket_rotation,
                                             .lifetime_ms = agent->config->cluster.ticket_lifetime };
    ticket_ring_advance(&service->ring, &settings);
    share_changes(service);
}

bool key_sharing_receive(struct service *service, struct bytes fields) {
    if (!ticket_ring_receive(&service->ring, fields))
        return false;
    share_changes(service);
    return true;
}
