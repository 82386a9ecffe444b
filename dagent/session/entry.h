/* What the table knows of a session that another process could not find out again: its keys and its fence.
 * Under a keeper an entry lies in a slot and nowhere else, and so outlives a crash. */
#pragma once

#include "common/keeper/slots.h"
#include "common/wire/messages.h"

struct session_entry {
    struct tls_position read, write; /* no attach may start before these */
    uint64_t read_until;             /* the count of records opened here */
    uint32_t epoch;
    uint16_t fields_len;
    uint8_t exclusive; /* no other process has it, so `read` and `write` are exact */
    uint8_t fields[];  /* as pushed, so that a copy keeps what a newer release has added */
};

struct stored_entry {
    struct session_entry *entry; /* NULL for a tombstone */
    struct slot *slot;           /* NULL without a keeper, or if its store was full */
};

/* The new entry holds the fields and zeros, and its slot is busy. False without memory. */
MUST_CHECK bool stored_entry_new(struct stored_entry *stored, struct slots *slots, struct bytes fields);
/* Wipes whatever it holds. */
void stored_entry_free(struct stored_entry *stored, struct slots *slots);
/* For one that holds nothing. */
void stored_entry_save_tombstone(struct stored_entry *stored, struct slots *slots, struct session_id id,
                                 uint64_t owner_id);
/* Reads a slot that a crashed process has left. False if it is malformed. */
MUST_CHECK bool stored_entry_restore(struct stored_entry *stored, struct slot *slot, struct session_id *id,
                                     uint64_t *owner_id);
