/* The operator's links to every member that a config names. Each call blocks for a bounded time. */
#pragma once

#include <jansson.h>

#include "cli/arguments.h"
#include "common/config/config.h"
#include "common/link/link.h"

enum { ANSWER_WAIT_MS = 3000 };

struct member {
    struct list node;
    struct cluster *cluster;
    enum role role;
    struct address_text address;
    char name[NODE_NAME_SIZE]; /* empty if it never said */
    struct certified certified;
    struct link *link;    /* NULL once it is lost */
    struct error problem; /* why it was lost */
    bool open, awaited;
    uint32_t question;
    struct buffer reply_text; /* the parts that have come so far */
    json_t *reply;            /* to the last command; NULL if none came */
    json_t *status;           /* from the last cluster_survey; NULL if it is lost */
};

struct cluster {
    const struct config *config;
    struct credential *credential;
    struct ledger *ledger; /* the operator's own copy, merged with every member's */
    struct list members;   /* by role, then by name */
    struct loop *loop;
    struct link_self self;
    struct link_host host;
    struct timer deadline;
    size_t awaited; /* look-ups, dials or replies */
};

#define EACH_MEMBER(each, cluster)                                                         \
    for (struct member *each = CONTAINER_OF((cluster)->members.next, struct member, node); \
         &(each)->node != &(cluster)->members;                                             \
         (each) = CONTAINER_OF((each)->node.next, struct member, node))

/* Dials the members, swaps ledgers with them and gets their status. It succeeds even if none answers. Close
 * the cluster whatever happens. */
bool cluster_open(struct cluster *cluster, const struct config *config, struct error *error);
void cluster_close(struct cluster *cluster);
/* Runs `act` on the open cluster of -c FILE. */
bool cluster_command(const struct arguments *arguments,
                     bool (*act)(struct cluster *, const struct arguments *, struct error *),
                     struct error *error);

/* Renews every member's `status`. */
void cluster_survey(struct cluster *cluster);
/* Sends our ledger to every member, and then surveys. */
void cluster_publish(struct cluster *cluster);
/* Lets time pass, and keeps the links alive. */
void cluster_pause(struct cluster *cluster, uint64_t ms);

/* Runs one command. False, with the member's name and the cause, if it failed or got no reply in time. */
bool member_ask(struct member *member, const char *command, uint64_t wait_ms, struct error *error);
/* Of its status: "" and 0 if the key is missing. */
const char *member_text(const struct member *member, const char *key);
json_int_t member_number(const struct member *member, const char *key);
bool member_says(const struct member *member, const char *key, const char *value);
bool member_revoked(const struct member *member);
/* Such as "dagent d1", or "dagent at 10.0.0.1:7402". */
struct address_text member_label(const struct member *member);
