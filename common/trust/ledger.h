/* What the operator has stated: revocations, the ticket epoch and the nodes' roles. Each statement is signed
 * alone, so that ledgers merge by union. Agents store theirs and pass it on. Any thread may ask it. */
#pragma once

#include "common/trust/statement.h"

enum node_role {
    NODE_BOTH,
    NODE_HANDSHAKE,
    NODE_DATA,
    NODE_AUTO,
    NODE_ROLE_COUNT
}; /* stored; never renumber */

enum { LEDGER_FORMAT = 1 };
#define LEDGER_BYTES_MAX (700 * KIB) /* over 1,000 statements, and it fits one frame even in base64 */

const char *node_role_name(enum node_role role); /* "handshake" */
bool node_role_parse(const char *text, enum node_role *role);

struct ledger;

/* Reads the file if it exists. With a NULL path the ledger lives in memory only. */
struct ledger *ledger_open(const char *path, const struct credential *credential, struct error *error);
void ledger_free(struct ledger *ledger); /* accepts NULL */

/* Rises with every change. */
uint64_t ledger_revision(const struct ledger *ledger);
bool ledger_revokes(const struct ledger *ledger, const struct certified *certified);
uint64_t ledger_ticket_epoch(const struct ledger *ledger);
enum node_role ledger_node_role(const struct ledger *ledger, const char *node); /* NODE_BOTH unless stated */

struct revoked_node {
    uint64_t name_hash;
    unsigned roles; /* an enum role_set */
    bool shared;    /* a shared credential, which could have served under any name */
};

/* Revocations in the order in which this process learnt of them; false past the last. */
bool ledger_revoked_node(const struct ledger *ledger, size_t index, struct revoked_node *node);

/* The number of the statement in force of that kind and subject, or 0. */
uint64_t ledger_number(const struct ledger *ledger, enum statement_kind kind, const char *subject);
/* Appends the subject of each server that is drained, ended by a NUL. */
MUST_CHECK bool ledger_drained_servers(const struct ledger *ledger, struct buffer *out);
/* Appends every statement, as ledger_merge reads them. */
MUST_CHECK bool ledger_export(const struct ledger *ledger, struct buffer *out);

/* Only one thread may call the rest. */

/* Adds what is new and signed by an operator whom `credential` trusts. False, with the first cause, if any
 * statement had to be left out; the others count all the same. */
bool ledger_merge(struct ledger *ledger, const struct credential *credential, struct bytes statements,
                  struct error *error);
/* Signs a statement with the operator's credential, and adds it. */
bool ledger_sign(struct ledger *ledger, const struct credential *credential,
                 const struct statement_body *content, struct error *error);
/* Signs again, with the operator's credential, what an older one has signed that is revoked or under another
 * CA. New members would refuse those statements, and so would the others after a restart without that CA. */
bool ledger_sign_again(struct ledger *ledger, const struct credential *credential, struct error *error);
/* Writes the file, if it lacks a change. */
bool ledger_save(struct ledger *ledger, struct error *error);
bool ledger_saved(const struct ledger *ledger);
