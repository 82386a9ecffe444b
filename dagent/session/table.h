/* The session table: every session that was pushed here, attached or on standby. All threads share it.
 * It is where a DAgent enforces the rule of one writer. */
#pragma once

#include <stdatomic.h>

#include "common/base/idmap.h"
#include "common/keeper/slots.h"
#include "common/wire/messages.h"

enum { TABLE_SHARDS = 256 };

struct table;
struct session;

struct session_owner { /* one GAgent's channel */
    uint64_t owner_id;
    _Atomic bool superseded; /* the GAgent has attached one of its sessions anew, so it has given this up */
};

struct table *table_new(void); /* NULL without memory */
void table_free(struct table *table);
void table_configure(struct table *table, uint32_t lease_ms, uint32_t max);
/* Before the first session: from now on sessions, tombstones and relays are kept there. It may be NULL. */
void table_use_slots(struct table *table, struct slots *slots);
struct slots *table_slots(const struct table *table);
/* Takes a SLOT_SESSION that a crashed process has left, on standby and with a new lease. False if it does
 * not. */
bool table_restore(struct table *table, struct slot *slot);
uint32_t table_count(const struct table *table);
/* Tells the time, and drops the standby entries and tombstones whose time is up. */
void table_sweep(struct table *table, uint64_t now_ms);

enum push_result { PUSH_ADDED, PUSH_KNOWN, PUSH_NO_ROOM, PUSH_MALFORMED };

/* Takes the fields of a `session` message. It never overwrites, and never revives what was released.
 * `seen` is NULL, or what another DAgent has seen of the session. */
enum push_result table_push(struct table *table, struct bytes fields, const struct msg_copy_entry *seen);
/* Both do nothing for any but the session's own GAgent. */
void table_release(struct table *table, struct session_id id, uint64_t owner_id);
bool table_renew(struct table *table, struct session_id id, uint64_t owner_id); /* false if it is unknown */
/* For one lease from now, none of that GAgent's sessions expires. */
void table_extend_leases(struct table *table, uint64_t owner_id);

enum claim_result {
    CLAIMED,
    CLAIM_UNKNOWN,   /* its push may be on its way */
    CLAIM_CONTESTED, /* its old owner is now marked as superseded; try again once that has left */
    CLAIM_RELEASED,
    CLAIM_FOREIGN, /* it is another GAgent's */
    CLAIM_STALE,   /* the epoch or the cursor is older than one seen here */
    CLAIM_AHEAD,   /* no other DAgent can have served it, and yet the cursor is beyond ours */
};

/* On success, the session's fields stay readable until table_unpin. */
enum claim_result table_claim(struct table *table, const struct msg_attach *attach,
                              struct session_owner *owner, struct session **claimed);
/* Gives a claimed session to another channel of its GAgent. False if the epoch does not rise, or the GAgent
 * has since attached the session anew or released it. */
MUST_CHECK bool table_reclaim(struct table *table, struct session *session, uint32_t epoch,
                              struct session_owner *owner);
/* Whether an attach waits for the session's owner to leave. */
bool table_is_contested(struct table *table, const struct session *session);
struct bytes session_fields(const struct session *session);
struct session_id session_id_of(const struct session *session);
/* The count of records that this DAgent has opened. For the session's owner. */
uint64_t session_read_until(const struct session *session);
/* True for an exclusive session in a slot. Its owner must then move the fence with every record that it opens
 * or seals, since the next process is to take no other cursor than this one would have. */
bool session_fence_outlives_crash(const struct session *session);
void table_advance(struct table *table, struct session *session, const struct tls_cursor *cursor,
                   uint64_t read_until);
/* Puts it on standby again. No later attach may start before `cursor`, which is past every record sealed
 * here. */
void table_leave(struct table *table, struct session *session, const struct tls_cursor *cursor,
                 uint64_t read_until);
void table_unpin(struct table *table, struct session *session);

/* Sends, as copy_entry messages, the shard's sessions that the channel's peer is to hold. */
void table_copy_shard(struct table *table, unsigned index, struct channel *channel);

/* An exclusive session is in one process at a time, so that it has only one fence. It is never copied.
 * Once a successor has replaced this process, these give it those that are not attached. */
bool table_has_exclusive_standby(const struct table *table);
void table_give_exclusive(struct table *table, struct channel *successor);

/* Whether a DAgent that signs no cursors has ever been linked to this one. */
void table_note_old_release(struct table *table);
bool table_has_met_old_release(const struct table *table);
