/* Output to the client: what its socket does not take at once is held, within a window and a total. */
#include "gagent/core/internal.h"

#define CREDIT_STEP (WINDOW / 4)

DEFINE_LIMIT_COUNTER(over_buffered, "max_buffered")
DEFINE_GAUGE(buffered_bytes, "cssl_buffered_bytes", "",
             "Bytes that the GAgent holds for clients that read slowly.")

static void account(struct flow *flow, int64_t change) {
    flow->dispatcher->buffered += (uint64_t)change;
    metric_add(&buffered_bytes, change);
}

static void give_credit(struct flow *flow, size_t len) {
    flow->credit_owed += (uint32_t)len;
    if (!flow_at_dagent(flow) || flow->credit_owed < CREDIT_STEP)
        return;
    msg_credit_send(flow->link->channel, &(struct msg_credit){ flow_number(flow), flow->credit_owed },
                    NO_PAYLOAD);
    flow->credit_owed = 0;
}

static void consume(struct flow *flow, size_t len) {
    buffer_consume(&flow->output, len);
    buffer_trim(&flow->output);
    account(flow, -(int64_t)len);
    if (buffer_len(&flow->output) == 0)
        list_remove(&flow->stalled);
    else if (len > 0)
        list_append(&flow->dispatcher->stalled, &flow->stalled);
    give_credit(flow, len);
}

void output_end(struct flow *flow) {
    if (flow->output_state == OUTPUT_OPEN)
        flow->output_state = OUTPUT_FIN_DUE;
}

void output_drop(struct flow *flow) {
    if (buffer_len(&flow->output) > 0)
        consume(flow, buffer_len(&flow->output));
}

/* A client that cannot be written to may still have sent something, so its flow goes on and drops the output.
 */
static size_t write_some(struct flow *flow, struct bytes output, bool more) {
    ssize_t written = flow->output_state == OUTPUT_FAILED ? -1 : client_write(flow, output, more);
    if (written > 0 && flow->state >= FLOW_ATTACHING)
        flow->active_ms = flow_now_ms(flow);
    if (written >= 0)
        return (size_t)written;
    flow->output_state = OUTPUT_FAILED;
    if (flow->input == CLIENT_ENDED)
        flow->input = CLIENT_GONE;
    return output.len;
}

static void evict_longest_stalled(struct dispatcher *dispatcher) {
    while (dispatcher->buffered + dispatcher->checkpointed > dispatcher->settings.buffered_max &&
           !list_empty(&dispatcher->stalled)) {
        struct flow *flow = CONTAINER_OF(dispatcher->stalled.next, struct flow, stalled);
        metric_add(&over_buffered, 1);
        log_warning(
            LOG_CONN
            "cutting %s: clients that do not read have filled max_buffered, and it has stalled the longest",
            flow_number(flow), ip_port_format(&flow->client).text);
        flow_cut(flow, "max_buffered");
    }
}

void output_send(struct flow *flow, struct bytes records, bool more) {
    if (records.len > 0 && buffer_len(&flow->output) == 0) {
        size_t written = write_some(flow, records, more);
        records = bytes_after(records, written);
        give_credit(flow, written);
    }
    if (records.len == 0)
        return;
    if (buffer_len(&flow->output) + records.len > WINDOW + WINDOW_SLACK) {
        flow_cut(flow, "its agent overran the window");
    } else if (!buffer_append(&flow->output, records)) {
        flow_cut(flow, "out of memory");
    } else {
        account(flow, (int64_t)records.len);
        if (!list_linked(&flow->stalled))
            list_append(&flow->dispatcher->stalled, &flow->stalled);
        evict_longest_stalled(flow->dispatcher);
    }
}

void flow_on_writable(struct flow *flow) {
    if (buffer_len(&flow->output) > 0)
        consume(flow, write_some(flow, buffer_bytes(&flow->output), false));
    flow_advance(flow);
}

void output_resume(struct flow *flow) {
    if (buffer_len(&flow->output) == 0)
        return;
    account(flow, (int64_t)buffer_len(&flow->output));
    list_append(&flow->dispatcher->stalled, &flow->stalled);
}
