/* What a flow keeps so that another DAgent can go on: the cursor, and the checkpoint that the last DAgent
 * sealed for it. The GAgent cannot read a checkpoint. */
#include <stdlib.h>

#include "gagent/core/internal.h"

DEFINE_GAUGE(held_bytes, "cssl_checkpoint_bytes", "",
             "Bytes that the GAgent holds so that HTTP/2 connections and downloads can fail over.")
DEFINE_LIMIT_COUNTER(dropped, "checkpoints")

/* Most are 32 bytes long, far below a buffer's smallest block. */
static bool sealed_part_set(struct sealed_part *part, struct bytes bytes) {
    if (part->len != bytes.len) {
        free(part->at);
        part->at = bytes.len > 0 ? malloc(bytes.len) : NULL;
        part->len = part->at ? (uint32_t)bytes.len : 0;
    }
    bytes_copy(part->at, bytes_first(bytes, part->len));
    return part->len == bytes.len;
}

/* Every connection has a signed cursor and may keep KEPT_MAX of input, so only the rest counts. */
static size_t charge_for(size_t base_len, size_t state_len, size_t kept_len) {
    return base_len + state_len - MIN(state_len, CHECKPOINT_OVERHEAD) + kept_len - MIN(kept_len, KEPT_MAX);
}

bool checkpoint_fits(const struct flow *flow, size_t base_len, size_t state_len, size_t kept_len) {
    const struct buffer_total *total = dispatcher_buffers(flow->dispatcher);
    size_t charge = charge_for(base_len, state_len, kept_len);
    /* Half of max_buffered always stays for clients that read slowly. A flow that is moving would be cut if
     * its last checkpoint were dropped. */
    bool fits = charge <= flow->charged || flow->detach == DETACH_PENDING ||
                total->pinned + charge - flow->charged <= total->max / 2;
    if (!fits)
        metric_add(&dropped, 1);
    return fits;
}

void checkpoint_account(struct flow *flow) {
    size_t charge =
        charge_for(flow->base.len, flow->checkpoint.len, flow_at_dagent(flow) ? flow->kept_sent : 0);
    int64_t change = (int64_t)charge - flow->charged;
    if (change == 0)
        return;
    flow->charged = (uint32_t)charge;
    flow->dispatcher->limits->buffers.pinned += (uint64_t)change;
    metric_add(&held_bytes, change);
}

bool checkpoint_store(struct flow *flow, const struct bytes *base, struct bytes state) {
    bool stored = (!base || sealed_part_set(&flow->base, *base)) && sealed_part_set(&flow->checkpoint, state);
    checkpoint_account(flow);
    return stored;
}

static bool is_possible(const struct flow *flow, const struct tls_cursor *cursor) {
    return cursor->read.count >= flow->cursor.read.count && cursor->read.count <= flow->sent_until &&
           cursor->write.count >= flow->cursor.write.count;
}

static void forget_input_before(struct flow *flow, uint64_t count) {
    struct bytes sent = bytes_first(buffer_bytes(&flow->kept), flow->kept_sent);
    for (struct record record; flow->kept_from < count && record_take(&sent, &record) == RECORD_WHOLE;)
        flow->kept_from++;
    buffer_consume(&flow->kept, flow->kept_sent - sent.len);
    buffer_trim(&flow->kept);
    flow->kept_sent = (uint32_t)sent.len;
}

bool checkpoint_take(struct flow *flow, const struct tls_cursor *cursor, enum flow_cursor kind,
                     const struct bytes *base, struct bytes state) {
    if (!is_possible(flow, cursor)) {
        flow_cut(flow, "its DAgent sent an impossible cursor");
        return false;
    }
    /* A state is of no use without its own base, which an earlier shortage may have dropped. */
    bool usable =
        base || (flow->cursor_state != CURSOR_BASE_LOST && cursor->read.count == flow->cursor.read.count);
    forget_input_before(flow, cursor->read.count);
    flow->cursor = *cursor;
    if (usable && checkpoint_fits(flow, base ? base->len : flow->base.len, state.len, 0) &&
        checkpoint_store(flow, base, state))
        flow->cursor_state = (uint8_t)kind;
    else
        flow->cursor_state = base || !usable ? CURSOR_BASE_LOST : CURSOR_STALE;
    checkpoint_account(flow);
    return true;
}
