/* Any frames from GAgents, an HAgent and another DAgent into the DAgent's core, among authentic records. */
#include "dagent/session/replication.h"
#include "tests/fuzz/script.h"
#include "tests/unit/dagent/worker_rig.h"

enum deed { FRAME, REPLICATION_FRAME, SAY, PUSH, RELINK, WAIT, DEEDS };

static struct replication replication;
static struct stub_channel dagent;
static struct record_layer client;

static void recheck(void *context UNUSED) {
    dagent_worker_recheck(rig.worker);
}

static void link_dagent(void) {
    stub_init(&dagent, ROLE_DAGENT, ROLE_DAGENT, "d2");
    stub_open(&dagent, &replication_channels, &replication);
}

static void act(enum deed deed, uint8_t who, struct reader *in) {
    size_t peer = who % RIG_PEERS;
    if (deed == FRAME || deed == REPLICATION_FRAME)
        script_frame(deed == FRAME ? &rig.peers[peer] : &dagent, in);
    else if (deed == SAY)
        rig_say(peer, who / RIG_PEERS, &client, take_bytes(in, take_u8(in)));
    else if (deed == PUSH)
        rig_push(who, who % 2 ? "raw" : "web", who % 3 ? "" : "h2");
    else if (deed == RELINK)
        channel_fail(&rig.peers[peer].channel, "closed");
    else
        rig_wait(who * 100U);
}

static void flush(void) {
    if (!stub_play(&dagent)) {
        stub_close(&dagent);
        link_dagent();
    }
    script_check_output(&dagent);
    for (size_t i = 0; i < RIG_PEERS; i++) {
        if (!rig_play(i)) {
            rig.peers[i].channel.peer.features = FEATURES_OWN; /* so that its streams are kept */
            stub_close(&rig.peers[i]);
            rig_link(i);
        }
        script_check_output(&rig.peers[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rig_start();
    client = rig_client();
    replication_init(&replication, &rig.scheduler, rig.table, recheck, NULL);
    link_dagent();
    rig_push(0, "web", "");
    for (struct reader in = reader_of(bytes_of(data, size)); in.rest.len > 0 && !in.overrun;) {
        enum deed deed = take_u8(&in) % DEEDS;
        act(deed, take_u8(&in), &in);
        flush();
    }
    stub_close(&dagent);
    replication_stop(&replication);
    rig_stop();
    return 0;
}
