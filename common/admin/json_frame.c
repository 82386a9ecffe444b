#include "common/admin/json_frame.h"

#include <openssl/evp.h>

json_t *json_frame_parse(struct bytes text) {
    json_t *value = json_loadb((const char *)text.at, text.len, 0, NULL);
    if (json_is_object(value))
        return value;
    json_decref(value);
    return NULL;
}

static int append(const char *text, size_t len, void *out) {
    return buffer_append(out, bytes_of(text, len)) ? 0 : -1;
}

bool json_frame_render(json_t *value, struct buffer *out) {
    size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(JSON_REAL_DIGITS);
    bool ok = value && json_dump_callback(value, append, out, flags) == 0;
    json_decref(value);
    return ok;
}

const char *json_frame_string(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

json_t *json_frame_text(const char *text) {
    json_t *value = json_string(text);
    char *ascii = value ? NULL : strdup(text);
    if (!ascii)
        return value;
    for (char *at = ascii; *at; at++)
        *at = (char)(*at & 0x80 ? '?' : *at);
    value = json_string(ascii);
    free(ascii);
    return value;
}

json_t *json_frame_binary(struct bytes binary) {
    struct buffer scratch = { 0 };
    uint8_t *text = buffer_reserve(&scratch, (binary.len + 2) / 3 * 4 + 1);
    json_t *value =
        text ? json_stringn((char *)text, (size_t)EVP_EncodeBlock(text, binary.at, (int)binary.len)) : NULL;
    buffer_free(&scratch);
    return value;
}

bool json_frame_take_binary(const json_t *value, struct buffer *out) {
    struct bytes text = bytes_of_text(json_string_value(value));
    if (text.len == 0)
        return json_is_string(value);
    uint8_t *room = text.len % 4 == 0 ? buffer_reserve(out, text.len) : NULL;
    if (!room || EVP_DecodeBlock(room, text.at, (int)text.len) != (int)(text.len / 4 * 3))
        return false;
    buffer_commit(out, text.len / 4 * 3 - (text.at[text.len - 1] == '=') - (text.at[text.len - 2] == '='));
    return true;
}
