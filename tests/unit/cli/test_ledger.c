#include "tests/unit/support/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/authority.h"
#include "common/trust/ledger.h"
#include "tests/unit/cli/ledger_format_1.h"

static char root[] = "/tmp/cssl-ledger-XXXXXX";
static struct credential *operator_credential, *agent, *foreign;
static struct error error;

static struct path at(const char *name) {
    struct path path;
    assert_true(path_format(&path, &error, "%s/%s", root, name));
    return path;
}

static struct credential *load(const char *folder, enum role role, const char *node) {
    struct credential *credential = credential_load(at(folder).text, role, node, &error);
    if (!credential)
        fail_msg("%s", error.text);
    return credential;
}

static int make_clusters(void **state UNUSED) {
    assert_non_null(mkdtemp(root));
    assert_true(authority_create(at("ours").text, 1, &error) &&
                authority_create(at("theirs").text, 1, &error));
    operator_credential = load("ours", ROLE_OPERATOR, NULL);
    agent = load("ours", ROLE_DAGENT, NULL);
    foreign = load("theirs", ROLE_OPERATOR, NULL);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                        struct FTW *place UNUSED) {
    return remove(path);
}

static int remove_clusters(void **state UNUSED) {
    credential_unref(operator_credential);
    credential_unref(agent);
    credential_unref(foreign);
    buffer_cache_clear();
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

struct signed_statement {
    uint8_t at[STATEMENT_MAX];
    size_t len;
};

static struct signed_statement sign(const struct credential *signer, uint16_t kind, const char *subject,
                                    uint64_t number, uint32_t value) {
    struct signed_statement made;
    struct writer out = writer_of(made.at, sizeof made.at);
    assert_true(statement_sign(&(struct statement_body){ kind, bytes_of_text(subject), number, value },
                               signer, &out, &error));
    made.len = out.len;
    return made;
}

static bool merge(struct ledger *ledger, struct signed_statement statement) {
    return ledger_merge(ledger, agent, bytes_of(statement.at, statement.len), &error);
}

static size_t count_statements(const struct ledger *ledger) {
    struct buffer all = { 0 };
    assert_true(ledger_export(ledger, &all));
    size_t count = 0;
    struct statement statement;
    for (struct bytes rest = buffer_bytes(&all); statement_take(&rest, &statement);)
        count++;
    buffer_free(&all);
    return count;
}

static void every_order_of_arrival_gives_the_same_ledger(void **state UNUSED) {
    const struct signed_statement all[] = {
        sign(operator_credential, STATEMENT_EPOCH, "", 5, 0),
        sign(operator_credential, STATEMENT_EPOCH, "", 9, 0),
        sign(operator_credential, STATEMENT_ROLE, "n1", 1, NODE_AUTO),
        sign(operator_credential, STATEMENT_ROLE, "n1", 2, NODE_HANDSHAKE),
        sign(operator_credential, STATEMENT_ROLE, "n1", 2, NODE_DATA), /* a tie */
        sign(operator_credential, STATEMENT_ROLE, "n2", 1, NODE_AUTO),
        sign(operator_credential, 999, "from a later release", 1, 0),
    };
    const size_t count = ARRAY_LEN(all); /* a prime, so every stride visits all */
    for (size_t stride = 1; stride < count; stride++) {
        struct ledger *ledger = ledger_open(NULL, agent, &error);
        for (size_t i = 0; i < count; i++)
            assert_true(merge(ledger, all[(i + 1) * stride % count]));
        uint64_t revision = ledger_revision(ledger);
        for (size_t i = 0; i < count; i++)
            assert_true(merge(ledger, all[i]));
        assert_int_equal(ledger_revision(ledger), revision); /* or gossip would never end */
        assert_int_equal(ledger_ticket_epoch(ledger), 9);
        assert_int_equal(ledger_node_role(ledger, "n1"), NODE_DATA);
        assert_int_equal(ledger_node_role(ledger, "n2"), NODE_AUTO);
        assert_int_equal(ledger_node_role(ledger, "n3"), NODE_BOTH);
        assert_int_equal(count_statements(ledger), 4);
        ledger_free(ledger);
    }
}

static void only_an_intact_statement_of_our_operator_counts(void **state UNUSED) {
    struct ledger *ledger = ledger_open(NULL, agent, &error);
    assert_false(merge(ledger, sign(agent, STATEMENT_EPOCH, "", 1, 0)));
    assert_false(merge(ledger, sign(foreign, STATEMENT_EPOCH, "", 1, 0)));
    struct signed_statement good = sign(operator_credential, STATEMENT_ROLE, "n1", 1, NODE_DATA);
    struct statement parts;
    assert_true(statement_take(&(struct bytes){ good.at, good.len }, &parts));
    for (size_t i = 0; i < good.len; i++) {
        struct signed_statement cut = good, flipped = good;
        cut.len = i;
        flipped.at[i] ^= 0x10;
        assert_true(i == 0 || !merge(ledger, cut));
        if (good.at + i < parts.signer.at || good.at + i >= parts.signature.at)
            assert_false(merge(ledger, flipped));
    }
    assert_int_equal(ledger_revision(ledger), 0);
    assert_true(merge(ledger, good));
    ledger_free(ledger);
}

static void a_statement_outlives_the_credential_that_signed_it(void **state UNUSED) {
    X509 *certificate = SSL_CTX_get0_certificate(credential_context(foreign));
    EVP_PKEY *ca_key = certificate_load_key(at("theirs/ca.key").text, &error);
    assert_non_null(X509_gmtime_adj(X509_getm_notAfter(certificate), -60));
    assert_true(X509_sign(certificate, ca_key, EVP_sha256()) > 0);
    struct signed_statement old = sign(foreign, STATEMENT_EPOCH, "", 3, 0);
    assert_true(authority_renew(at("theirs").text, 1, &error));
    struct credential *renewed = load("theirs", ROLE_HAGENT, NULL);
    struct ledger *ledger = ledger_open(NULL, renewed, &error);
    assert_true(ledger_merge(ledger, renewed, bytes_of(old.at, old.len), &error));
    assert_int_equal(ledger_ticket_epoch(ledger), 3);
    ledger_free(ledger);
    credential_unref(renewed);
    EVP_PKEY_free(ca_key);
}

static struct certified issue(const char *node, enum role role) {
    assert_true(authority_issue(at("ours").text, node, role, 1, &error));
    struct credential *credential = load("ours", role, node);
    struct certified certified = *credential_certified(credential);
    credential_unref(credential);
    return certified;
}

static void a_revocation_covers_what_was_issued_until_then(void **state UNUSED) {
    struct certified other = issue("n2", ROLE_DAGENT), first = issue("n1", ROLE_HAGENT);
    struct certified second = issue("n1", ROLE_DAGENT);
    struct ledger *ledger = ledger_open(NULL, agent, &error);
    assert_true(merge(
        ledger, sign(operator_credential, STATEMENT_REVOCATION, "n1", second.issued_us, HAGENTS | DAGENTS)));
    struct certified later = issue("n1", ROLE_DAGENT);
    assert_true(ledger_revokes(ledger, &first) && ledger_revokes(ledger, &second));
    assert_false(ledger_revokes(ledger, &later) || ledger_revokes(ledger, &other));
    assert_false(ledger_revokes(ledger, credential_certified(agent)));

    assert_true(
        merge(ledger, sign(operator_credential, STATEMENT_REVOCATION, "n1", later.issued_us, DAGENTS)));
    assert_true(ledger_revokes(ledger, &later));
    struct revoked_node node;
    assert_true(ledger_revoked_node(ledger, 0, &node) && node.roles == (HAGENTS | DAGENTS));
    assert_true(ledger_revoked_node(ledger, 1, &node) && node.roles == DAGENTS);
    assert_true(node.name_hash == node_name_hash("n1"));
    assert_false(ledger_revoked_node(ledger, 2, &node));
    ledger_free(ledger);
}

static void a_full_ledger_refuses_more_but_still_rekeys_and_reopens(void **state UNUSED) {
    struct ledger *ledger = ledger_open(at("full").text, agent, &error);
    assert_true(merge(ledger, sign(operator_credential, STATEMENT_EPOCH, "", 1, 0)));
    uint64_t count = 0;
    while (merge(ledger, sign(operator_credential, STATEMENT_REVOCATION, "node", count, DAGENTS)))
        count++;
    assert_non_null(strstr(error.text, "full"));
    assert_in_range(count, 1000, 2000);
    for (uint64_t epoch = 2; epoch < 30; epoch++) /* signatures vary in length */
        assert_true(merge(ledger, sign(operator_credential, STATEMENT_EPOCH, "", epoch, 0)));
    assert_true(!ledger_saved(ledger) && ledger_save(ledger, &error) && ledger_saved(ledger));
    ledger_free(ledger);
    ledger = ledger_open(at("full").text, agent, &error);
    assert_int_equal(count_statements(ledger), count + 1);
    ledger_free(ledger);
}

static void a_file_of_the_first_release_opens(void **state UNUSED) {
    struct buffer trusted = { 0 };
    assert_true(authority_create(at("old").text, 1, &error));
    assert_true(file_read(at("old/ca.pem").text, MIB, &trusted, &error) &&
                buffer_append(&trusted, BYTES_LITERAL(FORMAT_1_CA)) &&
                file_replace(at("old/ca.pem").text, buffer_bytes(&trusted), 0600, &error));
    buffer_free(&trusted);
    long len;
    uint8_t *file = OPENSSL_hexstr2buf(FORMAT_1_FILE, &len);
    assert_true(file_create(at("old/ledger").text, bytes_of(file, (size_t)len), 0600, &error));
    OPENSSL_free(file);

    struct credential *reader = load("old", ROLE_GAGENT, NULL);
    struct ledger *ledger = ledger_open(at("old/ledger").text, reader, &error);
    assert_int_equal(ledger_ticket_epoch(ledger), 7);
    assert_int_equal(ledger_node_role(ledger, "n1"), NODE_DATA);
    assert_true(ledger_revokes(ledger, &(struct certified){ .node = "d9", .issued_us = 1000 }));
    assert_false(ledger_revokes(ledger, &(struct certified){ .node = "d9", .issued_us = 1001 }));
    ledger_free(ledger);
    credential_unref(reader);
}

static void a_damaged_or_newer_file_is_refused(void **state UNUSED) {
    static const struct {
        const char *file, *want;
    } rows[] = {
        { "", "damaged" },
        { "something else entirely", "damaged" },
        { "C-SSL ledger\n\001\377", "damaged" },
        { "C-SSL ledger\n\002", "newer release" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        assert_true(file_replace(at("bad").text, bytes_of_text(rows[i].file), 0600, &error));
        assert_null(ledger_open(at("bad").text, agent, &error));
        assert_non_null(strstr(error.text, rows[i].want));
    }
}

static void a_failed_allocation_leaves_it_usable(void **state UNUSED) {
    struct signed_statement epoch = sign(operator_credential, STATEMENT_EPOCH, "", 4, 0);
    for (unsigned successes = 0;; successes++) {
        remove(at("short").text);
        buffer_cache_clear();
        allocation_fail_after(successes);
        struct ledger *ledger = ledger_open(at("short").text, agent, &error);
        bool ok = ledger && merge(ledger, epoch) && ledger_save(ledger, &error);
        bool struck = allocation_fail_stop();
        assert_true(ok != struck);
        assert_true(!ledger || (merge(ledger, epoch) && ledger_ticket_epoch(ledger) == 4));
        ledger_free(ledger);
        if (!struck)
            break;
    }
}

static struct ledger *copy_of(const struct ledger *ledger, const struct credential *credential) {
    struct buffer all = { 0 };
    struct ledger *copy = ledger_open(NULL, credential, &error);
    assert_true(ledger_export(ledger, &all));
    ledger_merge(copy, credential, buffer_bytes(&all), &error);
    buffer_free(&all);
    return copy;
}

static void a_lost_operator_is_shut_out_and_cannot_strike_back(void **state UNUSED) {
    assert_true(authority_renew(at("ours").text, 1, &error));
    struct credential *lost = operator_credential, *renewed = load("ours", ROLE_OPERATOR, NULL);
    struct ledger *ledger = ledger_open(NULL, agent, &error);
    assert_true(merge(ledger, sign(lost, STATEMENT_ROLE, "n1", 1, NODE_DATA)));
    assert_true(merge(ledger, sign(lost, STATEMENT_SHARED_REVOCATION, "operator", UINT64_MAX, 0)));
    assert_false(ledger_revokes(ledger, credential_certified(renewed)));
    assert_false(ledger_revokes(ledger, credential_certified(lost)));

    struct signed_statement revocation =
        sign(renewed, STATEMENT_SHARED_REVOCATION, "operator", credential_certified(lost)->issued_us, 0);
    assert_true(merge(ledger, revocation));
    assert_true(ledger_revokes(ledger, credential_certified(lost)));
    assert_false(ledger_revokes(ledger, credential_certified(agent)));
    assert_false(merge(ledger, sign(lost, STATEMENT_ROLE, "n1", 2, NODE_HANDSHAKE)));

    /* A member that hears of the revocation first must still get the role. */
    struct buffer all = { 0 };
    struct ledger *late = ledger_open(NULL, agent, &error);
    assert_true(ledger_sign_again(ledger, renewed, &error) && ledger_export(ledger, &all) &&
                merge(late, revocation));
    ledger_merge(late, agent, buffer_bytes(&all), &error);
    assert_int_equal(ledger_node_role(late, "n1"), NODE_DATA);
    buffer_free(&all);
    ledger_free(late);
    ledger_free(ledger);
    credential_unref(renewed);
}

static void statements_survive_a_change_of_ca_unless_dated_ahead(void **state UNUSED) {
    struct buffer both = { 0 };
    assert_true(authority_create(at("next").text, 1, &error));
    struct credential *new_alone = load("next", ROLE_DAGENT, NULL);
    assert_true(file_read(at("ours/ca.pem").text, 4096, &both, &error) &&
                file_read(at("next/ca.pem").text, 4096, &both, &error) &&
                file_replace(at("next/ca.pem").text, buffer_bytes(&both), 0644, &error));
    struct credential *next = load("next", ROLE_OPERATOR, NULL);
    struct ledger *ledger = ledger_open(NULL, agent, &error);
    assert_true(merge(ledger, sign(operator_credential, STATEMENT_REVOCATION, "n1", 5, DAGENTS)) &&
                merge(ledger, sign(operator_credential, STATEMENT_REVOCATION, "n2", UINT64_MAX, DAGENTS)));
    assert_true(ledger_sign_again(ledger, next, &error));

    struct revoked_node first;
    assert_true(ledger_revoked_node(ledger, 0, &first) && first.name_hash == node_name_hash("n1"));
    struct ledger *restarted = copy_of(ledger, new_alone);
    assert_true(ledger_revokes(restarted, &(struct certified){ .node = "n1" }));
    assert_false(ledger_revokes(restarted, &(struct certified){ .node = "n2" }));
    ledger_free(restarted);
    ledger_free(ledger);
    credential_unref(next);
    credential_unref(new_alone);
    buffer_free(&both);
}

static void drains_stay_and_old_undrains_are_dropped(void **state UNUSED) {
    struct ledger *ledger = ledger_open(NULL, agent, &error);
    assert_true(merge(ledger, sign(operator_credential, STATEMENT_SERVER_DRAIN, "app/kept:80", 1, 1)));
    for (unsigned i = 0; i < 140; i++) {
        char subject[32];
        (void)snprintf(subject, sizeof subject, "app/gone:%u", i);
        assert_true(merge(ledger, sign(operator_credential, STATEMENT_SERVER_DRAIN, subject, 10 + 2 * i, 1)));
        assert_true(merge(ledger, sign(operator_credential, STATEMENT_SERVER_DRAIN, subject, 11 + 2 * i, 0)));
    }
    assert_int_equal(count_statements(ledger), 1 + 128);
    uint64_t revision = ledger_revision(ledger); /* a peer that still has a dropped one starts no gossip */
    assert_true(merge(ledger, sign(operator_credential, STATEMENT_SERVER_DRAIN, "app/gone:0", 11, 0)));
    assert_int_equal(ledger_revision(ledger), revision);
    struct buffer drained = { 0 };
    assert_true(ledger_drained_servers(ledger, &drained));
    assert_true(bytes_equal(buffer_bytes(&drained), bytes_of("app/kept:80", sizeof "app/kept:80")));
    buffer_free(&drained);
    ledger_free(ledger);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_order_of_arrival_gives_the_same_ledger),
        cmocka_unit_test(only_an_intact_statement_of_our_operator_counts),
        cmocka_unit_test(a_statement_outlives_the_credential_that_signed_it),
        cmocka_unit_test(a_revocation_covers_what_was_issued_until_then),
        cmocka_unit_test(a_full_ledger_refuses_more_but_still_rekeys_and_reopens),
        cmocka_unit_test(a_lost_operator_is_shut_out_and_cannot_strike_back),
        cmocka_unit_test(statements_survive_a_change_of_ca_unless_dated_ahead),
        cmocka_unit_test(drains_stay_and_old_undrains_are_dropped),
        cmocka_unit_test(a_file_of_the_first_release_opens),
        cmocka_unit_test(a_damaged_or_newer_file_is_refused),
        cmocka_unit_test(a_failed_allocation_leaves_it_usable),
    };
    return cmocka_run_group_tests(tests, make_clusters, remove_clusters);
}
