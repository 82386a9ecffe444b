#include "common/wire/channel.h"

#include "common/base/log.h"
#include "common/wire/messages.h"

enum { FLAG_IN_RING = 1, FLAG_BARE = 2 };

static const struct message_rule {
    const char *name;
    unsigned senders, receivers;
} rules[UINT8_MAX + 1] = {
#define AS_RULE(name, NAME, number, senders, receivers) [number] = { #name, senders, receivers },
    MESSAGES(AS_RULE)
#undef AS_RULE
};

struct frame_header frame_header_take(struct reader *in) {
    struct frame_header header = { .type = take_u8(in) };
    uint8_t flags = take_u8(in);
    header.in_ring = flags & FLAG_IN_RING;
    header.bare = flags & FLAG_BARE;
    header.fields_len = take_u16(in);
    header.payload_len = take_u32(in);
    return header;
}

void frame_header_put(struct writer *out, struct frame_header header) {
    put_u8(out, header.type);
    put_u8(out, (header.in_ring ? FLAG_IN_RING : 0) | (header.bare ? FLAG_BARE : 0));
    put_u16(out, (uint16_t)header.fields_len);
    put_u32(out, (uint32_t)header.payload_len);
}

enum frame_framing frame_take(struct bytes *input, struct frame *frame) {
    struct reader in = reader_of(*input);
    struct frame_header header = frame_header_take(&in);
    if (!frame_header_valid(header))
        return FRAME_TOO_LONG;
    frame->type = header.type;
    frame->in_ring = header.in_ring;
    frame->fields = take_bytes(&in, header.fields_len);
    frame->payload = take_bytes(&in, header.payload_len);
    if (in.overrun)
        return FRAME_PARTIAL;
    *input = in.rest;
    return FRAME_WHOLE;
}

bool channel_admit(struct channel *channel, enum role own_role, const struct frame *frame) {
    const struct message_rule *rule = &rules[frame->type];
    if (!rule->name) /* from a newer release */
        return false;
    if (role_in(channel->peer.role, rule->senders) && role_in(own_role, rule->receivers))
        return true;
    log_warning("refused %s %s: it has the wrong role for the message \"%s\"; check which credential it uses",
                role_name(channel->peer.role), channel->peer.name, rule->name);
    channel_fail(channel, "it has the wrong role for a message");
    return false;
}

uint8_t *channel_reserve(struct channel *channel, uint8_t type, size_t fields_len, size_t payload_max) {
    if (!role_in(channel->peer.role, rules[type].receivers))
        channel_fail(channel, "a message was meant for another role");
    else if (!frame_header_valid(
                 (struct frame_header){ .fields_len = fields_len, .payload_len = payload_max }))
        channel_fail(channel, "a message was too long to send");
    else if (buffer_len(&channel->out) > CHANNEL_QUEUE_MAX)
        channel_fail(channel, "it fell too far behind in reading");
    if (channel->failure)
        return NULL;
    uint8_t *room = buffer_reserve(&channel->out, FRAME_HEADER_LEN + fields_len + payload_max);
    if (!room) {
        channel_fail(channel, "out of memory");
        return NULL;
    }
    channel->ring_room = payload_max >= RING_PAYLOAD_MIN ? ring_reserve(&channel->ring, payload_max) : NULL;
    return channel->ring_room && !channel->ring_by_copy ? channel->ring_room
                                                        : room + FRAME_HEADER_LEN + fields_len;
}

/* Puts the payload where it will travel, and says whether that is the ring. */
static bool place_payload(struct channel *channel, uint8_t *in_frame, size_t len) {
    if (!channel->ring_room)
        return false;
    if (len < RING_PAYLOAD_MIN) {
        if (!channel->ring_by_copy)
            memcpy(in_frame, channel->ring_room, len);
        return false;
    }
    if (channel->ring_by_copy)
        memcpy(channel->ring_room, in_frame, len);
    struct writer place = writer_of(in_frame, RING_PLACE_LEN);
    ring_commit(&channel->ring, len, &place);
    return true;
}

void channel_commit(struct channel *channel, uint8_t type, size_t fields_len, size_t payload_len) {
    bool in_ring = place_payload(channel, channel_reserved_fields(channel) + fields_len, payload_len);
    struct frame_header header = { type, fields_len, in_ring ? RING_PLACE_LEN : payload_len, in_ring,
                                   channel->next_is_bare };
    channel->next_is_bare = false;
    struct writer out = writer_of(channel->out.data + channel->out.end, FRAME_HEADER_LEN);
    frame_header_put(&out, header);
    buffer_commit(&channel->out, FRAME_HEADER_LEN + fields_len + header.payload_len);
    channel->was_congested = channel->was_congested || channel_congested(channel);
    channel->wake(channel);
}

void channel_fail(struct channel *channel, const char *reason) {
    if (channel->failure)
        return;
    channel->failure = reason;
    channel->wake(channel);
}
