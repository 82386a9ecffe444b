/* cssl-hagent: runs TLS handshakes, and pushes each finished session to the DAgents. */
#include "hagent/check.h"
#include "hagent/service.h"

static const struct agent_role hagent_role = {
    .role = ROLE_HAGENT,
    .workers_dial = DAGENTS,
    .control_dials = HAGENTS,
    .worker_links = &hagent_worker_links,
    .control_links = &hagent_control_links,
    .check_listeners = hagent_check,
    .prepare = service_prepare,
    .discard = service_discard,
    .stale = service_stale,
    .start = service_start,
    .reload = service_reload,
    .tick = service_tick,
    .refresh = key_sharing_advance,
    .stop = service_stop,
    .worker_start = service_worker_start,
    .worker_refresh = service_worker_refresh,
    .worker_cut = service_worker_cut,
    .worker_stop = service_worker_stop,
    .can_serve = service_can_serve,
    .carrying = service_carrying,
    .describe = service_describe,
    .warn = service_warn,
    .render_metrics = service_render_metrics,
};

int main(int argc, char **argv) {
    return agent_main(&hagent_role, argc, argv);
}
