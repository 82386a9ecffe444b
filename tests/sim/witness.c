/* Watches the cipher and the links. It learns each record's true key and nonce from the calls that seal it,
 * and knows the record again by its tag. */
#include "common/base/hash.h"
#include "common/tls/aead.h"
#include "tests/sim/sim.h"

enum { NOTES = 1 << 17, YOUNG_MS = 1000 };

static struct note { uint64_t key, value, schedule; } notes[NOTES];
static uint64_t schedule, note_count, sealing;

void witness_begin(void) {
    schedule++;
    note_count = 0;
}

/* Yields the first value that was noted under the key. */
static uint64_t note_once(uint64_t key, uint64_t value) {
    struct note *note = &notes[key % NOTES];
    while (note->schedule == schedule && note->key != key)
        note = note + 1 == notes + NOTES ? notes : note + 1;
    if (note->schedule != schedule)
        *note = (struct note){ key, value, schedule };
    if (++note_count == NOTES)
        violation("the schedule seals more records than the witness can note");
    return note->value;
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
    note_once(record, sealing);
    if (note_once(hash_mix(sealing ^ world.acting->self.instance), record) != record)
        violation("nonce reuse: %s has sealed two records under one key and nonce", world.acting->self.name);
    return ok;
}

static void reveal(struct bytes records, const char *where) {
    for (struct record record; record_take(&records, &record) == RECORD_WHOLE;) {
        uint64_t tag = hash_bytes(bytes_after(record.whole, record.whole.len - AEAD_TAG_LEN), 0);
        uint64_t key_and_nonce = note_once(tag, 0);
        if (key_and_nonce == 0)
            violation("a record that no DAgent has sealed is %s", where);
        if (note_once(key_and_nonce, tag) != tag)
            violation("nonce reuse: a second record under one key and nonce is %s", where);
    }
    if (records.len > 0)
        violation("part of a record is %s", where);
}

void witness_on_wire(const struct end *from, const struct frame *frame) {
    if (frame->type == MSG_RECORDS_DOWN && from->channel.records_exposed) {
        sights[SAW_EXPOSED_RECORD] += frame->payload.len > 0;
        reveal(frame->payload, "on an exposed wire");
    }
}

static bool is_on(const struct client *client, const struct end *end) {
    return client->flow && client->flow->link && client->flow->link->channel == &end->channel;
}

static void follow(struct client *client, const struct end *to, const struct frame *frame) {
    struct msg_records_down down;
    if (frame->type == MSG_HANDSHAKE_DONE) {
        client->handed_over = true;
        client->handed_over_ms = world.now_ms;
    } else if (frame->type == MSG_RECORDS_DOWN && msg_records_down_decode(frame->fields, &down)) {
        client->output_since_cursor =
            down.then != THEN_REST && (client->output_since_cursor || frame->payload.len > 0);
        if (client->served_by == 0 || one_in(4)) {
            client->served_by = to->channel.peer.instance;
            client->served_epoch = client->flow->epoch;
        }
    }
}

void witness_on_arrival(const struct end *to, const struct frame *frame) {
    struct reader fields = reader_of(frame->fields);
    uint64_t stream = take_u64(&fields);
    trace("%s to %s: message %u, %016" PRIx64 " %02x, %zu bytes", to->channel.peer.name, to->node->self.name,
          frame->type, stream, take_u8(&fields), frame->payload.len);
    if (frame->type == MSG_RECORDS_DOWN)
        reveal(frame->payload, "at a GAgent");
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        if (is_on(client, to) && client->flow->by_number.key == stream)
            follow(client, to, frame);
}

bool witness_is_young(const struct client *client) { /* its pushes may still be on their way */
    return !client->handed_over || world.now_ms < client->handed_over_ms + YOUNG_MS;
}

/* The table of what outlives a DAgent. Rest is judged from the client's side, so that no core is believed. */
static void judge_loss(struct client *client, bool exposed) {
    bool resting = !client->tcp && client->answered == client->written && client->sent == 0 &&
                   client->written < client->request_count &&
                   (!exposed || client->answered >= client->settled_after);
    trace("client %u loses its DAgent %s", client->index, resting ? "at rest" : "at work");
    sights[SAW_SURVIVED_AT_REST] += resting && !client->excused;
    if (resting)
        return;
    client->disturbed = true;
    client->excused |=
        client->tcp || client->output_since_cursor || exposed || client->ending == ENDS_BY_LEAVING;
}

void witness_on_close(const struct end *end) {
    if (!end->doomed && !world.short_of_memory) {
        sights[SAW_SUPERSEDED]++;
        if (end->other->open && !end->other->channel.failure)
            violation("%s drops a sound link: %s", end->node->self.name, end->channel.failure);
    }
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        if (is_on(client, end) && end->channel.peer.role == ROLE_DAGENT)
            judge_loss(client, end->channel.records_exposed);
}

void witness_excuse(void) {
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        if (client->connected && (!client->closed || client->flow))
            client->excused |= world.now_ms < world.all_safe_ms ||
                               (world.now_ms < world.handshakes_safe_ms && witness_is_young(client));
}
