/* What the runtime itself keeps in slots, and how a working process goes on from those of one that crashed.
 */
#include <stdlib.h>
#include <unistd.h>

#include "common/agent/listening.h"
#include "common/agent/notify.h"
#include "common/agent/runtime.h"
#include "common/base/metrics.h"

struct identity {
    uint64_t instance, owner_seed;
    uint64_t workers; /* after an upgrade it is the predecessor's number, whatever the options say */
};

struct config_part { /* the head of a SLOT_CONFIG */
    uint32_t offset, total;
};

enum { CONFIG_PART_MAX = SLOT_CONTENT_MAX - sizeof(struct config_part) };

DEFINE_COUNTER(crashes, "cssl_crashes_total", "", "Working processes that this agent's keeper has replaced.")
#define CRASHED_HELP "Connections that a new working process found saved, or had to reset."
DEFINE_COUNTER(restored, "cssl_crash_connections_total", "outcome=\"restored\"", CRASHED_HELP)
DEFINE_COUNTER(reset, "cssl_crash_connections_total", "outcome=\"reset\"", CRASHED_HELP)
DEFINE_LIMIT_COUNTER(slots_full, "slots")

static bool take_identity(struct slot *slot, void *context) {
    struct runtime *runtime = context;
    struct identity old;
    if (slot->len != sizeof old)
        return false;
    memcpy(&old, slot->content, sizeof old);
    runtime->agent.crashed_instance = old.instance;
    runtime->agent.self.owner_seed = old.owner_seed;
    runtime->agent.self.workers = (uint16_t)old.workers;
    runtime->recovery.identity = slot;
    return true;
}

static bool take_duty(struct slot *slot, void *context) {
    struct runtime *runtime = context;
    runtime->agent.self.duty |= slot->content[0] & (DUTY_DRAINING | DUTY_STANDBY);
    runtime->recovery.duty = slot;
    return true;
}

struct config_reader {
    struct runtime *runtime;
    uint8_t *sources;
    size_t total, found;
};

static bool take_config_part(struct slot *slot, void *context) {
    struct config_reader *reader = context;
    struct config_part part;
    struct bytes text = bytes_after(slot_content(slot), sizeof part);
    if (text.len == 0)
        return false;
    memcpy(&part, slot->content, sizeof part);
    if (!reader->sources)
        reader->sources = malloc(reader->total = part.total);
    if (!reader->sources || part.total != reader->total || part.offset + text.len > reader->total)
        return false;
    bytes_copy(reader->sources + part.offset, text);
    reader->found += text.len;
    return buffer_append(&reader->runtime->recovery.config_slots, bytes_of(&slot, sizeof(struct slot *)));
}

/* A crash in the middle of a reload leaves only some parts, and then the files on disk are read. */
static bool take_config(struct runtime *runtime) {
    struct config_reader reader = { .runtime = runtime };
    slots_restore(runtime->agent.slots, SLOT_CONFIG, take_config_part, &reader);
    bool ok = reader.found != reader.total || runtime->keeper.starts_empty ||
              buffer_append(&runtime->config_sources, bytes_of(reader.sources, reader.total));
    free(reader.sources);
    return ok;
}

bool recovery_begin(struct runtime *runtime, struct error *error) {
    const struct keeper *keeper = &runtime->keeper;
    if (keeper->pid == 0)
        return true;
    struct slots *slots = runtime->agent.slots = slot_file_open(&runtime->recovery.file, keeper->slots_fd);
    const int own[] = { keeper->slots_fd, keeper->signals[0], keeper->signals[1], notify_descriptor() };
    if (!slots || (keeper->crashes > 0 && !slot_file_close_unnamed(slots, own, ARRAY_LEN(own))))
        return error_set(error, "no memory for the keeper's slots; raise the limits, or set `keeper = no`");
    if (keeper->crashes == 0) {
        listening_save_in(slots);
        return true;
    }
    unsetenv(UPGRADE_VARIABLE);
    listening_restore(slots);
    slots_restore(slots, SLOT_IDENTITY, take_identity, runtime);
    slots_restore(slots, SLOT_DUTY, take_duty, runtime);
    return take_config(runtime) || error_set(error, "out of memory");
}

struct tally {
    struct agent *agent;
    bool restores;
    uint64_t restored, reset;
};

static bool offer(struct slot *slot, void *context) {
    struct tally *tally = context;
    struct agent *agent = tally->agent;
    bool is_connection = slot->kind == SLOT_FLOW || slot->kind == SLOT_RELAY;
    if (tally->restores && agent->role->restore(agent, slot)) {
        tally->restored += is_connection;
        return true;
    }
    tally->reset += is_connection;
    slot_mark_busy(slot);
    if (slot->fd >= 0)
        socket_reset(slot->fd);
    return false;
}

static void restore_role(struct runtime *runtime) {
    struct agent *agent = &runtime->agent;
    const struct keeper *keeper = &runtime->keeper;
    /* Without the old owner ID, no peer would know a connection. */
    struct tally tally = { agent, agent->crashed_instance != 0 && !keeper->starts_empty, 0,
                           slots_lost(agent->slots, SLOT_FLOW) + slots_lost(agent->slots, SLOT_RELAY) };
    for (enum slot_kind kind = SLOT_ROLE_FIRST; kind < SLOT_KIND_COUNT; kind++)
        slots_restore(agent->slots, kind, offer, &tally);
    if (agent->role->restored)
        agent->role->restored(agent);
    metric_add(&crashes, (int64_t)keeper->crashes);
    keeper->page->restored += tally.restored;
    keeper->page->reset += tally.reset;
    metric_add(&restored, (int64_t)atomic_load(&keeper->page->restored));
    metric_add(&reset, (int64_t)atomic_load(&keeper->page->reset));
    log_warning("going on after a crash: restored %" PRIu64 " connections, and reset %" PRIu64,
                tally.restored, tally.reset);
}

void recovery_finish(struct runtime *runtime) {
    struct agent *agent = &runtime->agent;
    if (runtime->keeper.crashes > 0)
        restore_role(runtime);
    struct identity identity = { agent->self.instance, agent->self.owner_seed, agent->self.workers };
    slot_save(agent->slots, &runtime->recovery.identity, SLOT_IDENTITY, -1,
              bytes_of(&identity, sizeof identity));
    recovery_save_duty(runtime);
    if (buffer_len(&runtime->config_sources) == 0 || runtime->keeper.crashes == 0)
        recovery_save_config(runtime);
    buffer_free(&runtime->config_sources);
}

void recovery_save_duty(struct runtime *runtime) {
    uint8_t duty = runtime->agent.self.duty;
    slot_save(runtime->agent.slots, &runtime->recovery.duty, SLOT_DUTY, -1, bytes_of(&duty, sizeof duty));
}

void recovery_save_config(struct runtime *runtime) {
    struct slots *slots = runtime->agent.slots;
    struct buffer *saved = &runtime->recovery.config_slots;
    struct slot *slot = NULL;
    for (; buffer_len(saved) > 0; buffer_consume(saved, sizeof(struct slot *))) {
        bytes_copy((void *)&slot, bytes_first(buffer_bytes(saved), sizeof(struct slot *)));
        slot_free(slots, &slot);
    }
    struct bytes sources = config_sources(runtime->agent.config);
    for (struct config_part part = { 0, (uint32_t)sources.len }; part.offset < part.total;) {
        struct bytes text = bytes_first(bytes_after(sources, part.offset), CONFIG_PART_MAX);
        if (!(slot = slot_new(slots, SLOT_CONFIG, sizeof part + text.len)) ||
            !buffer_append(saved, bytes_of(&slot, sizeof(struct slot *)))) {
            slot_free(slots, &slot);
            return;
        }
        memcpy(slot->content, &part, sizeof part);
        bytes_copy(slot->content + sizeof part, text);
        slot_mark_saved(slot);
        part.offset += (uint32_t)text.len;
    }
}

void recovery_tick(struct runtime *runtime) {
    int64_t refused = (int64_t)slots_refused(runtime->agent.slots) - metric_value(&slots_full);
    if (refused > 0)
        metric_add(&slots_full, refused);
}
