#include "dagent/session/relay_slot.h"

#include "common/base/varint.h"

/* Every idle relay has a slot, and its counts are mostly small. */
typedef uint64_t wire_count;
typedef struct tls_position wire_short_position;

static void put_count(struct writer *out, uint64_t count) {
    put_varint(out, count);
}

static uint64_t take_count(struct reader *in) {
    return take_varint(in, INT64_MAX);
}

static void put_short_position(struct writer *out, struct tls_position position) {
    put_count(out, position.generation);
    put_count(out, position.sequence);
    put_count(out, position.count);
}

static struct tls_position take_short_position(struct reader *in) {
    struct tls_position position;
    position.generation = (uint32_t)take_varint(in, UINT32_MAX);
    position.sequence = take_count(in);
    position.count = take_count(in);
    return position;
}

/* Only the same program reads a slot, so these fields may change from release to release. */
/* clang-format off */
#define RELAY_SLOT_FIELDS(X) \
    X(session_id, id) X(u32, epoch) X(short_position, read) X(short_position, write) X(flag, update_owed) \
    X(flag, shut) X(u8, flags) X(blob, backend_tls) \
    X(u64, started_us) X(count, bytes_in) X(count, bytes_out) X(ip_port, client) X(blob, backend) X(blob, route)
/* clang-format on */
DEFINE_FIELDS(relay_slot, RELAY_SLOT)

enum { RELAY_SLOT_MAX = 512 };

void relay_slot_save(struct slots *slots, struct slot **slot, const struct saved_relay *saved) {
    const struct relay_state *relay = &saved->relay;
    uint8_t content[RELAY_SLOT_MAX];
    struct writer out = writer_of(content, sizeof content);
    msg_relay_slot_encode(&out, &(struct msg_relay_slot){ .id = saved->id,
                                                          .epoch = saved->epoch,
                                                          .read = saved->cursor.read,
                                                          .write = saved->cursor.write,
                                                          .update_owed = saved->cursor.update_owed,
                                                          .shut = relay->shut,
                                                          .flags = relay->flags,
                                                          .backend_tls = buffer_bytes(&relay->backend_tls),
                                                          .started_us = relay->log.started_us,
                                                          .bytes_in = relay->log.bytes_in,
                                                          .bytes_out = relay->log.bytes_out,
                                                          .client = relay->log.client,
                                                          .backend = relay->log.backend,
                                                          .route = relay->log.route });
    if (out.overrun)
        slot_free(slots, slot);
    else
        slot_save(slots, slot, SLOT_RELAY, relay->backend_fd, bytes_of(content, out.len));
    explicit_bzero(content, out.len);
}

static bool decode(const struct slot *slot, struct msg_relay_slot *fields) {
    return slot->fd >= 0 && msg_relay_slot_decode(slot_content(slot), fields) &&
           fields->backend.len < CONFIG_NAME_SIZE && fields->route.len < CONFIG_NAME_SIZE;
}

bool relay_slot_load(const struct slot *slot, struct saved_relay *saved) {
    struct msg_relay_slot fields;
    *saved = (struct saved_relay){ .relay = { .backend_fd = slot->fd, .backend_tls.secret = true } };
    if (!decode(slot, &fields))
        return false;
    saved->id = fields.id;
    saved->epoch = fields.epoch;
    saved->cursor = (struct tls_cursor){ fields.read, fields.write, fields.update_owed };
    saved->relay.shut = fields.shut;
    saved->relay.flags = fields.flags;
    saved->relay.has_log = true;
    saved->relay.log = (struct relay_log){ .started_us = fields.started_us,
                                           .bytes_in = fields.bytes_in,
                                           .bytes_out = fields.bytes_out,
                                           .client = fields.client,
                                           .backend = fields.backend,
                                           .route = fields.route };
    return buffer_append(&saved->relay.backend_tls, fields.backend_tls);
}

bool relay_slot_restore(struct slot *slot, struct session_id *id, struct relay_state *relay) {
    struct msg_relay_slot fields;
    if (!decode(slot, &fields))
        return false;
    *id = fields.id;
    *relay = (struct relay_state){ .backend_fd = slot->fd, .slot = slot };
    return true;
}
