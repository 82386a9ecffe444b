#include "cli/cluster/status_domains.h"

#include <time.h>

#include "common/admin/json_frame.h"

struct time_text {
    char text[24];
};

static bool is_known(const json_t *domains) {
    return domains && strcmp(json_frame_string(json_array_get(domains, 0), "state"), "unknown") != 0;
}

void status_domains_merge(json_t *status) {
    const json_t *agents = json_object_get(status, "agents");
    for (size_t i = 0; i < json_array_size(agents); i++) {
        json_t *agent = json_array_get(agents, i), *domains = json_object_get(agent, "domains");
        if (json_is_array(domains) && !is_known(json_object_get(status, "domains")))
            json_object_set(status, "domains", domains);
        json_object_del(agent, "domains");
    }
}

static struct time_text time_of(const json_t *domain, const char *key) {
    struct time_text out = { "-" };
    time_t when = (time_t)json_integer_value(json_object_get(domain, key));
    struct tm parts;
    if (when > 0 && gmtime_r(&when, &parts) &&
        strftime(out.text, sizeof out.text, "%Y-%m-%d %H:%M", &parts) == 0)
        out = (struct time_text){ "-" };
    return out;
}

/* An agent's words must not be able to steer the terminal. */
static const char *word_of(const json_t *domain, const char *key) {
    const char *word = json_frame_string(domain, key);
    return word[strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789*.-")] ? "?" : word;
}

void status_domains_print(const json_t *status, FILE *out) {
#define ROW "%-*s  %-8s %-16s  %s\n"
    const json_t *domains = json_object_get(status, "domains");
    int width = (int)strlen("DOMAIN");
    for (size_t i = 0; i < json_array_size(domains); i++)
        width = MAX(width, (int)strlen(word_of(json_array_get(domains, i), "name")));
    if (json_array_size(domains) > 0)
        (void)fprintf(out, "\n" ROW, width, "DOMAIN", "STATE", "EXPIRES", "NEXT RENEWAL");
    for (size_t i = 0; i < json_array_size(domains); i++) {
        const json_t *domain = json_array_get(domains, i);
        (void)fprintf(out, ROW, width, word_of(domain, "name"), word_of(domain, "state"),
                      time_of(domain, "expires").text, time_of(domain, "next_renewal").text);
    }
#undef ROW
}
