#include "common/base/flags.h"

#include <stdlib.h>

#include "common/base/bytes.h"

enum { NO_FLAG = FLAGS_MAX };

void flags_print(const struct flag_table *table, FILE *out) {
    for (unsigned flag = 0; flag < table->count; flag++) {
        const struct flag_rule *rule = &table->rules[flag];
        if (!(table->allowed >> flag & 1))
            continue;
        char letter[] = { '-', rule->letter, ',', '\0' }, usage[40];
        (void)snprintf(usage, sizeof usage, "--%s %s", rule->name, rule->value ? rule->value : "");
        (void)fprintf(out, "  %3s %-20s %s", rule->letter ? letter : "", usage, rule->help);
        if (rule->fallback)
            (void)fprintf(out, " (default: %u)", rule->fallback);
        (void)fputc('\n', out);
    }
}

/* Sets `attached` to the value in --name=VALUE or -cVALUE. */
static unsigned find_flag(const struct flag_table *table, const char *word, const char **attached) {
    bool is_long = word[1] == '-';
    const char *rest = is_long ? word + strcspn(word, "=") : word + 2;
    *attached = *rest ? rest + is_long : NULL;
    struct bytes given = bytes_of(word + 2, (size_t)(rest - word - 2));
    unsigned shortened = NO_FLAG, candidates = 0;
    for (unsigned flag = 0; flag < table->count; flag++) {
        struct bytes name = bytes_of_text(table->rules[flag].name);
        if (!(table->allowed >> flag & 1))
            continue;
        if (is_long ? bytes_equal(given, name) : word[1] == table->rules[flag].letter)
            return flag;
        if (is_long && bytes_equal(given, bytes_first(name, given.len)) && candidates++ == 0)
            shortened = flag;
    }
    return table->lenient && candidates == 1 ? shortened : NO_FLAG;
}

static bool read_number(const struct flag_rule *rule, const char *text, unsigned *out, struct error *error) {
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    bool whole = text[0] >= '0' && text[0] <= '9' && (!*end || (rule->unit && strcmp(end, rule->unit) == 0));
    if (!whole || number < rule->min || number > rule->max)
        return error_set(error, "--%s takes a whole number from %u to %u, not \"%s\"", rule->name, rule->min,
                         rule->max, text);
    *out = (unsigned)number;
    return true;
}

static bool store(const struct flag_table *table, struct arguments *arguments, unsigned flag,
                  const char *text, struct error *error) {
    const struct flag_rule *rule = &table->rules[flag];
    if (rule->value && (!text || !*text))
        return error_set(error, "--%s needs a value: --%s %s", rule->name, rule->name, rule->value);
    if (!rule->value && text)
        return error_set(error, "--%s takes no value", rule->name);
    if (rule->value && !rule->repeatable && !table->lenient && arguments->text[flag])
        return error_set(error, "--%s is given twice; keep one", rule->name);
    arguments->text[flag] = text ? text : "";
    if (rule->repeatable) {
        if (arguments->repeat_count == REPEATS_MAX)
            return error_set(error, "more than %d addresses and files; put them in a config file",
                             REPEATS_MAX);
        arguments->repeats[arguments->repeat_count++] = (struct flag_value){ flag, text };
    }
    return rule->max == 0 || read_number(rule, arguments->text[flag], &arguments->number[flag], error);
}

static bool store_operand(struct arguments *arguments, const char *word, struct error *error) {
    if (arguments->operand_count == OPERANDS_MAX)
        return error_set(error, "\"%s\" is one argument too many", word);
    arguments->operands[arguments->operand_count++] = word;
    return true;
}

static bool is_flag(const char *word) {
    return word[0] == '-' && word[1];
}

bool flags_parse(const struct flag_table *table, char *const *words, struct arguments *arguments,
                 struct error *error) {
    memset(arguments, 0, sizeof *arguments);
    for (unsigned flag = 0; flag < table->count; flag++)
        arguments->number[flag] = table->rules[flag].fallback;
    bool ok = true, flags_ended = false;
    for (unsigned last = NO_FLAG; ok && *words; words++) {
        const char *word = *words, *value;
        if (flags_ended || !is_flag(word)) { /* as in --backend A B */
            bool continues = last != NO_FLAG && table->rules[last].repeatable;
            ok = continues ? store(table, arguments, last, word, error)
                           : store_operand(arguments, word, error);
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else {
            last = find_flag(table, word, &value);
            if (last == NO_FLAG)
                return error_set(error, "there is no flag %s here", word);
            if (!value && table->rules[last].value && words[1] && !is_flag(words[1]))
                value = *++words;
            ok = store(table, arguments, last, value, error);
        }
    }
    return ok;
}
