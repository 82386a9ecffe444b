#include "gagent/link_upgrade.h"

#include "common/link/internal.h"
#include "common/link/mesh.h"

/* The messages borrow from this. */
struct saved_link {
    struct msg_upgrade_link message;
    struct bytes parts[UPGRADE_MESSAGE_PARTS];
    struct address_text address;
    struct tls_secrets secrets;
};

static void save(const struct link *link, struct saved_link *saved) {
    const struct framing *framing = &link->framing;
    const struct peer *peer = &link->channel.peer;
    saved->address = address_format(&link->address);
    saved->message = (struct msg_upgrade_link){
        .handle = (uintptr_t)&link->channel,
        .address = bytes_of_text(saved->address.text),
        .link_index = link->link_index,
        .framing = (uint8_t)framing->kind,
        .direct = (uint32_t)framing->direct,
        .retired = link->channel.retired,
        .role = (uint8_t)peer->role,
        .name = bytes_of_text(peer->name),
        .instance = peer->instance,
        .owner_id = peer->owner_id,
        .workers = peer->workers,
        .duty = peer->duty,
        .features = peer->features,
        .certified_node = bytes_of_text(link->certified.node),
        .serial = bytes_of(link->certified.serial, sizeof link->certified.serial),
        .issued = (uint64_t)link->certified.issued,
        .issued_us = link->certified.issued_us,
        .expires = (uint64_t)link->certified.expires,
        .issuer = link->certified.issuer,
        .binding = bytes_of(link->renewal.binding, link->renewal.bound ? sizeof link->renewal.binding : 0),
        .shown_us = link->renewal.shown_us,
    };
    struct tls_secrets *secrets = &saved->secrets;
    record_layer_snapshot(&framing->layer, TLS_CLIENT, secrets, &saved->message.cursor);
    saved->message.suite = secrets->suite;
    saved->message.client_secret = bytes_of(secrets->client, secrets->secret_len);
    saved->message.server_secret = bytes_of(secrets->server, secrets->secret_len);
    saved->parts[0] = buffer_bytes(&framing->wire_in);
    saved->parts[1] = buffer_bytes(&framing->opened);
    saved->parts[2] = buffer_bytes(&framing->wire_out);
    saved->parts[3] = buffer_bytes(&link->channel.out);
}

/* A mark that the bulk link waits for is not passed: its frame is still in the link's input, and is read
 * again. */
static bool pass_bulk(const struct link *main, int socket_fd) {
    const struct bulk_state *state = &main->channel.bulk;
    const struct link *bulk = main->bulk && main->bulk->state == LINK_OPEN ? main->bulk : NULL;
    struct saved_link saved = { .parts = { { 0 } } };
    uint8_t fields[UPGRADE_MESSAGE_FIELDS_MAX];
    struct writer out = writer_of(fields, sizeof fields);
    if (bulk) {
        save(bulk, &saved);
        msg_upgrade_link_encode(&out, &saved.message);
    }
    struct msg_upgrade_bulk message = {
        .link = bytes_of(fields, out.len),
        .bulk_of = bulk ? bulk->bulk_of : 0,
        .in_use = state->channel != NULL,
        .marks_sent = state->marks_sent,
        .mark_heard = state->mark_heard,
        .batches_sent = state->batches_sent,
        .batches_acknowledged = state->batches_acknowledged,
        .batches_delivered = state->batches_delivered,
        .batch_open = state->batch_open,
    };
    bool passed =
        !out.overrun && msg_upgrade_bulk_pass(socket_fd, &message, saved.parts, bulk ? bulk->fd : -1);
    OPENSSL_cleanse(&saved, sizeof saved);
    OPENSSL_cleanse(fields, sizeof fields);
    return passed;
}

static bool link_pass(struct link *link, int socket_fd) {
    struct saved_link saved;
    save(link, &saved);
    bool passed = msg_upgrade_link_pass(socket_fd, &saved.message, saved.parts, link->fd);
    OPENSSL_cleanse(&saved, sizeof saved);
    struct msg_upgrade_ring ring = { link->channel.ring.written, link->channel.ring.skipped_to };
    return passed && (!link->shared || msg_upgrade_ring_pass(socket_fd, &ring, NULL, link->shared_fd)) &&
           (!bulk_link_is_possible(link) || pass_bulk(link, socket_fd));
}

static bool restore_framing(struct link *link, const struct msg_upgrade_link *message,
                            const struct bytes *parts) {
    struct framing *framing = &link->framing;
    framing->kind = message->framing;
    framing->direct = message->direct;
    struct tls_secrets secrets = { .version = TLS_VERSION_13,
                                   .suite = message->suite,
                                   .fragment_limit = RECORD_PLAINTEXT_MAX };
    bool ok = message->framing <= FRAMING_MIXED && message->direct <= parts[3].len &&
              secrets_from_fields(&secrets, message->client_secret, message->server_secret) &&
              record_layer_init(&framing->layer, &secrets, TLS_CLIENT, &message->cursor) &&
              buffer_append(&framing->wire_in, parts[0]) && buffer_append(&framing->opened, parts[1]) &&
              buffer_append(&framing->wire_out, parts[2]) && buffer_append(&link->channel.out, parts[3]);
    OPENSSL_cleanse(&secrets, sizeof secrets);
    return ok;
}

static bool restore_peer(struct link *link, const struct msg_upgrade_link *message) {
    struct peer *peer = &link->channel.peer;
    *peer = (struct peer){ .role = message->role,
                           .instance = message->instance,
                           .owner_id = message->owner_id,
                           .workers = message->workers,
                           .duty = message->duty,
                           .features = message->features };
    struct certified *certified = &link->certified;
    *certified = (struct certified){ .role = message->role,
                                     .issued = (time_t)message->issued,
                                     .issued_us = message->issued_us,
                                     .expires = (time_t)message->expires };
    bytes_copy(certified->serial, bytes_first(message->serial, sizeof certified->serial));
    if (message->role >= AGENT_ROLE_COUNT || !bytes_to_text(message->name, peer->name, sizeof peer->name))
        return false;
    peer->name_hash = node_name_hash(peer->name);
    return bytes_to_text(message->certified_node, certified->node, sizeof certified->node);
}

/* Release 0.1.0 passes none of this. Its link is taken to be under our own CA, and to have seen our own
 * credential. */
static void restore_renewal(struct link *link, const struct msg_upgrade_link *message,
                            const struct certified *own) {
    link->certified.issuer = message->issuer ? message->issuer : own->issuer;
    link->renewal.shown_us = message->shown_us ? message->shown_us : own->issued_us;
    link->renewal.bound = message->binding.len == sizeof link->renewal.binding;
    bytes_copy(link->renewal.binding, bytes_first(message->binding, sizeof link->renewal.binding));
}

/* The link is in the host, but not open yet. */
static struct link *restore(struct link_host *host, struct bytes fields, struct upgrade_message *received) {
    struct msg_upgrade_link message;
    struct address_text address;
    struct endpoint endpoint;
    struct error error;
    if (received->fd < 0 || !msg_upgrade_link_decode(fields, &message) ||
        !bytes_to_text(message.address, address.text, sizeof address.text) ||
        !endpoint_parse(address.text, 0, NULL, &endpoint, &error))
        return NULL;
    struct link *link = link_new(received->fd, &endpoint.address, LINK_HELLO);
    received->fd = -1;
    if (!link)
        return NULL;
    if (!restore_framing(link, &message, received->parts) || !restore_peer(link, &message)) {
        link_free(link);
        return NULL;
    }
    restore_renewal(link, &message, credential_certified(host->credential));
    link->link_index = message.link_index;
    link->channel.handle = message.handle;
    link->channel.dialled = true;
    link->channel.retired = message.retired;
    link->channel.was_congested = channel_congested(&link->channel);
    link_join(link, host);
    return link;
}

static struct link *link_receive(struct link_host *host, struct upgrade_message *received) {
    struct link *link = restore(host, received->fields, received);
    if (link)
        link_open(link);
    return link;
}

static bool link_receive_bulk(struct link *main, struct upgrade_message *received) {
    struct msg_upgrade_bulk message;
    if (main->bulk || !msg_upgrade_bulk_decode(received->fields, &message))
        return false;
    main->channel.bulk = (struct bulk_state){
        .marks_sent = message.marks_sent,
        .mark_heard = message.mark_heard,
        .batches_sent = message.batches_sent,
        .batches_acknowledged = message.batches_acknowledged,
        .batches_delivered = message.batches_delivered,
        .batch_open = message.batch_open,
    };
    if (message.link.len == 0)
        return true;
    struct link *bulk = message.bulk_of != 0 ? restore(main->host, message.link, received) : NULL;
    if (!bulk)
        return false;
    bulk->bulk_of = message.bulk_of;
    bulk_link_pair(main, bulk);
    main->channel.bulk.channel = message.in_use ? &bulk->channel : NULL;
    link_open(bulk);
    return true;
}

static bool link_receive_ring(struct link *link, struct upgrade_message *received) {
    struct msg_upgrade_ring message;
    int fd = received->fd;
    if (fd < 0 || link->shared || !msg_upgrade_ring_decode(received->fields, &message))
        return false;
    received->fd = -1;
    link->channel.ring.written = message.written;
    link->channel.ring.skipped_to = message.skipped_to;
    return shared_ring_map(link, fd);
}

struct link_sender {
    int fd;
    bool ok;
};

static void pass_channel(struct channel *channel, void *context) {
    struct link_sender *sender = context;
    sender->ok = sender->ok && link_pass(link_of(channel), sender->fd);
}

bool link_upgrade_pass(struct worker *worker, int socket_fd) {
    struct link_sender sender = { socket_fd, true };
    link_host_each(&worker->links, pass_channel, &sender);
    return sender.ok;
}

bool link_upgrade_wants(const struct upgrade_message *received) {
    return received->type == MSG_UPGRADE_LINK || received->type == MSG_UPGRADE_RING ||
           received->type == MSG_UPGRADE_BULK;
}

bool link_upgrade_adopt(struct worker *worker, struct upgrade_message *received) {
    static struct link *last; /* a ring or a bulk link follows the link that it belongs to */
    if (received->type == MSG_UPGRADE_RING)
        return last && link_receive_ring(last, received);
    if (received->type == MSG_UPGRADE_BULK)
        return last && link_receive_bulk(last, received);
    last = link_receive(&worker->links, received);
    if (last)
        mesh_adopt(worker_mesh(worker), last);
    return last != NULL;
}
