#include "hagent/certs/search.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#define GLOB_CHARACTERS "*?[{"

enum { SEARCH_FILES_MAX = 500000 };

struct walk {
    enum search_kind kind;
    struct arena *arena;
    struct search *search;
    struct error *error;
};

const char *search_endings(enum search_kind kind) {
    return kind == SEARCH_KEYS ? ".key .pem .der" : ".pem .crt .cer .cert .der";
}

static bool has_ending(const char *path, enum search_kind kind) {
    const char *dot = strrchr(path, '.');
    const char *listed = dot ? strcasestr(search_endings(kind), dot) : NULL;
    return listed && strcspn(listed, " ") == strlen(dot);
}

static bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool add_file(const struct walk *walk, const char *path) {
    if (walk->search->count == SEARCH_FILES_MAX)
        return error_set(walk->error, "more than %d files match; narrow the folder or glob",
                         SEARCH_FILES_MAX);
    const char **slot = ARENA_PUSH(walk->arena, walk->search->paths, walk->search->count);
    return (slot && (*slot = arena_text(walk->arena, bytes_of_text(path)))) ||
           error_set(walk->error, "out of memory");
}

/* Hidden names are editors' leftovers, macOS's metadata and the inner folders of a Kubernetes secret. */
static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0;
}

/* A subfolder that cannot be listed is passed on like a file, so that it fails alone when it is read. */
static bool add_folder(const struct walk *walk, const char *folder, bool with_subfolders) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0 && errno == EACCES && !with_subfolders)
        return add_file(walk, folder);
    if (count < 0)
        return error_set(walk->error, "cannot list %s: %s; let this user read it", folder, strerror(errno));
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    bool done = true;
    for (int i = 0; done && i < count; i++) {
        const char *path = arena_printf(walk->arena, "%s%s%s", folder, slash, entries[i]->d_name);
        if (!path)
            done = error_set(walk->error, "out of memory");
        else if (entries[i]->d_type != DT_REG && is_folder(path))
            done = !with_subfolders || add_folder(walk, path, false);
        else if (has_ending(path, walk->kind))
            done = add_file(walk, path);
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    return done;
}

/* The length of the longest folder that exists as it is written, brackets and braces included. */
static size_t literal_len(const char *pattern) {
    char folder[PATH_MAX];
    if (!bytes_to_text(bytes_of_text(pattern), folder, sizeof folder))
        return 0;
    for (char *slash; (slash = strrchr(folder, '/')) && slash > folder;) {
        *slash = '\0';
        if (is_folder(folder))
            return (size_t)(slash - folder);
    }
    return 0;
}

static const char *escape_folders(struct arena *arena, const char *pattern) {
    char *out = arena_array(arena, 2 * strlen(pattern) + 1, 1);
    size_t literal = literal_len(pattern), len = 0;
    for (size_t i = 0; out && pattern[i]; i++) {
        if (i < literal && strchr(GLOB_CHARACTERS "}\\", pattern[i]))
            out[len++] = '\\';
        out[len++] = pattern[i];
    }
    return out;
}

static _Thread_local const struct walk *globbing; /* glob(3) gives its callback no context */

static int stops_glob(const char *path, int cause) {
    return cause == EACCES ? !add_file(globbing, path) : cause != ENOENT && cause != ENOTDIR;
}

static bool add_matches(const struct walk *walk, const char *pattern) {
    const char *escaped = escape_folders(walk->arena, pattern);
    if (!escaped)
        return error_set(walk->error, "out of memory");
    glob_t matches = { 0 };
    globbing = walk;
    int outcome = glob(escaped, GLOB_BRACE, stops_glob, &matches);
    globbing = NULL;
    bool done = outcome == 0 || outcome == GLOB_NOMATCH ||
                error_set(walk->error, "cannot list the folders in %s; let this user read them", pattern);
    bool any_ending = pattern[strlen(pattern) - 1] == '*'; /* which would take README and staples too */
    for (size_t i = 0; done && outcome == 0 && i < matches.gl_pathc; i++) {
        const char *path = matches.gl_pathv[i];
        if (is_folder(path))
            done = add_folder(walk, path, false);
        else if (!any_ending || has_ending(path, walk->kind))
            done = add_file(walk, path);
    }
    globfree(&matches);
    return done;
}

bool search_files(const char *pattern, enum search_kind kind, struct arena *arena, struct search *search,
                  struct error *error) {
    const struct walk walk = { kind, arena, search, error };
    struct stat status;
    bool exists = stat(pattern, &status) == 0;
    *search = (struct search){ 0 };
    if (exists && S_ISDIR(status.st_mode))
        return add_folder(&walk, pattern, true);
    if (!exists && strpbrk(pattern + literal_len(pattern), GLOB_CHARACTERS))
        return add_matches(&walk, pattern);
    search->named = true;
    return add_file(&walk, pattern);
}
