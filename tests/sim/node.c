/* The agents' processes: what each main.c does round its core. A DAgent has two workers, as for two threads.
 */
#include "tests/sim/sim.h"
#include "tests/sim/site.h"
#include "tests/unit/support/hagent_step.h"

enum { SWEEP_MS = 1000 };

static struct site site;

void nodes_prepare(void) {
    site = site_new();
}

void nodes_release(void) {
    site_free(&site);
}

void nodes_plan(unsigned replicas) {
    world.config = replicas == 0 ? site.config : replicas == 1 ? site.one_replica : site.two_replicas;
    for (unsigned i = 0; i < NODES; i++) {
        struct node *node = &world.nodes[i];
        struct peer *self = &node->self;
        node->member = i < MEMBERS ? i : i - MEMBERS + FIRST_DAGENT;
        world.members[node->member] = &world.nodes[node->member];
        *self = (struct peer){ .role = i >= FIRST_DAGENT   ? ROLE_DAGENT
                                       : i >= FIRST_HAGENT ? ROLE_HAGENT
                                                           : ROLE_GAGENT };
        snprintf(self->name, sizeof self->name, "%c%u", role_name(self->role)[0], node->member);
        self->name_hash = node_name_hash(self->name);
        self->workers = (uint16_t)world.links_per_peer;
        node->accepts_ms = 0;
        node->start_ms = node->thaw_ms = node->duty_ends_ms = node->frozen_ms = 0;
    }
}

void node_recheck_workers(void *context, bool all) {
    struct node *node = context;
    for (size_t i = 0; i < WORKERS; i++)
        node->recheck_due[i] |= all || (node->workers[i] && node->workers[i]->parked_count > 0);
}

static void on_sessions_copied(void *node) {
    node_recheck_workers(node, false);
}

static void copy_again(void *node) {
    replication_copy_again(&((struct node *)node)->replication);
}

static bool copying(void *node) {
    return ((struct node *)node)->replication.awaited > 0;
}

static void open_slots(struct node *node) {
    node->slots_memory = node->slots_left ? node->slots_left : OPENSSL_zalloc(SLOTS_MEMORY_SIZE);
    node->slots_left = NULL;
    node->slots = slots_open(node->slots_memory, SLOTS_MEMORY_SIZE);
}

static void close_slots(struct node *node) {
    if (node->slots)
        slots_close(node->slots);
    OPENSSL_free(node->slots_memory);
    node->slots = node->slots_memory = NULL;
}

static bool start_dagent(struct node *node) {
    node->table = table_new();
    replication_init(&node->replication, &node->scheduler, node->table, on_sessions_copied, node);
    if (!node->table)
        return false;
    if (node->self.features == 0) /* so that it takes unsigned cursors, as that release did */
        table_note_old_release(node->table);
    open_slots(node);
    table_use_slots(node->table, node->slots);
    table_configure(node->table, world.config->cluster.session_lease, world.config->cluster.max_sessions);
    struct worker_context worker_context = { .scheduler = &node->scheduler,
                                             .config = world.config,
                                             .backend_worker = (struct backend_worker *)node };
    struct dagent_worker_hooks hooks = { .recheck_others = node_recheck_workers,
                                         .copy_again = copy_again,
                                         .copying = copying,
                                         .pass_relay = dagent_upgrade_pass_relay,
                                         .take_relay = dagent_upgrade_take_relay,
                                         .drop_relay = dagent_upgrade_drop_relay,
                                         .context = node };
    for (size_t i = 0; i < WORKERS; i++)
        if (!(node->workers[i] = dagent_worker_new(&worker_context, node->table, &hooks)))
            return false;
    return true;
}

bool node_start_dispatcher(struct node *node) {
    open_slots(node);
    node->dispatcher = dispatcher_new(&node->scheduler, &world.settings, random_below(UINT64_MAX));
    if (node->dispatcher)
        node->dispatcher->slots = node->slots;
    for (size_t i = 0; node->dispatcher && i < ARRAY_LEN(node->listeners); i++) {
        const struct config_listener *listener = &world.config->listeners[i];
        struct listener_settings *settings = node->listeners[i] =
            dispatcher_listener(node->dispatcher, bytes_of_text(listener->name));
        if (!settings)
            return false;
        settings->handshake_timeout = listener->handshake_timeout;
        settings->idle_timeout = listener->idle_timeout;
        /* A flow that could not store its checkpoint does not count as at rest, so only this timeout ends it.
         */
        settings->stream_timeout =
            world.short_of_memory ? 2 * listener->idle_timeout : listener->stream_timeout;
    }
    return node->dispatcher;
}

static bool start_hagent(struct node *node) {
    node->core = (struct hagent_worker){ .scheduler = &node->scheduler };
    hagent_worker_init(&node->core);
    hagent_worker_configure(&node->core, world.config, site.sites);
    if (one_in(2)) /* a ticket moves the first cursor */
        hagent_worker_set_ticket_keys(&node->core, site.ticket_keys);
    return true;
}

void node_start(struct node *node) {
    static bool (*const starters[])(struct node *) = { node_start_dispatcher, start_hagent, start_dagent };
    trace("%s starts", node->self.name);
    scheduler_init(&node->scheduler);
    node->self.instance = random_below(UINT64_MAX);
    node->self.owner_id = random_below(UINT64_MAX);
    node->self.duty = 0;
    /* An old DAgent's successor is new. */
    node->self.features =
        node < world.nodes + MEMBERS && world.old_members >> node->member & 1 ? 0 : FEATURES_OWN;
    node->thaw_ms = 0;
    node->upgrade_due = false;
    memset(node->redial_ms, 0, sizeof node->redial_ms);
    node->up = true;
    if (!starters[node->self.role](node))
        node_stop(node);
}

void node_stop_dispatcher(struct node *node) {
    for (size_t i = 0; i < ARRAY_LEN(node->listeners); i++) {
        if (node->listeners[i])
            listener_settings_unref(node->listeners[i]);
        node->listeners[i] = NULL;
    }
    if (node->dispatcher)
        dispatcher_free(node->dispatcher);
    node->dispatcher = NULL;
    close_slots(node);
}

void node_stop(struct node *node) {
    if (!node->up)
        return;
    trace("%s stops", node->self.name);
    node->up = false;
    world.acting = node;
    links_crash(node);
    if (node->self.role == ROLE_HAGENT)
        hagent_worker_free(&node->core);
    if (node->self.role == ROLE_GAGENT)
        node_stop_dispatcher(node);
    dagent_upgrade_on_stop(node);
    for (size_t i = 0; i < WORKERS; i++) {
        dagent_worker_free(node->workers[i]);
        node->workers[i] = NULL;
        node->recheck_due[i] = false;
    }
    replication_stop(&node->replication);
    table_free(node->table);
    node->table = NULL;
    close_slots(node);
    bool pending = !list_empty(&node->scheduler.deferred);
    for (size_t i = 0; i < SCHEDULER_SLOTS; i++)
        pending = pending || !list_empty(&node->scheduler.slots[i]);
    if (pending)
        violation("%s leaves a timer or a deferred call behind", node->self.name);
}

void node_serve(struct node *node, struct end *end) {
    if (node->self.role == ROLE_GAGENT) {
        end->handler = &dispatcher_channels;
        end->context = node->dispatcher;
    } else if (node->self.role == ROLE_HAGENT) {
        end->handler = &hagent_worker_links;
        end->context = &node->core;
    } else if (end->channel.peer.role == ROLE_DAGENT) {
        end->handler = &replication_channels;
        end->context = &node->replication;
    } else {
        end->handler = &dagent_worker_channels;
        end->context = node->workers[end->channel.index % WORKERS];
    }
}

bool node_idle(const struct node *node) {
    if (!node->up)
        return true;
    if (!list_empty(&node->scheduler.deferred))
        return false;
    if (node->self.role == ROLE_GAGENT)
        return node->dispatcher->flows.count == 0;
    if (node->self.role == ROLE_HAGENT)
        return node->core.open == 0;
    for (size_t i = 0; i < WORKERS; i++)
        if (node->workers[i]->parked_bytes > 0 || node->workers[i]->parked_count > 0)
            return false;
    return table_count(node->table) == 0;
}

static void finish_turn(void *node) {
    scheduler_run_deferred(&((struct node *)node)->scheduler);
}

static void run_handshake_step(void *node) {
    hagent_worker_run_step(&((struct node *)node)->core);
}

static void recheck(void *argument) {
    struct node *node = argument;
    size_t i = random_below(WORKERS);
    if (node->recheck_due[i]) {
        node->recheck_due[i] = false;
        dagent_worker_recheck(node->workers[i]);
    }
}

void nodes_offer(void) {
    for (struct node *node = world.nodes; node < world.nodes + NODES; node++) {
        if (!node->up)
            continue;
        const struct list *ready = node->core.ready;
        if (!list_empty(&node->scheduler.deferred))
            offer(node, finish_turn, node);
        if (node->self.role == ROLE_HAGENT && !(list_empty(&ready[0]) && list_empty(&ready[1])))
            offer(node, run_handshake_step, node);
        if (node->recheck_due[0] || node->recheck_due[1])
            offer(node, recheck, node);
        gagent_upgrade_offer(node);
    }
    dagent_upgrade_offer();
}

void nodes_tick(void) {
    for (struct node *node = world.nodes; node < world.nodes + NODES; node++) {
        if (!node->up && world.now_ms >= node->start_ms && node == world.members[node->member])
            node_start(node);
        if (!node_runs(node))
            continue;
        if (world.now_ms >= node->duty_ends_ms)
            node->self.duty &= DUTY_REPLACED;
        if (node->dispatcher)
            node->dispatcher->settings.draining = node->self.duty != 0;
        for (size_t i = 0; i < WORKERS && node->table; i++)
            node->workers[i]->duty = node->self.duty;
        world.acting = node;
        scheduler_tick(&node->scheduler);
        if (node->table && node->scheduler.now_ms % SWEEP_MS == 0)
            table_sweep(node->table, node->scheduler.now_ms);
        if (node->table)
            dagent_upgrade_tick(node);
    }
}
