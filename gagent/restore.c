/* After a crash: gives each saved flow its socket, listener and worker again. */
#include "gagent/core/slot.h"
#include "gagent/gagent.h"

/* A reload may have removed the listener while its flows went on. No config can have this name. */
static struct listener_settings *removed_listener(struct gagent_worker *self) {
    const struct config *config = self->worker->config;
    struct listener_settings *settings = dispatcher_listener(self->dispatcher, BYTES_LITERAL("(removed)"));
    if (!settings)
        return NULL;
    for (const struct config_listener *listener = config->listeners;
         listener < config->listeners + config->listener_count; listener++) {
        settings->handshake_timeout = MAX(settings->handshake_timeout, listener->handshake_timeout);
        settings->idle_timeout = MAX(settings->idle_timeout, listener->idle_timeout);
        settings->stream_timeout = MAX(settings->stream_timeout, listener->stream_timeout);
    }
    return settings;
}

static struct listener_settings *find_listener(struct gagent_worker *self, uint32_t name_hash) {
    const struct config *config = self->worker->config;
    for (const struct config_listener *listener = config->listeners;
         listener < config->listeners + config->listener_count; listener++) {
        if (listener_name_hash(listener->name) != name_hash)
            continue;
        struct listener_settings *settings =
            dispatcher_listener(self->dispatcher, bytes_of_text(listener->name));
        if (settings && settings->users == 1)
            acceptors_follow_listener(settings, config, listener);
        return settings;
    }
    return removed_listener(self);
}

bool restore_flow(struct agent *agent, struct slot *slot) {
    struct flow_origin origin;
    if (slot->kind != SLOT_FLOW || !flow_slot_origin(slot, &origin))
        return false;
    struct gagent_worker *self = agent->workers[origin.link_index % agent->self.workers]->state;
    struct listener_settings *listener = find_listener(self, origin.listener);
    if (!listener)
        return false;
    slot_mark_busy(slot); /* a lack of memory closes the socket */
    struct flow *flow = client_inherit(self, listener, slot->fd, origin.number);
    listener_settings_unref(listener);
    if (!flow) {
        slot->fd = -1;
        return false;
    }
    slot_mark_saved(slot);
    struct address peer = { .len = sizeof peer.v6 };
    if (getpeername(slot->fd, &peer.any, &peer.len) == 0) /* until its DAgent has said better */
        flow->client = ip_port_of(&peer);
    flow_slot_restore(flow, slot);
    return true;
}
