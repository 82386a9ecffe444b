/* A core's channel whose peer a test plays: it writes frames to `script`, and reads what the core has sent.
 * It needs no cmocka, so that fuzz targets can use it too. */
#pragma once

#include <stdlib.h>

#include "common/wire/messages.h"

struct stub_channel {
    struct channel channel, script;
    const struct channel_handler *handler; /* NULL once it is closed */
    void *context;
    size_t read; /* of the core's output */
};

static inline void stub_stay_asleep(struct channel *channel UNUSED) {
}

static inline void stub_init(struct stub_channel *stub, enum role own_role, enum role role,
                             const char *name) {
    static uint64_t instances;
    *stub = (struct stub_channel){
        .channel = { .peer = { .role = role, .name_hash = node_name_hash(name), .instance = ++instances },
                     .dialled = own_role <= role,
                     .wake = stub_stay_asleep },
        .script = { .peer.role = own_role, .wake = stub_stay_asleep },
    };
    stub->channel.peer.owner_id = stub->channel.peer.name_hash;
    bytes_copy(stub->channel.peer.name, bytes_of_text(name));
}

static inline void stub_open(struct stub_channel *stub, const struct channel_handler *handler,
                             void *context) {
    stub->handler = handler;
    stub->context = context;
    if (!handler->on_open(context, &stub->channel))
        abort();
}

/* Delivers the script as a link would. False if the core has failed the channel, or has found it malformed.
 */
static inline bool stub_play(struct stub_channel *stub) {
    struct bytes rest = buffer_bytes(&stub->script.out);
    for (struct frame frame; !stub->channel.failure && frame_take(&rest, &frame) == FRAME_WHOLE;)
        if (channel_admit(&stub->channel, stub->script.peer.role, &frame) &&
            !stub->handler->on_frame(stub->context, &stub->channel, &frame))
            channel_fail(&stub->channel, "malformed");
    buffer_free(&stub->script.out);
    return !stub->channel.failure;
}

/* Skips to the core's next frame of that type; its type is 0 if there is none. It lasts until more is sent.
 */
static inline struct frame stub_next(struct stub_channel *stub, uint8_t type) {
    struct bytes all = buffer_bytes(&stub->channel.out), rest = bytes_after(all, stub->read);
    for (struct frame frame; frame_take(&rest, &frame) == FRAME_WHOLE;) {
        if (frame.type == type) {
            stub->read = all.len - rest.len;
            return frame;
        }
    }
    return (struct frame){ 0 };
}

/* Takes away all that the core has sent, as a link that has caught up. */
static inline void stub_drain(struct stub_channel *stub) {
    bool was_congested = stub->channel.was_congested;
    buffer_free(&stub->channel.out);
    stub->read = 0;
    stub->channel.was_congested = false;
    if (was_congested && stub->handler && stub->handler->on_drained)
        stub->handler->on_drained(stub->context, &stub->channel);
}

static inline void stub_close(struct stub_channel *stub) {
    const struct channel_handler *handler = stub->handler;
    stub->handler = NULL;
    if (handler) {
        channel_fail(&stub->channel, "closed");
        handler->on_close(stub->context, &stub->channel);
    }
    stub_drain(stub);
    buffer_free(&stub->script.out);
}
