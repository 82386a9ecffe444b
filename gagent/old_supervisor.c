#include "gagent/old_supervisor.h"

#include <libgen.h>
#include <stdlib.h>

#include "common/agent/listening.h"

/* Lines of NAME=PATH: the Unix sockets of the other agents' metrics. */
#define SIBLINGS_VARIABLE "CSSL_SIBLING_METRICS"

/* Beside the GAgent's link socket, where today's `cssl run` would put it. */
static bool own_socket(const struct agent *agent, struct endpoint *endpoint, struct error *error) {
    const struct config_endpoints *gagents = &agent->config->cluster.members[ROLE_GAGENT];
    struct address_text link =
        gagents->count > 0 ? endpoint_format(&gagents->items[0].endpoint) : (struct address_text){ "" };
    struct path path;
    return path_format(&path, error, "%s/%s.metrics", dirname(link.text), agent->self.name) &&
           endpoint_parse(path.text, 0, NULL, endpoint, error);
}

bool old_supervisor_start(struct old_supervisor *self, struct agent *agent, struct error *error) {
    const char *siblings = getenv(SIBLINGS_VARIABLE);
    if (!siblings || agent->metrics_fd < 0)
        return true;
    struct endpoint own;
    self->server.listener = agent->metrics_fd;
    if (!own_socket(agent, &own, error) || (agent->metrics_fd = listening_open(&own, error)) < 0)
        return false;
    char *agents;
    self->programs_folder = realpath("/proc/self/exe", NULL);
    if (!self->programs_folder ||
        asprintf(&agents, "%s=%s\n%s", agent->self.name, own.address.local.sun_path, siblings) < 0)
        return error_set(error, "cannot find this program's folder: %s", strerror(errno));
    *strrchr(self->programs_folder, '/') = '\0';
    self->agents = agents;
    return true;
}

void old_supervisor_tick(struct old_supervisor *self) {
    if (self->agents)
        metrics_process_keep_running(&self->server, self->programs_folder, self->agents, NULL);
}

void old_supervisor_stop(struct old_supervisor *self) {
    metrics_process_stop(&self->server);
    free(self->agents);
    free(self->programs_folder);
}
