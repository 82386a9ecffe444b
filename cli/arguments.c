#include "cli/arguments.h"

#include <stdlib.h>

#include "common/base/bytes.h"
#include "common/trust/authority.h"

static const struct flag_rule {
    const char *name, *value, *help; /* a switch has no value */
    char letter;
    bool repeatable;
    unsigned min, max, fallback; /* it takes a number if `max` is not 0 */
} rules[FLAG_COUNT] = {
    [FLAG_CONFIG] = { "config", "FILE", "the config file", .letter = 'c' },
    [FLAG_LISTEN] = { "listen", "ADDR", "where clients connect, such as :443; repeatable",
                      .repeatable = true },
    [FLAG_BACKEND] = { "backend", "ADDR", "a server to pass them to; repeatable", .repeatable = true },
    [FLAG_CERT] = { "cert", "FILE", "a certificate file, folder or glob (default: self-signed); repeatable",
                    .repeatable = true },
    [FLAG_KEY] = { "key", "FILE", "its key, unless that is in or beside it; repeatable", .repeatable = true },
    [FLAG_MODE] = { "mode", "http|tcp", "tcp relays any protocol (default: http)" },
    [FLAG_HAGENTS] = { "hagents", "N", "how many handshake agents", .min = 1, .max = 64, .fallback = 1 },
    [FLAG_DAGENTS] = { "dagents", "N", "how many data agents", .min = 1, .max = 64, .fallback = 1 },
    [FLAG_WORKERS] = { "workers", "N", "threads per agent (default: the usable cores)", .min = 1,
                       .max = 256 },
    [FLAG_RUN_DIR] = { "run-dir", "DIR",
                       "for cssl.conf, credentials and sockets (default: a temporary one)" },
    [FLAG_METRICS] = { "metrics", "ADDR", "serve /metrics, /healthz and a status page there" },
    [FLAG_GAGENT_USER] = { "gagent-user", "USER", "when started as root, run the GAgent as this user" },
    [FLAG_HAGENT_USER] = { "hagent-user", "USER", "the same for the HAgents" },
    [FLAG_DAGENT_USER] = { "dagent-user", "USER", "the same for the DAgents" },
    [FLAG_RENEW] = { "renew", NULL, "keep the CA, and replace the shared credentials and the operator's" },
    [FLAG_DAYS] = { "days", "N", "how long a credential lasts", .min = 1, .max = CREDENTIAL_DAYS_MAX,
                    .fallback = CREDENTIAL_DAYS_DEFAULT },
    [FLAG_JSON] = { "json", NULL, "print JSON instead of a table" },
    [FLAG_WATCH] = { "watch", NULL, "print it again every second" },
    [FLAG_TIMEOUT] = { "timeout", "S", "seconds to wait for connections to leave", .max = 7 * 24 * 3600,
                       .fallback = 60 },
    [FLAG_FORCE] = { "force", NULL, "go ahead where the command would refuse" },
    [FLAG_HELP] = { "help", NULL, "print this help", .letter = 'h' },
    [FLAG_VERSION] = { "version", NULL, "print the version" },
};

const char *arguments_flag_name(enum flag flag) {
    return rules[flag].name;
}

void arguments_print_flags(unsigned allowed, FILE *out) {
    for (enum flag flag = 0; flag < FLAG_COUNT; flag++) {
        const struct flag_rule *rule = &rules[flag];
        if (!(allowed >> flag & 1))
            continue;
        char letter[] = { '-', rule->letter, ',', '\0' }, usage[40];
        (void)snprintf(usage, sizeof usage, "--%s %s", rule->name, rule->value ? rule->value : "");
        (void)fprintf(out, "  %3s %-20s %s", rule->letter ? letter : "", usage, rule->help);
        if (rule->fallback)
            (void)fprintf(out, " (default: %u)", rule->fallback);
        (void)fputc('\n', out);
    }
}

/* Sets `attached` to the value in --name=VALUE or -cVALUE. FLAG_COUNT if the word is no flag of ours. */
static enum flag find_flag(const char *word, const char **attached) {
    bool is_long = word[1] == '-';
    const char *rest = is_long ? word + strcspn(word, "=") : word + 2;
    *attached = *rest ? rest + is_long : NULL;
    enum flag flag = 0;
    for (; flag < FLAG_COUNT; flag++)
        if (is_long
                ? bytes_equal(bytes_of(word + 2, (size_t)(rest - word - 2)), bytes_of_text(rules[flag].name))
                : word[1] == rules[flag].letter)
            break;
    return flag;
}

static bool store_number(struct arguments *arguments, enum flag flag, const char *text, struct error *error) {
    const struct flag_rule *rule = &rules[flag];
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    bool whole =
        text[0] >= '0' && text[0] <= '9' && (!*end || (flag == FLAG_TIMEOUT && strcmp(end, "s") == 0));
    if (!whole || number < rule->min || number > rule->max)
        return error_set(error, "--%s takes a whole number from %u to %u, not \"%s\"", rule->name, rule->min,
                         rule->max, text);
    arguments->number[flag] = (unsigned)number;
    return true;
}

static bool store(struct arguments *arguments, enum flag flag, const char *text, struct error *error) {
    const struct flag_rule *rule = &rules[flag];
    if (rule->value && (!text || !*text))
        return error_set(error, "--%s needs a value: --%s %s", rule->name, rule->name, rule->value);
    if (!rule->value && text)
        return error_set(error, "--%s takes no value", rule->name);
    if (rule->value && !rule->repeatable && arguments->text[flag])
        return error_set(error, "--%s is given twice; keep one", rule->name);
    arguments->text[flag] = text ? text : "";
    if (rule->repeatable) {
        if (arguments->repeat_count == REPEATS_MAX)
            return error_set(error, "more than %d addresses and files; put them in a config file",
                             REPEATS_MAX);
        arguments->repeats[arguments->repeat_count++] = (struct flag_value){ flag, text };
    }
    return rule->max == 0 || store_number(arguments, flag, arguments->text[flag], error);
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

bool arguments_parse(char *const *words, unsigned allowed, struct arguments *arguments, struct error *error) {
    memset(arguments, 0, sizeof *arguments);
    for (enum flag flag = 0; flag < FLAG_COUNT; flag++)
        arguments->number[flag] = rules[flag].fallback;
    bool ok = true, flags_ended = false;
    for (enum flag last = FLAG_COUNT; ok && *words; words++) {
        const char *word = *words, *value;
        if (flags_ended || !is_flag(word)) { /* as in --backend A B */
            bool continues = last != FLAG_COUNT && rules[last].repeatable;
            ok = continues ? store(arguments, last, word, error) : store_operand(arguments, word, error);
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else {
            last = find_flag(word, &value);
            if (last == FLAG_COUNT || !(allowed >> last & 1))
                return error_set(error, "there is no flag %s here", word);
            if (!value && rules[last].value && words[1] && !is_flag(words[1]))
                value = *++words;
            ok = store(arguments, last, value, error);
        }
    }
    return ok;
}
