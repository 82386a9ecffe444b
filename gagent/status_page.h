/* The status page. For its data, /cluster.json, the GAgent asks every other agent for a summary. */
#pragma once

#include "common/admin/web_server.h"
#include "common/agent/agent.h"
#include "gagent/history.h"

struct status_page { /* all zeroes at first */
    struct history history;
    uint64_t step_at_ms;
    struct evhttp_request *waiting[WEB_CONNECTIONS_MAX]; /* for the next round to end */
    size_t waiting_count;
    json_t *summaries; /* by the peer's address; NULL between rounds */
    size_t asked;
    uint64_t next_round_ms, deadline_ms;
};

extern const struct channel_handler status_page_links; /* for the control links */

bool status_page_serve(struct agent *agent, const char *path, struct evhttp_request *request);
void status_page_tick(struct agent *agent);
void status_page_free(struct status_page *page);
