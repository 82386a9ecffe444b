#include "common/config/source_file.h"

bool source_file_put(struct buffer *sources, struct source_file file) {
    struct bytes path = bytes_of(file.path, strlen(file.path) + 1);
    uint8_t head[3 * sizeof(uint32_t)];
    struct writer out = writer_of(head, sizeof head);
    put_u32(&out, file.depth);
    put_u32(&out, (uint32_t)path.len);
    put_u32(&out, (uint32_t)file.text.len);
    return buffer_append(sources, bytes_of(head, out.len)) && buffer_append(sources, path) &&
           buffer_append(sources, file.text);
}

bool source_file_take(struct reader *sources, struct source_file *file, struct error *error) {
    file->depth = take_u32(sources);
    uint32_t path_len = take_u32(sources), text_len = take_u32(sources);
    struct bytes path = take_bytes(sources, path_len);
    file->path = (const char *)path.at;
    file->text = take_bytes(sources, text_len);
    return (!sources->overrun && path.len > 0 && path.at[path.len - 1] == '\0') ||
           error_set(error, "the last process's copy of the config is damaged; restart this agent");
}
