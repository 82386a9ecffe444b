#include "hagent/certs/watch.h"

#include "common/base/hash.h"
#include "common/trust/file.h"

struct watched {
    const char *path;
    bool is_search;
    enum search_kind kind;
    uint64_t stamp;
};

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
    return add(watch, arena, (struct watched){ .path = path, .stamp = file_stamp(path) });
}

bool watch_search(struct watch *watch, struct arena *arena, const char *pattern, enum search_kind kind,
                  const struct search *found) {
    return add(watch, arena, (struct watched){ pattern, true, kind, stamp_search(found) });
}

static bool item_changed(const struct watched *item) {
    if (!item->is_search)
        return file_stamp(item->path) != item->stamp;
    struct arena scratch = { 0 };
    struct search search;
    struct error error;
    if (!search_files(item->path, item->kind, &scratch, &search, &error))
        search.count = 0;
    bool changed = stamp_search(&search) != item->stamp;
    arena_free(&scratch);
    return changed;
}

void watch_time(struct watch *watch, time_t when, time_t now) {
    if (when > now && (watch->until == 0 || when < watch->until))
        watch->until = when;
}

bool watch_changed(const struct watch *watch) {
    if (watch->until != 0 && time(NULL) >= watch->until)
        return true;
    for (size_t i = 0; i < watch->count; i++)
        if (item_changed(&watch->items[i]))
            return true;
    return false;
}
