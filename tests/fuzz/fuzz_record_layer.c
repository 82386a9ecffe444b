/* The input is a byte of settings, then steps of an action, a 16-bit length and that many bytes. Most steps
 * are sealed under the right key, so the fuzzer works behind the MAC. A second layer, started anew at the
 * cursor whenever it can be, must open the same; and a peer must be able to read all that is sealed.
 * In the client's role, a backend connection gets the same records in pieces, is saved and loaded between
 * them, and must yield the same. */
#include "dagent/backend/tls_records.h"
#include "tests/unit/support/forge.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum action {
    FORGE_DATA,
    FORGE_ALERT,
    FORGE_HANDSHAKE,
    FORGE_CHANGE_CIPHER_SPEC,
    RAW,
    SEAL,
    MOVE,
    ACTION_COUNT
};

enum { STEP_HEADER_LEN = 3 };

struct bench {
    struct tls_secrets secrets;
    enum tls_side side;
    struct record_layer layer, moved, peer;
    struct tls_records *backend; /* NULL unless the layer is a client without limits on messages */
};

static void require(bool condition) {
    if (!condition)
        abort();
}

static struct writer exact_room(size_t size) { /* on the heap, where a byte too many is seen */
    struct writer out = writer_of(malloc(size), size);
    require(out.at != NULL);
    return out;
}

static void move_backend(struct bench *bench) {
    struct buffer saved = { 0 };
    if (tls_records_save(bench->backend, &saved)) {
        tls_records_free(bench->backend);
        require((bench->backend = tls_records_load(buffer_bytes(&saved))) != NULL);
    }
    buffer_free(&saved);
}

static void read_as_backend(struct bench *bench, struct bytes record, struct bytes expected) {
    struct bytes pieces[] = { bytes_first(record, record.len / 2), bytes_after(record, record.len / 2) };
    struct writer room = exact_room(record.len % 2 ? record.len : 1 + record.len / 4);
    struct buffer answers = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(pieces); i++) {
        require(buffer_append(tls_records_received(bench->backend), pieces[i]));
        for (size_t len = 1; len > 0; expected = bytes_after(expected, len)) {
            move_backend(bench);
            len = tls_records_read(bench->backend, room.at, room.size, &answers);
            require(bytes_equal(bytes_first(expected, len), bytes_of(room.at, len)));
        }
    }
    require(expected.len == 0 && !tls_records_holds_bytes(bench->backend));
    require(tls_records_input(bench->backend) ==
            (bench->layer.peer_closed ? TLS_RECORDS_CLOSED : TLS_RECORDS_OPEN));
    buffer_free(&answers);
    free(room.at);
}

static bool open_with_both(struct bench *bench, struct record record) {
    struct writer out = exact_room(record.whole.len), again = exact_room(record.whole.len);
    struct tls_fault fault = { 0 };
    uint64_t count = bench->layer.cursor.read.count;
    enum open_result result = record_layer_open(&bench->layer, &record, &out, &fault);
    bool goes_on = result == OPENED || result == OPENED_CLOSE;
    require(goes_on ? bench->layer.cursor.read.count == count + 1 : fault.reason != NULL);
    require(out.len <= bench->secrets.fragment_limit && (result == OPENED || out.len == 0));
    if (goes_on) /* a cursor does not hold the counts in a row, so the moved layer may be more patient */
        require(record_layer_open(&bench->moved, &record, &again, &fault) == result &&
                bytes_equal(bytes_of(out.at, out.len), bytes_of(again.at, again.len)));
    if (goes_on && bench->backend)
        read_as_backend(bench, record.whole, bytes_of(out.at, out.len));
    free(out.at);
    free(again.at);
    return goes_on;
}

static void seal_for_peer(struct bench *bench, struct bytes text) {
    struct bytes parts[] = { bytes_first(text, text.len / 3), { 0 }, bytes_after(text, text.len / 3) };
    struct writer out = exact_room(record_layer_sealed_max(&bench->layer, text.len));
    require(record_layer_seal(&bench->layer, parts, ARRAY_LEN(parts), &out));
    bench->moved.in_a_row.messages = MIN(bench->moved.in_a_row.messages, bench->layer.in_a_row.messages);
    struct bytes records = bytes_of(out.at, out.len);
    for (struct record record; record_take(&records, &record) == RECORD_WHOLE;) {
        struct writer opened = exact_room(record.whole.len);
        require(record_layer_open(&bench->peer, &record, &opened, &(struct tls_fault){ 0 }) == OPENED);
        require(bytes_equal(bytes_first(text, opened.len), bytes_of(opened.at, opened.len)));
        text = bytes_after(text, opened.len);
        free(opened.at);
    }
    require(records.len == 0 && text.len == 0);
    free(out.at);
}

static bool step(struct bench *bench, enum action action, struct bytes bytes) {
    static const enum content_type types[] = { CONTENT_APPLICATION_DATA, CONTENT_ALERT, CONTENT_HANDSHAKE,
                                               CONTENT_CHANGE_CIPHER_SPEC };
    static uint8_t room[RECORD_MAX];
    struct record record;
    switch (action) {
    case RAW:
        return record_take(&bytes, &record) != RECORD_WHOLE || open_with_both(bench, record);
    case SEAL:
        seal_for_peer(bench, bytes);
        return true;
    case MOVE:
        if (!bench->backend && record_layer_at_boundary(&bench->layer) && !bench->layer.peer_closed)
            require(record_layer_init(&bench->moved, &bench->secrets, bench->side, &bench->layer.cursor));
        return true;
    default:
        bytes = bytes_first(bytes, RECORD_PLAINTEXT_MAX + 2);
        return open_with_both(bench, forge_record(&bench->layer, types[action], bytes, room));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint16_t suites[8] = { 0x1301, 0x1302, 0x1303, 0xc02b, 0xc030, 0xcca9, 0x1301, 0x1301 };
    struct reader in = reader_of(bytes_of(data, size));
    uint8_t settings = take_u8(&in);
    struct bench bench = { .secrets =
                               forge_secrets(suites[settings & 7], settings & 8 ? 512 : RECORD_PLAINTEXT_MAX),
                           .side = settings & 16 ? TLS_CLIENT : TLS_SERVER };
    struct tls_cursor start = { 0 };
    require(record_layer_init(&bench.layer, &bench.secrets, bench.side, &start) &&
            record_layer_init(&bench.peer, &bench.secrets, settings & 16 ? TLS_SERVER : TLS_CLIENT, &start));
    if (bench.side == TLS_CLIENT && settings & 32) {
        bench.layer.unlimited_messages = true;
        require((bench.backend = tls_records_new(&bench.secrets, &start, false)) != NULL);
    }
    bench.moved = bench.layer;
    for (bool goes_on = true; goes_on && in.rest.len >= STEP_HEADER_LEN;) {
        enum action action = take_u8(&in) % ACTION_COUNT;
        size_t len = take_u16(&in);
        goes_on = step(&bench, action, take_bytes(&in, MIN(len, in.rest.len)));
    }
    tls_records_free(bench.backend);
    return 0;
}
