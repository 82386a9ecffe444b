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
    if (!search_files(pattern, kind, &loader->reader.arena, search, loader->error))
        return false;
    if (search->count == 0)
        return error_set(loader->error,
                         "nothing is found at %s; check the path, and that the files' names end in one of %s",
                         pattern, search_endings(kind));
    return search->named || watch_search(loader->watch, loader->arena, pattern, kind, search) ||
           loader_out_of_memory(loader);
}

time_t loader_time(const ASN1_TIME *time) {
    struct tm parts;
    return time && ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}
