/* Any frames from HAgents and DAgents into the GAgent's core, among the deeds of clients, links and time. */
#include "tests/fuzz/script.h"
#include "tests/unit/gagent/rig.h"

enum { CLIENTS = 3, WITH_FEATURES = 128 };
enum deed { FRAME, RELINK, DUTY, WAIT, SEND, END, ROOM, ACCEPT, DRAIN, DEEDS };

static void client_acts(enum deed deed, size_t index, struct reader *in) {
    struct rig_client *client = &rig.clients[index];
    uint8_t value = take_u8(in);
    if (!client->flow) {
        if (deed == ACCEPT)
            rig_accept(index, value, false);
    } else if (deed == SEND) {
        rig_send(index, value == 0 ? RIG_HELLO : value == 1 ? RIG_DATA : take_bytes(in, value));
    } else if (deed == END && client->readable) {
        flow_on_input_end(client->flow, value % 2);
    } else if (deed == ROOM) {
        client->room = value;
        client->gone = value == UINT8_MAX;
        flow_on_writable(client->flow);
    }
}

static void act(enum deed deed, uint8_t who, struct reader *in) {
    struct stub_channel *agent = &rig.agents[who % RIG_AGENTS];
    if (deed == FRAME)
        script_frame(agent, in);
    if (deed == RELINK || !stub_play(agent)) {
        agent->channel.peer.features = who & WITH_FEATURES ? FEATURES_OWN : 0;
        stub_close(agent);
        rig_link(who % RIG_AGENTS);
        agent->channel.peer.features = who & WITH_FEATURES ? FEATURES_OWN : 0;
        agent->channel.records_exposed = who / RIG_AGENTS % 2;
    } else if (deed == DUTY) {
        agent->channel.peer.duty = take_u8(in);
        dispatcher_channels.on_peer_change(rig.dispatcher, &agent->channel);
    } else if (deed == WAIT) {
        rig_wait(who * 100U);
    } else if (deed == DRAIN) {
        rig.dispatcher->settings.draining = who % 2;
    } else if (deed != FRAME) {
        client_acts(deed, who % CLIENTS, in);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rig_start();
    rig.dispatcher->settings.buffered_max = 400;
    rig_establish(0, true);
    rig_establish(1, false);
    rig_accept(2, 2, false);
    rig_send(2, RIG_HELLO);
    for (struct reader in = reader_of(bytes_of(data, size)); in.rest.len > 0 && !in.overrun;) {
        enum deed deed = take_u8(&in) % DEEDS;
        act(deed, take_u8(&in), &in);
        scheduler_run_deferred(&rig.scheduler);
        for (size_t i = 0; i < RIG_AGENTS; i++)
            script_check_output(&rig.agents[i]);
    }
    rig_stop();
    return 0;
}
