/* The flow's state machine: every change of `state` goes through flow_set_state. */
#include "common/base/check.h"
#include "gagent/core/internal.h"

#define TO(state) (1U << FLOW_##state)

/* Besides these, a flow in any state may go to FLOW_CLOSING or FLOW_GONE. */
static const unsigned transitions[FLOW_STATE_COUNT] = {
    [FLOW_NEW] = TO(PROXY_HEADER) | TO(HELLO),
    [FLOW_PROXY_HEADER] = TO(HELLO),
    [FLOW_HELLO] = TO(HELLO_SENT),
    [FLOW_HELLO_SENT] = TO(HELLO) | TO(HELLO_SENT) | TO(HANDSHAKE) | TO(WAITING),
    [FLOW_HANDSHAKE] = TO(WAITING),
    [FLOW_WAITING] = TO(ATTACHING),
    [FLOW_ATTACHING] = TO(ATTACHED) | TO(ATTACHING) | TO(WAITING) | TO(UNLINKED),
    [FLOW_ATTACHED] = TO(ATTACHING) | TO(WAITING) | TO(UNLINKED),
    [FLOW_UNLINKED] = TO(REATTACHING) | TO(ATTACHING) | TO(WAITING),
    [FLOW_REATTACHING] = TO(ATTACHED) | TO(UNLINKED) | TO(ATTACHING) | TO(WAITING),
};

/* The handshake's deadline runs from the accept, and a move does not count as activity. */
static bool restarts_timer(enum flow_state from, enum flow_state to) {
    return from == FLOW_NEW ? to != FLOW_GONE : to == FLOW_WAITING || to == FLOW_CLOSING;
}

void flow_set_state(struct flow *flow, enum flow_state to) {
    enum flow_state from = flow->state;
    if (!CHECK(from != FLOW_GONE && (to >= FLOW_CLOSING || transitions[from] >> to & 1))) {
        flow_cut(flow, "of a bug");
        return;
    }
    slot_mark_busy(flow->slot);
    flow->dispatcher->unanswered_hellos += (uint32_t)((to == FLOW_HELLO_SENT) - (from == FLOW_HELLO_SENT));
    flow->state = (uint8_t)to;
    if (restarts_timer(from, to)) {
        flow->active_ms = flow_now_ms(flow);
        flow_arm(flow);
    }
}
