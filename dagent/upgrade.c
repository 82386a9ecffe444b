#include "dagent/upgrade.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/net/socket.h"

struct heirloom {
    struct idmap_node by_session;
    struct list node;
    struct session_id id;
    uint64_t came_ms;
    struct relay_state relay;
};

static uint64_t key_of(struct session_id id) {
    return hash_bytes(bytes_of(id.bytes, sizeof id.bytes), 0);
}

static void drop(struct relay_state *relay) {
    socket_reset(relay->backend_fd);
    buffer_free(&relay->to_backend);
}

static bool pass_relay(int socket_fd, void *stream) {
    struct msg_upgrade_relay message;
    struct relay_state relay;
    if (!stream_give_up_relay(stream, &message.id, &relay))
        return false;
    message.flags = relay.flags;
    message.shut = relay.shut;
    struct bytes parts[PARCEL_PARTS] = { buffer_bytes(&relay.to_backend) };
    if (!msg_upgrade_relay_pass(socket_fd, &message, parts, relay.backend_fd)) {
        drop(&relay);
        return false;
    }
    close(relay.backend_fd);
    buffer_free(&relay.to_backend);
    return true;
}

bool inheritance_pass(struct agent *agent, uint64_t successor, struct conduit *stream) {
    return agent_pass_to_successor(agent, successor, pass_relay, stream);
}

void inheritance_init(struct inheritance *inheritance) {
    *inheritance = (struct inheritance){ .lock = PTHREAD_MUTEX_INITIALIZER };
    list_init(&inheritance->waiting);
}

static bool store(struct inheritance *inheritance, struct heirloom *heirloom) {
    pthread_mutex_lock(&inheritance->lock);
    bool stored = !idmap_find(&inheritance->by_session, heirloom->by_session.key) &&
                  idmap_insert(&inheritance->by_session, &heirloom->by_session);
    if (stored) {
        list_append(&inheritance->waiting, &heirloom->node);
        inheritance->count++;
    }
    pthread_mutex_unlock(&inheritance->lock);
    return stored;
}

void inheritance_receive(struct inheritance *inheritance, struct parcel *parcel) {
    struct msg_upgrade_relay message;
    if (parcel->type != PARCEL_UPGRADE_RELAY || parcel->fd < 0 ||
        !msg_upgrade_relay_decode(parcel->fields, &message))
        return;
    struct relay_state relay = { .backend_fd = parcel->fd, .flags = message.flags, .shut = message.shut };
    parcel->fd = -1;
    struct heirloom *heirloom =
        buffer_append(&relay.to_backend, parcel->parts[0]) ? malloc(sizeof *heirloom) : NULL;
    if (heirloom)
        *heirloom = (struct heirloom){ .by_session.key = key_of(message.id),
                                       .id = message.id,
                                       .came_ms = clock_monotonic_ms(),
                                       .relay = relay };
    if (!heirloom || !store(inheritance, heirloom)) {
        drop(&relay);
        free(heirloom);
    }
}

static void remove_heirloom(struct inheritance *inheritance, struct heirloom *heirloom) {
    idmap_remove(&inheritance->by_session, &heirloom->by_session);
    list_remove(&heirloom->node);
    inheritance->count--;
    free(heirloom);
}

bool inheritance_take(struct inheritance *inheritance, struct session_id id, struct relay_state *relay) {
    pthread_mutex_lock(&inheritance->lock);
    struct idmap_node *node = idmap_find(&inheritance->by_session, key_of(id));
    struct heirloom *heirloom = node ? CONTAINER_OF(node, struct heirloom, by_session) : NULL;
    bool found = heirloom && memcmp(&heirloom->id, &id, sizeof id) == 0;
    if (found && relay) {
        *relay = heirloom->relay;
        remove_heirloom(inheritance, heirloom);
    }
    pthread_mutex_unlock(&inheritance->lock);
    return found;
}

void inheritance_expire(struct inheritance *inheritance, uint64_t before_ms) {
    pthread_mutex_lock(&inheritance->lock);
    LIST_EACH (node, &inheritance->waiting) {
        struct heirloom *heirloom = CONTAINER_OF(node, struct heirloom, node);
        if (heirloom->came_ms >= before_ms)
            break;
        drop(&heirloom->relay);
        remove_heirloom(inheritance, heirloom);
    }
    pthread_mutex_unlock(&inheritance->lock);
}

void inheritance_free(struct inheritance *inheritance) {
    inheritance_expire(inheritance, UINT64_MAX);
    idmap_free(&inheritance->by_session);
}
