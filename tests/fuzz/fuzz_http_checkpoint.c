/* Any checkpoint of an HTTP/1 download, and any answer of its origin: the client gets body bytes of that
 * answer or a cut, and never a head. The input is a length byte, the checkpoint and the answer. */
#include "tests/unit/support/proxy_rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    if (!config)
        config = rig_config("max_header_size = 1k", "");
    struct reader in = reader_of(bytes_first(bytes_of(data, size), 16 * KIB));
    struct bytes state = take_bytes(&in, take_u8(&in));
    if (state.len == 0)
        return 0;
    rig_open(config_ref(config));
    rig.gagent.keeps_checkpoints = true;
    rig_keep(&rig.gagent.state, state, CHECKPOINT_STATE_MAX);
    rig_keep(&rig.gagent.input, BYTES_LITERAL("GET / HTTP/1.1\r\nHost: a\r\n\r\n"), TAPE_MAX);
    RIG_REQUIRE(rig_resume(http1_serve, true));
    rig_replay(SIZE_MAX);
    rig_server_sends(&rig.servers[0], in.rest);
    rig_server_ends(&rig.servers[0], UPSTREAM_CLOSED);
    size_t at = 0;
    for (size_t i = 0; i < in.rest.len && at < rig.client.got.len; i++)
        at += in.rest.at[i] == (uint8_t)rig.client.got.text[at];
    RIG_REQUIRE(at == rig.client.got.len);
    rig_close();
    return 0;
}
