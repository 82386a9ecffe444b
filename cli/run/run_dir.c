#include "cli/run/run_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cli/authority.h"
#include "common/trust/private_path.h"

enum { INNER_PATH_MAX = 64, OPEN_FOLDERS_MAX = 8 };

#define NOTIFY_FOLDER "notify"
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

struct path run_dir_notify_socket(const struct run_dir *dir) {
    return inside(&dir->sockets, NOTIFY_FOLDER, "/socket");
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

static bool claim(struct run_dir *dir, const char *path, struct error *error) {
    if (!realpath(path, dir->path.text) ||
        (dir->lock = open(dir->path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(error, "cannot use %s as the run dir: %s; name another", path, strerror(errno));
    if (strlen(dir->path.text) >= sizeof dir->path.text - INNER_PATH_MAX)
        return error_set(error, "the run dir's path is too long; name a shorter one");
    struct error fault;
    if (!path_is_private(path, &(struct path_owners){ .own_group = true }, &fault))
        return error_set(
            error,
            "%s, and so could replace the run dir; name a new folder with --run-dir, such as one under /run",
            fault.text);
    return flock(dir->lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           error_set(error, "another `cssl run` uses %s; stop it, or name another --run-dir", path);
}

static bool fill(struct run_dir *dir, struct error *error) {
    for (enum role role = 0; role < ROLE_OPERATOR; role++)
        if (!folder_create(run_dir_state(dir, role).text, 0700, error) ||
            !folder_create(inside(&dir->sockets, role_name(role), "").text, 0700, error))
            return false;
    struct path credentials = inside(&dir->path, "creds", "");
    return folder_create(inside(&dir->sockets, NOTIFY_FOLDER, "").text, 0700, error) &&
           folder_create(inside(&dir->path, "state", "").text, 0700, error) &&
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

static struct posix_acl_xattr_entry acl_entry(uint16_t tag, uint16_t rights, uid_t user) {
    return (struct posix_acl_xattr_entry){ htole16(tag), htole16(rights), htole32(user) };
}

/* Lets the agents' users, and no others, reach the sockets in the folder; see acl(5). */
static bool admit_agents(struct path folder, const struct config *config, struct error *error) {
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[AGENT_ROLE_COUNT + 5];
    } acl = { .header = { htole32(POSIX_ACL_XATTR_VERSION) } };
    size_t count = 0;
    acl.entries[count++] = acl_entry(ACL_USER_OBJ, ACL_READ | ACL_WRITE | ACL_EXECUTE, 0);
    for (size_t i = 0; i <= AGENT_ROLE_COUNT; i++) {
        const char *name = i < AGENT_ROLE_COUNT ? config->cluster.users[i].text : config->acme.user.text;
        const struct passwd *user = name ? getpwnam(name) : NULL;
        if (user)
            acl.entries[count++] = acl_entry(ACL_USER, ACL_EXECUTE, user->pw_uid);
    }
    acl.entries[count++] = acl_entry(ACL_GROUP_OBJ, 0, 0);
    acl.entries[count++] = acl_entry(ACL_MASK, ACL_EXECUTE, 0);
    acl.entries[count++] = acl_entry(ACL_OTHER, 0, 0);
    if (setxattr(folder.text, "system.posix_acl_access", &acl,
                 sizeof acl.header + count * sizeof acl.entries[0], 0) == 0)
        return true;
    log_warning("cannot set an ACL on %s: %s; every local user can reach its sockets until you name a "
                "--run-dir on a file "
                "system with ACLs",
                folder.text, strerror(errno));
    return grant(folder, NULL, S_IXGRP | S_IXOTH, error);
}

static bool share_role(const struct run_dir *dir, enum role role, const struct config *config,
                       struct error *error) {
    const struct config_text *user = &config->cluster.users[role];
    const struct passwd *owner = user->text ? getpwnam(user->text) : &(struct passwd){ .pw_uid = 0 };
    if (!owner)
        return error_set(error, "there is no user \"%s\" for the %s; create it with useradd --system",
                         user->text, role_name(role));
    struct path credentials = inside(&dir->path, "creds", ""),
                sockets = inside(&dir->sockets, role_name(role), "");
    return grant(run_dir_state(dir, role), owner, 0, error) && grant(sockets, owner, 0, error) &&
           grant(inside(&credentials, role_name(role), ".pem"), owner, 0, error) &&
           admit_agents(sockets, config, error);
}

bool run_dir_share(struct run_dir *dir, const struct config *config, struct error *error) {
    for (enum role role = 0; role < ROLE_OPERATOR; role++)
        dir->several_users |= geteuid() == 0 && (config->cluster.users[role].text || config->acme.user.text);
    if (!dir->several_users)
        return true;
    bool ok = grant(dir->path, NULL, S_IXGRP | S_IXOTH, error) &&
              grant(dir->sockets, NULL, S_IXGRP | S_IXOTH, error) &&
              grant(inside(&dir->path, "creds", ""), NULL, S_IXGRP | S_IXOTH, error) &&
              admit_agents(inside(&dir->sockets, NOTIFY_FOLDER, ""), config, error);
    for (enum role role = 0; ok && role < ROLE_OPERATOR; role++)
        ok = share_role(dir, role, config, error);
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
