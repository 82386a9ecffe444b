#include "common/trust/ledger.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/log.h"
#include "common/base/metrics.h"

/* The file is this line, a byte with LEDGER_FORMAT, and statements. */
#define FILE_MAGIC "C-SSL ledger\n"

enum { UNDRAINS_KEPT = 128 };

struct entry {
    struct list node;
    struct statement statement; /* views of `encoding` */
    struct certified signer;
    uint8_t encoding[];
};

struct ledger {
    pthread_mutex_t lock; /* for `entries`; the one thread that changes them reads without it */
    struct list entries;  /* in the order of arrival */
    size_t bytes;
    _Atomic uint64_t revision, ticket_epoch;
    uint64_t saved_revision;
    struct path path; /* empty: memory only */
};

DEFINE_LIMIT_COUNTER(refused_as_full, "ledger_size")

static const char *const node_role_names[NODE_ROLE_COUNT] = { "both", "handshake", "data", "auto" };

const char *node_role_name(enum node_role role) {
    return node_role_names[role];
}

bool node_role_parse(const char *text, enum node_role *role) {
    for (*role = 0; *role < NODE_ROLE_COUNT; (*role)++)
        if (strcasecmp(text, node_role_names[*role]) == 0)
            return true;
    return false;
}

static struct entry *entry_of(struct list *node) {
    return CONTAINER_OF(node, struct entry, node);
}

static void lock(const struct ledger *ledger) {
    pthread_mutex_lock((pthread_mutex_t *)&ledger->lock);
}

static void unlock(const struct ledger *ledger) {
    pthread_mutex_unlock((pthread_mutex_t *)&ledger->lock);
}

/* The statement with the highest number; all zeroes if there is none. */
static struct statement_body in_force(const struct ledger *ledger, enum statement_kind kind,
                                      const char *subject) {
    struct statement_body found = { 0 };
    struct bytes wanted = bytes_of_text(subject);
    lock(ledger);
    LIST_EACH (node, &ledger->entries) {
        const struct statement_body *content = &entry_of(node)->statement.content;
        if (content->kind == kind && content->number >= found.number && bytes_equal(content->subject, wanted))
            found = (struct statement_body){ content->kind, wanted, content->number, content->value };
    }
    unlock(ledger);
    return found;
}

uint64_t ledger_revision(const struct ledger *ledger) {
    return ledger->revision;
}

uint64_t ledger_ticket_epoch(const struct ledger *ledger) {
    return ledger->ticket_epoch;
}

uint64_t ledger_number(const struct ledger *ledger, enum statement_kind kind, const char *subject) {
    return in_force(ledger, kind, subject).number;
}

/* An operator can revoke only operators' credentials that are older than their own. So whoever holds a lost
 * one cannot shut out its replacement. */
static bool entry_revokes(const struct entry *entry, const struct certified *certified) {
    const struct statement_body *content = &entry->statement.content;
    bool shared = !certified->node[0];
    return content->kind == (shared ? STATEMENT_SHARED_REVOCATION : STATEMENT_REVOCATION) &&
           bytes_equal(content->subject,
                       bytes_of_text(shared ? role_name(certified->role) : certified->node)) &&
           certified->issued_us <= content->number &&
           (certified->role != ROLE_OPERATOR || certified->issued_us < entry->signer.issued_us);
}

bool ledger_revokes(const struct ledger *ledger, const struct certified *certified) {
    bool revoked = false;
    lock(ledger);
    LIST_EACH (node, &ledger->entries)
        revoked = revoked || entry_revokes(entry_of(node), certified);
    unlock(ledger);
    return revoked;
}

enum node_role ledger_node_role(const struct ledger *ledger, const char *node) {
    uint32_t role = in_force(ledger, STATEMENT_ROLE, node).value;
    return role < NODE_ROLE_COUNT ? (enum node_role)role : NODE_BOTH;
}

bool ledger_revoked_node(const struct ledger *ledger, size_t index, struct revoked_node *revoked) {
    size_t seen = 0;
    lock(ledger);
    LIST_EACH (node, &ledger->entries) {
        const struct statement_body *content = &entry_of(node)->statement.content;
        char name[NODE_NAME_SIZE] = "";
        bool shared = content->kind == STATEMENT_SHARED_REVOCATION;
        if ((!shared && content->kind != STATEMENT_REVOCATION) || seen++ != index)
            continue;
        bytes_to_text(content->subject, name, sizeof name);
        *revoked = (struct revoked_node){ node_name_hash(name), content->value & AGENTS, shared };
    }
    unlock(ledger);
    return index < seen;
}

bool ledger_drained_servers(const struct ledger *ledger, struct buffer *out) {
    bool ok = true;
    lock(ledger);
    LIST_EACH (node, &ledger->entries) {
        const struct statement_body *content = &entry_of(node)->statement.content;
        if (content->kind == STATEMENT_SERVER_DRAIN && content->value != 0)
            ok = ok && buffer_append(out, content->subject) && buffer_append(out, bytes_of("", 1));
    }
    unlock(ledger);
    return ok;
}

bool ledger_export(const struct ledger *ledger, struct buffer *out) {
    bool ok = true;
    lock(ledger);
    LIST_EACH (node, &ledger->entries)
        ok = ok && buffer_append(out, entry_of(node)->statement.whole);
    unlock(ledger);
    return ok;
}

/* Whether at most one of the two is to be kept. */
static bool rivals(const struct statement *a, const struct statement *b) {
    if (a->content.kind != STATEMENT_EPOCH && a->content.kind != STATEMENT_ROLE &&
        a->content.kind != STATEMENT_SERVER_DRAIN)
        return bytes_equal(a->body, b->body);
    return a->content.kind == b->content.kind && bytes_equal(a->content.subject, b->content.subject);
}

/* A total order, so that every member keeps the same one whatever it heard first. */
static bool outranks(const struct statement *a, const struct statement *b) {
    if (a->content.number != b->content.number)
        return a->content.number > b->content.number;
    if (a->body.len != b->body.len)
        return a->body.len > b->body.len;
    return memcmp(a->body.at, b->body.at, a->body.len) > 0;
}

static struct entry *find_rival(const struct ledger *ledger, const struct statement *statement) {
    LIST_EACH (node, &ledger->entries)
        if (rivals(statement, &entry_of(node)->statement))
            return entry_of(node);
    return NULL;
}

static bool is_undrain(const struct statement *statement) {
    return statement->content.kind == STATEMENT_SERVER_DRAIN && statement->content.value == 0;
}

/* Servers come and go, and their undrains must not fill the ledger. NULL if fewer than `count` are kept. */
static struct entry *oldest_undrain(const struct ledger *ledger, size_t count) {
    struct entry *oldest = NULL;
    size_t seen = 0;
    LIST_EACH (node, &ledger->entries) {
        struct entry *entry = entry_of(node);
        seen += is_undrain(&entry->statement);
        if (is_undrain(&entry->statement) && (!oldest || outranks(&oldest->statement, &entry->statement)))
            oldest = entry;
    }
    return seen >= count ? oldest : NULL;
}

static void drop_surplus_undrain(struct ledger *ledger) {
    struct entry *surplus = oldest_undrain(ledger, UNDRAINS_KEPT + 1);
    if (!surplus)
        return;
    lock(ledger);
    list_remove(&surplus->node);
    unlock(ledger);
    ledger->bytes -= surplus->statement.whole.len;
    free(surplus);
}

static bool admit(struct ledger *ledger, const struct credential *credential,
                  const struct statement *statement, struct error *error) {
    struct entry *rival = find_rival(ledger, statement);
    bool known = rival && bytes_equal(statement->body, rival->statement.body);
    if (known ? bytes_equal(statement->signer, rival->statement.signer)
              : rival && !outranks(statement, &rival->statement))
        return true;
    const struct entry *oldest =
        !rival && is_undrain(statement) ? oldest_undrain(ledger, UNDRAINS_KEPT) : NULL;
    if (oldest && !outranks(statement, &oldest->statement))
        return true;
    struct certified signer;
    if (!statement_verify(statement, credential, &signer))
        return known || error_set(error, "a statement is not signed by this cluster's operator");
    if (ledger_revokes(ledger, &signer))
        return known ||
               error_set(error, "a statement is signed with an operator's credential that is revoked");
    if (known &&
        signer.issued_us <= rival->signer.issued_us) /* of two signatures, the newer credential's is kept */
        return true;
    size_t bytes = ledger->bytes + statement->whole.len - (rival ? rival->statement.whole.len : 0);
    if (bytes > LEDGER_BYTES_MAX - (rival ? 0 : STATEMENT_MAX)) { /* a replacement may be a little longer */
        metric_add(&refused_as_full, 1);
        return error_set(error, "the ledger is full; move the cluster to a new CA with `cssl init`");
    }
    struct entry *entry = calloc(1, sizeof *entry + statement->whole.len);
    if (!entry)
        return error_set(error, "there is no memory for a statement");
    bytes_copy(entry->encoding, statement->whole);
    statement_take(&(struct bytes){ entry->encoding, statement->whole.len }, &entry->statement);
    entry->signer = signer;

    lock(ledger);
    list_append(known ? &rival->node : &ledger->entries, &entry->node); /* a known one keeps its place */
    if (rival)
        list_remove(&rival->node);
    unlock(ledger);
    free(rival);
    ledger->bytes = bytes;
    if (is_undrain(statement))
        drop_surplus_undrain(ledger);
    if (statement->content.kind == STATEMENT_EPOCH && statement->content.subject.len == 0)
        ledger->ticket_epoch = statement->content.number;
    ledger->revision++;
    return true;
}

bool ledger_merge(struct ledger *ledger, const struct credential *credential, struct bytes statements,
                  struct error *error) {
    bool ok = true;
    struct error later;
    for (struct statement statement; statements.len > 0;) {
        if (!statement_take(&statements, &statement))
            return error_set(ok ? error : &later, "a statement is malformed");
        ok = admit(ledger, credential, &statement, ok ? error : &later) && ok;
    }
    return ok;
}

bool ledger_sign(struct ledger *ledger, const struct credential *credential,
                 const struct statement_body *content, struct error *error) {
    uint8_t encoding[STATEMENT_MAX];
    struct writer out = writer_of(encoding, sizeof encoding);
    return statement_sign(content, credential, &out, error) &&
           ledger_merge(ledger, credential, bytes_of(encoding, out.len), error);
}

/* A thief can sign numbers so high that no later statement outranks them. Those must not survive a change of
 * CA. */
static bool is_from_the_future(const struct statement_body *content) {
    uint64_t limit_us = clock_read_us(CLOCK_REALTIME) + UINT64_C(24) * 3600 * 1000000;
    bool in_ms = content->kind == STATEMENT_EPOCH || content->kind == STATEMENT_ROLE;
    return content->number > (in_ms ? limit_us / 1000 : limit_us);
}

bool ledger_sign_again(struct ledger *ledger, const struct credential *credential, struct error *error) {
    const struct certified *own = credential_certified(credential);
    LIST_EACH (node, &ledger->entries) {
        const struct entry *entry = entry_of(node);
        if (entry->signer.issued_us >= own->issued_us || is_from_the_future(&entry->statement.content) ||
            (entry->signer.issuer == own->issuer && !ledger_revokes(ledger, &entry->signer)))
            continue;
        uint8_t encoding[STATEMENT_MAX];
        struct writer out = writer_of(encoding, sizeof encoding);
        if (!statement_sign_body(entry->statement.body, credential, &out, error) ||
            !ledger_merge(ledger, credential, bytes_of(encoding, out.len), error))
            return false;
    }
    return true;
}

bool ledger_saved(const struct ledger *ledger) {
    return ledger->saved_revision == ledger->revision;
}

bool ledger_save(struct ledger *ledger, struct error *error) {
    if (!ledger->path.text[0] || ledger_saved(ledger))
        return true;
    struct buffer file = { 0 };
    bool ok = buffer_printf(&file, FILE_MAGIC "%c", LEDGER_FORMAT) && ledger_export(ledger, &file)
                  ? file_replace(ledger->path.text, buffer_bytes(&file), 0600, error)
                  : error_set(error, "cannot write %s: out of memory", ledger->path.text);
    buffer_free(&file);
    if (ok)
        ledger->saved_revision = ledger->revision;
    return ok;
}

static bool well_formed(struct bytes statements) {
    for (struct statement statement; statement_take(&statements, &statement);)
        continue;
    return statements.len == 0;
}

/* A damaged file is an error, since going on without it could let a revoked node back in. */
static bool load(struct ledger *ledger, const struct credential *credential, struct bytes file,
                 struct error *error) {
    const char *path = ledger->path.text;
    struct reader in = reader_of(file);
    bool ours = bytes_equal(take_bytes(&in, strlen(FILE_MAGIC)), BYTES_LITERAL(FILE_MAGIC));
    uint8_t format = take_u8(&in);
    if (ours && format > LEDGER_FORMAT)
        return error_set(error,
                         "ledger %s is from a newer release; run that release, or delete the file to "
                         "learn its contents from the other members",
                         path);
    if (!ours || format != LEDGER_FORMAT || !well_formed(in.rest))
        return error_set(
            error, "ledger %s is damaged; delete it to learn its contents from the other members", path);
    struct error skipped;
    if (!ledger_merge(ledger, credential, in.rest, &skipped))
        log_warning("left out part of ledger %s: %s; a change of CA leaves such statements behind", path,
                    skipped.text);
    ledger->saved_revision = ledger->revision;
    return true;
}

struct ledger *ledger_open(const char *path, const struct credential *credential, struct error *error) {
    struct ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger) {
        error_set(error, "cannot open the ledger: out of memory");
        return NULL;
    }
    pthread_mutex_init(&ledger->lock, NULL);
    list_init(&ledger->entries);
    struct buffer file = { 0 };
    bool ok = !path || path_format(&ledger->path, error, "%s", path);
    if (ok && path && file_exists(path))
        ok = file_read(path, LEDGER_BYTES_MAX + sizeof FILE_MAGIC, &file, error) &&
             load(ledger, credential, buffer_bytes(&file), error);
    buffer_free(&file);
    if (ok)
        return ledger;
    ledger_free(ledger);
    return NULL;
}

void ledger_free(struct ledger *ledger) {
    if (!ledger)
        return;
    for (struct list *node; (node = list_pop(&ledger->entries));)
        free(entry_of(node));
    pthread_mutex_destroy(&ledger->lock);
    free(ledger);
}
