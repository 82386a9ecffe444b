#include "common/config/values.h"

#include <ctype.h>
#include <strings.h>

#include "common/config/names.h"
#include "common/config/path.h"
#include "common/config/spelling.h"
#include "common/config/syntax.h"
#include "common/config/text_file.h"

typedef bool item_parser(const struct setting *setting, char *text);

static bool out_of_memory(const struct setting *setting) {
    return error_set(setting->error, "out of memory");
}

static bool store_number(const struct setting *setting, uint64_t value) {
    switch (setting->key->size) {
    case sizeof(bool):
        *(bool *)setting->field = value;
        break;
    case sizeof(uint16_t):
        *(uint16_t *)setting->field = (uint16_t)value;
        break;
    case sizeof(uint32_t):
        *(uint32_t *)setting->field = (uint32_t)value;
        break;
    default:
        *(uint64_t *)setting->field = value;
    }
    return true;
}

static bool store_text(const struct setting *setting, const char *text) {
    struct config_texts *list = setting->field;
    struct config_text *slot =
        key_is_list(setting->key) ? ARENA_PUSH(setting->arena, list->items, list->count) : setting->field;
    if (!slot || !text)
        return out_of_memory(setting);
    *slot = (struct config_text){ text, setting->place };
    return true;
}

static const struct key_choice *find_choice(const struct key_choice *choices, const char *text) {
    for (; choices && choices->word; choices++)
        if (spelling_same(choices->word, text))
            return choices;
    return NULL;
}

static bool refuse_choice(const struct setting *setting, const char *text) {
    const struct config_key *key = setting->key;
    struct buffer names = { 0 };
    bool listed = true;
    for (const struct key_choice *choice = key->choices; listed && choice->word; choice++)
        if (keys_choice_name(key, choice->value) == choice->word)
            listed = buffer_printf(&names, "%s%s", choice == key->choices ? "" : ", ", choice->word);
    error_set(setting->error, "%s cannot be \"%.80s\"; choose from %.*s", key->name, text,
              BYTES_PRINT(buffer_bytes(&names)));
    buffer_free(&names);
    return listed ? false : out_of_memory(setting);
}

static bool parse_switch(const struct setting *setting, char *text) {
    static const struct key_choice words[] = {
        { "yes", 1 },     { "on", 1 },       { "true", 1 }, { "1", 1 },     { "y", 1 },
        { "enabled", 1 }, { "no", 0 },       { "off", 0 },  { "false", 0 }, { "0", 0 },
        { "n", 0 },       { "disabled", 0 }, { NULL, 0 },
    };
    const struct key_choice *choice = find_choice(words, text);
    if (!choice)
        return error_set(setting->error, "%s cannot be \"%.80s\"; write yes or no", setting->key->name, text);
    return store_number(setting, choice->value);
}

static bool parse_choice(const struct setting *setting, char *text) {
    const struct key_choice *choice = find_choice(setting->key->choices, text);
    if (!choice)
        return refuse_choice(setting, text);
    if (key_is_list(setting->key))
        return store_text(setting, keys_choice_name(setting->key, choice->value));
    return store_number(setting, choice->value);
}

static bool read_quantity(const struct setting *setting, const char *name, const char *text,
                          uint64_t *value) {
    static const char *const cures[] = {
        [QUANTITY_COUNT] = "a whole number, such as 4",
        [QUANTITY_SIZE] = "a size, such as 4096, 64k or 1g",
        [QUANTITY_DURATION] = "a number with a unit, such as 500ms, 30s, 5m, 12h or 7d",
    };
    const struct config_key *key = setting->key;
    enum quantity_kind kind = key_quantity_kind(key);
    const char *separator = key->choices ? ", or " : "", *word = key->choices ? key->choices->word : "";
    if (!quantity_parse(kind, text, value))
        return error_set(setting->error, "%s cannot be \"%.80s\"; write %s%s%s", name, text, cures[kind],
                         separator, word);
    if (*value < key->min || *value > key->max)
        return error_set(setting->error, "%s cannot be %.80s; choose from %s to %s%s%s", name, text,
                         quantity_format(kind, key->min).text, quantity_format(kind, key->max).text,
                         separator, word);
    return true;
}

static bool parse_quantity(const struct setting *setting, char *text) {
    const struct key_choice *choice = find_choice(setting->key->choices, text);
    uint64_t value = choice ? choice->value : 0;
    return (choice || read_quantity(setting, setting->key->name, text, &value)) &&
           store_number(setting, value);
}

static bool parse_word(const struct setting *setting, char *text) {
    for (const char *at = text; *at; at++)
        if (!isgraph((unsigned char)*at))
            return error_set(setting->error, "%s cannot be \"%.80s\"; write one word, in ASCII",
                             setting->key->name, text);
    return store_text(setting, text);
}

static bool host_valid(const char *name) {
    if (strncmp(name, "*.", 2) == 0)
        name += 2;
    size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789.-_");
    return len > 0 && !name[len] && name[0] != '.' && name[len - 1] != '.' && !strstr(name, "..");
}

static bool parse_host(const struct setting *setting, char *text) {
    size_t len = name_without_final_dot(bytes_of_text(text)).len;
    text[len] = '\0';
    for (size_t i = 0; i < len; i++)
        text[i] = (char)name_lower((uint8_t)text[i]);
    if (len > HOST_NAME_MAX_LEN || !host_valid(text))
        return error_set(setting->error,
                         "\"%.80s\" is not a host name; write example.com or *.example.com, without a port, "
                         "and an international name in its xn-- form",
                         text);
    return store_text(setting, text);
}

char *value_path(struct arena *arena, const char *folder, const char *path) {
    while (strncmp(path, "./", 2) == 0)
        path += 1 + strspn(path + 1, "/");
    if (path[0] == '/')
        return arena_text(arena, bytes_of_text(path));
    return arena_printf(arena, "%s/%s", strcmp(folder, "/") == 0 ? "" : folder, path);
}

bool config_is_uri(const char *source) { /* RFC 3986, 3.1 */
    size_t len = 0;
    while (isalnum((unsigned char)source[len]) || (source[len] && strchr("+-.", source[len])))
        len++;
    return len > 1 && isalpha((unsigned char)source[0]) && source[len] == ':';
}

static bool parse_path(const struct setting *setting, char *text) {
    const struct key_choice *choice = find_choice(setting->key->choices, text);
    if (choice)
        return choice->value == 0 || store_text(setting, choice->word);
    if (setting->key->type == KEY_SOURCES && config_is_uri(text))
        return store_text(setting, text);
    return store_text(setting, value_path(setting->arena, setting->folder, text));
}

static bool parse_address(const struct setting *setting, char *text) {
    struct config_endpoints *list = setting->field;
    struct config_endpoint *item = ARENA_PUSH(setting->arena, list->items, list->count);
    if (!item)
        return out_of_memory(setting);
    item->weight = 1;
    item->place = setting->place;
    return endpoint_parse(text, setting->key->default_port, setting->folder, &item->endpoint, setting->error);
}

static bool parse_network(const struct setting *setting, char *text) {
    struct config_networks *list = setting->field;
    struct ip_network *item = ARENA_PUSH(setting->arena, list->items, list->count);
    return item ? ip_network_parse(text, item, setting->error) : out_of_memory(setting);
}

static bool parse_clients(const struct setting *setting, char *text) {
    char all_v4[] = "0.0.0.0/0", all_v6[] = "::/0";
    if (strcasecmp(text, "all") == 0)
        return parse_network(setting, all_v4) && parse_network(setting, all_v6);
    return parse_network(setting, text);
}

static bool parse_url_path(const struct setting *setting, char *text) {
    if (text[0] != '/' || strpbrk(text, "*?#^"))
        return error_set(setting->error,
                         "path cannot be \"%.80s\"; write one such as /api, which matches all below it too. "
                         "It takes no pattern or query",
                         text);
    struct request_path path;
    bool done = path_read(bytes_of_text(text), &path) || out_of_memory(setting);
    path_free(&path);
    if (done && path.unpredictable)
        return error_set(
            setting->error,
            "path cannot be \"%.80s\", which backends read in different ways; write it without \"..\"", text);
    return done && store_text(setting, text);
}

bool config_field_names_alike(struct bytes a, struct bytes b) {
    for (size_t i = 0; a.len == b.len && i < a.len; i++)
        if (name_lower(a.at[i]) != name_lower(b.at[i]) && (isalnum(a.at[i]) || isalnum(b.at[i])))
            return false;
    return a.len == b.len;
}

/* The grammar is that of RFC 9110, 5.1 and 5.5. */
static bool parse_field(const struct setting *setting, char *text) {
    size_t colon = strcspn(text, ":");
    struct bytes name = text_trim(bytes_of(text, colon)),
                 value = text_trim(bytes_after(bytes_of_text(text), colon + 1));
    bool takes_value = setting->key->type == KEY_FIELDS,
         valid = name.len > 0 && (takes_value || value.len == 0);
    for (size_t i = 0; i < name.len; i++)
        valid = valid && (isalnum(name.at[i]) || strchr("!#$%&'*+-.^_`|~", name.at[i]));
    for (size_t i = 0; i < value.len; i++)
        valid = valid && (!iscntrl(value.at[i]) || value.at[i] == '\t');
    if (!valid)
        return error_set(setting->error, "%s cannot be \"%.80s\"; write %s", setting->key->name, text,
                         takes_value ? "one field, as in X-Tier: api"
                                     : "names of fields, as in Server, X-Powered-By");
    struct config_fields *list = setting->field;
    struct config_field *item = ARENA_PUSH(setting->arena, list->items, list->count);
    const char *name_text = item ? arena_text(setting->arena, name) : NULL;
    const char *value_text = name_text ? arena_text(setting->arena, value) : NULL;
    if (!value_text)
        return out_of_memory(setting);
    *item = (struct config_field){ bytes_of_text(name_text), bytes_of_text(value_text), setting->place };
    return true;
}

static const struct type {
    item_parser *parse;
    const char *separators;
    bool literal; /* separators inside quotes are part of the item */
} types[KEY_TYPE_COUNT] = {
    [KEY_SWITCH] = { parse_switch, "", false },      [KEY_CHOICE] = { parse_choice, "", false },
    [KEY_COUNT] = { parse_quantity, "", false },     [KEY_SIZE] = { parse_quantity, "", false },
    [KEY_DURATION] = { parse_quantity, "", false },  [KEY_TEXT] = { parse_word, "", false },
    [KEY_HOST] = { parse_host, "", false },          [KEY_PATH] = { parse_path, "", true },
    [KEY_BACKEND] = { parse_word, "", false },       [KEY_PATHS] = { parse_path, ",", true },
    [KEY_SOURCES] = { parse_path, ",", true },       [KEY_INCLUDES] = { parse_path, ",", true },
    [KEY_WORDS] = { parse_word, ", ", false },       [KEY_HOSTS] = { parse_host, ", ", false },
    [KEY_CHOICES] = { parse_choice, ",: ", false },  [KEY_ADDRESSES] = { parse_address, ", ", false },
    [KEY_SERVERS] = { parse_address, ", =", false }, [KEY_NETWORKS] = { parse_network, ", ", false },
    [KEY_CLIENTS] = { parse_clients, ", ", false },  [KEY_URL_PATHS] = { parse_url_path, ", ", false },
    [KEY_FIELDS] = { parse_field, "", true },        [KEY_FIELD_NAMES] = { parse_field, ", ", false },
};

static bool next_text(const struct setting *setting, struct bytes *rest, char **text, bool *quoted) {
    struct syntax_item item;
    *text = NULL;
    if (!syntax_next_item(rest, types[setting->key->type].separators, &item, setting->error))
        return false;
    if (!item.text.at)
        return true;
    *text = arena_array(setting->arena, item.text.len + 1, 1);
    if (!*text)
        return out_of_memory(setting);
    syntax_item_copy(&item, *text);
    *quoted = item.quoted;
    return true;
}

/* Reads what follows the word "weight", and gives it to the server before it. */
static bool parse_weight(const struct setting *setting, struct bytes *rest) {
    struct config_endpoints *servers = setting->field;
    char *text;
    bool quoted;
    uint64_t weight;
    if (!next_text(setting, rest, &text, &quoted))
        return false;
    if (!text || servers->count == 0 || servers->items[servers->count - 1].place.line != setting->place.line)
        return error_set(setting->error, "a weight follows its server, as in 10.0.0.1:80 weight=2");
    if (!read_quantity(setting, "weight", text, &weight))
        return false;
    servers->items[servers->count - 1].weight = (uint32_t)weight;
    return true;
}

static bool parse_role(const struct setting *setting, const char *word, enum server_role role) {
    struct config_endpoints *servers = setting->field;
    struct config_endpoint *server = servers->count > 0 ? &servers->items[servers->count - 1] : NULL;
    if (!server || server->place.line != setting->place.line)
        return error_set(setting->error, "%s follows its server, as in 10.0.0.1:80 %s", word, word);
    server->role = MAX(server->role, role);
    return true;
}

static bool parse_item(const struct setting *setting, char *text, struct bytes *rest) {
    if (!*text)
        return error_set(setting->error, "%s is empty; give it a value, or remove the line",
                         setting->key->name);
    if (setting->key->type == KEY_SERVERS && strcasecmp(text, "weight") == 0)
        return parse_weight(setting, rest);
    if (setting->key->type == KEY_SERVERS && strcasecmp(text, "backup") == 0)
        return parse_role(setting, text, SERVER_BACKUP);
    if (setting->key->type == KEY_SERVERS && strcasecmp(text, "drain") == 0)
        return parse_role(setting, text, SERVER_DRAIN);
    return types[setting->key->type].parse(setting, text);
}

/* People also put a whole list in one pair of quotes. */
static bool parse_quoted_list(const struct setting *setting, struct bytes rest) {
    char *text;
    bool quoted, done;
    while ((done = next_text(setting, &rest, &text, &quoted)) && text)
        if (!parse_item(setting, text, &rest))
            return false;
    return done;
}

bool value_parse(const struct setting *setting, struct bytes value) {
    const struct type *type = &types[setting->key->type];
    char *text, nothing[] = "";
    bool quoted, done, any = false;
    while ((done = next_text(setting, &value, &text, &quoted)) && text) {
        struct bytes inside = text_trim(bytes_of_text(text));
        bool split = quoted && !type->literal && inside.len > 0 && strncasecmp(text, "unix:", 5) != 0;
        if (!(split ? parse_quoted_list(setting, inside) : parse_item(setting, text, &value)))
            return false;
        any = true;
    }
    return done && (any || parse_item(setting, nothing, &value));
}
