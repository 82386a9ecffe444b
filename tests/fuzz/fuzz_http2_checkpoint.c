/* Any base, state and replayed input for an HTTP/2 connection. It is refused or served; and a checkpoint that
 * is written afterwards can be loaded again. The input is the base and the state, each after its length in
 * two bytes, and then what the client sends. */
#include "tests/unit/support/http2_frames.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void take_part(struct reader *in, struct tape *tape) {
    struct bytes part = take_bytes(in, take_u16(in));
    tape_record(tape, &part, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    if (!config)
        config = rig_config("", "");
    struct reader in = reader_of(bytes_of(data, size));
    rig_open(config_ref(config));
    rig.gagent.keeps_checkpoints = true;
    take_part(&in, &rig.gagent.base);
    take_part(&in, &rig.gagent.state);
    if (rig_resume(http2_serve, size % 8 != 0)) {
        rig_client_sends(in.rest, true);
        for (size_t i = 0; i < rig.server_count; i++)
            rig_server_sends(
                &rig.servers[i],
                BYTES_LITERAL("HTTP/1.1 200 OK\r\nETag: \"1\"\r\nContent-Length: 9\r\n\r\nhalf"));
        rig_wait(size % 2 * 1100);
        if (!rig.client.ended && rig.gagent.exact) {
            rig_crash();
            RIG_REQUIRE(rig_resume(http2_serve, true));
            rig_replay(SIZE_MAX);
        }
    }
    rig_close();
    return 0;
}
