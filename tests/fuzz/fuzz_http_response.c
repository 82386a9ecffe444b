/* Any bytes from an HTTP/1 server: the client gets one complete response that parses, or a cut. */
#include "dagent/http1/body_reader.h"
#include "tests/unit/support/proxy_rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_response(struct bytes in) {
    LOCAL_FIELDS(fields);
    struct response response = { .fields = &fields };
    struct head_search search = { .limit = TAPE_MAX };
    do
        RIG_REQUIRE(response_parse(&in, &search, false, &response) == PARSE_OK);
    while (response.status < 200);
    struct body_reader reader = body_reader_of(response.framing, response.length, TAPE_MAX, FROM_SERVER);
    struct body body;
    enum parse_result result;
    do
        result = body_read(&reader, &in, &fields, &body);
    while (result == PARSE_OK && !body.last);
    RIG_REQUIRE(result <= PARSE_NEED_MORE && in.len == 0);
    enum write_end unended = response.framing == FRAMING_CLOSE ? WRITE_CLOSE : WRITE_CUT;
    RIG_REQUIRE(rig.client.then == (body.last ? WRITE_REST : unended));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    if (!config)
        config = rig_config("max_header_size = 1k", "");
    const size_t pieces[] = { SIZE_MAX, 1 + size % 13 };
    for (size_t i = 0; i < ARRAY_LEN(pieces); i++) {
        rig_open(config_ref(config));
        RIG_REQUIRE(http1_serve(&rig.client));
        rig_client_sends(BYTES_LITERAL("GET / HTTP/1.1\r\nHost: a\r\n\r\n"), false);
        struct bytes in = bytes_first(bytes_of(data, size), 16 * KIB);
        for (; in.len > 0; in = bytes_after(in, pieces[i]))
            rig_server_sends(&rig.servers[0], bytes_first(in, pieces[i]));
        rig_server_ends(&rig.servers[0], UPSTREAM_CLOSED);
        check_response(tape_bytes(&rig.client.got));
        rig_close();
    }
    return 0;
}
