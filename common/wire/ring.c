#include "common/wire/ring.h"

void ring_end_init(struct ring_end *end, struct ring_pair *pair, bool dialler) {
    end->out = dialler ? &pair->from_dialler : &pair->from_acceptor;
    end->in = dialler ? &pair->from_acceptor : &pair->from_dialler;
    end->in->is_read = true;
}

static uint64_t oldest_unreleased(const struct ring_end *end) {
    uint64_t released = atomic_load_explicit(&end->out->released, memory_order_acquire);
    return MIN(MAX(released, end->skipped_to), end->written);
}

bool ring_is_empty(const struct ring_end *end) {
    return oldest_unreleased(end) == end->written;
}

uint8_t *ring_reserve(struct ring_end *end, size_t len) {
    if (!end->out || !end->out->is_read)
        return NULL;
    uint64_t oldest = oldest_unreleased(end);
    uint64_t next_lap = (end->written + RING_SIZE - 1) / RING_SIZE * RING_SIZE;
    if (oldest == end->written) /* an empty ring starts over, in memory that is still in the cache */
        oldest = end->skipped_to = end->written = next_lap;
    uint64_t start = end->written % RING_SIZE + len > RING_SIZE ? next_lap : end->written;
    if (start + len - oldest > RING_SIZE)
        return NULL;
    end->reserved_at = start;
    return end->out->bytes + start % RING_SIZE;
}

void ring_commit(struct ring_end *end, size_t len, struct writer *place) {
    put_u64(place, end->reserved_at);
    put_u32(place, (uint32_t)len);
    end->written = end->reserved_at + len;
}

bool ring_read(struct ring_end *end, struct bytes place, struct bytes *payload) {
    struct reader in = reader_of(place);
    uint64_t position = take_u64(&in);
    size_t len = take_u32(&in);
    if (!end->in || in.overrun || len > RING_SIZE - position % RING_SIZE)
        return false;
    *payload = bytes_of(end->in->bytes + position % RING_SIZE, len);
    end->reading_until = position + len;
    return true;
}

void ring_release(struct ring_end *end) {
    if (end->reading_until > 0)
        atomic_store_explicit(&end->in->released, end->reading_until, memory_order_release);
    end->reading_until = 0;
}
