#include "common/admin/admin.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/admin/auto_role.h"
#include "common/admin/commands.h"
#include "common/admin/gossip.h"
#include "common/admin/metrics_endpoint.h"
#include "common/wire/messages.h"

enum { SAVE_RETRY_MS = 5000 };

struct admin {
    struct agent *agent;
    struct commands commands;
    struct auto_role auto_role;
    struct metrics_endpoint *endpoint_server; /* NULL without a metrics address */
    uint64_t next_save_ms;
};

struct admin *admin_new(struct agent *agent, int metrics_fd, struct error *error) {
    struct admin *admin = calloc(1, sizeof *admin);
    if (!admin) {
        if (metrics_fd >= 0)
            close(metrics_fd);
        error_set(error, "out of memory");
        return NULL;
    }
    admin->agent = admin->commands.agent = agent;
    auto_role_init(&admin->auto_role, agent);
    admin->endpoint_server = metrics_fd >= 0 ? metrics_endpoint_new(agent, metrics_fd, error) : NULL;
    if (metrics_fd < 0 || admin->endpoint_server)
        return admin;
    free(admin);
    return NULL;
}

void admin_free(struct admin *admin) {
    if (!admin)
        return;
    metrics_endpoint_free(admin->endpoint_server);
    free(admin);
}

void admin_retire(struct admin *admin) {
    if (admin->endpoint_server)
        metrics_endpoint_retire(admin->endpoint_server);
}

void admin_tick(struct admin *admin) {
    uint64_t now_ms = admin->agent->loop->scheduler.now_ms;
    if (now_ms >= admin->next_save_ms) {
        struct error reported_before;
        ledger_save(admin->agent->ledger, &reported_before);
        admin->next_save_ms = now_ms + SAVE_RETRY_MS;
    }
    auto_role_tick(&admin->auto_role);
    if (admin->endpoint_server)
        metrics_endpoint_tick(admin->endpoint_server);
}

void admin_on_open(struct admin *admin, struct channel *channel) {
    gossip_send(channel, admin->agent->ledger);
}

static bool on_ledger(struct admin *admin, const struct channel *channel, const struct frame *frame) {
    struct agent *agent = admin->agent;
    uint64_t revision = ledger_revision(agent->ledger);
    if (!gossip_receive(agent->ledger, agent->credential, channel, frame))
        return false;
    if (ledger_revision(agent->ledger) == revision)
        return true;
    log_info("learnt of new decrees from %s %s", role_name(channel->peer.role), channel->peer.name);
    agent_ledger_changed(agent);
    auto_role_follow_ledger(&admin->auto_role);
    gossip_send_to_all(&agent->control, agent->ledger);
    struct error error;
    if (!ledger_save(agent->ledger, &error))
        log_warning("%s, or set state_dir; until then a restart must learn the decrees from a peer",
                    error.text);
    return true;
}

bool admin_on_frame(struct admin *admin, struct channel *channel, const struct frame *frame) {
    switch (frame->type) {
    case MSG_LEDGER:
        return on_ledger(admin, channel, frame);
    case MSG_COMMAND:
        return commands_on_frame(&admin->commands, channel, frame);
    case MSG_NODE_ROLE:
        return auto_role_on_message(&admin->auto_role, channel, frame);
    default:
        return true;
    }
}

void admin_on_close(struct admin *admin, struct channel *channel) {
    commands_on_close(&admin->commands, channel);
}
