#include "common/trust/private_path.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/trust/file.h"

enum { LINKS_MAX = 40 }; /* as in path_resolution(7) */

struct path_walk {
    const struct path_owners *owners;
    uid_t root_owner; /* not 0 in a user namespace that does not map root */
    unsigned links;
    struct error *error;
};

static bool is_trusted(const struct path_walk *walk, uid_t user) {
    for (size_t i = 0; i < walk->owners->count; i++)
        if (walk->owners->users[i] == user)
            return true;
    return user == 0 || user == walk->root_owner || user == geteuid();
}

static bool others_may_write(const struct path_walk *walk, const struct stat *folder) {
    return folder->st_mode & S_IWOTH ||
           (folder->st_mode & S_IWGRP && !(walk->owners->own_group && folder->st_gid == getegid()));
}

static bool check_part(const struct path_walk *walk, const char *path, struct stat *status) {
    if (lstat(path, status) != 0)
        return error_set(walk->error, "cannot examine %s: %s", path, strerror(errno));
    if (S_ISLNK(status->st_mode))
        return is_trusted(walk, status->st_uid) || error_set(walk->error, "%s is another user's link", path);
    return (is_trusted(walk, status->st_uid) &&
            (!others_may_write(walk, status) || status->st_mode & S_ISVTX)) ||
           error_set(walk->error, "another user may write to %s", path);
}

/* Puts the link's target in its place, and keeps what follows it in the path. */
static bool follow_link(struct path_walk *walk, struct path *path, size_t link_len, struct path *link) {
    struct path target = { 0 }, whole = *path;
    if (++walk->links > LINKS_MAX || readlink(link->text, target.text, sizeof target.text - 1) < 0)
        return error_set(walk->error, "cannot follow the link %s", link->text);
    return path_format(path, walk->error, "%s/%s%s", target.text[0] == '/' ? "" : dirname(link->text),
                       target.text, whole.text + link_len);
}

static bool check_parts(struct path_walk *walk, struct path *path) {
    for (size_t len = 1; len <= strlen(path->text); len++) {
        if (len > 1 && path->text[len] != '/' && path->text[len] != '\0')
            continue;
        struct path part;
        struct stat status;
        (void)snprintf(part.text, sizeof part.text, "%.*s", (int)len, path->text);
        if (!check_part(walk, part.text, &status) ||
            (S_ISLNK(status.st_mode) && !follow_link(walk, path, len, &part)))
            return false;
        if (S_ISLNK(status.st_mode))
            len = 0;
    }
    return true;
}

bool path_is_private(const char *folder, const struct path_owners *owners, struct error *error) {
    struct path working = { "" }, path;
    struct stat root, status;
    if ((folder[0] != '/' && !getcwd(working.text, sizeof working.text)) || stat("/", &root) != 0 ||
        stat(folder, &status) != 0)
        return error_set(error, "cannot examine %s: %s", folder, strerror(errno));
    struct path_walk walk = { .owners = owners, .root_owner = root.st_uid, .error = error };
    return path_format(&path, error, "%s%s%s", working.text, working.text[0] ? "/" : "", folder) &&
           check_parts(&walk, &path) &&
           (!others_may_write(&walk, &status) || error_set(error, "another user may write to %s", folder));
}
