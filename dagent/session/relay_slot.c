#include "dagent/session/relay_slot.h"

/* Only the same program reads a slot, so these fields may change from release to release. */
/* clang-format off */
#define RELAY_SLOT_FIELDS(X) \
    X(session_id, id) X(u32, epoch) X(cursor, cursor) X(flag, shut) X(u8, flags) X(blob, backend_tls) \
    X(u64, started_us) X(u64, bytes_in) X(u64, bytes_out) X(ip_port, client) X(blob, backend) X(blob, route)
/* clang-format on */
DEFINE_FIELDS(relay_slot, RELAY_SLOT)

enum { RELAY_SLOT_MAX = 512 };

void relay_slot_save(struct slots *slots, struct slot **slot, const struct saved_relay *saved) {
    const struct relay_state *relay = &saved->relay;
    uint8_t content[RELAY_SLOT_MAX];
    struct writer out = writer_of(content, sizeof content);
    msg_relay_slot_encode(&out, &(struct msg_relay_slot){ .id = saved->id,
                                                          .epoch = saved->epoch,
                                                          .cursor = saved->cursor,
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
    saved->cursor = fields.cursor;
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
