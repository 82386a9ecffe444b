/* Any frames from a GAgent into the HAgent's core, and so any records into libssl as we have set it up. */
#include "tests/fuzz/script.h"
#include "tests/sim/site.h"

enum deed { FRAME, STEP, RELINK, WAIT, DEEDS };

static struct site site;
static struct agenda agenda;
static struct handshaker handshaker;
static struct stub_channel peers[2];

static void link_peer(size_t index) {
    stub_init(&peers[index], ROLE_HAGENT, index ? ROLE_DAGENT : ROLE_GAGENT, "peer");
    stub_open(&peers[index], &handshaker_links, &handshaker);
}

static void act(enum deed deed, uint8_t value, struct reader *in) {
    struct stub_channel *peer = &peers[value % 2];
    if (deed == FRAME)
        script_frame(peer, in);
    if (deed == STEP)
        handshaker_run_step(&handshaker);
    for (unsigned ticks = deed == WAIT ? value : 0; ticks > 0; ticks--)
        agenda_tick(&agenda);
    if (deed == RELINK || !stub_play(peer)) {
        stub_close(peer);
        link_peer(value % 2);
    }
    agenda_finish_turn(&agenda);
    script_check_output(&peers[0]);
    script_check_output(&peers[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    log_threshold = LEVEL_ERROR;
    if (!site.config)
        site = site_new();
    agenda_init(&agenda);
    handshaker = (struct handshaker){ .agenda = &agenda };
    handshaker_init(&handshaker);
    handshaker_configure(&handshaker, site.config, site.sites);
    handshaker_set_ticket_keys(&handshaker, site.ticket_keys);
    link_peer(0);
    link_peer(1);
    for (struct reader in = reader_of(bytes_of(data, size)); in.rest.len > 0 && !in.overrun;) {
        enum deed deed = take_u8(&in) % DEEDS;
        act(deed, take_u8(&in), &in);
    }
    stub_close(&peers[0]);
    stub_close(&peers[1]);
    if (handshaker.open != 0 || handshaker.hellos != 0)
        abort();
    handshaker_free(&handshaker);
    return 0;
}
