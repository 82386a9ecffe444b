#include "common/config/includes.h"

#include <errno.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

enum { INCLUDES_MAX = 4096 };

struct file_identity {
    dev_t device;
    ino_t inode;
};

static bool is_known(const struct parse_state *state, const struct stat *status) {
    for (size_t i = 0; i < state->file_count; i++)
        if (state->files[i].device == status->st_dev && state->files[i].inode == status->st_ino)
            return true;
    return false;
}

static bool remember(struct parse_state *state, const struct stat *status) {
    struct file_identity *file = ARENA_PUSH(&state->scratch, state->files, state->file_count);
    if (file)
        *file = (struct file_identity){ status->st_dev, status->st_ino };
    return file || error_set(state->error, "out of memory");
}

/* A glob passes over folders, and over files that are read anyway, such as the including one. */
static bool add_file(struct parse_state *state, const char *path, struct config_place place, bool from_glob) {
    struct config_texts *includes = &state->config->cluster.includes;
    struct stat status;
    if (stat(path, &status) == 0) { /* if not, reading it will say why */
        if (from_glob && (S_ISDIR(status.st_mode) || is_known(state, &status)))
            return true;
        if (is_known(state, &status))
            return state->members_only ||
                   error_set(state->error, "%s would be read twice; remove this include", path);
        if (!remember(state, &status))
            return false;
    }
    if (includes->count == INCLUDES_MAX)
        return error_set(state->error, "more than %d files are included; merge some", INCLUDES_MAX);
    const char *copy = arena_text(state->arena, bytes_of_text(path));
    struct config_text *slot = copy ? ARENA_PUSH(state->arena, includes->items, includes->count) : NULL;
    if (slot)
        *slot = (struct config_text){ copy, place };
    return slot || error_set(state->error, "out of memory");
}

static int is_fatal(const char *path UNUSED, int code) {
    return code != ENOTDIR;
}

/* Only what the operator wrote is a pattern: the first `literal_len` bytes are the folder that we put in
 * front. */
static bool add_glob(struct parse_state *state, struct config_text written, size_t literal_len) {
    char *pattern = arena_array(&state->scratch, 2, strlen(written.text) + 1), *end = pattern;
    if (!pattern)
        return error_set(state->error, "out of memory");
    for (size_t i = 0; written.text[i]; i++) {
        if (i < literal_len && strchr("*?[\\", written.text[i]))
            *end++ = '\\';
        *end++ = written.text[i];
    }
    glob_t found = { 0 };
    int code = glob(pattern, 0, is_fatal, &found);
    bool done =
        code == 0 || code == GLOB_NOMATCH || state->members_only ||
        error_set(state->error,
                  "cannot list the files of %s; check that the folder exists, and let this user read it",
                  written.text);
    for (size_t i = 0; code == 0 && done && i < found.gl_pathc; i++)
        done = add_file(state, found.gl_pathv[i], written.place, true);
    globfree(&found);
    return done;
}

bool includes_expand(struct parse_state *state, size_t first, const char *folder) {
    struct config_texts *includes = &state->config->cluster.includes;
    size_t count = includes->count - first;
    if (count == 0)
        return true;
    struct stat top;
    if (state->file_count == 0 && stat(state->config->path, &top) == 0 && !remember(state, &top))
        return false;
    struct config_text *written = arena_array(&state->scratch, count, sizeof *written);
    if (!written)
        return error_set(state->error, "out of memory");
    memcpy(written, includes->items + first, count * sizeof *written);
    includes->count = first;
    for (const struct config_text *item = written; item < written + count; item++) {
        size_t literal_len = bytes_start_with(bytes_of_text(item->text), folder) ? strlen(folder) : 0;
        bool is_glob = strpbrk(item->text + literal_len, "*?[") && access(item->text, F_OK) != 0;
        if (!(is_glob ? add_glob(state, *item, literal_len)
                      : add_file(state, item->text, item->place, false)))
            return false;
    }
    return true;
}
