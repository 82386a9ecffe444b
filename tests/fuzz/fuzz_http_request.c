/* Any bytes from an HTTP/1 client: a strict parser at the backend reads the same requests as we did, however
 * the bytes were cut. */
#include "tests/fuzz/read_body.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Takes the next request off `sent`, and requires that it is the one that was forwarded. */
static void require_same(struct bytes *sent, const struct strict_message *forwarded) {
    while (sent->len > 0 && (sent->at[0] == '\r' || sent->at[0] == '\n'))
        *sent = bytes_after(*sent, 1);
    LOCAL_FIELDS(fields);
    struct request request = { .fields = &fields };
    uint64_t body_hash;
    RIG_REQUIRE(request_parse(sent, &(struct head_search){ .limit = TAPE_MAX }, &request) == PARSE_OK);
    RIG_REQUIRE(
        read_body(sent, body_reader_of(request.framing, request.length, TAPE_MAX, FROM_CLIENT), &body_hash));
    RIG_REQUIRE(body_hash == forwarded->body_hash);
    struct bytes method = bytes_first(forwarded->line, strict_token(forwarded->line));
    struct bytes rest = bytes_after(forwarded->line, method.len);
    RIG_REQUIRE(bytes_equal(method, request.method) && rest.len > 10 && rest.at[0] == ' ');
    RIG_REQUIRE(bytes_equal(bytes_after(rest, rest.len - 9), BYTES_LITERAL(" HTTP/1.1")));
    struct bytes target = bytes_of(rest.at + 1, rest.len - 10);
    for (size_t i = 0; i < target.len; i++)
        RIG_REQUIRE(target.at[i] > ' ');
    RIG_REQUIRE(bytes_equal(target, request.target) ||
                (target.at[0] == '/' && bytes_equal(bytes_after(target, 1), request.target)));
}

/* Adds the request to the digest if it is complete. It must be sound as far as it goes, and alone. */
static bool digest_request(struct bytes got, struct bytes *sent, uint64_t *digest) {
    struct strict_message message = strict_head(&got);
    bool complete = strict_body(&got, &message);
    RIG_REQUIRE(got.len == 0 && message.hosts == 1);
    if (complete) {
        require_same(sent, &message);
        *digest = hash_mix(hash_mix(*digest + message.head_hash) + message.body_hash);
    }
    return complete;
}

static uint64_t run(const struct config *config, struct bytes in, size_t piece) {
    struct upstream *server = &rig.servers[0];
    uint64_t digest = 0;
    struct bytes sent = in;
    rig_open(config_ref(config));
    RIG_REQUIRE(http1_serve(&rig.client));
    for (; in.len > 0; in = bytes_after(in, piece))
        rig_client_sends(bytes_first(in, piece), false);
    while (rig.server_count > 0 && server->fate == FATE_OPEN &&
           digest_request(tape_bytes(&server->got), &sent, &digest)) {
        tape_clear(&server->got);
        rig_server_sends(server, BYTES_LITERAL("HTTP/1.1 204 No Content\r\n\r\n"));
    }
    RIG_REQUIRE(rig.server_count <= 1 || server->fate == FATE_CLOSED); /* as it is after NTLM */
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
