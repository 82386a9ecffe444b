#include "common/acme/challenges.h"

#include <ctype.h>
#include <pthread.h>

#include "common/base/clock.h"
#include "common/config/names.h"
#include "common/wire/messages.h"

enum { CHALLENGES_MAX = 64, CHALLENGE_LIFETIME_MS = 15 * 60 * 1000 };

static const char *const kind_names[CHALLENGE_KIND_COUNT] = { "http-01", "tls-alpn-01", "dns-01" };

static struct challenge {
    enum challenge_kind kind;
    char subject[HOST_NAME_MAX_LEN + 1];
    struct key_authorization key_authorization;
    uint64_t expires_ms;
} challenges[CHALLENGES_MAX];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const char *challenge_kind_name(enum challenge_kind kind) {
    return kind_names[kind];
}

bool challenge_kind_parse(const char *text, enum challenge_kind *kind) {
    for (*kind = 0; *kind < CHALLENGE_KIND_COUNT; ++*kind)
        if (strcmp(text, kind_names[*kind]) == 0)
            return true;
    return false;
}

static struct challenge *find(enum challenge_kind kind, struct bytes subject) {
    bool (*equal)(struct bytes, struct bytes) = kind == CHALLENGE_HTTP ? bytes_equal : name_equal;
    for (struct challenge *each = challenges; each < challenges + CHALLENGES_MAX; each++)
        if (each->kind == kind && each->subject[0] && equal(bytes_of_text(each->subject), subject))
            return each;
    return NULL;
}

static struct challenge *oldest(void) {
    struct challenge *found = challenges;
    for (struct challenge *each = challenges; each < challenges + CHALLENGES_MAX; each++)
        found = each->expires_ms < found->expires_ms ? each : found;
    return found;
}

/* A GAgent sends this text to whoever asks, so it must not be able to hold markup. */
static bool is_key_authorization(struct bytes text) {
    for (size_t i = 0; i < text.len; i++)
        if (!isalnum(text.at[i]) && text.at[i] != '-' && text.at[i] != '_' && text.at[i] != '.')
            return false;
    return true;
}

bool challenges_receive(struct channel *channel, const struct frame *frame) {
    struct msg_challenge message;
    struct challenge fresh = { 0 };
    if (!msg_challenge_decode(frame->fields, &message) || !is_key_authorization(message.key_authorization) ||
        !bytes_to_text(message.subject, fresh.subject, sizeof fresh.subject) ||
        !bytes_to_text(message.key_authorization, fresh.key_authorization.text,
                       sizeof fresh.key_authorization.text))
        return false;
    bool ends = message.key_authorization.len == 0;
    fresh.kind = message.kind;
    fresh.expires_ms = ends ? 0 : clock_monotonic_ms() + CHALLENGE_LIFETIME_MS;
    pthread_mutex_lock(&lock);
    struct challenge *slot = find(fresh.kind, message.subject);
    if (slot || !ends)
        *(slot ? slot : oldest()) = fresh;
    pthread_mutex_unlock(&lock);
    msg_challenge_ready_send(channel, &(struct msg_challenge_ready){ message.number }, NO_PAYLOAD);
    return true;
}

bool challenges_find(enum challenge_kind kind, struct bytes subject, struct key_authorization *found) {
    uint64_t now_ms = clock_monotonic_ms();
    pthread_mutex_lock(&lock);
    const struct challenge *challenge = find(kind, subject);
    bool is_open = challenge && now_ms < challenge->expires_ms;
    if (is_open)
        *found = challenge->key_authorization;
    pthread_mutex_unlock(&lock);
    return is_open;
}
