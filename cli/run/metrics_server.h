/* The process behind the --metrics address of `cssl run`; common/agent/metrics_process.h says how it is
 * started. It merges the metrics of all agents, and passes on the GAgent's other pages. */
#pragma once

int metrics_server_main(const char *agents, const char *user);
