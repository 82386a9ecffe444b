/* The folder of one `cssl run`: its config, credentials, sockets, state and pid files. */
#pragma once

#include "common/config/config.h"
#include "common/trust/file.h"

struct run_dir {
    struct path path;    /* absolute */
    struct path sockets; /* the same, unless that would make a socket's path too long */
    bool path_is_temporary, sockets_are_temporary;
    bool several_users; /* some agent will change from root to another user */
    int lock;           /* -1 unless it is held */
};

/* Makes the folder, or a temporary one if `wanted` is NULL, with credentials. Close it whatever happens. */
bool run_dir_open(struct run_dir *dir, const char *wanted, struct error *error);
void run_dir_close(struct run_dir *dir);
/* Gives each role's user that role's folder and credential, and nothing else. */
bool run_dir_share(struct run_dir *dir, const struct config *config, struct error *error);

/* A role's folder for state; only its user may write there. */
struct path run_dir_state(const struct run_dir *dir, enum role role);
/* `kind` is "link" or "metrics". */
struct path run_dir_socket(const struct run_dir *dir, enum role role, const char *name, const char *kind);
/* Where the agents send their sd_notify(3) messages. */
struct path run_dir_notify_socket(const struct run_dir *dir);
/* Writes NAME.pid, or removes it if `pid` is 0. */
void run_dir_note_pid(const struct run_dir *dir, const char *name, pid_t pid);

struct agent_name {
    char text[16];
};

/* g1, h1, h2 and so on; `index` counts from 0. */
struct agent_name run_dir_agent_name(enum role role, unsigned index);
