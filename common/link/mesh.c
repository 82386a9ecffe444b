#include "common/link/mesh.h"

#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/base/log.h"
#include "common/base/metrics.h"
#include "common/link/internal.h"

enum {
    BACK_OFF_FIRST_MS = 25,
    /* A connection that is refused or unanswered costs the peer nothing, but each handshake does. */
    BACK_OFF_UNREACHABLE_MAX_MS = 400,
    BACK_OFF_MAX_MS = 4000,
    STABLE_AFTER_MS = 5000, /* a link that ends sooner does not reset the back-off */
    LINKS_PER_PEER_MAX = 1024,
    DESCRIPTORS_PER_LINK_MIN = 8, /* of the limit on open files, so that most are left for clients */
};

DEFINE_GAUGE(links_down, "cssl_links_down", "", "Links that this agent dials and that are not open.")

enum slot_state {
    SLOT_DOWN,
    SLOT_OPEN,
    SLOT_UNUSED, /* it leads to this agent itself, or is being freed */
};

struct mesh_slot { /* one link index to one member */
    struct list node;
    struct mesh *mesh;
    enum role role;
    struct address address;
    uint16_t link_index;
    struct link *link;
    struct timer retry;
    uint32_t back_off_ms;
    uint64_t opened_ms, instance;
    bool tried;
    enum slot_state state;
    char failure[256];         /* why it is down; empty while it is open or has not failed yet */
    char name[NODE_NAME_SIZE]; /* of the agent that last answered here */
};

static void on_link(void *context, struct link *link, const char *why);
static void slot_dial(struct timer *timer);

static void set_state(struct mesh_slot *slot, enum slot_state state) {
    metric_add(&links_down, (state == SLOT_DOWN) - (slot->state == SLOT_DOWN));
    slot->state = state;
}

static bool reports(const struct mesh_slot *slot) { /* one link index speaks for all */
    enum role own = slot->mesh->host->self->role;
    return slot->link_index == 0 ||
           (slot->link_index == LINK_INDEX_CONTROL && (slot->role == own || own == ROLE_ACME));
}

/* The jitter keeps links that were lost together from being dialled together. */
static void back_off(struct mesh_slot *slot, bool connected) {
    struct scheduler *scheduler = &slot->mesh->host->loop->scheduler;
    uint32_t pause_ms = MIN(slot->back_off_ms, connected ? BACK_OFF_MAX_MS : BACK_OFF_UNREACHABLE_MAX_MS);
    uint16_t jitter = 0;
    (void)RAND_bytes((uint8_t *)&jitter, sizeof jitter);
    timer_set(scheduler, &slot->retry, pause_ms - jitter % (pause_ms / 2 + 1));
    slot->back_off_ms = MAX(2 * pause_ms, BACK_OFF_FIRST_MS);
}

static void slot_failed(struct mesh_slot *slot, const char *why, bool connected) {
    if (reports(slot) && strncmp(why, slot->failure, sizeof slot->failure - 1) != 0)
        log_warning("%s %s at %s: %s; trying again",
                    slot->state == SLOT_OPEN ? "lost the" : "cannot reach the", role_name(slot->role),
                    address_format(&slot->address).text, why);
    (void)snprintf(slot->failure, sizeof slot->failure, "%s", why);
    const struct link_host *host = slot->mesh->host;
    bool was_open = slot->state == SLOT_OPEN;
    if (was_open && host->loop->scheduler.now_ms - slot->opened_ms >= STABLE_AFTER_MS)
        slot->back_off_ms = 0;
    bool at_once = was_open && slot->back_off_ms == 0; /* since streams wait for the link */
    back_off(slot, connected);
    slot->tried = true;
    set_state(slot, SLOT_DOWN);
    if (at_once)
        slot_dial(&slot->retry);
    else if (!was_open && slot->name[0] && host->handler->on_unreachable)
        host->handler->on_unreachable(host->context, slot->role, node_name_hash(slot->name));
}

static void slot_dial(struct timer *timer) {
    struct mesh_slot *slot = CONTAINER_OF(timer, struct mesh_slot, retry);
    struct error error;
    timer_cancel(timer);
    slot->link =
        link_dial(slot->mesh->host, &slot->address, slot->role, slot->link_index, on_link, slot, &error);
    if (!slot->link)
        slot_failed(slot, error.text, false);
}

static void slot_retire_link(struct mesh_slot *slot) {
    struct link *link = slot->link;
    slot->link = NULL;
    set_state(slot, SLOT_DOWN);
    if (!link)
        return;
    link_unwatch(link);
    link->channel.retired = true;
    const struct link_host *host = link->host;
    if (!link->introduced)
        link_fail(link, "it is no longer a member");
    else if (host->handler->on_peer_change)
        host->handler->on_peer_change(host->context, &link->channel);
}

static struct mesh_slot *slot_find(const struct mesh *mesh, enum role role, const struct address *address,
                                   uint16_t link_index) {
    LIST_EACH (node, &mesh->slots) {
        struct mesh_slot *slot = CONTAINER_OF(node, struct mesh_slot, node);
        if (slot->role == role && slot->link_index == link_index && address_equal(&slot->address, address))
            return slot;
    }
    return NULL;
}

static struct mesh_slot *slot_new(struct mesh *mesh, enum role role, const struct address *address,
                                  uint16_t link_index) {
    struct mesh_slot *slot = malloc(sizeof *slot);
    if (!slot) {
        log_error("out of memory for a link to %s; reload to try again", address_format(address).text);
        return NULL;
    }
    *slot = (struct mesh_slot){
        .mesh = mesh, .role = role, .address = *address, .link_index = link_index, .retry.fire = slot_dial
    };
    list_append(&mesh->slots, &slot->node);
    mesh->host->self->links_wanted++;
    metric_add(&links_down, 1);
    return slot;
}

static void slot_ensure(struct mesh *mesh, enum role role, const struct address *address,
                        uint16_t link_index) {
    struct mesh_slot *slot =
        slot_find(mesh, role, address, link_index) ? NULL : slot_new(mesh, role, address, link_index);
    if (slot)
        slot_dial(&slot->retry);
}

static void slot_free(struct mesh_slot *slot) {
    if (slot->link)
        link_unwatch(slot->link);
    timer_cancel(&slot->retry);
    list_remove(&slot->node);
    slot->mesh->host->self->links_wanted--;
    set_state(slot, SLOT_UNUSED);
    free(slot);
}

static bool has_descriptors_to_spare(const struct link_self *self) {
    struct rlimit limit = { .rlim_cur = RLIM_INFINITY };
    getrlimit(RLIMIT_NOFILE, &limit);
    if (self->links_wanted < limit.rlim_cur / DESCRIPTORS_PER_LINK_MIN)
        return true;
    log_warning("too few descriptors for a link to each worker of each peer; raise the limit on open files");
    return false;
}

static void slot_opened(struct mesh_slot *slot, const struct peer *peer) {
    if (reports(slot))
        log_info("linked to %s %s at %s", role_name(slot->role), peer->name,
                 address_format(&slot->address).text);
    slot->tried = true;
    set_state(slot, SLOT_OPEN);
    slot->opened_ms = slot->mesh->host->loop->scheduler.now_ms;
    if (slot->instance != peer->instance) /* the back-off was earned by another process */
        slot->back_off_ms = 0;
    slot->instance = peer->instance;
    slot->failure[0] = '\0';
    memcpy(slot->name, peer->name, sizeof slot->name);
    /* A peer with more workers than we have gets further links, so that each of its threads has work. */
    struct mesh *mesh = slot->mesh;
    unsigned step = mesh->host->self->workers;
    for (unsigned link_index = slot->link_index + step;
         slot->link_index != LINK_INDEX_CONTROL && link_index < MIN(peer->workers, LINKS_PER_PEER_MAX);
         link_index += step)
        if (!slot_find(mesh, slot->role, &slot->address, (uint16_t)link_index) &&
            has_descriptors_to_spare(mesh->host->self))
            slot_ensure(mesh, slot->role, &slot->address, (uint16_t)link_index);
}

static void on_link(void *context, struct link *link, const char *why) {
    struct mesh_slot *slot = context;
    if (why) {
        slot->link = NULL;
        slot->tried = true;
        if (link_is_to_self(link))
            set_state(slot, SLOT_UNUSED);
        else
            slot_failed(slot, why, link->state != LINK_CONNECTING);
    } else if (link->channel.peer.duty & DUTY_REPLACED || link->renewal.impossible) {
        slot_retire_link(slot);
        slot_dial(&slot->retry);
    } else if (slot->state != SLOT_OPEN) {
        slot_opened(slot, &link->channel.peer);
    }
}

void mesh_init(struct mesh *mesh, struct link_host *host, uint16_t first_link_index) {
    mesh->host = host;
    mesh->first_link_index = first_link_index;
    list_init(&mesh->slots);
}

void mesh_free(struct mesh *mesh) {
    for (struct list *node; (node = list_pop(&mesh->slots));)
        slot_free(CONTAINER_OF(node, struct mesh_slot, node));
}

void mesh_set_members(struct mesh *mesh, enum role role, const struct address *addresses, size_t count) {
    LIST_EACH (node, &mesh->slots) {
        struct mesh_slot *slot = CONTAINER_OF(node, struct mesh_slot, node);
        bool stays = slot->role != role;
        for (size_t i = 0; i < count && !stays; i++)
            stays = address_equal(&slot->address, &addresses[i]);
        if (!stays) {
            slot_retire_link(slot);
            slot_free(slot);
        }
    }
    for (size_t i = 0; i < count; i++)
        slot_ensure(mesh, role, &addresses[i], mesh->first_link_index);
}

void mesh_adopt(struct mesh *mesh, struct link *link) {
    if (link->channel.retired)
        return;
    struct mesh_slot *slot = slot_new(mesh, link->channel.peer.role, &link->address, link->link_index);
    link->channel.retired = !slot;
    if (!slot)
        return;
    slot->link = link;
    slot->tried = true;
    memcpy(slot->name, link->channel.peer.name, sizeof slot->name);
    set_state(slot, SLOT_OPEN);
    link_watch(link, on_link, slot);
}

bool mesh_settled(const struct mesh *mesh) {
    LIST_EACH (node, &mesh->slots)
        if (!CONTAINER_OF(node, struct mesh_slot, node)->tried)
            return false;
    return true;
}

void mesh_each_down(const struct mesh *mesh, void (*visit)(const struct member_down *, void *),
                    void *context) {
    LIST_EACH (node, &mesh->slots) {
        const struct mesh_slot *slot = CONTAINER_OF(node, struct mesh_slot, node);
        if (slot->failure[0] && slot->state == SLOT_DOWN && slot->link_index == mesh->first_link_index)
            visit(&(struct member_down){ slot->role, address_format(&slot->address), slot->name,
                                         slot->failure },
                  context);
    }
}
