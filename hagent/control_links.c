/* The HAgent's control links: to the other HAgents for ticket keys, and from the ACME client. */
#include "common/wire/messages.h"
#include "hagent/service.h"

static bool on_open(void *context, struct channel *channel) {
    struct service *service = context;
    if (channel->peer.role == ROLE_ACME)
        acme_link_on_open(&service->acme, channel);
    else
        ticket_ring_send_all(&service->ring, channel);
    return true;
}

static bool on_frame(void *context, struct channel *channel, const struct frame *frame) {
    struct service *service = context;
    if (channel->peer.role == ROLE_ACME)
        return acme_link_on_frame(&service->acme, frame);
    return frame->type != MSG_TICKET_KEY || key_sharing_receive(service, frame->fields);
}

static void on_close(void *context, struct channel *channel) {
    struct service *service = context;
    if (channel->peer.role == ROLE_ACME)
        acme_link_on_close(&service->acme);
}

const struct channel_handler hagent_control_links = { .on_open = on_open,
                                                      .on_frame = on_frame,
                                                      .on_close = on_close };
