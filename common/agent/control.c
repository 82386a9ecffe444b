/* The control thread's links: it accepts all links, handles the ledger and commands, and passes other frames
 * to the role. */
#include <unistd.h>

#include "common/acme/challenges.h"
#include "common/admin/gossip.h"
#include "common/agent/runtime.h"
#include "common/agent/summary.h"
#include "common/net/socket.h"
#include "common/wire/messages.h"

static bool on_open(void *context, struct channel *channel) {
    struct agent *agent = context;
    const struct channel_handler *role = agent->role->control_links;
    if (role && !role->on_open(agent->state, channel))
        return false;
    gossip_send(channel, agent->ledger);
    return true;
}

static bool on_ledger(struct agent *agent, const struct channel *channel, const struct frame *frame) {
    uint64_t revision = ledger_revision(agent->ledger);
    if (!gossip_receive(agent->ledger, agent->credential, channel, frame))
        return false;
    if (ledger_revision(agent->ledger) == revision)
        return true;
    log_info("learnt of new decrees from %s %s", role_name(channel->peer.role), channel->peer.name);
    agent_refresh(agent);
    node_role_follow_ledger(agent);
    gossip_send_to_all(&agent->control, agent->ledger);
    struct error error;
    if (!ledger_save(agent->ledger, &error))
        log_warning("%s, or set state_dir; until then a restart must learn the decrees from a peer",
                    error.text);
    return true;
}

static bool on_frame(void *context, struct channel *channel, const struct frame *frame) {
    struct agent *agent = context;
    const struct channel_handler *role = agent->role->control_links;
    switch (frame->type) {
    case MSG_LEDGER:
        return on_ledger(agent, channel, frame);
    case MSG_COMMAND:
        return commands_on_frame(runtime_of(agent), channel, frame);
    case MSG_SUMMARY_REQUEST:
        return summary_on_request(agent, channel, frame);
    case MSG_CHALLENGE:
        return challenges_receive(channel, frame);
    case MSG_NODE_ROLE:
        return node_role_on_order(runtime_of(agent), channel, frame);
    default:
        return !role || role->on_frame(agent->state, channel, frame);
    }
}

static void on_close(void *context, struct channel *channel) {
    struct agent *agent = context;
    commands_on_close(runtime_of(agent), channel);
    if (agent->role->control_links)
        agent->role->control_links->on_close(agent->state, channel);
}

static void on_drained(void *context, struct channel *channel) {
    struct agent *agent = context;
    const struct channel_handler *role = agent->role->control_links;
    if (role && role->on_drained)
        role->on_drained(agent->state, channel);
}

static void on_peer_change(void *context, struct channel *channel) {
    struct agent *agent = context;
    const struct channel_handler *role = agent->role->control_links;
    if (role && role->on_peer_change)
        role->on_peer_change(agent->state, channel);
}

static struct link_host *host_for_link_index(struct link_host *host, uint16_t link_index) {
    struct agent *agent = host->context;
    return &agent->workers[link_index % agent->self.workers]->links;
}

void control_init(struct runtime *runtime) {
    static const struct channel_handler handler = { on_open,    on_frame,       on_close,
                                                    on_drained, on_peer_change, NULL };
    struct agent *agent = &runtime->agent;
    agent->control = (struct link_host){ .loop = agent->loop,
                                         .self = &agent->self,
                                         .handler = &handler,
                                         .context = agent,
                                         .host_for_link_index = host_for_link_index };
    link_host_init(&agent->control);
    mesh_init(&runtime->mesh, &agent->control, LINK_INDEX_CONTROL);
}

void control_follow_config(struct agent *agent) {
    log_threshold = agent->config->cluster.log_level;
    agent->control.credential = agent->credential;
    agent->self.refused_as_revoked_ms = 0;                       /* the credential may be a new one */
    agent->control.seal_data = agent->config->cluster.seal_data; /* it greets the workers' links too */
}

static void on_connection(evutil_socket_t listener, short what UNUSED, void *argument) {
    struct runtime *runtime = argument;
    struct address from;
    int fd = socket_accept(listener, &from);
    if (fd >= 0) {
        if (from.any.sa_family == AF_UNIX) /* the dialling end has no name */
            socket_local_address(fd, &from);
        link_accept(&runtime->agent.control, fd, &from);
    } else if (socket_out_of_resources(errno)) {
        log_warning("cannot accept a link: %s; raise the limit on open files", strerror(errno));
        event_del(runtime->link_listener); /* until the next tick */
    }
}

void control_accept_links(struct runtime *runtime, bool on) {
    if (on && !runtime->link_listener)
        runtime->link_listener = event_new(runtime->agent.loop->base, runtime->link_fd, EV_READ | EV_PERSIST,
                                           on_connection, runtime);
    if (on && runtime->link_listener)
        event_add(runtime->link_listener, NULL);
    if (!on && runtime->link_listener) {
        event_free(runtime->link_listener);
        runtime->link_listener = NULL;
    }
}
