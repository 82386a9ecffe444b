/* One agent under `cssl run`: a process group that holds its working process, its keeper, and any that they
 * have replaced. */
#pragma once

#include "cli/run/run_dir.h"

enum verdict { VERDICT_AWAITED, VERDICT_OK, VERDICT_FAILED };

struct launch { /* what all children have in common */
    const struct run_dir *dir;
    struct path programs;          /* their folder */
    const char *workers, *metrics; /* NULL if not given */
};

struct child {
    enum role role;
    struct agent_name name;
    pid_t pid, group; /* 0 while it is not running */
    pid_t keeper;     /* 0 without one. It restarts the working process, and tells us the new `pid` */
    int lifeline;     /* once this closes, even by our death, the kernel kills the group */
    int successor;    /* a pidfd, or -1; a successor is not our child while a predecessor of 0.1.0 lives */
    bool ready;
    bool wants_acme; /* it has reloaded a config that needs the ACME client */
    enum verdict upgrade;
    uint64_t started_ms, restart_at_ms;
    unsigned early_deaths; /* in a row */
};

void child_init(struct child *child, enum role role, unsigned index);
bool child_spawn(struct child *child, const struct launch *launch, struct error *error);
/* Acts on one of its sd_notify(3) messages. */
void child_hear(struct child *child, const struct run_dir *dir, char *message);
bool child_successor_ended(const struct child *child);
bool child_group_alive(const struct child *child);
/* Kills whatever is left of it. */
void child_reap(struct child *child, const struct run_dir *dir);
