#include "cli/acme/answers.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

#include "cli/acme/jws.h"

#define PROBLEM_PREFIX "urn:ietf:params:acme:error:"

enum { TEXT_MAX = 400, PROFILES_MAX = 16, RETRY_AFTER_MAX_S = 7 * 86400 };

static void release_json(void *value) {
    json_decref(value);
}

/* Jansson's getters take NULL and values of the wrong type, so the readers need not test each step. */
static json_t *parse(struct arena *arena, struct bytes body) {
    json_t *value = body.len > 0 ? json_loadb((const char *)body.at, body.len, 0, NULL) : NULL;
    return arena_adopt(arena, value, release_json) ? value : NULL;
}

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* A CA's words go into logs, status and pages. */
static const char *printable(struct arena *arena, const char *text) {
    char *copy = arena_text(arena, bytes_first(bytes_of_text(text), TEXT_MAX));
    for (char *at = copy; at && *at; at++)
        if (*at < ' ' || *at > '~')
            *at = isspace((unsigned char)*at) ? ' ' : '?';
    return copy ? copy : "";
}

bool answer_url_valid(const char *url) {
    size_t len = 0;
    while (url && url[len] > ' ' && url[len] <= '~')
        len++;
    return url && !url[len] && len < ACME_URL_MAX && strncasecmp(url, "https://", 8) == 0;
}

static const char *url_of(const json_t *value) {
    return answer_url_valid(json_string_value(value)) ? json_string_value(value) : NULL;
}

static bool read_status(const json_t *object, enum acme_status *status) {
    static const char *const names[] = { "pending", "ready", "processing", "valid" };
    const char *name = text_of(object, "status");
    for (*status = 0; *status < ACME_INVALID && strcmp(name, names[*status]) != 0;)
        ++*status; /* expired, deactivated and revoked are as final as invalid */
    return name[0];
}

/* An order has one name, so the first subproblem (RFC 8555, 6.7.1) is the precise one. */
static struct acme_problem read_problem(struct arena *arena, const json_t *object) {
    const json_t *inner = json_array_get(json_object_get(object, "subproblems"), 0);
    object = text_of(inner, "type")[0] ? inner : object;
    const char *type = text_of(object, "type");
    if (strncmp(type, PROBLEM_PREFIX, strlen(PROBLEM_PREFIX)) == 0)
        type += strlen(PROBLEM_PREFIX);
    const char *instance = url_of(json_object_get(object, "instance")), *detail = text_of(object, "detail");
    if (instance) /* where a person must act (RFC 8555, 7.3.3) */
        detail = arena_printf(arena, "%.250s (see %s)", detail, instance);
    return (struct acme_problem){ printable(arena, type), printable(arena, detail) };
}

struct acme_problem answer_problem(struct arena *arena, struct bytes body) {
    return read_problem(arena, parse(arena, body));
}

bool answer_directory(struct arena *arena, struct bytes body, struct acme_directory *directory) {
    const json_t *object = parse(arena, body), *meta = json_object_get(object, "meta");
    *directory = (struct acme_directory){
        .new_nonce = url_of(json_object_get(object, "newNonce")),
        .new_account = url_of(json_object_get(object, "newAccount")),
        .new_order = url_of(json_object_get(object, "newOrder")),
        .renewal_info = url_of(json_object_get(object, "renewalInfo")),
        .needs_binding = json_is_true(json_object_get(meta, "externalAccountRequired")),
        .profiles = " ",
    };
    json_t *profiles = json_object_get(meta, "profiles");
    void *next = json_object_iter(profiles);
    for (int i = 0; next && directory->profiles && i < PROFILES_MAX;
         i++, next = json_object_iter_next(profiles, next))
        directory->profiles =
            arena_printf(arena, "%s%s ", directory->profiles, printable(arena, json_object_iter_key(next)));
    return directory->new_nonce && directory->new_account && directory->new_order && directory->profiles;
}

bool answer_account(struct arena *arena, struct bytes body, struct acme_account *account) {
    const json_t *object = parse(arena, body);
    account->contact =
        printable(arena, json_string_value(json_array_get(json_object_get(object, "contact"), 0)));
    return read_status(object, &account->status);
}

bool answer_order(struct arena *arena, struct bytes body, struct acme_order *order) {
    const json_t *object = parse(arena, body), *authorizations = json_object_get(object, "authorizations");
    *order = (struct acme_order){ .authorization_count = json_array_size(authorizations),
                                  .finalize = url_of(json_object_get(object, "finalize")),
                                  .certificate = url_of(json_object_get(object, "certificate")),
                                  .problem = read_problem(arena, json_object_get(object, "error")) };
    bool valid = read_status(object, &order->status) && order->authorization_count <= ACME_AUTHORIZATIONS_MAX;
    for (size_t i = 0; valid && i < order->authorization_count; i++)
        valid = (order->authorizations[i] = url_of(json_array_get(authorizations, i))) != NULL;
    return valid && (order->status != ACME_READY || order->finalize) &&
           (order->status != ACME_VALID || order->certificate);
}

/* A challenge of an unknown kind is passed over. So is one whose token is not base64url (RFC 8555, 8.3). */
static void read_challenge(struct arena *arena, const json_t *object,
                           struct acme_authorization *authorization) {
    struct acme_challenge challenge = { .url = url_of(json_object_get(object, "url")),
                                        .token = text_of(object, "token") };
    enum challenge_kind kind;
    if (challenge_kind_parse(text_of(object, "type"), &kind) && challenge.url &&
        base64url_valid(challenge.token) && strlen(challenge.token) <= CHALLENGE_TOKEN_MAX &&
        read_status(object, &challenge.status))
        authorization->challenges[kind] = challenge;
    if (json_is_object(json_object_get(object, "error")))
        authorization->problem = read_problem(arena, json_object_get(object, "error"));
}

bool answer_authorization(struct arena *arena, struct bytes body, struct acme_authorization *authorization) {
    const json_t *object = parse(arena, body), *challenges = json_object_get(object, "challenges");
    *authorization = (struct acme_authorization){
        .name = printable(arena, text_of(json_object_get(object, "identifier"), "value")),
        .problem = { "", "" }
    };
    for (size_t i = 0; i < json_array_size(challenges); i++)
        read_challenge(arena, json_array_get(challenges, i), authorization);
    return read_status(object, &authorization->status);
}

static bool read_time(const char *text, int64_t *ms) { /* RFC 3339, 5.6 */
    struct tm parts = { 0 }, zone = { 0 };
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    rest = rest && toupper((unsigned char)*rest) == 'T' ? strptime(rest + 1, "%H:%M:%S", &parts) : NULL;
    if (!rest)
        return false;
    *ms = (int64_t)timegm(&parts) * 1000;
    if (*rest == '.')
        for (int64_t unit = 100; isdigit((unsigned char)*++rest); unit /= 10)
            *ms += (*rest - '0') * unit;
    if (strcasecmp(rest, "Z") == 0)
        return true;
    const char *end = *rest == '+' || *rest == '-' ? strptime(rest + 1, "%H:%M", &zone) : NULL;
    *ms -= (*rest == '-' ? -1 : 1) * (int64_t)(zone.tm_hour * 60 + zone.tm_min) * 60000;
    return end && !*end;
}

bool answer_window(struct arena *arena, struct bytes body, struct acme_window *window) {
    const json_t *object = parse(arena, body), *suggested = json_object_get(object, "suggestedWindow");
    window->explanation_url = printable(arena, text_of(object, "explanationURL"));
    return read_time(text_of(suggested, "start"), &window->start_ms) &&
           read_time(text_of(suggested, "end"), &window->end_ms) && window->start_ms < window->end_ms;
}

int64_t answer_retry_after_ms(const char *value, int64_t now_ms) {
    bool is_number = value[0] && !value[strspn(value, "0123456789")];
    int64_t seconds =
        is_number ? strtoll(value, NULL, 10) : MAX((int64_t)curl_getdate(value, NULL), 0) - now_ms / 1000;
    return MAX(MIN(seconds, RETRY_AFTER_MAX_S), 0) * 1000;
}
