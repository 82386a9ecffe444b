/* Any bytes from an HTTP/1 server: a strict parser at the client reads the response that we did, a 502 of
 * ours, or a cut. */
#include "tests/fuzz/read_body.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require_same(struct bytes sent, unsigned status, uint64_t body_hash) {
    LOCAL_FIELDS(fields);
    struct response response = { .fields = &fields };
    do
        RIG_REQUIRE(response_parse(&sent, &(struct head_search){ .limit = TAPE_MAX }, false, &response) ==
                    PARSE_OK);
    while (response.status < 200);
    uint64_t hash;
    bool complete =
        read_body(&sent, body_reader_of(response.framing, response.length, TAPE_MAX, FROM_SERVER), &hash);
    RIG_REQUIRE((complete || response.framing == FRAMING_CLOSE) && response.status == status &&
                hash == body_hash);
}

static void check_response(struct bytes got, struct bytes sent) {
    struct strict_message message;
    unsigned status;
    do {
        message = strict_head(&got);
        RIG_REQUIRE(message.line.len >= 13 && memcmp(message.line.at, "HTTP/1.1 ", 9) == 0 &&
                    message.line.at[12] == ' ');
        status = (unsigned)strict_number(bytes_of(message.line.at + 9, 3), 10);
        RIG_REQUIRE((status >= 200 && status != 204) || message.lengths + message.codings == 0);
    } while (status < 200);
    bool bodiless = status == 204 || status == 304;
    RIG_REQUIRE(bodiless || message.lengths + message.codings == 1);
    bool complete = bodiless || strict_body(&got, &message);
    RIG_REQUIRE(got.len == 0 && rig.client.then == (complete ? WRITE_REST : WRITE_CUT));
    if (strcmp(rig.outcome, "ok") == 0)
        require_same(sent, status, message.body_hash);
    else
        RIG_REQUIRE(!complete || status == 502);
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
        check_response(tape_bytes(&rig.client.got), bytes_of(data, MIN(size, 16 * KIB)));
        rig_close();
    }
    return 0;
}
