/* The inside of an agent's runtime, for the files of this folder. */
#pragma once

#include <pthread.h>

#include "common/admin/web_server.h"
#include "common/agent/agent.h"
#include "common/agent/launcher.h"
#include "common/agent/options.h"
#include "common/config/source_file.h"
#include "common/keeper/keeper.h"
#include "common/keeper/slot_file.h"
#include "common/link/mesh.h"

struct worker_thread {
    struct worker worker;
    struct mesh mesh;
    pthread_t thread;
    bool running;
};

struct reload_state {
    struct list waiting, served; /* callers: of later reloads, and of the one under way */
    bool running, poll_due;
    struct load *prepared; /* a two-step reload that waits for its commit; `running` stays set */
    const void *prepared_for;
    struct timer poll, file_check;
    uint64_t files_signature;
    /* The last failure of each kind of load; empty if that has succeeded since. */
    struct error refused, certificate_failure, file_failure;
};

enum upgrade_purpose {
    UPGRADE_TO_DISK,    /* the program and the config that are there now */
    UPGRADE_FOR_KEEPER, /* the same program and config, under a new keeper */
};

struct upgrade_state {
    enum upgrade_purpose purpose;
    struct launcher launcher;
    pid_t successor; /* its first process, which may be a keeper */
    uint64_t successor_instance;
    int successor_fd, predecessor_fd;
    struct event *from_successor, *from_predecessor;
    pthread_mutex_t passing;
    int upgrade_peer_fd; /* in the new process, until its link to the old one is made */
    uint64_t predecessor_instance;
    struct buffer statements; /* the predecessor's ledger, if it could not store it */
};

struct keeper_policy {
    unsigned renewals; /* tries to get a new keeper */
    uint64_t renew_at_ms;
    bool awaited_predecessor; /* and has logged that */
};

struct recovery_state {
    struct slot_file file;
    struct slot *identity, *duty;
    struct buffer config_slots; /* pointers */
};

struct requester {           /* an operator's command that is still to be answered */
    struct runtime *runtime; /* NULL in a free slot */
    struct channel *channel; /* NULL if the operator has left */
    uint32_t number;
};

enum { SIGNAL_COUNT = 5, RELOADS_AWAITED_MAX = 16 };

struct runtime {
    struct agent agent;
    struct options options;
    char **argv;
    char *program; /* the path at which an upgrade looks for the new binary */
    struct mesh mesh;
    struct members *members;
    int link_fd;
    struct event *link_listener, *signals[SIGNAL_COUNT], *starting;
    struct timer tick;
    struct reload_state reload;
    struct upgrade_state upgrade;
    struct keeper keeper;
    struct event *keeper_signals; /* those that it passes on */
    struct keeper_policy keeper_policy;
    struct recovery_state recovery;
    struct buffer config_sources; /* during the start: the config of an earlier process, if it is to serve */
    struct requester reloads[RELOADS_AWAITED_MAX];
    struct web_server *web_server; /* NULL without --metrics */
    char leader[NODE_NAME_SIZE];   /* the GAgent whose orders a node in `auto` follows */
    uint64_t leader_until_ms;
    uint64_t leaving_since_ms, empty_since_ms, watchdog_at_ms, trim_at_ms, save_at_ms; /* by the scheduler */
    uint64_t sampled_wall_us, sampled_cpu_us;
    bool told_to_stop[2]; /* directly, and through the keeper; a signal to the whole group comes both ways */
    bool hurried;         /* to exit, by a second signal */
    bool role_started;
    int exit_status;
};

static inline struct runtime *runtime_of(struct agent *agent) {
    return CONTAINER_OF(agent, struct runtime, agent);
}

static inline struct worker_thread *thread_of(struct worker *worker) {
    return CONTAINER_OF(worker, struct worker_thread, worker);
}

/* agent.c */
struct credential *agent_load_credential(const struct agent *agent, const struct config *config,
                                         struct error *error);

/* control.c: the control thread's links. */
void control_init(struct runtime *runtime);
void control_follow_config(struct agent *agent);
void control_accept_links(struct runtime *runtime, bool on);

/* commands.c; false if the message is malformed. */
bool commands_on_frame(struct runtime *runtime, struct channel *channel, const struct frame *frame);
void commands_on_close(struct runtime *runtime, const struct channel *channel);

/* node_role.c */
void node_role_init(struct agent *agent);
void node_role_follow_ledger(struct agent *agent);
bool node_role_on_order(struct runtime *runtime, const struct channel *channel, const struct frame *frame);

/* metrics_endpoint.c */
bool metrics_endpoint_open(struct runtime *runtime, struct error *error);

/* workers.c */
bool workers_create(struct agent *agent, struct error *error);
bool workers_run(struct agent *agent, struct error *error);
void workers_halt(struct agent *agent); /* ends the threads and keeps their state; they can be run again */
void workers_refresh(struct agent *agent);
void workers_free(struct agent *agent);

/* members.c: follows the config's members through DNS, and tells the meshes. */
bool members_apply(struct runtime *runtime, struct error *error);
bool members_settled(struct runtime *runtime);
/* The members to which the control thread should have a link, and has none. */
void members_each_down(struct runtime *runtime, void (*visit)(const struct member_down *, void *),
                       void *context);
void members_warn(const struct runtime *runtime, struct warnings *warnings);
void members_free(struct members *members);

/* reload.c */
typedef void reload_callback(void *context, const struct error *error); /* NULL for success */
void reload_init(struct runtime *runtime);
/* Reads the config again, and switches to it. With an `owner`, it stops before the switch: `done` then says
 * that the switch would succeed, and later reloads wait until that owner commits or aborts. */
void reload_start(struct runtime *runtime, const void *owner, reload_callback *done, void *context);
bool reload_commit(struct runtime *runtime, const void *owner, struct error *error);
void reload_abort(struct runtime *runtime, const void *owner); /* NULL: whoever prepared it */
void reload_warn(const struct runtime *runtime, struct warnings *warnings);

/* upgrade_predecessor.c: the old process. */
void upgrade_start(struct runtime *runtime, enum upgrade_purpose purpose);
void upgrade_abandon(struct runtime *runtime, const char *why);

/* upgrade_successor.c: the new process. */
#define UPGRADE_VARIABLE "CSSL_UPGRADE" /* a descriptor, and then these words */
#define UPGRADE_ALLOWS_KEEPER " allows-keeper"
#define UPGRADE_NEEDS_KEEPER " needs-keeper"
bool successor_begin(struct runtime *runtime, struct error *error);
void successor_link(struct runtime *runtime);
bool successor_commit(struct runtime *runtime, struct error *error);
MUST_CHECK bool upgrade_send_step(int socket_fd, enum upgrade_step step);
/* `pid`, unless NULL, gets the sender's, or 0 from release 0.1.0. */
MUST_CHECK bool upgrade_expect_step(int socket_fd, enum upgrade_step step, pid_t *pid);

/* keeper_policy.c */
/* If the agent is to have a keeper, this process becomes it, and the call returns in each working process. */
bool keeper_policy_begin(struct runtime *runtime, struct error *error);
void keeper_policy_tick(struct runtime *runtime);
void keeper_policy_warn(const struct runtime *runtime, struct warnings *warnings);

/* recovery.c; without a keeper these do nothing. */
/* Before anything opens a descriptor. After a crash it closes those that no slot names. */
bool recovery_begin(struct runtime *runtime, struct error *error);
/* Once the workers are made, and before they run. */
void recovery_finish(struct runtime *runtime);
void recovery_save_duty(struct runtime *runtime);
void recovery_save_config(struct runtime *runtime);
void recovery_tick(struct runtime *runtime);

/* lifecycle.c: from readiness to the exit. */
bool lifecycle_begin(struct runtime *runtime, struct error *error);
bool lifecycle_catch_signals(struct runtime *runtime);
/* Lets links, role and workers act on a change of the duty or the ledger. */
void agent_refresh(struct agent *agent);
void lifecycle_leave(struct runtime *runtime, enum duty duty);
