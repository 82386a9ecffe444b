#include "dagent/session/table.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/base/metrics.h"
#include "dagent/session/entry.h"

enum { OWNER_BUCKETS = 256, TOMBSTONE_MS = 3000, PIN_BITS = 13, PINS_MAX = (1 << PIN_BITS) - 1 };

struct session {
    struct idmap_node node; /* its key is the first half of the ID */
    uint64_t id_rest;
    uint64_t owner_id;
    struct list expiry; /* in its shard's standby or tombstones, unless it is claimed */
    uint64_t expires_ms;
    struct session_owner *owner;
    struct stored_entry stored;
    bool fence_outlives_crash; /* it never changes, so the session's owner reads it without the lock */
    uint16_t pins : PIN_BITS;
    uint16_t released : 1;
    uint16_t contested : 1; /* a later attach waits for its owner to leave */
};

struct shard {
    pthread_mutex_t lock;
    struct idmap sessions;
    struct list standby, tombstones; /* each in the order of expiry */
};

struct table {
    struct slots *slots;
    _Atomic uint64_t now_ms;
    _Atomic uint32_t lease_ms, max, count, tombstones;
    _Atomic bool has_exclusive_standby, has_met_old_release;
    /* GAgents that share a bucket only keep each other's abandoned sessions a little longer. */
    _Atomic uint64_t extended_until_ms[OWNER_BUCKETS];
    struct shard shards[TABLE_SHARDS];
};

DEFINE_GAUGE(held, "cssl_sessions", "", "Sessions in the DAgent's table, attached or on standby.")
DEFINE_COUNTER(expired, "cssl_sessions_expired_total", "",
               "Sessions dropped because their GAgent neither renewed nor released them.")

struct key {
    uint64_t first, rest;
};

static struct key key_of(struct session_id id) {
    struct key key;
    memcpy(&key, id.bytes, sizeof key);
    return key;
}

static struct shard *lock_shard(struct table *table, uint64_t first) {
    struct shard *shard = &table->shards[first % TABLE_SHARDS];
    pthread_mutex_lock(&shard->lock);
    return shard;
}

static struct session *find(const struct shard *shard, struct key key) {
    struct idmap_node *node = idmap_find(&shard->sessions, key.first);
    struct session *session = node ? CONTAINER_OF(node, struct session, node) : NULL;
    return session && session->id_rest == key.rest ? session : NULL;
}

static struct session *insert(struct shard *shard, struct key key, uint64_t owner_id) {
    struct session *session = idmap_find(&shard->sessions, key.first) ? NULL : malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (struct session){ .node.key = key.first, .id_rest = key.rest, .owner_id = owner_id };
    if (idmap_insert(&shard->sessions, &session->node))
        return session;
    free(session);
    return NULL;
}

static void wipe_entry(struct table *table, struct session *session) {
    if (session->stored.entry) {
        table->count--;
        metric_add(&held, -1);
    }
    stored_entry_free(&session->stored, table->slots);
}

/* An entry changes only between these two, under its shard's lock. */
static struct session_entry *begin_change(struct session *session) {
    slot_mark_busy(session->stored.slot);
    return session->stored.entry;
}

/* A released session's slot stays busy, so that no crash revives it. */
static void end_change(struct session *session) {
    if (session->stored.slot && !session->released)
        slot_mark_saved(session->stored.slot);
}

static void drop(struct table *table, struct shard *shard, struct session *session) {
    wipe_entry(table, session);
    list_remove(&session->expiry);
    idmap_remove(&shard->sessions, &session->node);
    free(session);
}

/* Starts its lease or its time as a tombstone, unless it is in use. */
static void start_expiry(struct table *table, struct shard *shard, struct session *session) {
    if (session->pins > 0)
        return;
    if (session->released) {
        if (session->stored.entry)
            wipe_entry(table, session);
        if (!session->stored.slot)
            stored_entry_save_tombstone(&session->stored, table->slots, session_id_of(session),
                                        session->owner_id);
        table->tombstones++;
    } else if (session->stored.entry->exclusive) {
        table->has_exclusive_standby = true;
    }
    session->expires_ms = table->now_ms + (session->released ? TOMBSTONE_MS : table->lease_ms);
    list_append(session->released ? &shard->tombstones : &shard->standby, &session->expiry);
}

struct table *table_new(void) {
    struct table *table = calloc(1, sizeof *table);
    for (size_t i = 0; table && i < TABLE_SHARDS; i++) {
        pthread_mutex_init(&table->shards[i].lock, NULL);
        list_init(&table->shards[i].standby);
        list_init(&table->shards[i].tombstones);
    }
    return table;
}

void table_free(struct table *table) {
    if (!table)
        return;
    table_sweep(table, UINT64_MAX);
    for (size_t i = 0; i < TABLE_SHARDS; i++) {
        idmap_free(&table->shards[i].sessions);
        pthread_mutex_destroy(&table->shards[i].lock);
    }
    free(table);
}

void table_configure(struct table *table, uint32_t lease_ms, uint32_t max) {
    table->lease_ms = lease_ms;
    table->max = max;
}

void table_use_slots(struct table *table, struct slots *slots) {
    table->slots = slots;
}

struct slots *table_slots(const struct table *table) {
    return table->slots;
}

uint32_t table_count(const struct table *table) {
    return table->count;
}

static void sweep_list(struct table *table, struct shard *shard, struct list *list) {
    LIST_EACH (node, list) {
        struct session *session = CONTAINER_OF(node, struct session, expiry);
        if (session->expires_ms > table->now_ms)
            return;
        if (!session->released &&
            table->now_ms < table->extended_until_ms[session->owner_id % OWNER_BUCKETS]) {
            start_expiry(table, shard, session);
        } else if (!session->released) {
            /* It leaves a tombstone too, so that a peer's copy cannot reset its fence. */
            metric_add(&expired, 1);
            session->released = true;
            start_expiry(table, shard, session);
        } else {
            table->tombstones--;
            drop(table, shard, session);
        }
    }
}

void table_extend_leases(struct table *table, uint64_t owner_id) {
    table->extended_until_ms[owner_id % OWNER_BUCKETS] = table->now_ms + table->lease_ms;
}

void table_sweep(struct table *table, uint64_t now_ms) {
    table->now_ms = now_ms;
    for (unsigned i = 0; i < TABLE_SHARDS && table->count + table->tombstones > 0; i++) {
        struct shard *shard = lock_shard(table, i);
        sweep_list(table, shard, &shard->standby);
        sweep_list(table, shard, &shard->tombstones);
        pthread_mutex_unlock(&shard->lock);
    }
}

static void hold(struct table *table, struct shard *shard, struct session *session,
                 struct stored_entry stored) {
    session->stored = stored;
    session->fence_outlives_crash = stored.slot && stored.entry->exclusive;
    table->count++;
    metric_add(&held, 1);
    start_expiry(table, shard, session);
}

static enum push_result add(struct table *table, struct shard *shard, const struct msg_session *pushed,
                            struct bytes fields, const struct msg_copy_entry *seen) {
    if (find(shard, key_of(pushed->id)))
        return PUSH_KNOWN;
    struct stored_entry stored = { 0 };
    struct session *session = table->count < table->max && stored_entry_new(&stored, table->slots, fields)
                                  ? insert(shard, key_of(pushed->id), pushed->owner)
                                  : NULL;
    if (!session) {
        stored_entry_free(&stored, table->slots);
        return PUSH_NO_ROOM;
    }
    struct session_entry *entry = stored.entry;
    entry->exclusive = pushed->exclusive && (!seen || seen->given);
    entry->read_until = seen ? seen->read_until : 0;
    entry->epoch = seen ? seen->epoch : 0;
    entry->read = seen ? seen->cursor.read : (struct tls_position){ .sequence = pushed->read_sequence };
    entry->write = seen ? seen->cursor.write : (struct tls_position){ .sequence = pushed->write_sequence };
    hold(table, shard, session, stored);
    end_change(session);
    return PUSH_ADDED;
}

bool table_restore(struct table *table, struct slot *slot) {
    struct stored_entry stored;
    struct session_id id;
    uint64_t owner_id;
    if (!stored_entry_restore(&stored, slot, &id, &owner_id))
        return false;
    struct shard *shard = lock_shard(table, key_of(id).first);
    struct session *session = insert(shard, key_of(id), owner_id);
    if (session && stored.entry) {
        hold(table, shard, session, stored);
    } else if (session) {
        session->stored = stored;
        session->released = true;
        start_expiry(table, shard, session);
    }
    pthread_mutex_unlock(&shard->lock);
    return session != NULL;
}

enum push_result table_push(struct table *table, struct bytes fields, const struct msg_copy_entry *seen) {
    struct msg_session pushed;
    if (fields.len > FRAME_FIELDS_MAX || !msg_session_decode(fields, &pushed))
        return PUSH_MALFORMED;
    struct shard *shard = lock_shard(table, key_of(pushed.id).first);
    enum push_result result = add(table, shard, &pushed, fields, seen);
    pthread_mutex_unlock(&shard->lock);
    return result;
}

void table_release(struct table *table, struct session_id id, uint64_t owner_id) {
    struct shard *shard = lock_shard(table, key_of(id).first);
    struct session *session = find(shard, key_of(id));
    if (!session && table->tombstones < table->max) /* the push may yet come */
        session = insert(shard, key_of(id), owner_id);
    if (session && session->owner_id == owner_id && !session->released) {
        slot_mark_busy(session->stored.slot);
        session->released = true;
        start_expiry(table, shard, session);
    }
    pthread_mutex_unlock(&shard->lock);
}

bool table_renew(struct table *table, struct session_id id, uint64_t owner_id) {
    struct shard *shard = lock_shard(table, key_of(id).first);
    struct session *session = find(shard, key_of(id));
    bool known = session != NULL;
    if (known && session->owner_id == owner_id && !session->released)
        start_expiry(table, shard, session);
    pthread_mutex_unlock(&shard->lock);
    return known;
}

static bool is_before(const struct tls_position *a, const struct tls_position *b) {
    return a->count < b->count || a->generation < b->generation ||
           (a->generation == b->generation && a->sequence < b->sequence);
}

static enum claim_result check_claim(const struct session *session, const struct msg_attach *attach,
                                     const struct session_owner *owner) {
    if (!session)
        return CLAIM_UNKNOWN;
    if (session->owner_id != owner->owner_id)
        return CLAIM_FOREIGN;
    if (session->released)
        return CLAIM_RELEASED;
    const struct session_entry *entry = session->stored.entry;
    if (attach->epoch <= entry->epoch || session->owner == owner || session->pins == PINS_MAX)
        return CLAIM_STALE;
    if (session->owner)
        return CLAIM_CONTESTED;
    bool stale =
        is_before(&attach->cursor.read, &entry->read) || is_before(&attach->cursor.write, &entry->write);
    if (entry->exclusive && !stale &&
        !(tls_position_equal(attach->cursor.read, entry->read) &&
          tls_position_equal(attach->cursor.write, entry->write)))
        return CLAIM_AHEAD;
    return stale ? CLAIM_STALE : CLAIMED;
}

enum claim_result table_claim(struct table *table, const struct msg_attach *attach,
                              struct session_owner *owner, struct session **claimed) {
    struct shard *shard = lock_shard(table, key_of(attach->id).first);
    struct session *session = find(shard, key_of(attach->id));
    enum claim_result result = check_claim(session, attach, owner);
    if (result == CLAIM_CONTESTED) {
        session->contested = true;
        session->owner->superseded = true;
    }
    if (result == CLAIMED) {
        session->owner = owner;
        struct session_entry *entry = begin_change(session);
        entry->epoch = attach->epoch;
        entry->read = attach->cursor.read;
        entry->write = attach->cursor.write;
        end_change(session);
        session->pins++;
        list_remove(&session->expiry);
        *claimed = session;
    }
    pthread_mutex_unlock(&shard->lock);
    return result;
}

bool table_reclaim(struct table *table, struct session *session, uint32_t epoch,
                   struct session_owner *owner) {
    struct shard *shard = lock_shard(table, session->node.key);
    bool reclaimed = epoch > session->stored.entry->epoch && !session->contested && !session->released;
    if (reclaimed) {
        session->owner = owner;
        begin_change(session)->epoch = epoch;
        end_change(session);
    }
    pthread_mutex_unlock(&shard->lock);
    return reclaimed;
}

bool table_is_contested(struct table *table, const struct session *session) {
    struct shard *shard = lock_shard(table, session->node.key);
    bool contested = session->contested;
    pthread_mutex_unlock(&shard->lock);
    return contested;
}

struct bytes session_fields(const struct session *session) {
    return bytes_of(session->stored.entry->fields, session->stored.entry->fields_len);
}

struct session_id session_id_of(const struct session *session) {
    struct session_id id;
    memcpy(id.bytes, &(struct key){ session->node.key, session->id_rest }, sizeof id.bytes);
    return id;
}

uint64_t session_read_until(const struct session *session) {
    return session->stored.entry->read_until;
}

static void move_fence(struct session *session, const struct tls_cursor *cursor, uint64_t read_until) {
    struct session_entry *entry = begin_change(session);
    entry->read = cursor->read;
    entry->read_until = MAX(entry->read_until, read_until);
    entry->write = cursor->write;
    end_change(session);
}

bool session_fence_outlives_crash(const struct session *session) {
    return session->fence_outlives_crash;
}

void table_advance(struct table *table, struct session *session, const struct tls_cursor *cursor,
                   uint64_t read_until) {
    struct shard *shard = lock_shard(table, session->node.key);
    move_fence(session, cursor, read_until);
    pthread_mutex_unlock(&shard->lock);
}

void table_leave(struct table *table, struct session *session, const struct tls_cursor *cursor,
                 uint64_t read_until) {
    struct shard *shard = lock_shard(table, session->node.key);
    session->owner = NULL;
    session->contested = false;
    move_fence(session, cursor, read_until);
    pthread_mutex_unlock(&shard->lock);
}

void table_unpin(struct table *table, struct session *session) {
    struct shard *shard = lock_shard(table, session->node.key);
    session->pins--;
    start_expiry(table, shard, session);
    pthread_mutex_unlock(&shard->lock);
}

static void send_session(const struct session *session, struct channel *channel) {
    const struct session_entry *entry = session->stored.entry;
    struct msg_copy_entry copy = { .epoch = entry->epoch,
                                   .cursor = { .read = entry->read, .write = entry->write },
                                   .given = entry->exclusive,
                                   .read_until = entry->read_until };
    msg_copy_entry_send(channel, &copy, session_fields(session));
}

static void copy_session(struct idmap_node *node, void *context) {
    struct channel *channel = context;
    const struct session *session = CONTAINER_OF(node, struct session, node);
    struct msg_session pushed;
    if (session->released || session->stored.entry->exclusive ||
        !msg_session_decode(session_fields(session), &pushed) ||
        !replicas_include(pushed.replicas, channel->peer.name_hash))
        return;
    send_session(session, channel);
}

void table_copy_shard(struct table *table, unsigned index, struct channel *channel) {
    struct shard *shard = lock_shard(table, index);
    idmap_each(&shard->sessions, copy_session, channel);
    pthread_mutex_unlock(&shard->lock);
}

bool table_has_exclusive_standby(const struct table *table) {
    return table->has_exclusive_standby;
}

void table_give_exclusive(struct table *table, struct channel *successor) {
    table->has_exclusive_standby = false;
    for (unsigned i = 0; i < TABLE_SHARDS && !channel_congested(successor); i++) {
        struct shard *shard = lock_shard(table, i);
        LIST_EACH (node, &shard->standby) {
            struct session *session = CONTAINER_OF(node, struct session, expiry);
            if (!session->stored.entry->exclusive)
                continue;
            send_session(session, successor);
            session->released = true;
            start_expiry(table, shard, session);
        }
        pthread_mutex_unlock(&shard->lock);
    }
    if (channel_congested(successor))
        table->has_exclusive_standby = true;
}

void table_note_old_release(struct table *table) {
    table->has_met_old_release = true;
}

bool table_has_met_old_release(const struct table *table) {
    return table->has_met_old_release;
}
