#include "cli/run/run_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/authority.h"

enum { INNER_PATH_MAX = 64, OPEN_FOLDERS_MAX = 8 };

#define SOCKET_FOLDER_MAX (sizeof((struct sockaddr_un *)NULL)->sun_path - sizeof "/dagent/d64.metrics")

/* Cannot fail, since run_dir_open has left room for INNER_PATH_MAX. */
static struct path inside(const struct path *folder, const char *name, const char *suffix) {
    struct path path;
    struct error impossible;
    path_format(&path, &impossible, "%s/%s%s", folder->text, name, suffix);
    return path;
}

struct agent_name run_dir_agent_name(enum role role, unsigned index) {
    struct agent_name name;
    (void)snprintf(name.text, sizeof name.text, "%c%u", role_name(role)[0], index + 1);
    return name;
}

struct path run_dir_state(const struct run_dir *dir, enum role role) {
    return inside(&dir->path, role_name(role), "");
}

struct path run_dir_socket(const struct run_dir *dir, enum role role, const char *name, const char *kind) {
    char file[INNER_PATH_MAX];
    (void)snprintf(file, sizeof file, "/%s.%s", name, kind);
    return inside(&dir->sockets, role_name(role), file);
}

void run_dir_note_pid(const struct run_dir *dir, const char *name, pid_t pid) {
    struct path path = inside(&dir->path, name, ".pid");
    char text[16];
    struct error error;
    (void)snprintf(text, sizeof text, "%d\n", (int)pid);
    if (pid == 0)
        unlink(path.text);
    else if (!file_replace(path.text, bytes_of_text(text), 0644, &error))
        log_warning("%s", error.text);
}

static bool make_temporary(struct path *path, const char *parent, struct error *error) {
    return path_format(path, error, "%s/cssl-XXXXXX", parent) &&
           (mkdtemp(path->text) || error_set(error, "cannot make a folder in %s: %s; name one with --run-dir",
                                             parent, strerror(errno)));
}

static bool is_anothers(const struct stat *file) {
    return file->st_uid != geteuid() && file->st_uid != 0;
}

/* Our own group is spared, since many systems give each user one, and a umask of 002. */
static bool others_may_write(const struct stat *folder) {
    return is_anothers(folder) || (folder->st_mode & S_IWOTH) ||
           ((folder->st_mode & S_IWGRP) && folder->st_gid != getegid());
}

/* Whoever makes a link at a name in /tmp would choose the folder that we fill and open up. */
static bool crosses_anothers_link(const char *path) {
    struct path part;
    struct stat status;
    for (size_t len = 1; len <= strlen(path); len++) {
        if (path[len] != '/' && path[len] != '\0')
            continue;
        (void)snprintf(part.text, sizeof part.text, "%.*s", (int)len, path);
        if (lstat(part.text, &status) == 0 && S_ISLNK(status.st_mode) && is_anothers(&status))
            return true;
    }
    return false;
}

static bool claim(struct run_dir *dir, const char *path, struct error *error) {
    struct stat status;
    if (!realpath(path, dir->path.text) ||
        (dir->lock = open(dir->path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        fstat(dir->lock, &status) != 0)
        return error_set(error, "cannot use %s as the run dir: %s; name another", path, strerror(errno));
    if (strlen(dir->path.text) >= sizeof dir->path.text - INNER_PATH_MAX)
        return error_set(error, "the run dir's path is too long; name a shorter one");
    if (crosses_anothers_link(path))
        return error_set(error, "%s leads through another user's link; name a new folder with --run-dir",
                         path);
    if (others_may_write(&status))
        return error_set(error, "another user may write to %s; name a new folder with --run-dir", path);
    return flock(dir->lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           error_set(error, "another `cssl run` uses %s; stop it, or name another --run-dir", path);
}

static bool fill(struct run_dir *dir, struct error *error) {
    for (enum role role = 0; role < ROLE_OPERATOR; role++)
        if (!folder_create(run_dir_state(dir, role).text, 0700, error) ||
            !folder_create(inside(&dir->sockets, role_name(role), "").text, 0700, error))
            return false;
    struct path credentials = inside(&dir->path, "creds", "");
    return folder_create(inside(&dir->path, "state", "").text, 0700, error) &&
           (file_exists(inside(&credentials, "ca.pem", "").text) ||
            authority_create(credentials.text, CREDENTIAL_DAYS_MAX, error));
}

bool run_dir_open(struct run_dir *dir, const char *wanted, struct error *error) {
    *dir = (struct run_dir){ .lock = -1 };
    const char *parent = getenv("TMPDIR");
    if (!wanted)
        dir->path_is_temporary = make_temporary(&dir->path, parent && *parent ? parent : "/tmp", error);
    struct path made = dir->path;
    if (!(wanted ? folder_create(wanted, 0700, error) : dir->path_is_temporary) ||
        !claim(dir, wanted ? wanted : made.text, error))
        return false;
    dir->sockets = dir->path;
    if (strlen(dir->path.text) > SOCKET_FOLDER_MAX) {
        dir->sockets_are_temporary = make_temporary(&dir->sockets, "/tmp", error);
        if (!dir->sockets_are_temporary)
            return false;
    }
    return fill(dir, error);
}

static bool grant(struct path path, const struct passwd *owner, mode_t added, struct error *error) {
    struct stat status;
    return (stat(path.text, &status) == 0 && chmod(path.text, (status.st_mode & ALLPERMS) | added) == 0 &&
            (!owner || chown(path.text, owner->pw_uid, owner->pw_gid) == 0)) ||
           error_set(error, "cannot open %s to the agents' users: %s; name another --run-dir", path.text,
                     strerror(errno));
}

static bool share_role(const struct run_dir *dir, enum role role, const struct config_text *user,
                       struct error *error) {
    const struct passwd *owner = user->text ? getpwnam(user->text) : &(struct passwd){ .pw_uid = 0 };
    if (!owner)
        return error_set(error, "there is no user \"%s\" for the %s; create it with useradd --system",
                         user->text, role_name(role));
    struct path credentials = inside(&dir->path, "creds", "");
    return grant(run_dir_state(dir, role), owner, 0, error) &&
           grant(inside(&dir->sockets, role_name(role), ""), owner, S_IXGRP | S_IXOTH, error) &&
           grant(inside(&credentials, role_name(role), ".pem"), owner, 0, error);
}

bool run_dir_share(struct run_dir *dir, const struct config *config, struct error *error) {
    for (enum role role = 0; role < ROLE_OPERATOR; role++)
        dir->several_users |= geteuid() == 0 && config->cluster.users[role].text;
    if (!dir->several_users)
        return true;
    bool ok = grant(dir->path, NULL, S_IXGRP | S_IXOTH, error) &&
              grant(dir->sockets, NULL, S_IXGRP | S_IXOTH, error) &&
              grant(inside(&dir->path, "creds", ""), NULL, S_IXGRP | S_IXOTH, error);
    for (enum role role = 0; ok && role < ROLE_OPERATOR; role++)
        ok = share_role(dir, role, &config->cluster.users[role], error);
    return ok;
}

/* We make nothing deeper than ROLE/FILE. A folder there is an agent's, which could swap it for a link to
 * anywhere while root walks it. */
static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                        struct FTW *place) {
    if (place->level <= 2)
        (void)remove(path);
    return 0;
}

static void remove_tree(const struct path *path) {
    (void)nftw(path->text, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void run_dir_close(struct run_dir *dir) {
    if (dir->sockets_are_temporary)
        remove_tree(&dir->sockets);
    if (dir->path_is_temporary)
        remove_tree(&dir->path);
    if (dir->lock >= 0)
        close(dir->lock);
}
