/* Any answer of a CA or a responder: what is read from it is safe to request, to store and to print. */
#include <openssl/evp.h>
#include <stdlib.h>

#include "cli/acme/jws.h"
#include "cli/acme/schedule.h"
#include "hagent/certs/staple.h"

static void require(bool condition) {
    if (!condition)
        abort();
}

static void require_printable(const char *text) {
    for (; *text; text++)
        require(*text >= ' ' && *text <= '~');
}

static void check_problem(struct acme_problem problem) {
    require_printable(problem.type);
    require_printable(problem.detail);
}

static void read_order(struct arena *arena, struct bytes body) {
    struct acme_order order;
    if (!answer_order(arena, body, &order))
        return;
    check_problem(order.problem);
    for (size_t i = 0; i < order.authorization_count; i++)
        require(answer_url_valid(order.authorizations[i]));
    require(order.status != ACME_VALID || answer_url_valid(order.certificate));
}

static void read_authorization(struct arena *arena, struct bytes body) {
    struct acme_authorization authorization;
    if (!answer_authorization(arena, body, &authorization))
        return;
    check_problem(authorization.problem);
    for (enum challenge_kind kind = 0; kind < CHALLENGE_KIND_COUNT; kind++) {
        const struct acme_challenge *challenge = &authorization.challenges[kind];
        require(!challenge->url ||
                (base64url_valid(challenge->token) && strlen(challenge->token) <= CHALLENGE_TOKEN_MAX));
    }
}

static void read_window(struct arena *arena, struct bytes body) {
    struct acme_window window;
    struct schedule schedule = { 0 };
    const struct issued issued = { .starts_ms = 1000, .expires_ms = 1000000000 };
    if (!answer_window(arena, body, &window))
        return;
    require_printable(window.explanation_url);
    schedule_note_window(&schedule, &issued, &window, 0, 60000, 2000, UINT64_MAX);
    require(schedule.renew_ms < issued.expires_ms);
}

static void read_chain(struct bytes body) {
    static EVP_PKEY *key;
    struct issued issued;
    struct buffer bundle = { 0 };
    struct error error;
    key = key ? key : EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    require(!chain_accept(body, key, "a.test", &issued, &bundle, &error)); /* no input can know the key */
    buffer_free(&bundle);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes body = bytes_of(data, size);
    struct arena arena = { 0 };
    struct acme_directory directory;
    struct acme_account account;
    if (answer_directory(&arena, body, &directory))
        require_printable(directory.profiles);
    if (answer_account(&arena, body, &account))
        require_printable(account.contact);
    check_problem(answer_problem(&arena, body));
    read_order(&arena, body);
    read_authorization(&arena, body);
    read_window(&arena, body);
    int64_t wait_ms = answer_retry_after_ms(arena_text(&arena, body), 1000);
    require(wait_ms >= 0 && wait_ms <= (int64_t)7 * 86400 * 1000);
    require(bytes_equal(base64url_decode(&arena, bytes_of_text(base64url_encode(&arena, body))), body));
    if (size > 0 && data[0] == '-') /* encoding the key is slow */
        read_chain(body);
    staple_is_response(body);
    arena_free(&arena);
    return 0;
}
