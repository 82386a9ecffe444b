/* A dispatcher between stubs: two HAgents, three DAgents and a few clients. It supplies client.h, so one file
 * of a program includes it. */
#pragma once

#include "gagent/core/internal.h"
#include "tests/unit/support/stub_channel.h"

enum { RIG_CLIENTS = 32, RIG_HANDSHAKE_MS = 2000, RIG_IDLE_MS = 20000, RIG_STREAM_MS = 40000 };
enum { RIG_LEASE_MS = 8000 };
enum { H1, H2, D1, D2, D3, RIG_AGENTS };

struct rig_client {
    struct flow *flow; /* NULL once it is closed */
    struct buffer got;
    size_t room;
    bool readable, fin, reset, gone;
};

static struct {
    struct scheduler scheduler;
    struct dispatcher *dispatcher;
    struct listener_settings *listener;
    struct stub_channel agents[RIG_AGENTS];
    struct rig_client clients[RIG_CLIENTS]; /* the index is the stream's number */
} rig;

static inline struct rig_client *rig_client_of(const struct flow *flow) {
    return &rig.clients[flow_number(flow)];
}

ssize_t client_write(struct flow *flow, struct bytes output, bool more UNUSED) {
    struct rig_client *client = rig_client_of(flow);
    output = bytes_first(output, client->room);
    if (client->gone || client->fin || !buffer_append(&client->got, output))
        return -1;
    client->room -= output.len;
    return (ssize_t)output.len;
}

bool client_watch(struct flow *flow, bool readable, bool writable UNUSED) {
    rig_client_of(flow)->readable = readable;
    return true;
}

void client_send_fin(struct flow *flow) {
    rig_client_of(flow)->fin = true;
}

size_t client_unacknowledged(struct flow *flow UNUSED) {
    return 0;
}

size_t client_unsent(struct flow *flow UNUSED) {
    return 0;
}

int client_descriptor(const struct flow *flow UNUSED) {
    return -1;
}

bool client_admit(struct flow *flow UNUSED, bool admitted_before UNUSED) {
    return true;
}

void client_close(struct flow *flow, bool reset) {
    struct rig_client *client = rig_client_of(flow);
    client->flow = NULL;
    client->reset = reset;
    client->fin = client->fin || !reset;
    free(flow);
}

static inline void rig_link(size_t index) {
    static const char *const names[] = { "h1", "h2", "d1", "d2", "d3" };
    stub_init(&rig.agents[index], ROLE_GAGENT, index < D1 ? ROLE_HAGENT : ROLE_DAGENT, names[index]);
    stub_open(&rig.agents[index], &dispatcher_channels, rig.dispatcher);
}

static inline void rig_start(void) {
    log_threshold = LEVEL_ERROR;
    memset(&rig, 0, sizeof rig);
    scheduler_init(&rig.scheduler);
    struct dispatcher_settings settings = { .session_lease = RIG_LEASE_MS, .buffered_max = MIB };
    rig.dispatcher = dispatcher_new(&rig.scheduler, &settings, 0);
    rig.listener = dispatcher_listener(rig.dispatcher, BYTES_LITERAL("web"));
    rig.listener->handshake_timeout = RIG_HANDSHAKE_MS;
    rig.listener->idle_timeout = RIG_IDLE_MS;
    rig.listener->stream_timeout = RIG_STREAM_MS;
    for (size_t i = 0; i < RIG_AGENTS; i++)
        rig_link(i);
}

static inline void rig_stop(void) {
    dispatcher_cut_all(rig.dispatcher, "the test is over");
    for (size_t i = 0; i < RIG_AGENTS; i++)
        stub_close(&rig.agents[i]);
    listener_settings_unref(rig.listener);
    dispatcher_free(rig.dispatcher);
    for (size_t i = 0; i < RIG_CLIENTS; i++)
        buffer_free(&rig.clients[i].got);
    if (metrics_total("cssl_connections") != 0 || metrics_total("cssl_buffered_bytes") != 0)
        abort();
}

static inline void rig_wait(uint64_t ms) {
    scheduler_run_deferred(&rig.scheduler);
    for (uint64_t until_ms = rig.scheduler.now_ms + ms; rig.scheduler.now_ms < until_ms;) {
        scheduler_tick(&rig.scheduler);
        scheduler_run_deferred(&rig.scheduler);
    }
}

static inline void rig_accept(size_t index, uint8_t host, bool expect_proxy_header) {
    struct flow *flow = calloc(1, sizeof *flow);
    buffer_free(&rig.clients[index].got);
    rig.clients[index] = (struct rig_client){ .flow = flow, .room = SIZE_MAX };
    flow->client = (struct ip_port){ 4, { 10, 0, 0, host }, 1 };
    if (flow_init(flow, rig.dispatcher, rig.listener, index))
        flow_begin(flow, expect_proxy_header);
}

/* Yields how much the flow would not read. */
static inline size_t rig_send(size_t index, struct bytes input) {
    for (struct rig_client *client = &rig.clients[index]; input.len > 0 && client->flow;) {
        struct input_room room = flow_input_room(client->flow);
        struct bytes piece = bytes_first(input, room.len);
        if (piece.len == 0)
            break;
        bytes_copy(room.at, piece);
        flow_on_input(client->flow, &room, piece.len);
        input = bytes_after(input, piece.len);
    }
    scheduler_run_deferred(&rig.scheduler);
    return input.len;
}

/* The agent that the client's flow is at, or NULL. */
static inline struct stub_channel *rig_agent_of(size_t index) {
    const struct flow *flow = rig.clients[index].flow;
    return flow && flow->link ? CONTAINER_OF(flow->link->channel, struct stub_channel, channel) : NULL;
}

static inline bool rig_play(struct stub_channel *agent) {
    bool sound = stub_play(agent);
    scheduler_run_deferred(&rig.scheduler);
    return sound;
}

#define RIG_HELLO BYTES_LITERAL("\x16\3\1\0\2hi")
#define RIG_DATA BYTES_LITERAL("\x17\3\3\0\4data")

static inline void rig_hand_over(size_t index, size_t consumed, bool movable, struct bytes replicas) {
    struct stub_channel *hagent = rig_agent_of(index);
    struct msg_handshake_done done = {
        index, { { 1, (uint8_t)index } }, (uint32_t)consumed, .replicas = replicas, .movable = movable
    };
    msg_handshake_done_send(&hagent->script, &done, NO_PAYLOAD);
    rig_play(hagent);
}

/* Takes a new client to its DAgent, which this yields. */
static inline struct stub_channel *rig_establish(size_t index, bool movable) {
    rig_accept(index, (uint8_t)index, false);
    rig_send(index, RIG_HELLO);
    rig_hand_over(index, RIG_HELLO.len, movable, NO_PAYLOAD);
    return rig_agent_of(index);
}
