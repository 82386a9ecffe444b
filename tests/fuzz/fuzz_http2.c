/* Any frames from an HTTP/2 client and an HTTP/2 server, with stalls, waits and ends between them: the proxy
 * keeps the contracts of the client stream and the upstream, and lets go of everything.
 * The input is a row of steps: an action, a stream, a frame's type and flags, a length, and its payload. */
#include "tests/unit/support/http2_frames.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum action {
    CLIENT_FRAME,
    SERVER_FRAME,
    CLIENT_BULK,
    SERVER_BULK,
    SERVER_BYTES,
    STALL,
    UNSTALL,
    WAIT,
    DRAIN,
    CLIENT_ENDS,
    SERVER_ENDS,
    ACTION_COUNT
};

static void step(struct reader *in) {
    static const uint8_t bulk[16384];
    uint8_t action = take_u8(in), stream_id = take_u8(in), type = take_u8(in), flags = take_u8(in);
    struct bytes payload = take_bytes(in, take_u8(in));
    struct upstream *server = &rig.servers[rig.server_count > 0 ? rig.server_count - 1 : 0];
    switch (action % ACTION_COUNT) {
    case CLIENT_FRAME:
        rig_client_sends(frame(type, flags, stream_id, payload), false);
        break;
    case SERVER_FRAME:
        rig_server_sends(server, frame(type, flags, stream_id, payload));
        break;
    case CLIENT_BULK:
        rig_client_sends(frame(NGHTTP2_DATA, flags, stream_id, bytes_of(bulk, sizeof bulk)), false);
        break;
    case SERVER_BULK:
        rig_server_sends(server, frame(NGHTTP2_DATA, flags, stream_id, bytes_of(bulk, sizeof bulk)));
        break;
    case SERVER_BYTES:
        rig_server_sends(server, payload);
        break;
    case STALL:
        rig.client.room = MIN(rig.client.room, type);
        server->stalled = flags;
        break;
    case UNSTALL:
        rig_client_reads();
        rig_server_reads(server);
        break;
    case WAIT:
        rig_wait(SCHEDULER_TICK_MS * type);
        break;
    case DRAIN:
        if (rig.client.protocol)
            rig.client.protocol->on_drain(rig.client.state);
        break;
    case CLIENT_ENDS:
        rig_client_ends(type % (INPUT_CUT + 1));
        break;
    default:
        rig_server_ends(server, type % (UPSTREAM_RESET + 1));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    if (!config)
        config = rig_config("max_streams = 6\nheader_timeout = 1s\nidle_timeout = 6s\nstream_timeout = 9s",
                            "protocol = h2\nresponse_timeout = 3s\npool_timeout = 7s\n"
                            "[backend old]\nserver = 192.0.2.81:80\n[route old]\nhost = b\nbackend = old");
    rig_open(config_ref(config));
    RIG_REQUIRE(http2_serve(&rig.client));
    rig_client_greets();
    for (struct reader in = reader_of(bytes_of(data, size)); in.rest.len > 0 && !in.overrun;)
        step(&in);
    rig_close();
    return 0;
}
