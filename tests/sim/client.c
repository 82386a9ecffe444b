/* Clients: libssl, a random script, and a check of every byte that comes back and of the way it ends. */
#include <openssl/err.h>

#include "common/base/hash.h"
#include "tests/sim/sim.h"
#include "tests/unit/support/libssl_peer.h"

enum { THINK_MAX_MS = 2500, PAUSE_MAX_MS = 500, SEND_BUFFER = 64 * 1024, BODY_STRIDE = 61 };

static const char *const suites[] = { "TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384",
                                      "TLS_CHACHA20_POLY1305_SHA256", "ECDHE-ECDSA-AES128-GCM-SHA256",
                                      "ECDHE-ECDSA-CHACHA20-POLY1305" };
static SSL_CTX *contexts[ARRAY_LEN(suites)];
static uint8_t random_bytes[BODY_MAX + (1 + VERSIONS_MAX) * CLIENTS_MAX * REQUESTS_MAX * BODY_STRIDE];

void clients_prepare(void) {
    for (size_t i = 0; i < ARRAY_LEN(suites); i++)
        contexts[i] = libssl_context(suites[i]);
    for (size_t i = 0; i < sizeof random_bytes; i++)
        random_bytes[i] = (uint8_t)hash_mix(i);
}

void clients_release(void) {
    for (size_t i = 0; i < ARRAY_LEN(suites); i++)
        SSL_CTX_free(contexts[i]);
}

const uint8_t *request_body(const struct client *client, const struct request *request) {
    size_t number = client->index * REQUESTS_MAX + (size_t)(request - client->requests);
    return random_bytes + number * (1 + VERSIONS_MAX) * BODY_STRIDE;
}

const uint8_t *response_body(const struct client *client, const struct request *request, unsigned version) {
    return request_body(client, request) + (1 + version % VERSIONS_MAX) * BODY_STRIDE;
}

static size_t random_size(bool heavy) {
    if (heavy)
        return random_below(BODY_MAX);
    if (world.focus == FOCUS_SEALING && !world.short_of_memory) /* only large frames go bare */
        return random_below(100 * KIB);
    return random_below(one_in(14) && !world.short_of_memory ? 300 * KIB : one_in(4) ? 40 * KIB : 2 * KIB);
}

static void plan(struct client *client, bool heavy) {
    client->gagent = &world.nodes[FIRST_GAGENT + one_in(8)];
    client->ssl = libssl_peer_new(contexts[random_below(ARRAY_LEN(suites))], false);
    client->host = heavy ? 0 : (uint8_t)random_below(256);
    client->protocol =
        world.focus != FOCUS_TUNNELS && favoured(FOCUS_HTTP2, 4) ? &http2_client : &http1_client;
    client->pipelines = one_in(world.focus == FOCUS_UPLOADS ? 2 : 4);
    client->updates_left = favoured(FOCUS_SEALING, 3) ? 6 : 0;
    client->read_pauses_left = one_in(3) ? 5 : 0;
    client->capacity = (size_t)(heavy ? 32768 : 1024) << random_below(8);
    client->ending = one_in(2) ? ENDS_AFTER_REPLY : (enum ending)random_below(ENDINGS);
    client->writes_at_ms = heavy || one_in(2) ? 0 : random_below(THINK_MAX_MS);
    client->request_count = heavy ? 1 : 1 + (unsigned)random_below(REQUESTS_MAX);
    for (struct request *request = client->requests; request < client->requests + REQUESTS_MAX; request++) {
        request->type = favoured(FOCUS_DOWNLOADS, 4) ? DOWNLOAD : one_in(3) ? GET : POST;
        request->up = world.focus == FOCUS_UPLOADS && !world.short_of_memory ? random_below(200 * KIB)
                                                                             : random_size(heavy);
        request->down =
            random_size(heavy || (request->type == DOWNLOAD && one_in(12) && !world.short_of_memory));
    }
    client->protocol->plan(client);
}

void clients_plan(void) {
    bool heavy = one_in(60) && !world.short_of_memory, many = one_in(50) && !world.short_of_memory;
    if (heavy) { /* all on one narrow link, so that it fills */
        world.settings.balance = AGENTS_SOURCE;
        world.links_per_peer = 1;
        world.link_capacity = MIN(world.link_capacity, 32 * KIB);
    }
    world.client_count = many ? CLIENTS_MAX : heavy ? 10 : 1 + (unsigned)random_below(4);
    for (unsigned i = 0; i < world.client_count; i++) {
        world.clients[i] = (struct client){ .index = i };
        plan(&world.clients[i], heavy && !many);
    }
}

static void on_cut(struct client *client, const char *how) {
    trace("client %u ends by %s", client->index, how);
    if (!client->may_fail)
        violation("client %u is lost without cause, by %s", client->index, how);
    coverage[SAW_CLIENT_CUT]++;
    client->closed = client->aborted = true;
}

void client_send(struct client *client, struct bytes plaintext) {
    if (plaintext.len > 0 && SSL_write(client->ssl, plaintext.at, (int)plaintext.len) != (int)plaintext.len)
        violation("client %u cannot write: %s", client->index, error_openssl_reason());
}

void client_send_close_notify(struct client *client) {
    SSL_shutdown(client->ssl);
    client->sent_close = true;
    client->closed = client->ending == ENDS_BY_LEAVING;
}

void client_maybe_update_key(struct client *client, bool in_request) {
    if (client->updates_left == 0 || SSL_version(client->ssl) != TLS1_3_VERSION || !one_in(3))
        return;
    client->updates_left--;
    client->settled_after = client->written + 1 + in_request;
    coverage[SAW_KEY_UPDATE]++;
    trace("client %u updates its key", client->index);
    SSL_key_update(client->ssl, one_in(2) ? SSL_KEY_UPDATE_REQUESTED : SSL_KEY_UPDATE_NOT_REQUESTED);
    SSL_do_handshake(client->ssl);
}

void client_think(struct client *client) {
    if (one_in(client->pipelines ? 4 : 1) && !one_in(3))
        client->writes_at_ms = world.now_ms + random_below(THINK_MAX_MS);
}

void client_check_body(struct client *client, struct request *request, struct bytes piece) {
    const uint8_t *due = response_body(client, request, request->received_version) + request->received;
    request->received += piece.len;
    if (request->received > request->down || !bytes_equal(piece, bytes_of(due, piece.len)))
        violation("client %u gets a corrupt stream: wrong bytes", client->index);
}

void client_on_served(struct client *client) {
    coverage[SAW_CLIENT_SERVED]++;
    coverage[SAW_SURVIVED_IN_REQUEST] += client->interrupted;
}

static bool wants_to_write(const struct client *client) {
    return !client->sent_close && SSL_is_init_finished(client->ssl) &&
           BIO_ctrl_pending(SSL_get_wbio(client->ssl)) < SEND_BUFFER &&
           client->protocol->wants_to_write(client);
}

static void write_some(void *client) {
    ((struct client *)client)->protocol->write_some(client);
}

static void on_close_notify(struct client *client) {
    client->received_close = true;
    client->protocol->on_close_notify(client);
}

static void read_all(struct client *client) {
    uint8_t piece[RECORD_PLAINTEXT_MAX];
    ERR_clear_error();
    for (size_t len; SSL_read_ex(client->ssl, piece, sizeof piece, &len) == 1;)
        client->protocol->on_plaintext(client, bytes_of(piece, len));
    int outcome = SSL_get_error(client->ssl, 0);
    if (outcome == SSL_ERROR_ZERO_RETURN)
        on_close_notify(client);
    else if (outcome != SSL_ERROR_WANT_READ && ERR_GET_REASON(ERR_peek_error()) > SSL_AD_REASON_OFFSET)
        on_cut(client, "a fatal alert");
    else if (outcome != SSL_ERROR_WANT_READ)
        violation("client %u gets a corrupt stream: %s", client->index, error_openssl_reason());
    ERR_clear_error();
}

static void read_some(void *argument) {
    struct client *client = argument;
    if (client->read_pauses_left > 0 && one_in(3)) {
        client->read_pauses_left--;
        client->reads_at_ms = world.now_ms + random_below(PAUSE_MAX_MS);
        return;
    }
    if (!client->received_close &&
        !(client->server_reset && one_in(2))) /* a reset may destroy what is unread */
        read_all(client);
    if (client->closed)
        return;
    if (client->server_reset)
        on_cut(client, "a reset");
    else if (client->server_fin && !client->received_close && client->handed_over)
        violation("client %u is shown a cut as a clean end: a FIN without an alert", client->index);
    else if (client->server_fin && !client->received_close)
        on_cut(client, "a FIN in the handshake");
}

static void close_socket(void *client) {
    ((struct client *)client)->closed = true;
    client_on_served(client);
}

void clients_offer(void) {
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++) {
        socket_offer(client);
        if (!client->connected || client->closed)
            continue;
        bool readable = client->server_reset || SSL_in_before(client->ssl) ||
                        (!client->received_close &&
                         (client->server_fin || BIO_ctrl_pending(SSL_get_rbio(client->ssl)) > 0));
        if (readable && world.now_ms >= client->reads_at_ms)
            offer(NULL, read_some, client);
        if (wants_to_write(client))
            offer(NULL, write_some, client);
        if (client->received_close && client->sent_close)
            offer(NULL, close_socket, client);
        else if (client->received_close && !client->flow) /* a write would bring a reset */
            client->server_reset = true;
    }
}

bool clients_done(void) {
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        if (!client->closed)
            return false;
    return true;
}

void clients_check_delivery(void) {
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++) {
        for (unsigned i = 0; i < client->request_count && !client->may_fail; i++)
            if (!client->requests[i].delivered && !client->requests[i].may_fail)
                violation("client %u is lost without cause: request %u never arrived", client->index, i);
        if (client->protocol->release)
            client->protocol->release(client);
        SSL_free(client->ssl);
    }
    world.client_count = 0;
}
