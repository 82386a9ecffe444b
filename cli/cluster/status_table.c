#include "cli/cluster/status_table.h"

#include <string.h>
#include <time.h>

#include "cli/cluster/status_domains.h"
#include "common/base/util.h"

struct cell {
    char text[160];
};

/* An agent's text goes to the operator's terminal, so it must hold no escape sequence. */
static void print_safely(const char *text, FILE *out) {
    for (; *text; text++)
        (void)fputc(*text >= ' ' && *text <= '~' ? *text : '?', out);
}

static struct cell plain(const json_t *value) {
    struct cell cell = { "-" };
    if (json_is_string(value))
        (void)snprintf(cell.text, sizeof cell.text, "%s", json_string_value(value));
    else if (json_is_integer(value))
        (void)snprintf(cell.text, sizeof cell.text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    return cell;
}

static struct cell place(const json_t *address) {
    struct cell cell = plain(address);
    const char *file = strrchr(cell.text, '/');
    struct cell shortened;
    (void)snprintf(shortened.text, sizeof shortened.text, "unix:...%.100s", file ? file : "");
    return file && strlen(shortened.text) < strlen(cell.text) ? shortened : cell;
}

static struct cell percentage(const json_t *ratio) {
    struct cell cell;
    (void)snprintf(cell.text, sizeof cell.text, "%.0f%%", 100 * json_number_value(ratio));
    return cell;
}

static struct cell peers_well(const json_t *peers) {
    size_t well = 0;
    for (size_t i = 0; i < json_array_size(peers); i++)
        well += strcmp(plain(json_object_get(json_array_get(peers, i), "health")).text, "ok") == 0;
    struct cell cell;
    (void)snprintf(cell.text, sizeof cell.text, "%zu/%zu", well, json_array_size(peers));
    return cell;
}

static struct cell days_left(const json_t *credential) {
    struct cell cell;
    (void)snprintf(cell.text, sizeof cell.text, "%.0fd",
                   (json_number_value(json_object_get(credential, "expires")) - (double)time(NULL)) / 86400);
    return cell;
}

static const struct column {
    const char *title, *key;
    struct cell (*format)(const json_t *);
    bool to_the_right;
} columns[] = {
    { "NAME", "name", plain, false },       { "ROLE", "role", plain, false },
    { "ADDRESS", "address", place, false }, { "PID", "pid", plain, true },
    { "VERSION", "version", plain, false }, { "HEALTH", "health", plain, false },
    { "DUTY", "duty", plain, false },       { "NODE", "node_role", plain, false },
    { "LOAD", "load", percentage, true },   { "CARRYING", "carrying", plain, true },
    { "PEERS", "peers", peers_well, true }, { "EXPIRES", "credential", days_left, true },
};

static const char *const work_keys[] = { "accepted",       "moves",      "failovers", "failovers_saved",
                                         "failovers_lost", "handshakes", "sessions",  "requests" };

/* Without an agent, it yields the column's title. */
static struct cell cell_of(const json_t *agent, const struct column *column) {
    const json_t *value = json_object_get(agent, column->key);
    struct cell cell;
    (void)snprintf(cell.text, sizeof cell.text, "%s", agent ? "-" : column->title);
    return value && !json_is_null(value) ? column->format(value) : cell;
}

static void print_row(const json_t *agent, const int *widths, FILE *out) {
    for (size_t i = 0; i < ARRAY_LEN(columns); i++) {
        struct cell padded;
        (void)snprintf(padded.text, sizeof padded.text, "%s%*.120s", i ? "  " : "",
                       columns[i].to_the_right ? widths[i] : -widths[i], cell_of(agent, &columns[i]).text);
        print_safely(padded.text, out);
    }
    const char *gap = "  ";
    for (size_t i = 0; i < ARRAY_LEN(work_keys); i++) {
        const json_t *count = json_object_get(agent, work_keys[i]);
        if (json_is_integer(count)) {
            (void)fprintf(out, "%s%s=%s", gap, work_keys[i], plain(count).text);
            gap = " ";
        }
    }
    const char *library = json_string_value(json_object_get(agent, "library"));
    if (library) { /* its name and version, without the date that OpenSSL adds */
        struct cell name = { "" }, version = { "" };
        (void)sscanf(library, "%40s %40s", name.text, version.text);
        (void)fprintf(out, "%slibrary=", gap);
        print_safely(name.text, out);
        (void)fputc('/', out);
        print_safely(version.text, out);
    }
    (void)fputs(agent ? "\n" : "  WORK\n", out);
}

void status_table_print(const json_t *status, FILE *out) {
    const json_t *agents = json_object_get(status, "agents"), *warnings = json_object_get(status, "warnings");
    int widths[ARRAY_LEN(columns)];
    for (size_t i = 0; i < ARRAY_LEN(columns); i++) {
        widths[i] = (int)strlen(columns[i].title);
        for (size_t row = 0; row < json_array_size(agents); row++)
            widths[i] = MAX(widths[i], (int)strlen(cell_of(json_array_get(agents, row), &columns[i]).text));
    }
    print_row(NULL, widths, out);
    for (size_t row = 0; row < json_array_size(agents); row++)
        print_row(json_array_get(agents, row), widths, out);
    status_domains_print(status, out);
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        (void)fputs(i == 0 ? "\nwarning: " : "warning: ", out);
        print_safely(json_string_value(json_array_get(warnings, i)), out);
        (void)fputc('\n', out);
    }
}
