/* Any bytes as a flow's slot, and then any frames from its DAgent. The flow must end in order. */
#include "gagent/core/slot.h"
#include "tests/fuzz/script.h"
#include "tests/unit/gagent/rig.h"

static void restore(struct slot *slot) {
    struct flow *flow = calloc(1, sizeof *flow);
    rig.clients[0] = (struct rig_client){ .flow = flow, .room = SIZE_MAX };
    if (flow_init(flow, rig.dispatcher, rig.listener, 0))
        flow_slot_restore(flow, slot);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct reader in = reader_of(bytes_of(data, size));
    void *memory = calloc(2, SLOTS_CHUNK_SIZE);
    struct slots *slots = slots_open(memory, 2 * SLOTS_CHUNK_SIZE);
    struct slot *slot = NULL;
    struct flow_origin origin;
    rig_start();
    rig.dispatcher->slots = slots;
    for (size_t i = D1; i < RIG_AGENTS; i++)
        rig.agents[i].channel.peer.features = FEATURES_OWN;
    if (slot_save(slots, &slot, SLOT_FLOW, 0, take_bytes(&in, take_u8(&in))) &&
        flow_slot_origin(slot, &origin))
        restore(slot);
    rig_wait(0);
    while (in.rest.len > 0 && !in.overrun && rig.clients[0].flow) {
        struct stub_channel *agent = rig_agent_of(0) ? rig_agent_of(0) : &rig.agents[D1];
        script_frame(agent, &in);
        if (!rig_play(agent))
            break;
        rig_send(0, take_bytes(&in, take_u8(&in)));
        script_check_output(agent);
    }
    rig_wait(REATTACH_WAIT_MS + 500);
    rig_stop();
    slots_close(slots);
    free(memory);
    return 0;
}
