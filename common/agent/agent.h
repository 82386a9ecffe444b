/* What the three agents have in common: a control thread, which takes links, signals and commands, and worker
 * threads, which carry the traffic and keep links of their own. A program supplies its role's hooks. */
#pragma once

#include <jansson.h>

#include "common/admin/warnings.h"
#include "common/config/config.h"
#include "common/keeper/slots.h"
#include "common/link/link.h"
#include "common/link/upgrade_message.h"

struct agent;
struct evhttp_request;

struct worker { /* all of it belongs to the worker's own thread */
    struct agent *agent;
    unsigned index;
    struct loop *loop;
    const struct config *config; /* its own reference, replaced before worker_refresh */
    struct link_host links;
    void *state; /* the role's */
};

/* Hooks run on the control thread unless they take a worker. Those marked "optional" may be NULL. */
struct agent_role {
    enum role role;
    unsigned workers_dial; /* the roles to which every worker keeps links; an enum role_set */
    unsigned control_dials;
    const struct channel_handler *worker_links;  /* context: the worker's `state`, or its own choice */
    const struct channel_handler *control_links; /* optional; their context is the agent's `state` */

    int (*check_listeners)(
        const char *config_path); /* an HAgent's, for --listeners: yields the exit status */

    /* Optional. Reads what the config names, such as certificates, on a thread that may take its time. It
     * runs before `start` and before each reload, never twice at once, and may not touch what other threads
     * use. */
    void *(*prepare)(struct agent *agent, const struct config *config, struct error *error);
    void (*discard)(void *prepared); /* if a start or reload fails after `prepare` */
    /* Optional, on that thread too, every `certificate_poll`: whether files have changed since `prepare`. */
    bool (*stale)(struct agent *agent);

    /* Before any worker runs and before privileges are dropped. It owns `prepared` if it succeeds. */
    bool (*start)(struct agent *agent, void *prepared, struct error *error);
    /* Optional: tries what can make `reload` fail, such as binding, and undoes it. */
    bool (*can_reload)(struct agent *agent, const struct config *config, struct error *error);
    /* Switches to `config`, or changes nothing. Workers follow; it owns `prepared` if it succeeds. */
    bool (*reload)(struct agent *agent, const struct config *config, void *prepared, struct error *error);
    void (*tick)(struct agent *agent);        /* optional: every AGENT_TICK_MS */
    void (*refresh)(struct agent *agent);     /* optional: after the duty or the ledger has changed */
    void (*reopen_logs)(struct agent *agent); /* optional: on SIGUSR1 */
    void (*stop)(struct agent *agent);        /* after the workers have ended; frees `state` */

    bool (*worker_start)(struct worker *worker); /* sets `state` */
    /* After the config, the duty or the ledger has changed. The control thread waits meanwhile, so this may
     * read the agent's `state`. */
    void (*worker_refresh)(struct worker *worker);
    void (*worker_cut)(struct worker *worker);  /* a drain's time is up: end all that is carried */
    void (*worker_stop)(struct worker *worker); /* after its links have closed; frees `state` */

    bool (*can_serve)(struct agent *agent);
    uint32_t (*carrying)(struct agent *agent); /* the connections or handshakes that a drain waits for */
    /* Adds the role's own members to the agent's object in `cssl status --json`. */
    void (*describe)(struct agent *agent, json_t *status);
    /* Optional: adds what hurts clients now, or soon will. It runs for every status and scrape, so it only
     * reads what is known already. */
    void (*warn)(struct agent *agent, struct warnings *warnings);
    /* Optional: answers a request to the metrics address, now or later. False if the path is not the role's.
     */
    bool (*serve_page)(struct agent *agent, const char *path, struct evhttp_request *request);
    /* Optional: appends metrics whose labels come from the config. */
    bool (*render_metrics)(struct agent *agent, struct buffer *out);

    /* Optional, for an upgrade in place. A role with the first two hands over everything at once and exits:
     * these run for each worker, on the control thread while the workers stand
     * still. Any other role finishes its work in the old process, which may pass upgrade messages to its
     * successor meanwhile. */
    bool (*worker_pass)(struct worker *worker, int socket_fd);
    bool (*worker_adopt)(struct worker *worker, struct upgrade_message *received);
    void (*on_upgrade_message)(struct agent *agent, struct upgrade_message *received);
    bool (*has_inherited)(struct agent *agent); /* whether all has come over the link to the predecessor */

    /* Optional; a role that has it gets a keeper. After a crash it is offered each saved slot from
     * SLOT_ROLE_FIRST on, kind by kind, when the workers have been made and do not run yet. True takes the
     * slot and its descriptor. False leaves both alone: the slot is then freed, and the socket reset. */
    bool (*restore)(struct agent *agent, struct slot *slot);
    void (*restored)(struct agent *agent); /* optional: after the last slot */
};

enum { AGENT_TICK_MS = 100 };

struct agent { /* the control thread's; others may read what is atomic or never changes */
    const struct agent_role *role;
    struct link_self self;
    struct loop *loop;
    const struct config *config;
    struct credential *credential;
    struct ledger *ledger;
    struct link_host control; /* a link to each peer that either side dials, and to operators */
    struct worker **workers;  /* self.workers of them */
    void *state;              /* the role's */
    uint64_t started_ms;      /* by the monotonic clock */
    bool settled;             /* every member has been tried once, or has had its time */
    bool ready;               /* it has settled, and serves if it can; `refresh` follows the change */
    bool succeeds;            /* this process was started by an upgrade in place */
    bool stopping;
    bool successor_is_0_1_0; /* while a role passes things on */
    struct slots *slots;     /* NULL without a keeper; it is set before the role starts, and never changes */
    uint64_t crashed_instance; /* of the process whose slots this one has found, or 0 */
    int metrics_fd; /* the socket of --metrics, or -1; the role's `start` may put another in its place */
};

struct mesh *worker_mesh(struct worker *worker); /* which keeps its links dialled */

/* The whole of a program's main. */
int agent_main(const struct agent_role *role, int argc, char **argv);

/* From any thread, once DUTY_REPLACED is set: calls `pass` with the socket to the successor, one caller at a
 * time. False without calling it if `instance` is not the successor's. */
bool agent_pass_to_successor(struct agent *agent, uint64_t instance,
                             bool (*pass)(int socket_fd, void *context), void *context);

/* The rest is for the control thread. */

/* Calls `function` on each worker's thread in turn, and waits for it. */
void agent_each_worker(struct agent *agent, void (*function)(struct worker *, void *), void *context);

/* Whether the first attempt to link to some member has neither succeeded nor failed yet. */
bool agent_awaits_members(struct agent *agent);

/* False while a successor is starting, which has its config and duty already and would undo a change. */
bool agent_may_change(struct agent *agent, struct error *error);
void agent_set_duty(struct agent *agent, enum duty duty, bool on);
void agent_count_role_switch(void);
/* Has every worker end what it carries. */
void agent_cut(struct agent *agent);
/* Asks the role's `stale` now, or as soon as the load that is under way has ended. */
void agent_check_files(struct agent *agent);
