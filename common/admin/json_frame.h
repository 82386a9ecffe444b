/* The JSON objects that commands and replies carry. */
#pragma once

#include <jansson.h>

#include "common/base/buffer.h"

enum { JSON_REAL_DIGITS = 6 };

/* NULL unless the text is a JSON object. */
json_t *json_frame_parse(struct bytes text);
/* Appends the value, and drops the caller's reference to it. False if it is NULL, or without memory. */
MUST_CHECK bool json_frame_render(json_t *value, struct buffer *out);

/* The member's text; "" if it is missing or not a string. */
const char *json_frame_string(const json_t *object, const char *key);
/* As json_string, but text that is not UTF-8, such as a file name may be, has "?" for each byte above 127. */
json_t *json_frame_text(const char *text);

/* Bytes travel as a base64 string. NULL without memory. */
json_t *json_frame_binary(struct bytes binary);
MUST_CHECK bool json_frame_take_binary(const json_t *value, struct buffer *out);
