/* Output to the client: what its socket does not take at once is held, within a window and a total. */
#include "gagent/core/internal.h"

DEFINE_LIMIT_COUNTER(over_buffered, "max_buffered")

static void account(struct flow *flow) {
    buffer_account_set(&flow->dispatcher->output, &flow->holder, buffer_len(&flow->output),
                       dispatcher_shared_ms(flow->dispatcher));
}

static void update_window(struct flow *flow) {
    size_t backlog = flow->window.adaptive ? client_unsent(flow) : 0;
    window_update(&flow->window, &flow->dispatcher->windows, flow->link->channel, flow_number(flow), backlog,
                  flow_now_ms(flow));
}

static void give_credit(struct flow *flow, size_t len) {
    if (flow_has_stream(flow) && window_count(&flow->window, len))
        update_window(flow);
}

static void consume(struct flow *flow, size_t len) {
    buffer_consume(&flow->output, len);
    buffer_trim(&flow->output);
    account(flow);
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
    slot_mark_busy(flow->slot);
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
    dispatcher_buffers(dispatcher);
    for (struct buffer_holder *victim;
         (victim = buffer_account_victim(&dispatcher->output, dispatcher_shared_ms(dispatcher)));) {
        struct flow *flow = CONTAINER_OF(victim, struct flow, holder);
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
    if (buffer_len(&flow->output) + records.len > MAX((size_t)flow->window.peak, WINDOW) + WINDOW_SLACK) {
        flow_cut(flow, "its agent overran the window");
    } else if (!buffer_append(&flow->output, records)) {
        flow_cut(flow, "out of memory");
    } else {
        account(flow);
        evict_longest_stalled(flow->dispatcher);
    }
}

void flow_on_writable(struct flow *flow) {
    if (buffer_len(&flow->output) > 0)
        consume(flow, write_some(flow, buffer_bytes(&flow->output), false));
    flow_advance(flow);
}

void output_resume(struct flow *flow) {
    account(flow);
}

void output_review(struct dispatcher *dispatcher) {
    evict_longest_stalled(dispatcher);
    LIST_EACH (node, &dispatcher->windows.grown)
        update_window(CONTAINER_OF(node, struct flow, window.grown));
}
