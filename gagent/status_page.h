/* The status page, and the JSON that it draws. */
#pragma once

#include "common/agent/agent.h"

bool status_page_serve(struct agent *agent, const char *path, struct evhttp_request *request);
