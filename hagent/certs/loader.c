#include "hagent/certs/loader.h"

#include "common/config/text_file.h"

bool loader_out_of_memory(const struct loader *loader) {
    return error_set(loader->error, "out of memory");
}

bool loader_read(struct loader *loader, const char *path, size_t limit, struct buffer *content) {
    *content = (struct buffer){ .secret = true };
    if (!watch_file(loader->watch, loader->arena, path))
        return loader_out_of_memory(loader);
    return text_file_read(path, limit, content, loader->error);
}

bool loader_read_bundle(struct loader *loader, const char *path, size_t limit, unsigned parts,
                        struct bundle *bundle) {
    struct buffer content;
    bool done = loader_read(loader, path, limit, &content) &&
                bundle_parse(&loader->reader, buffer_bytes(&content), path, parts, bundle, loader->error);
    buffer_free(&content);
    return done;
}

bool loader_search(struct loader *loader, const char *pattern, enum search_kind kind, struct search *search) {
    bool searched = search_files(pattern, kind, &loader->scratch, search, loader->error);
    if (!searched)
        search->count = 0;
    if (!watch_search(loader->watch, loader->arena, pattern, kind, search))
        return loader_out_of_memory(loader);
    if (searched && search->count == 0)
        return error_set(loader->error,
                         "nothing is found at %s; check the path, and that the files' names end in one of %s",
                         pattern, search_endings(kind));
    return searched;
}

bool loader_lacks_memory(const struct loader *loader) {
    return strstr(loader->error->text, "out of memory");
}

bool loader_tolerate(struct loader *loader) {
    if (loader_lacks_memory(loader))
        return false;
    const char *text = arena_text(loader->arena, bytes_of_text(loader->error->text));
    struct site_problem *slot =
        text ? ARENA_PUSH(loader->arena, loader->problems, loader->problem_count) : NULL;
    if (slot)
        slot->text = text;
    return slot || loader_out_of_memory(loader);
}

bool loader_fail_at(struct loader *loader, struct config_place place) {
    config_error_at(place, loader->error);
    return loader->config_unchanged && loader_tolerate(loader);
}

time_t loader_time(const ASN1_TIME *time) {
    struct tm parts;
    return time && ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}
