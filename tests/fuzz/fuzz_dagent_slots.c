/* The input is slots as a crashed DAgent might have left them, each a kind, a 16-bit length and that many
 * bytes. They have right checksums, so the fuzzer works behind those. The next process then serves from them.
 */
#include "dagent/backend/tls_records.h"
#include "tests/unit/dagent/worker_rig.h"

enum { STREAM = 1, SLOT_HEADER_LEN = 3 };

static _Alignas(max_align_t) uint8_t region[4 * SLOTS_CHUNK_SIZE];

static void fill_region(struct reader in) {
    memset(region, 0, sizeof region);
    struct slots *slots = slots_open(region, sizeof region);
    while (in.rest.len >= SLOT_HEADER_LEN) {
        uint8_t kind = take_u8(&in);
        size_t len = take_u16(&in);
        slot_save(slots, &(struct slot *){ NULL }, kind & 1 ? SLOT_RELAY : SLOT_SESSION,
                  kind & 2 ? RIG_BACKEND_FD : -1, take_bytes(&in, MIN(len, in.rest.len)));
    }
    slots_close(slots);
}

/* With the counts that the slot itself has, so that they agree. */
static void reattach_relay(void) {
    struct saved_relay saved;
    if (!relay_slot_load(rig.left.slot, &saved))
        abort();
    tls_records_free(tls_records_load(buffer_bytes(&saved.relay.backend_tls)));
    relay_state_free_buffers(&saved.relay);
    msg_reattach_send(&rig.peers[G1].script,
                      &(struct msg_reattach){ .stream = STREAM,
                                              .id = saved.id,
                                              .epoch = UINT32_MAX,
                                              .attach_epoch = saved.epoch,
                                              .sent = saved.cursor.read.count,
                                              .received = saved.cursor.write.count },
                      NO_PAYLOAD);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fill_region(reader_of(bytes_of(data, size)));
    rig_start();
    rig_use_slots(region, sizeof region);
    rig_push(0, "raw", "");
    if (rig.left.slot)
        reattach_relay();
    else
        msg_attach_send(&rig.peers[G1].script,
                        &(struct msg_attach){ .stream = STREAM, .epoch = UINT32_MAX, .movable = true },
                        NO_PAYLOAD);
    struct record_layer client = rig_client();
    rig_say(G1, STREAM, &client, BYTES_LITERAL("hello\n"));
    rig_play(G1);
    rig_stop();
    return 0;
}
