#include "dagent/session/entry.h"

#include <stdlib.h>

enum { TOMBSTONE_LEN = SESSION_ID_LEN + sizeof(uint64_t) };

_Static_assert(TOMBSTONE_LEN < sizeof(struct session_entry), "a slot's length tells the two apart");

static struct session_entry *entry_in(struct slot *slot) {
    return (struct session_entry *)(void *)slot->content;
}

bool stored_entry_new(struct stored_entry *stored, struct slots *slots, struct bytes fields) {
    size_t size = sizeof(struct session_entry) + fields.len;
    stored->slot = slot_new(slots, SLOT_SESSION, size);
    stored->entry = stored->slot ? entry_in(stored->slot) : calloc(1, size);
    if (!stored->entry)
        return false;
    stored->entry->fields_len = (uint16_t)fields.len;
    bytes_copy(stored->entry->fields, fields);
    return true;
}

void stored_entry_free(struct stored_entry *stored, struct slots *slots) {
    if (stored->entry && !stored->slot) {
        explicit_bzero(stored->entry, sizeof *stored->entry + stored->entry->fields_len);
        free(stored->entry);
    }
    stored->entry = NULL;
    slot_free(slots, &stored->slot);
}

void stored_entry_save_tombstone(struct stored_entry *stored, struct slots *slots, struct session_id id,
                                 uint64_t owner_id) {
    uint8_t content[TOMBSTONE_LEN];
    struct writer out = writer_of(content, sizeof content);
    put_session_id(&out, id);
    put_u64(&out, owner_id);
    slot_save(slots, &stored->slot, SLOT_SESSION, -1, bytes_of(content, out.len));
}

bool stored_entry_restore(struct stored_entry *stored, struct slot *slot, struct session_id *id,
                          uint64_t *owner_id) {
    *stored = (struct stored_entry){ .slot = slot };
    if (slot->fd >= 0)
        return false;
    if (slot->len == TOMBSTONE_LEN) {
        struct reader in = reader_of(slot_content(slot));
        *id = take_session_id(&in);
        *owner_id = take_u64(&in);
        return true;
    }
    struct session_entry *entry = entry_in(slot);
    struct msg_session session;
    if (slot->len < sizeof *entry || slot->len != sizeof *entry + entry->fields_len ||
        !msg_session_decode(bytes_of(entry->fields, entry->fields_len), &session))
        return false;
    stored->entry = entry;
    *id = session.id;
    *owner_id = session.owner;
    return true;
}
