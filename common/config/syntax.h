/* The INI syntax: headings, `key = value` lines, comments, quotes and lists. It knows no key. */
#pragma once

#include "common/config/config.h"

enum { CONFIG_LINE_MAX = 1024 * 1024 };

struct syntax_handler { /* a hook that returns false has set the error, without the place */
    bool (*heading)(void *context, struct bytes inside, struct config_place place, struct error *error);
    bool (*setting)(void *context, const char *key, struct bytes value, struct config_place place,
                    struct error *error);
    void *context;
    bool skips_bad_lines; /* those that are neither a heading nor a setting */
};

/* After a value that ends in a comma, a line without a key of its own is one more setting of the same key. */
bool syntax_parse(struct bytes text, const char *file, const struct syntax_handler *handler,
                  struct error *error);

struct syntax_item {
    struct bytes text;
    bool quoted, escaped; /* if `escaped`, only syntax_item_copy gives the true text */
};

/* Takes the next item off a value. An item is quoted, or ends at one of the separators, of which a space
 * stands for every kind of space. Its text is NULL once the value is used up. */
bool syntax_next_item(struct bytes *rest, const char *separators, struct syntax_item *item,
                      struct error *error);
/* `out` needs room for the item's text and a NUL. */
void syntax_item_copy(const struct syntax_item *item, char *out);
