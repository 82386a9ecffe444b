#include "common/trust/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/hash.h"
#include "common/config/text_file.h"

bool path_format(struct path *path, struct error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int len = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    return (len >= 0 && (size_t)len < sizeof path->text) ||
           error_set(error, "the path %.60s... is too long; use a shorter one", path->text);
}

bool file_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 || (errno != ENOENT && errno != ENAMETOOLONG);
}

static bool fail(const char *action, const char *path, struct error *error) {
    const char *cure = errno == EACCES || errno == EPERM ? "run as a user who may, or change its owner"
                       : errno == ENOSPC                 ? "free some space"
                                                         : "check the path";
    return error_set(error, "cannot %s %s: %s; %s", action, path, strerror(errno), cure);
}

bool file_read(const char *path, size_t max, struct buffer *out, struct error *error) {
    struct stat status;
    if (out->secret && stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & S_IRWXO))
        return error_set(error, "key file %s is open to other users; run: chmod 600 %s", path, path);
    return text_file_read(path, max, out, error);
}

static bool write_whole(int fd, struct bytes content) {
    while (content.len > 0) {
        ssize_t written = write(fd, content.at, content.len);
        if (written < 0)
            return false;
        content = bytes_after(content, (size_t)written);
    }
    return fsync(fd) == 0;
}

static void sync_folder_of(struct path file) {
    int fd = open(dirname(file.text), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return;
    (void)fsync(fd);
    close(fd);
}

static bool publish(const char *path, struct bytes content, mode_t mode, bool replace, struct error *error) {
    struct path draft;
    if (!path_format(&draft, error, "%s.XXXXXX", path))
        return false;
    int fd = mkostemp(draft.text, O_CLOEXEC);
    if (fd < 0)
        return fail("write", path, error);
    struct stat old;
    if (replace && lstat(path, &old) == 0 && S_ISREG(old.st_mode) && fchown(fd, old.st_uid, old.st_gid) == 0)
        mode |= old.st_mode & S_IRGRP;
    bool ok = fchmod(fd, mode) == 0 && write_whole(fd, content) &&
              (replace ? rename(draft.text, path) : link(draft.text, path)) == 0;
    if (ok)
        sync_folder_of(draft);
    else
        fail("write", path, error);
    close(fd);
    if (!ok || !replace)
        unlink(draft.text);
    return ok;
}

bool file_create(const char *path, struct bytes content, mode_t mode, struct error *error) {
    return publish(path, content, mode, false, error);
}

bool file_replace(const char *path, struct bytes content, mode_t mode, struct error *error) {
    return publish(path, content, mode, true, error);
}

bool folder_create(const char *path, mode_t mode, struct error *error) {
    struct path part;
    if (!path_format(&part, error, "%s", path))
        return false;
    for (char *slash = part.text; *slash && (slash = strchr(slash + 1, '/')) && slash[strspn(slash, "/")];) {
        *slash = '\0';
        (void)mkdir(part.text, 0755); /* if this matters, the last step fails too */
        *slash = '/';
    }
    return mkdir(path, mode) == 0 || errno == EEXIST || fail("make the folder", path, error);
}

/* Links are followed, since certbot and Kubernetes renew by pointing a link at a new file. The ctime catches
 * a copy that keeps the size and the mtime. */
uint64_t file_stamp(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        return 0;
    const uint64_t inputs[] = { status.st_ino,
                                (uint64_t)status.st_size,
                                (uint64_t)status.st_mtim.tv_sec,
                                (uint64_t)status.st_mtim.tv_nsec,
                                (uint64_t)status.st_ctim.tv_sec,
                                (uint64_t)status.st_ctim.tv_nsec };
    uint64_t hash = 0;
    for (size_t i = 0; i < ARRAY_LEN(inputs); i++)
        hash = hash_mix(hash ^ inputs[i]);
    return hash;
}
