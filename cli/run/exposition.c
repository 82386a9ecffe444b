#include "cli/run/exposition.h"

#include <stdlib.h>

#define HELP BYTES_LITERAL("# HELP ")

struct metric_family { /* of one agent */
    struct bytes name, lines;
    const struct exposition *part;
};

/* With its line feed; empty if no whole line is left. */
static struct bytes take_line(struct bytes *text) {
    const uint8_t *end = text->len > 0 ? memchr(text->at, '\n', text->len) : NULL;
    struct bytes line = bytes_first(*text, end ? (size_t)(end - text->at) + 1 : 0);
    *text = bytes_after(*text, line.len);
    return line;
}

static struct bytes metric_name(struct bytes text) {
    size_t len = 0;
    while (len < text.len && !strchr(" {\n", text.at[len]))
        len++;
    return bytes_first(text, len);
}

/* Only counts them if `families` is NULL. */
static size_t find_families(const struct exposition *parts, size_t count, struct metric_family *families) {
    size_t found = 0;
    for (const struct exposition *part = parts; part < parts + count; part++) {
        struct metric_family *open = NULL;
        for (struct bytes rest = part->text, line; (line = take_line(&rest)).len > 0;) {
            bool opens = bytes_equal(bytes_first(line, HELP.len), HELP);
            if (opens && families) {
                open = &families[found];
                *open = (struct metric_family){ metric_name(bytes_after(line, HELP.len)),
                                                bytes_first(line, 0), part };
            }
            found += opens;
            if (open)
                open->lines.len += line.len;
        }
    }
    return found;
}

static int compare_families(const void *left, const void *right) {
    const struct metric_family *a = left, *b = right;
    int order = memcmp(a->name.at, b->name.at, MIN(a->name.len, b->name.len));
    if (order != 0)
        return order;
    if (a->name.len != b->name.len)
        return a->name.len < b->name.len ? -1 : 1;
    return (a->part > b->part) - (a->part < b->part);
}

static bool append_sample(struct buffer *out, struct bytes line, const char *agent) {
    struct bytes name = metric_name(line), rest = bytes_after(line, name.len);
    if (name.len == 0 || rest.len == 0)
        return true;
    bool labelled = rest.at[0] == '{';
    return buffer_append(out, name) && buffer_printf(out, "{agent=\"%s\"%c", agent, labelled ? ',' : '}') &&
           buffer_append(out, bytes_after(rest, labelled));
}

static bool append_family(struct buffer *out, const struct metric_family *family, bool with_heading) {
    bool ok = true;
    for (struct bytes rest = family->lines, line; ok && (line = take_line(&rest)).len > 0;) {
        if (line.at[0] != '#')
            ok = append_sample(out, line, family->part->agent);
        else if (with_heading)
            ok = buffer_append(out, line);
    }
    return ok;
}

bool exposition_merge(const struct exposition *parts, size_t count, struct buffer *out) {
    size_t total = find_families(parts, count, NULL);
    struct metric_family *families = calloc(total + 1, sizeof *families);
    if (!families)
        return false;
    find_families(parts, count, families);
    qsort(families, total, sizeof *families, compare_families);
    bool ok = true;
    for (size_t i = 0; ok && i < total; i++)
        ok = append_family(out, &families[i], i == 0 || !bytes_equal(families[i - 1].name, families[i].name));
    free(families);
    return ok;
}
