#include "hagent/certs/watch.h"

#include <sys/stat.h>

#include "common/base/hash.h"

struct watched {
    const char *path;
    bool is_search;
    enum search_kind kind;
    uint64_t stamp;
};

/* Links are followed, since certbot and Kubernetes renew by pointing a link at a new file. The ctime catches
 * a copy that keeps the size and the mtime. */
static uint64_t stamp_file(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        return 0;
    const uint64_t inputs[] = { status.st_ino,
                                (uint64_t)status.st_size,
                                (uint64_t)status.st_mtim.tv_sec,
                                (uint64_t)status.st_mtim.tv_nsec,
                                (uint64_t)status.st_ctim.tv_sec,
                                (uint64_t)status.st_ctim.tv_nsec };
    return hash_bytes(bytes_of(inputs, sizeof inputs), 0);
}

/* Not the folder's own time, which any log or temporary file in it would change. */
static uint64_t stamp_search(const struct search *search) {
    uint64_t stamp = 0;
    for (size_t i = 0; i < search->count; i++)
        stamp = hash_bytes(bytes_of_text(search->paths[i]), stamp);
    return stamp;
}

static bool add(struct watch *watch, struct arena *arena, struct watched item) {
    item.path = arena_text(arena, bytes_of_text(item.path));
    struct watched *slot = item.path ? ARENA_PUSH(arena, watch->items, watch->count) : NULL;
    if (slot)
        *slot = item;
    return slot;
}

bool watch_file(struct watch *watch, struct arena *arena, const char *path) {
    return add(watch, arena, (struct watched){ .path = path, .stamp = stamp_file(path) });
}

bool watch_search(struct watch *watch, struct arena *arena, const char *pattern, enum search_kind kind,
                  const struct search *found) {
    return add(watch, arena, (struct watched){ pattern, true, kind, stamp_search(found) });
}

static bool item_changed(const struct watched *item) {
    if (!item->is_search)
        return stamp_file(item->path) != item->stamp;
    struct arena scratch = { 0 };
    struct search search;
    struct error error;
    bool changed = !search_files(item->path, item->kind, &scratch, &search, &error) ||
                   stamp_search(&search) != item->stamp;
    arena_free(&scratch);
    return changed;
}

bool watch_changed(const struct watch *watch) {
    for (size_t i = 0; i < watch->count; i++)
        if (item_changed(&watch->items[i]))
            return true;
    return false;
}
