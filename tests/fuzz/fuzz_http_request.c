/* Any bytes from an HTTP/1 client: a backend gets only requests that parse, and the same ones however the
 * bytes were cut. */
#include "common/base/hash.h"
#include "dagent/http1/body_reader.h"
#include "tests/unit/support/proxy_rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Adds the request to the digest if it is complete. It must be sound as far as it goes, and alone. */
static bool digest_request(struct bytes in, uint64_t *digest) {
    LOCAL_FIELDS(fields);
    struct request request = { .fields = &fields };
    struct head_search search = { .limit = TAPE_MAX };
    struct bytes head = in;
    enum parse_result result = request_parse(&in, &search, &request);
    RIG_REQUIRE(result == PARSE_OK);
    uint64_t hash = hash_bytes(bytes_first(head, head.len - in.len), *digest);
    struct body_reader reader = body_reader_of(request.framing, request.length, TAPE_MAX, FROM_CLIENT);
    struct body body;
    do {
        result = body_read(&reader, &in, &fields, &body);
        RIG_REQUIRE(result <= PARSE_NEED_MORE);
        for (size_t i = 0; i < body.count; i++)
            for (size_t at = 0; at < body.views[i].len; at++)
                hash = hash_mix(hash + body.views[i].at[at]);
    } while (result == PARSE_OK && !body.last);
    RIG_REQUIRE(in.len == 0);
    *digest = body.last ? hash : *digest;
    return body.last;
}

static uint64_t run(const struct config *config, struct bytes in, size_t piece) {
    struct upstream *server = &rig.servers[0];
    uint64_t digest = 0;
    rig_open(config_ref(config));
    RIG_REQUIRE(http1_serve(&rig.client));
    for (; in.len > 0; in = bytes_after(in, piece))
        rig_client_sends(bytes_first(in, piece), false);
    while (rig.server_count > 0 && server->fate == FATE_OPEN &&
           digest_request(tape_bytes(&server->got), &digest)) {
        tape_clear(&server->got);
        rig_server_sends(server, BYTES_LITERAL("HTTP/1.1 204 No Content\r\n\r\n"));
    }
    RIG_REQUIRE(rig.server_count <= 1);
    rig_client_ends(INPUT_FIN);
    rig_close();
    return digest;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    if (!config)
        config = rig_config("max_header_size = 2k", "");
    struct bytes in = bytes_first(bytes_of(data, size), 16 * KIB);
    RIG_REQUIRE(run(config, in, SIZE_MAX) == run(config, in, 1 + size % 13));
    return 0;
}
