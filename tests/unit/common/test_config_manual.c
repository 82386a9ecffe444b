/* Keeps the manual in step with the key table, and loads the examples in it. */
#include "tests/unit/support/unit.h"

#include <stdio.h>

#include "common/config/keys.h"
#include "common/config/text_file.h"

static const char *read_page(const char *path, struct buffer *page) {
    struct error error;
    if (!text_file_read(path, MIB, page, &error))
        fail_msg("%s", error.text);
    assert_true(buffer_append(page, bytes_of("", 1)));
    return (const char *)buffer_bytes(page).at;
}

static void render_value(struct buffer *out, const struct config_key *key) {
    static const char *const types[KEY_TYPE_COUNT] = {
        [KEY_SWITCH] = "`yes`, `no`",
        [KEY_TEXT] = "word",
        [KEY_HOST] = "host name",
        [KEY_PATH] = "path",
        [KEY_BACKEND] = "name",
        [KEY_PATHS] = "paths",
        [KEY_SOURCES] = "paths",
        [KEY_INCLUDES] = "paths",
        [KEY_WORDS] = "words",
        [KEY_HOSTS] = "host names",
        [KEY_ADDRESSES] = "addresses",
        [KEY_SERVERS] = "addresses",
        [KEY_NETWORKS] = "networks",
        [KEY_CLIENTS] = "networks, `all`",
        [KEY_URL_PATHS] = "URL paths",
        [KEY_FIELDS] = "`Name: value`",
        [KEY_FIELD_NAMES] = "field names",
    };
    size_t start = buffer_len(out);
    assert_true(buffer_append(out, bytes_of_text(types[key->type])));
    if (key->max > 0) {
        enum quantity_kind kind = key_quantity_kind(key);
        assert_true(
            buffer_printf(out, "%s%s to %s", key->type == KEY_SERVERS ? ", each with a `weight=` of " : "",
                          quantity_format(kind, key->min).text, quantity_format(kind, key->max).text));
    }
    for (const struct key_choice *choice = key->choices; choice && choice->word; choice++)
        if (keys_choice_name(key, choice->value) == choice->word)
            assert_true(buffer_printf(out, "%s`%s`", buffer_len(out) > start ? ", " : "", choice->word));
}

static void render_table(struct buffer *out, const struct config_section *section) {
    assert_true(buffer_printf(out, "\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n"));
    for (const struct config_key *key = section->keys; key < section->keys + section->key_count; key++) {
        assert_true(buffer_printf(out, "| `%s` | ", key->name));
        render_value(out, key);
        assert_true(key->default_value ? buffer_printf(out, " | `%s`", key->default_value)
                                       : buffer_printf(out, " |"));
        assert_true(buffer_printf(out, " | %s |\n", key->help));
    }
    assert_true(buffer_append(out, bytes_of("\n", 2)));
}

static void the_reference_lists_every_key(void **state UNUSED) {
    struct buffer page = { 0 };
    const char *text = read_page(CSSL_SOURCE_DIR "/docs/configuration.md", &page);
    bool in_step = true;
    for (enum section_kind kind = 0; kind < SECTION_KIND_COUNT; kind++) {
        struct buffer table = { 0 };
        render_table(&table, config_sections[kind]);
        if (!strstr(text, (const char *)table.data)) {
            printf("The table for [%s] must read:\n%s", config_sections[kind]->name,
                   (const char *)table.data);
            in_step = false;
        }
        buffer_free(&table);
    }
    buffer_free(&page);
    assert_true(in_step);
}

static void every_example_loads(void **state UNUSED) {
    static const char *const paths[] = { CSSL_SOURCE_DIR "/docs/configuration.md",
                                         CSSL_SOURCE_DIR "/docs/migrating.md" };
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        struct buffer page = { 0 };
        unsigned examples = 0;
        for (const char *at = read_page(paths[i], &page); (at = strstr(at, "```ini\n")); examples++) {
            at += strlen("```ini\n");
            struct error error;
            const struct config *config =
                config_parse(bytes_of(at, (size_t)(strstr(at, "```") - at)), paths[i], &error);
            if (!config)
                fail_msg("example %u: %s", examples + 1, error.text);
            config_unref(config);
        }
        assert_true(examples >= 2);
        buffer_free(&page);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_lists_every_key),
        cmocka_unit_test(every_example_loads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
