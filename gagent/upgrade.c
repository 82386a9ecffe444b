/* Upgrade in place: each flow passes to the successor with its socket, and goes on over the same links. */
#include "common/agent/notify.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "gagent/core/snapshot.h"
#include "gagent/gagent.h"

/* Traffic stands still meanwhile, and DAgents wait for a paused GAgent only so long. */
enum { PASSING_MAX_MS = GAGENT_PAUSE_MAX_MS * 3 / 4, FLOWS_BETWEEN_CHECKS = 1024 };

struct flow_sender {
    int fd;
    bool ok;
    uint64_t deadline_ms;
    unsigned passed;
};

/* The control thread is busy here, so it must also keep systemd's watchdog from ending the process. */
static bool has_time_left(const struct flow_sender *sender) {
    if (notify_watchdog_ms() > 0)
        notify_send("WATCHDOG=1");
    if (clock_monotonic_ms() < sender->deadline_ms)
        return true;
    log_error("passing the connections on has taken %d s; drain this GAgent, and upgrade it then",
              PASSING_MAX_MS / 1000);
    return false;
}

static void pass_flow(struct idmap_node *node, void *context) {
    struct flow_sender *sender = context;
    const struct flow *flow = CONTAINER_OF(node, struct flow, by_number);
    struct msg_upgrade_flow message;
    struct bytes parts[UPGRADE_MESSAGE_PARTS];
    if (sender->ok && ++sender->passed % FLOWS_BETWEEN_CHECKS == 0)
        sender->ok = has_time_left(sender);
    flow_save(flow, &message, parts);
    sender->ok =
        sender->ok && msg_upgrade_flow_pass(sender->fd, &message, parts, client_socket_for_successor(flow));
    if (sender->ok && flow_save_checkpoint(flow, parts))
        sender->ok = msg_upgrade_checkpoint_pass(
            sender->fd, &(struct msg_upgrade_checkpoint){ message.number }, parts, -1);
}

bool upgrade_pass_flows(struct worker *worker, int socket_fd) {
    struct gagent_worker *self = worker->state;
    struct gagent *gagent = worker->agent->state;
    if (worker->index == 0)
        gagent->passing_deadline_ms = clock_monotonic_ms() + PASSING_MAX_MS;
    struct flow_sender sender = { .fd = socket_fd, .ok = true, .deadline_ms = gagent->passing_deadline_ms };
    idmap_each(&self->dispatcher->flows, pass_flow, &sender);
    return sender.ok;
}

struct link_search {
    uint64_t handle;
    struct channel *found;
};

static void match_handle(struct channel *channel, void *context) {
    struct link_search *search = context;
    if (channel->handle == search->handle)
        search->found = channel;
}

bool upgrade_adopt_flow(struct worker *worker, struct upgrade_message *received) {
    struct gagent_worker *self = worker->state;
    struct msg_upgrade_flow message;
    struct msg_upgrade_checkpoint checkpoint;
    if (received->type == MSG_UPGRADE_CHECKPOINT)
        return msg_upgrade_checkpoint_decode(received->fields, &checkpoint) &&
               flow_restore_checkpoint(self->dispatcher, checkpoint.number, received->parts);
    if (received->type != MSG_UPGRADE_FLOW)
        return true;
    if (received->fd < 0 || !msg_upgrade_flow_decode(received->fields, &message))
        return false;
    struct listener_settings *listener = dispatcher_listener(self->dispatcher, message.listener);
    if (!listener)
        return false;
    listener->handshake_timeout =
        message.handshake_timeout; /* until the config's listener of that name opens */
    listener->idle_timeout = message.idle_timeout;
    listener->stream_timeout = message.stream_timeout;
    struct flow *flow = client_inherit(self, listener, received->fd, message.number);
    received->fd = -1;
    listener_settings_unref(listener);
    if (!flow || !flow_restore(flow, &message, received->parts))
        return false;
    struct link_search search = { message.link, NULL };
    link_host_each(&worker->links, match_handle, &search);
    flow_resume(flow, search.found);
    return true;
}
