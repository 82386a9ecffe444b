#include "dagent/upgrade.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/net/socket.h"
#include "dagent/session/relay_slot.h"

struct passed_relay {
    struct idmap_node by_session;
    struct list node;
    struct session_id id;
    uint64_t came_ms;
    struct relay_state relay;
};

static uint64_t key_of(struct session_id id) {
    return hash_bytes(bytes_of(id.bytes, sizeof id.bytes), 0);
}

void relay_upgrade_drop(struct relay_state *relay) {
    socket_reset(relay->backend_fd);
    relay_state_free_buffers(relay);
}

struct passing {
    struct client_stream *stream;
    bool may_use_tls;
};

static bool send_relay(int socket_fd, struct session_id id, const struct relay_state *relay) {
    struct bytes parts[UPGRADE_MESSAGE_PARTS] = { buffer_bytes(&relay->to_backend),
                                                  buffer_bytes(&relay->backend_tls) };
    if (buffer_len(&relay->backend_tls) > 0)
        return msg_upgrade_tls_relay_pass(socket_fd,
                                          &(struct msg_upgrade_tls_relay){ id, relay->flags, relay->shut },
                                          parts, relay->backend_fd);
    return msg_upgrade_relay_pass(socket_fd, &(struct msg_upgrade_relay){ id, relay->flags, relay->shut },
                                  parts, relay->backend_fd);
}

static bool pass_relay(int socket_fd, void *context) {
    const struct passing *passing = context;
    struct session_id id;
    struct relay_state relay = { .may_use_tls = passing->may_use_tls };
    if (!stream_give_up_relay(passing->stream, &id, &relay))
        return false;
    if (!send_relay(socket_fd, id, &relay)) {
        relay_upgrade_drop(&relay);
        return false;
    }
    close(relay.backend_fd);
    relay_state_free_buffers(&relay);
    return true;
}

bool relay_upgrade_pass(struct agent *agent, uint64_t successor, bool may_use_tls,
                        struct client_stream *stream) {
    return agent_pass_to_successor(agent, successor, pass_relay, &(struct passing){ stream, may_use_tls });
}

void relay_upgrade_init(struct relay_upgrade *relays, struct slots *slots) {
    *relays = (struct relay_upgrade){ .lock = PTHREAD_MUTEX_INITIALIZER, .slots = slots };
    list_init(&relays->waiting);
}

static bool store(struct relay_upgrade *relays, struct session_id id, const struct relay_state *relay) {
    struct passed_relay *passed = malloc(sizeof *passed);
    if (!passed)
        return false;
    *passed = (struct passed_relay){
        .by_session.key = key_of(id), .id = id, .came_ms = clock_monotonic_ms(), .relay = *relay
    };
    pthread_mutex_lock(&relays->lock);
    bool stored = !idmap_find(&relays->by_session, passed->by_session.key) &&
                  idmap_insert(&relays->by_session, &passed->by_session);
    if (stored) {
        list_append(&relays->waiting, &passed->node);
        relays->count++;
    }
    pthread_mutex_unlock(&relays->lock);
    if (!stored)
        free(passed);
    return stored;
}

bool relay_upgrade_restore(struct relay_upgrade *relays, struct slot *slot) {
    struct session_id id;
    struct relay_state relay;
    return relay_slot_restore(slot, &id, &relay) && store(relays, id, &relay);
}

void relay_upgrade_receive(struct relay_upgrade *relays, struct upgrade_message *received) {
    struct msg_upgrade_relay message; /* both messages have these fields */
    struct bytes tls = received->type == MSG_UPGRADE_TLS_RELAY ? received->parts[1] : NO_PAYLOAD;
    if ((received->type != MSG_UPGRADE_RELAY && tls.len == 0) || received->fd < 0 ||
        !msg_upgrade_relay_decode(received->fields, &message))
        return;
    struct relay_state relay = {
        .backend_fd = received->fd, .backend_tls.secret = true, .flags = message.flags, .shut = message.shut
    };
    received->fd = -1;
    if (!buffer_append(&relay.to_backend, received->parts[0]) || !buffer_append(&relay.backend_tls, tls) ||
        !store(relays, message.id, &relay))
        relay_upgrade_drop(&relay);
}

static void remove_passed_relay(struct relay_upgrade *relays, struct passed_relay *passed) {
    idmap_remove(&relays->by_session, &passed->by_session);
    list_remove(&passed->node);
    relays->count--;
    free(passed);
}

bool relay_upgrade_take(struct relay_upgrade *relays, struct session_id id, struct relay_state *relay) {
    pthread_mutex_lock(&relays->lock);
    struct idmap_node *node = idmap_find(&relays->by_session, key_of(id));
    struct passed_relay *passed = node ? CONTAINER_OF(node, struct passed_relay, by_session) : NULL;
    bool found = passed && memcmp(&passed->id, &id, sizeof id) == 0;
    if (found && relay) {
        *relay = passed->relay;
        remove_passed_relay(relays, passed);
    }
    pthread_mutex_unlock(&relays->lock);
    return found;
}

void relay_upgrade_expire(struct relay_upgrade *relays, uint64_t before_ms) {
    pthread_mutex_lock(&relays->lock);
    LIST_EACH (node, &relays->waiting) {
        struct passed_relay *passed = CONTAINER_OF(node, struct passed_relay, node);
        if (passed->came_ms >= before_ms)
            break;
        slot_free(relays->slots, &passed->relay.slot);
        relay_upgrade_drop(&passed->relay);
        remove_passed_relay(relays, passed);
    }
    pthread_mutex_unlock(&relays->lock);
}

void relay_upgrade_free(struct relay_upgrade *relays) {
    relay_upgrade_expire(relays, UINT64_MAX);
    idmap_free(&relays->by_session);
}
