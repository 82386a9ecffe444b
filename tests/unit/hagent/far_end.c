#include "tests/unit/hagent/far_end.h"

#include "tests/unit/support/unit.h"

static void stay_asleep(struct channel *channel UNUSED) {
}

void far_end_init(struct far_end *end, enum role role, const char *name, uint64_t instance) {
    struct peer peer = {
        .role = role, .name_hash = node_name_hash(name), .instance = instance, .owner_id = ~instance
    };
    *end = (struct far_end){ .channel = { .peer = peer, .wake = stay_asleep } };
    assert_non_null(buffer_reserve(&end->last, 16 * KIB)); /* so that reading allocates nothing */
}

struct frame far_end_next(struct far_end *end) {
    struct frame frame = { 0 };
    struct bytes all = buffer_bytes(&end->channel.out), rest = all;
    if (frame_take(&rest, &frame) != FRAME_WHOLE)
        return (struct frame){ 0 };
    buffer_consume(&end->last, SIZE_MAX);
    assert_true(buffer_append(&end->last, bytes_first(all, all.len - rest.len)));
    buffer_consume(&end->channel.out, all.len - rest.len);
    struct bytes copy = buffer_bytes(&end->last);
    frame_take(&copy, &frame);
    return frame;
}

size_t far_end_count(struct far_end *end, uint8_t type) {
    size_t count = 0;
    for (struct frame frame; (frame = far_end_next(end)).type;)
        count += frame.type == type;
    return count;
}

void far_end_free(struct far_end *end) {
    buffer_free(&end->channel.out);
    buffer_free(&end->last);
}
