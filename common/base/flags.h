/* The command-line parser of all programs. Each has a table of rules, and a flag is known by its index there.
 */
#pragma once

#include <stdio.h>

#include "common/base/error.h"

enum { EXIT_USAGE = 2, FLAGS_MAX = 64, OPERANDS_MAX = 3, REPEATS_MAX = 256 };

struct flag_rule {
    const char *name, *value, *help; /* a switch has no value */
    char letter;
    bool repeatable;
    unsigned min, max, fallback; /* it takes a number if `max` is not 0 */
    const char *unit;            /* may follow the number; or NULL */
};

struct flag_table {
    const struct flag_rule *rules;
    unsigned count;
    uint64_t allowed; /* a bit for each rule that applies */
    bool lenient;     /* as with getopt_long, a name may be shortened, and of two values the last counts */
};

struct flag_value {
    unsigned flag;
    const char *text;
};

struct arguments {
    const char *text[FLAGS_MAX];            /* the last value; "" for a switch; NULL if it was not given */
    unsigned number[FLAGS_MAX];             /* of flags that take one, or their default */
    struct flag_value repeats[REPEATS_MAX]; /* every value of the flags that may be repeated, in order */
    size_t repeat_count;
    const char *operands[OPERANDS_MAX];
    size_t operand_count;
};

/* `words` ends with NULL. Flags and operands may come in any order. */
bool flags_parse(const struct flag_table *table, char *const *words, struct arguments *arguments,
                 struct error *error);
void flags_print(const struct flag_table *table, FILE *out);
