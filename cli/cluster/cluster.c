#include "cli/cluster/cluster.h"

#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/admin/gossip.h"
#include "common/admin/json_frame.h"
#include "common/dns/resolver.h"
#include "common/tls/record_layer.h"
#include "common/wire/messages.h"

enum { LOOK_UP_WAIT_MS = 16000 }; /* enough for three name servers with libc's default timeout */

struct name_wait {
    struct cluster *cluster;
    struct resolver *resolver;
    struct deferred changed;
};

const char *member_text(const struct member *member, const char *key) {
    return json_frame_string(member->status, key);
}

json_int_t member_number(const struct member *member, const char *key) {
    return json_integer_value(json_object_get(member->status, key));
}

bool member_says(const struct member *member, const char *key, const char *value) {
    return strcmp(member_text(member, key), value) == 0;
}

bool member_revoked(const struct member *member) {
    return ledger_revokes(member->cluster->ledger, &member->certified);
}

struct address_text member_label(const struct member *member) {
    struct address_text label;
    (void)snprintf(label.text, sizeof label.text, "%s %s%.250s", role_name(member->role),
                   member->name[0] ? "" : "at ", member->name[0] ? member->name : member->address.text);
    return label;
}

static void on_deadline(struct timer *timer) {
    loop_stop(CONTAINER_OF(timer, struct cluster, deadline)->loop);
}

void cluster_pause(struct cluster *cluster, uint64_t ms) {
    timer_set(&cluster->loop->scheduler, &cluster->deadline, ms);
    loop_run(cluster->loop);
    timer_cancel(&cluster->deadline);
}

static void set_awaited(struct member *member, bool awaited) {
    struct cluster *cluster = member->cluster;
    if (member->awaited == awaited)
        return;
    member->awaited = awaited;
    if (awaited)
        cluster->awaited++;
    else if (--cluster->awaited == 0 && timer_armed(&cluster->deadline))
        loop_stop(cluster->loop);
}

static void lose(struct member *member, const char *why) {
    error_set(&member->problem, "%s", why);
    if (member->link) {
        link_unwatch(member->link);
        link_channel(member->link)->owner = NULL;
        channel_fail(link_channel(member->link), "the operator has no more use for it");
    }
    member->link = NULL;
    json_decref(member->status);
    member->status = NULL;
    set_awaited(member, false);
}

static void await_members(struct cluster *cluster, uint64_t wait_ms) {
    if (cluster->awaited > 0)
        cluster_pause(cluster, wait_ms);
    EACH_MEMBER (member, cluster)
        if (member->awaited)
            lose(member, "it does not answer");
}

static void on_link(void *context, struct link *link, const char *why) {
    struct member *member = context;
    if (!member->open) {
        member->certified = *link_certified(link);
        memcpy(member->name, why ? member->certified.node : link_channel(link)->peer.name,
               sizeof member->name);
    }
    if (why) {
        lose(member, why);
    } else if (!member->open) {
        member->open = true;
        link_channel(link)->owner = member;
        link_channel(link)->indispensable = true;
        set_awaited(member, false);
    }
}

static bool on_open(void *context UNUSED, struct channel *channel UNUSED) {
    return true;
}

static bool on_frame(void *context UNUSED, struct channel *channel, const struct frame *frame) {
    struct member *member = channel->owner;
    struct msg_reply reply;
    if (frame->type != MSG_REPLY || !msg_reply_decode(frame->fields, &reply))
        return frame->type != MSG_REPLY;
    if (!member || !member->awaited || reply.number != member->question)
        return true;
    if (buffer_len(&member->reply_text) > CHANNEL_QUEUE_MAX ||
        !buffer_append(&member->reply_text, frame->payload))
        return false;
    if (reply.more)
        return true;
    member->reply = json_frame_parse(buffer_bytes(&member->reply_text));
    buffer_free(&member->reply_text);
    if (member->reply)
        set_awaited(member, false);
    return member->reply;
}

static void on_close(void *context UNUSED, struct channel *channel UNUSED) { /* on_link follows */
}

static void send_command(struct member *member, const char *command) {
    json_decref(member->reply);
    member->reply = NULL;
    if (!member->link)
        return;
    char text[64];
    (void)snprintf(text, sizeof text, "{\"command\":\"%s\"}", command);
    msg_command_send(link_channel(member->link), &(struct msg_command){ ++member->question },
                     bytes_of_text(text));
    set_awaited(member, true);
}

/* An agent's text goes to the operator's terminal, so it must hold no escape sequence. */
static void blank_controls(char *text) {
    for (uint8_t *at = (uint8_t *)text; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) /* U+0080 to U+009F */
            at[0] = at[1] = '?';
        else if ((*at < ' ' && *at != '\n') || *at == 0x7f)
            *at = '?';
    }
}

bool member_ask(struct member *member, const char *command, uint64_t wait_ms, struct error *error) {
    send_command(member, command);
    await_members(member->cluster, wait_ms);
    const char *why =
        member->reply ? json_string_value(json_object_get(member->reply, "error")) : member->problem.text;
    if (!why)
        return true;
    error_set(error, "%s: %s", member_label(member).text, why);
    blank_controls(error->text);
    return false;
}

static void ask_all(struct cluster *cluster, const char *command) {
    EACH_MEMBER (member, cluster)
        send_command(member, command);
    await_members(cluster, ANSWER_WAIT_MS);
}

void cluster_survey(struct cluster *cluster) {
    ask_all(cluster, "status");
    EACH_MEMBER (member, cluster) {
        json_decref(member->status);
        member->status = member->link ? json_incref(member->reply) : NULL;
    }
}

void cluster_publish(struct cluster *cluster) {
    struct error error;
    if (!ledger_sign_again(cluster->ledger, cluster->credential, &error))
        (void)fprintf(stderr, "warning: earlier decrees keep their old signature: %s\n", error.text);
    if (!ledger_save(cluster->ledger, &error))
        (void)fprintf(stderr, "warning: your own copy of the decrees is not kept: %s\n", error.text);
    link_host_refresh(&cluster->host);
    gossip_send_to_all(&cluster->host, cluster->ledger);
    cluster_survey(cluster);
}

static void merge_ledgers(struct cluster *cluster) {
    ask_all(cluster, "ledger");
    EACH_MEMBER (member, cluster) {
        struct buffer statements = { 0 };
        struct error error;
        if (json_frame_take_binary(json_object_get(member->reply, "ledger"), &statements) &&
            !ledger_merge(cluster->ledger, cluster->credential, buffer_bytes(&statements), &error))
            (void)fprintf(stderr, "warning: in the ledger of %s, %s\n", member_label(member).text,
                          error.text);
        buffer_free(&statements);
    }
}

/* `address` is NULL for a name that has none. False without memory. */
static bool dial_member(struct cluster *cluster, enum role role, const struct endpoint *endpoint,
                        const struct address *address) {
    struct member *member = calloc(1, sizeof *member);
    if (!member)
        return false;
    *member = (struct member){ .cluster = cluster,
                               .role = role,
                               .address = address ? address_format(address) : endpoint_format(endpoint) };
    list_append(&cluster->members, &member->node);
    if (!address) {
        lose(member, "its name does not resolve");
        return true;
    }
    member->link =
        link_dial(&cluster->host, address, role, LINK_INDEX_CONTROL, on_link, member, &member->problem);
    set_awaited(member, member->link != NULL);
    return true;
}

static void on_names_changed(struct deferred *deferred) {
    struct name_wait *wait = CONTAINER_OF(deferred, struct name_wait, changed);
    if (resolver_settled(wait->resolver))
        loop_stop(wait->cluster->loop);
}

static bool dial_through(struct cluster *cluster, struct resolver *resolver) {
    const struct config_cluster *config = &cluster->config->cluster;
    bool ok = true;
    for (enum role role = 0; role < ROLE_OPERATOR; role++)
        ok = ok && resolver_follow(resolver, &config->members[role]);
    resolver_commit(resolver, config);
    if (ok && !resolver_settled(resolver))
        cluster_pause(cluster, LOOK_UP_WAIT_MS);
    for (enum role role = 0; role < ROLE_OPERATOR; role++) {
        for (size_t i = 0; i < config->members[role].count; i++) {
            const struct endpoint *endpoint = &config->members[role].items[i].endpoint;
            struct resolution found = resolver_find(resolver, endpoint);
            for (size_t j = 0; j < MAX(found.count, 1); j++)
                ok = ok && dial_member(cluster, role, endpoint, found.count > 0 ? &found.addresses[j] : NULL);
        }
    }
    return ok;
}

static bool dial_all(struct cluster *cluster, struct error *error) {
    const struct config_cluster *config = &cluster->config->cluster;
    size_t count = 0;
    for (enum role role = 0; role < ROLE_OPERATOR; role++)
        count += config->members[role].count;
    if (count == 0)
        return error_set(error, "%s lists no members; for `cssl run`, pass the cssl.conf in its run dir",
                         cluster->config->path);
    struct name_wait wait = { .cluster = cluster, .changed.run = on_names_changed };
    wait.resolver = resolver_new(cluster->loop, &wait.changed);
    bool ok = (wait.resolver && dial_through(cluster, wait.resolver)) || error_set(error, "out of memory");
    resolver_free(wait.resolver);
    deferred_cancel(&wait.changed);
    await_members(cluster, ANSWER_WAIT_MS);
    return ok;
}

static void member_free(struct member *member) {
    lose(member, "");
    list_remove(&member->node);
    json_decref(member->reply);
    buffer_free(&member->reply_text);
    free(member);
}

static bool comes_before(const struct member *a, const struct member *b) {
    if (a->role != b->role)
        return a->role < b->role;
    if (!a->name[0] != !b->name[0])
        return a->name[0];
    return strverscmp(a->name, b->name) < 0;
}

/* A process that has several addresses is kept once. */
static void sort_members(struct cluster *cluster) {
    struct list unsorted;
    list_take_all(&unsorted, &cluster->members);
    for (struct list *node; (node = list_pop(&unsorted));) {
        struct member *member = CONTAINER_OF(node, struct member, node);
        struct list *next = &cluster->members;
        bool twin = false;
        EACH_MEMBER (other, cluster) {
            twin |= member->link && other->link &&
                    link_channel(member->link)->peer.instance == link_channel(other->link)->peer.instance;
            if (next == &cluster->members && comes_before(member, other))
                next = &other->node;
        }
        if (twin)
            member_free(member);
        else
            list_append(next, node); /* which puts it in front of `next` */
    }
}

static bool read_files(struct cluster *cluster, struct error *error) {
    const char *folder = cluster->config->cluster.credentials.text;
    if (!folder)
        return error_set(error, "%s names no credentials; for `cssl run`, pass the cssl.conf in its run dir",
                         cluster->config->path);
    struct path path;
    cluster->credential = credential_load(folder, ROLE_OPERATOR, NULL, error);
    if (cluster->credential && path_format(&path, error, "%s/operator.ledger", folder))
        cluster->ledger = ledger_open(path.text, cluster->credential, error);
    return cluster->ledger;
}

bool cluster_open(struct cluster *cluster, const struct config *config, struct error *error) {
    static const struct channel_handler handler = { .on_open = on_open,
                                                    .on_frame = on_frame,
                                                    .on_close = on_close };
    *cluster = (struct cluster){ .config = config_ref(config),
                                 .self = { .name = "operator", .role = ROLE_OPERATOR, .workers = 1 },
                                 .deadline.fire = on_deadline };
    list_init(&cluster->members);
    link_host_init(&cluster->host);
    if (!read_files(cluster, error))
        return false;
    cluster->loop = loop_new();
    if (!cluster->loop || RAND_bytes((uint8_t *)&cluster->self.instance, sizeof cluster->self.instance) != 1)
        return error_set(error, "there are no descriptors, memory or random numbers to start with");
    cluster->host.loop = cluster->loop;
    cluster->host.self = &cluster->self;
    cluster->host.credential = cluster->credential;
    cluster->host.ledger = cluster->ledger;
    cluster->host.handler = &handler;
    if (!dial_all(cluster, error))
        return false;
    sort_members(cluster);
    merge_ledgers(cluster);
    cluster_publish(cluster);
    return true;
}

void cluster_close(struct cluster *cluster) {
    for (struct list *node; (node = list_pop(&cluster->members));)
        member_free(CONTAINER_OF(node, struct member, node));
    link_host_close_all(&cluster->host);
    loop_free(cluster->loop);
    ledger_free(cluster->ledger);
    credential_unref(cluster->credential);
    config_unref(cluster->config);
    record_layer_thread_end();
}

bool cluster_command(const struct arguments *arguments,
                     bool (*act)(struct cluster *, const struct arguments *, struct error *),
                     struct error *error) {
    const struct config *config = config_load_members(arguments->text[FLAG_CONFIG], error);
    if (!config)
        return false;
    struct cluster cluster;
    bool ok = cluster_open(&cluster, config, error) && act(&cluster, arguments, error);
    cluster_close(&cluster);
    config_unref(config);
    return ok;
}
