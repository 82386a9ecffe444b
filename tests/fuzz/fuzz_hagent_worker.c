/* Any frames from a GAgent into the HAgent's core, and so any records into libssl as we have set it up. */
#include "tests/fuzz/script.h"
#include "tests/sim/site.h"
#include "tests/unit/support/hagent_step.h"

enum deed { FRAME, STEP, RELINK, WAIT, DEEDS };

static struct site site;
static struct scheduler scheduler;
static struct hagent_worker core;
static struct stub_channel peers[2];

static void link_peer(size_t index) {
    stub_init(&peers[index], ROLE_HAGENT, index ? ROLE_DAGENT : ROLE_GAGENT, "peer");
    stub_open(&peers[index], &hagent_worker_links, &core);
}

static void act(enum deed deed, uint8_t value, struct reader *in) {
    struct stub_channel *peer = &peers[value % 2];
    if (deed == FRAME)
        script_frame(peer, in);
    if (deed == STEP)
        hagent_worker_run_step(&core);
    for (unsigned ticks = deed == WAIT ? value : 0; ticks > 0; ticks--)
        scheduler_tick(&scheduler);
    if (deed == RELINK || !stub_play(peer)) {
        stub_close(peer);
        link_peer(value % 2);
    }
    scheduler_run_deferred(&scheduler);
    script_check_output(&peers[0]);
    script_check_output(&peers[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    log_threshold = LEVEL_ERROR;
    if (!site.config)
        site = site_new();
    scheduler_init(&scheduler);
    core = (struct hagent_worker){ .scheduler = &scheduler };
    hagent_worker_init(&core);
    hagent_worker_configure(&core, site.config, site.sites);
    hagent_worker_set_ticket_keys(&core, site.ticket_keys);
    link_peer(0);
    link_peer(1);
    for (struct reader in = reader_of(bytes_of(data, size)); in.rest.len > 0 && !in.overrun;) {
        enum deed deed = take_u8(&in) % DEEDS;
        act(deed, take_u8(&in), &in);
    }
    stub_close(&peers[0]);
    stub_close(&peers[1]);
    if (core.open != 0 || core.hellos != 0)
        abort();
    hagent_worker_free(&core);
    return 0;
}
