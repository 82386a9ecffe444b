#include "hagent/ticket_ring.h"

#include <openssl/rand.h>

#include "common/base/log.h"
#include "common/base/metrics.h"
#include "common/wire/messages.h"

DEFINE_LIMIT_COUNTER(keys_displaced, "ticket_keys")

struct ring_entry {
    struct list node;
    struct ticket_key key;
    uint64_t epoch, maker, expires_at_ms;
    uint64_t learnt_at_ms, age_when_learnt_ms;
    bool own, news;
    bool shared; /* TICKET_RING_SHARE_DELAY_MS has passed */
};

static struct ring_entry *entry_of(struct list *node) {
    return CONTAINER_OF(node, struct ring_entry, node);
}

static uint64_t age_of(const struct ticket_ring *ring, const struct ring_entry *entry) {
    return entry->age_when_learnt_ms + (ring->settings.now_ms - entry->learnt_at_ms);
}

/* A key can arrive before the ledger statement that starts its epoch. Until that comes, the key is kept but
 * neither used nor passed on: the same statement may revoke the very peer that it would go to. */
static bool counts(const struct ticket_ring *ring, const struct ring_entry *entry) {
    return entry->epoch == ring->settings.epoch;
}

static uint64_t sealing_span(const struct ticket_ring *ring) {
    return (uint64_t)ring->settings.rotation_ms + TICKET_RING_SHARE_DELAY_MS;
}

static uint64_t life_span(const struct ticket_ring *ring) { /* until its last ticket has expired */
    return sealing_span(ring) + ring->settings.lifetime_ms;
}

static void drop(struct ticket_ring *ring, struct ring_entry *entry) {
    list_remove(&entry->node);
    explicit_bzero(entry, sizeof *entry);
    free(entry);
    ring->count--;
    ring->changed = true;
}

static void make_room(struct ticket_ring *ring) {
    struct ring_entry *soonest = NULL;
    LIST_EACH (node, &ring->keys)
        if (!soonest || entry_of(node)->expires_at_ms < soonest->expires_at_ms)
            soonest = entry_of(node);
    if (soonest)
        drop(ring, soonest);
    metric_add(&keys_displaced, 1);
}

static struct ring_entry *add(struct ticket_ring *ring, uint64_t epoch, uint64_t maker,
                              uint64_t expires_in_ms) {
    struct ring_entry *entry = malloc(sizeof *entry);
    if (!entry) {
        log_warning("out of memory for a ticket key; some clients will need a full handshake");
        return NULL;
    }
    if (ring->count == TICKET_RING_KEYS_MAX)
        make_room(ring);
    *entry = (struct ring_entry){ .epoch = epoch,
                                  .maker = maker,
                                  .expires_at_ms = ring->settings.now_ms + expires_in_ms,
                                  .learnt_at_ms = ring->settings.now_ms,
                                  .news = true };
    list_append(&ring->keys, &entry->node);
    ring->count++;
    ring->has_new_keys = ring->changed = true;
    return entry;
}

static void make_key(struct ticket_ring *ring) {
    struct ring_entry *entry = add(ring, ring->settings.epoch, ring->maker, life_span(ring));
    if (!entry)
        return;
    entry->own = true;
    if (RAND_bytes(entry->key.name, sizeof entry->key.name) != 1 ||
        RAND_priv_bytes((uint8_t *)&entry->key.secret, sizeof entry->key.secret) != 1) {
        log_error("no random numbers for a ticket key: %s", error_openssl_reason());
        drop(ring, entry);
    }
}

static void mark(struct ticket_ring *ring, bool *flag, bool value) {
    ring->changed = ring->changed || *flag != value;
    *flag = value;
}

/* The second test matters after a reload that lengthens the rotation or the lifetime. */
static bool is_due(const struct ticket_ring *ring, const struct ring_entry *entry) {
    return age_of(ring, entry) >= ring->settings.rotation_ms ||
           entry->expires_at_ms <= ring->settings.now_ms + ring->settings.lifetime_ms;
}

void ticket_ring_advance(struct ticket_ring *ring, const struct ticket_ring_settings *settings) {
    if (!list_linked(&ring->keys))
        list_init(&ring->keys);
    bool new_epoch = settings->epoch != ring->settings.epoch, have_fresh = false;
    ring->settings = *settings;
    LIST_EACH (node, &ring->keys) {
        struct ring_entry *entry = entry_of(node);
        uint64_t age = age_of(ring, entry);
        if (entry->epoch < settings->epoch || entry->expires_at_ms <= settings->now_ms ||
            age >= life_span(ring)) {
            drop(ring, entry);
            continue;
        }
        entry->news = entry->news || new_epoch;
        mark(ring, &entry->shared, entry->own && !entry->news && age >= TICKET_RING_SHARE_DELAY_MS);
        mark(ring, &entry->key.retired, age >= sealing_span(ring));
        have_fresh = have_fresh || (entry->own && counts(ring, entry) && !is_due(ring, entry));
    }
    if (!have_fresh)
        make_key(ring);
}

static bool knows(const struct ticket_ring *ring, const struct msg_ticket_key *message) {
    LIST_EACH (node, &ring->keys)
        if (bytes_equal(bytes_of(entry_of(node)->key.name, TICKET_KEY_NAME_LEN), message->name))
            return true;
    return false;
}

bool ticket_ring_receive(struct ticket_ring *ring, struct bytes fields) {
    struct msg_ticket_key message;
    if (!msg_ticket_key_decode(fields, &message) || message.name.len != TICKET_KEY_NAME_LEN ||
        message.secret.len != sizeof((struct ticket_key *)NULL)->secret)
        return false;
    if (message.epoch < ring->settings.epoch || message.expires_in_ms == 0 ||
        message.age_ms >= life_span(ring) || knows(ring, &message))
        return true;
    struct ring_entry *entry =
        add(ring, message.epoch, message.maker, MIN(message.expires_in_ms, life_span(ring)));
    if (entry) {
        entry->age_when_learnt_ms = message.age_ms;
        bytes_copy(entry->key.name, message.name);
        bytes_copy(&entry->key.secret, message.secret);
    }
    return true;
}

static void send_keys(const struct ticket_ring *ring, struct channel *channel, bool only_news) {
    if (channel->peer.role != ROLE_HAGENT)
        return;
    LIST_EACH (node, &ring->keys) {
        const struct ring_entry *entry = entry_of(node);
        if (!counts(ring, entry) || (only_news && !entry->news))
            continue;
        struct msg_ticket_key message = { .epoch = entry->epoch,
                                          .name = bytes_of(entry->key.name, sizeof entry->key.name),
                                          .secret = bytes_of(&entry->key.secret, sizeof entry->key.secret),
                                          .maker = entry->maker,
                                          .age_ms = age_of(ring, entry),
                                          .expires_in_ms = entry->expires_at_ms - ring->settings.now_ms };
        msg_ticket_key_send(channel, &message, NO_PAYLOAD);
    }
}

void ticket_ring_send_all(const struct ticket_ring *ring, struct channel *channel) {
    send_keys(ring, channel, false);
}

void ticket_ring_send_new_keys(const struct ticket_ring *ring, struct channel *channel) {
    send_keys(ring, channel, true);
}

void ticket_ring_mark_sent(struct ticket_ring *ring) {
    LIST_EACH (node, &ring->keys)
        entry_of(node)->news = false;
    ring->has_new_keys = false;
}

struct ticket_keys *ticket_ring_snapshot(struct ticket_ring *ring) {
    size_t count = 0;
    LIST_EACH (node, &ring->keys)
        count += counts(ring, entry_of(node));
    struct ticket_keys *keys = ticket_keys_new(count);
    if (!keys)
        return NULL;
    struct ticket_key *key = keys->keys;
    LIST_EACH (node, &ring->keys) {
        const struct ring_entry *entry = entry_of(node);
        if (!counts(ring, entry))
            continue;
        *key = entry->key;
        if (entry->own && (entry->shared || !keys->sealing))
            keys->sealing = key;
        key++;
    }
    ring->changed = false;
    return keys;
}

void ticket_ring_free(struct ticket_ring *ring) {
    if (list_linked(&ring->keys))
        LIST_EACH (node, &ring->keys)
            drop(ring, entry_of(node));
}
