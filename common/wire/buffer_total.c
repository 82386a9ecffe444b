#include "common/wire/buffer_total.h"

#include "common/base/metrics.h"

DEFINE_GAUGE(buffered_bytes, "cssl_buffered_bytes", "",
             "Bytes that an agent holds for clients or backends that read slowly.")

void buffer_account_open(struct buffer_account *account, struct buffer_total *total) {
    *account = (struct buffer_account){ .total = total, .next = total->accounts, .stalled_ms = UINT64_MAX };
    list_init(&account->holders);
    total->accounts = account;
}

void buffer_account_close(struct buffer_account *account) {
    struct buffer_account **place = &account->total->accounts;
    while (*place != account)
        place = &(*place)->next;
    *place = account->next;
}

static struct buffer_holder *longest_stalled(const struct buffer_account *account) {
    return list_empty(&account->holders) ? NULL
                                         : CONTAINER_OF(account->holders.next, struct buffer_holder, node);
}

void buffer_account_set(struct buffer_account *account, struct buffer_holder *holder, size_t held,
                        uint64_t now_ms) {
    if (held == holder->held)
        return;
    if (held == 0) {
        list_remove(&holder->node);
    } else if (held < holder->held || holder->held == 0) {
        holder->stalled_ms = now_ms;
        list_append(&account->holders, &holder->node);
    }
    account->total->held += held - holder->held;
    metric_add(&buffered_bytes, (int64_t)held - (int64_t)holder->held);
    holder->held = held;
    const struct buffer_holder *longest = longest_stalled(account);
    account->stalled_ms = longest ? longest->stalled_ms : UINT64_MAX;
}

/* A worker cannot cut another's streams. It spares its own if another has one that has been stalled more than
 * twice as long, since that worker will look soon; but not once the total is far exceeded. */
struct buffer_holder *buffer_account_victim(const struct buffer_account *account, uint64_t now_ms) {
    const struct buffer_total *total = account->total;
    struct buffer_holder *own = longest_stalled(account);
    uint64_t held = total->held + total->pinned, max = total->max;
    if (!own || held <= max)
        return NULL;
    uint64_t earliest_ms = own->stalled_ms;
    for (const struct buffer_account *other = total->accounts; other; other = other->next) {
        uint64_t stalled_ms = other->stalled_ms;
        earliest_ms = MIN(earliest_ms, stalled_ms);
    }
    return now_ms - earliest_ms <= 2 * (now_ms - own->stalled_ms) || held / 2 > max ? own : NULL;
}
