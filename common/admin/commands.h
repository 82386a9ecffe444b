/* Carries out the operator's commands. One is {"command": NAME}; its reply has "error" if it failed. The
 * table of messages has already made sure that the sender holds the operator's credential. */
#pragma once

#include "common/agent/agent.h"

enum { RELOADS_AWAITED_MAX = 16 };

struct commands {
    struct agent *agent;
    struct requester {
        bool waiting;
        struct channel *channel; /* NULL if it has left */
        uint32_t number;
    } reloads[RELOADS_AWAITED_MAX];
};

/* False if the `command` message is malformed. */
bool commands_on_frame(struct commands *commands, struct channel *channel, const struct frame *frame);
void commands_on_close(struct commands *commands, const struct channel *channel);
