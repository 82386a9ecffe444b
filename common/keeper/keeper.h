/* The keeper: an agent's first process, which starts the working process and shares its table of descriptors.
 * When that one crashes, every socket is still open, and the keeper starts another. It reads no config, key
 * or client's byte, and never maps the slots. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "common/base/error.h"

#define KEEPER_PROCESS_NAME "cssl-keeper"

enum keeper_phase {                  /* of the working process, which says what its crash leads to */
                    KEEPER_STARTING, /* has nothing to keep yet: the agent ends */
                    KEEPER_RESTORING,
                    KEEPER_SERVING,
                    KEEPER_LEAVING, /* is stopping, or has a successor: the agent ends */
};

enum { KEEPER_USER_SIZE = 256 };

/* The only memory that the two share. The working process may have been taken over, so the keeper acts on
 * nothing here but `phase`, and on `user` while both are still root. */
struct keeper_page {
    _Atomic int phase;
    _Atomic bool announced, user_wanted, user_answered, user_taken;
    char user[KEEPER_USER_SIZE];
    _Atomic uint64_t restored, reset; /* connections, over all crashes */
};

struct keeper {
    pid_t pid; /* 0 without a keeper */
    struct keeper_page *page;
    int slots_fd;
    int signals[2];    /* a pipe, with a byte for each signal that the keeper has passed on */
    uint64_t crashes;  /* before this working process */
    bool starts_empty; /* so many have crashed that the connections in the slots may be the cause */
};

struct keeper_hooks { /* they run in the keeper */
    void (*announce)(pid_t working, uint64_t crashes);
    bool (*become)(const char *user, struct error *error);
};

/* Makes this process, which has one thread, the keeper. It returns true in each working process, with the
 * agents' signals blocked, and false in this one if there can be none. `name` is for the log. */
bool keeper_start(struct keeper *keeper, const char *name, const struct keeper_hooks *hooks,
                  struct error *error);

/* The rest is for the working process, and accepts having no keeper. */

void keeper_set_phase(const struct keeper *keeper, enum keeper_phase phase);
/* A working process that is starting dies with its keeper, until it calls this. */
void keeper_clear_death_signal(const struct keeper *keeper);
bool keeper_is_alive(const struct keeper *keeper);
/* Has the keeper give up root, as the working process is about to. */
bool keeper_become(const struct keeper *keeper, const char *user, struct error *error);
