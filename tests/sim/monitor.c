/* Watches the cipher and the links. It learns each record's true key and nonce from the calls that seal it,
 * and knows the record again by its tag. */
#include "common/base/hash.h"
#include "common/tls/aead.h"
#include "tests/sim/sim.h"

enum { ENTRIES = 1 << 17, NEW_SESSION_MS = 1000 };

static struct entry { uint64_t key, value, schedule; } entries[ENTRIES];
static uint64_t schedule, entry_count, sealing;

void monitor_reset(void) {
    schedule++;
    entry_count = 0;
}

/* Yields the first value that was stored under the key. */
static uint64_t first_value(uint64_t key, uint64_t value) {
    struct entry *entry = &entries[key % ENTRIES];
    while (entry->schedule == schedule && entry->key != key)
        entry = entry + 1 == entries + ENTRIES ? entries : entry + 1;
    if (entry->schedule != schedule)
        *entry = (struct entry){ key, value, schedule };
    if (++entry_count == ENTRIES)
        violation("the schedule seals more records than the monitor can record");
    return entry->value;
}

/* The linker's --wrap names these. */
__typeof__(aead_begin) __real_aead_begin, __wrap_aead_begin;
__typeof__(aead_finish_seal) __real_aead_finish_seal, __wrap_aead_finish_seal;

EVP_CIPHER_CTX *__wrap_aead_begin(enum aead aead, enum aead_direction direction, const uint8_t *key,
                                  const uint8_t *nonce, struct bytes additional_data) {
    sealing = hash_bytes(bytes_of(nonce, AEAD_NONCE_LEN), hash_bytes(bytes_of(key, AEAD_KEY_MAX), 0));
    return __real_aead_begin(aead, direction, key, nonce, additional_data);
}

bool __wrap_aead_finish_seal(EVP_CIPHER_CTX *context, uint8_t *tag) {
    bool ok = __real_aead_finish_seal(context, tag);
    uint64_t record = hash_bytes(bytes_of(tag, AEAD_TAG_LEN), 0);
    first_value(record, sealing);
    if (first_value(hash_mix(sealing ^ world.acting->self.instance), record) != record)
        violation("nonce reuse: %s has sealed two records under one key and nonce", world.acting->self.name);
    return ok;
}

static void check_visible_records(struct bytes records, const char *where) {
    for (struct record record; record_take(&records, &record) == RECORD_WHOLE;) {
        uint64_t tag = hash_bytes(bytes_after(record.whole, record.whole.len - AEAD_TAG_LEN), 0);
        uint64_t key_and_nonce = first_value(tag, 0);
        if (key_and_nonce == 0)
            violation("a record that no DAgent has sealed is %s", where);
        if (first_value(key_and_nonce, tag) != tag)
            violation("nonce reuse: a second record under one key and nonce is %s", where);
    }
    if (records.len > 0)
        violation("part of a record is %s", where);
}

void monitor_on_wire(const struct end *from, const struct frame *frame) {
    if (!from->other->open || from->other->channel.failure)
        survival_on_frame_lost(frame);
    if (frame->type != MSG_RECORDS_DOWN)
        return;
    world.writer = from->node;
    struct reader header = reader_of(bytes_of(frame->fields.at - FRAME_HEADER_LEN, FRAME_HEADER_LEN));
    bool bare = frame_header_take(&header).bare;
    coverage[SAW_BARE_FRAME] += bare;
    coverage[SAW_EXPOSED_RECORD] += from->channel.records_exposed && frame->payload.len > 0;
    if (bare || from->channel.records_exposed)
        check_visible_records(frame->payload, "on a link's wire");
}

static bool is_on(const struct client *client, const struct end *end) {
    return client->flow && client->flow->link && client->flow->link->channel == &end->channel;
}

static void track_frame(struct client *client, const struct end *to, const struct frame *frame) {
    struct msg_records_down down;
    survival_on_frame(client, frame);
    if (frame->type == MSG_HANDSHAKE_DONE) {
        client->handed_over = true;
        client->handed_over_ms = world.now_ms;
    } else if (frame->type == MSG_RECORDS_DOWN && msg_records_down_decode(frame->fields, &down)) {
        client->output_since_rest =
            down.then != THEN_REST && (client->output_since_rest || frame->payload.len > 0);
        if (frame->payload.len > 0)
            client->losses = 0;
        if (client->served_by == 0 || one_in(4)) {
            client->served_by = to->channel.peer.instance;
            client->served_epoch = client->flow->epoch;
        }
    }
}

void monitor_on_arrival(const struct end *to, const struct frame *frame) {
    struct reader fields = reader_of(frame->fields);
    uint64_t stream = take_u64(&fields);
    trace("%s to %s: message %u, %016" PRIx64 " %02x, %zu bytes", to->channel.peer.name, to->node->self.name,
          frame->type, stream, take_u8(&fields), frame->payload.len);
    struct msg_records_down down;
    if (frame->type == MSG_RECORDS_DOWN && msg_records_down_decode(frame->fields, &down)) {
        check_visible_records(down.first, "at a GAgent");
        check_visible_records(frame->payload, "at a GAgent");
    }
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        if (is_on(client, to) && client->flow->by_number.key == stream)
            track_frame(client, to, frame);
}

bool monitor_session_is_new(const struct client *client) { /* its pushes may still be on their way */
    return !client->handed_over || world.now_ms < client->handed_over_ms + NEW_SESSION_MS;
}

void monitor_on_close(const struct end *end) {
    if (!end->failure_injected && !world.short_of_memory) {
        coverage[SAW_SUPERSEDED]++;
        if (end->other->open && !end->other->channel.failure)
            violation("%s drops a sound link: %s", end->node->self.name, end->channel.failure);
    }
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        if (is_on(client, end) && end->channel.peer.role == ROLE_DAGENT)
            survival_on_link_lost(client, end);
}

void monitor_mark_may_fail(void) {
    bool outage = world.now_ms < world.recovered_ms;
    /* For a moment in the survivor's upgrade, a GAgent may have no DAgent at all. */
    bool all_at_risk =
        world.now_ms < world.all_safe_ms || (outage && world.now_ms < world.survivor_upgraded_ms);
    /* A relay that is between two processes can be lost with either of them. */
    bool relays_at_risk = outage && world.now_ms < world.upgraded_ms;
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        if (client->connected && (!client->closed || client->flow))
            client->may_fail |= all_at_risk || (relays_at_risk && client_ends_in_relay(client)) ||
                                (world.now_ms < world.handshakes_safe_ms && monitor_session_is_new(client));
}
