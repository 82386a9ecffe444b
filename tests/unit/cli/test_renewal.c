/* Which new credentials an open link accepts. It is here because cli/ has the CA. */
#include "tests/unit/support/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/authority.h"
#include "common/base/log.h"
#include "common/link/internal.h"
#include "tests/unit/support/stub_channel.h"

static char root[] = "/tmp/cssl-renewal-XXXXXX";
static struct error error;

struct end {
    struct link_self self;
    struct link_host host;
    struct link link;
};

/* The two ends of one link. The DAgent d1 gets a new credential, and the GAgent judges it. */
static struct end gagent, dagent;
static struct ledger *ledger;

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

static struct credential *issue(const char *folder, enum role role, const char *node) {
    assert_true(authority_issue(at(folder).text, node, role, 1, &error));
    return load(folder, role, node);
}

static void set_credential(struct end *end, struct credential *credential) {
    credential_unref(end->host.credential);
    end->host.credential = credential;
}

static void connect_end(struct end *end, const struct end *other, const char *name, bool dialled) {
    end->host.self = &end->self;
    end->link = (struct link){
        .channel = { .peer = { .role = other->self.role, .features = FEATURES_OWN },
                     .dialled = dialled,
                     .wake = stub_stay_asleep },
        .host = &end->host,
        .state = LINK_OPEN,
        .certified = *credential_certified(other->host.credential),
        .renewal = { .binding = { 1, 2, 3 },
                     .bound = true,
                     .shown_us = credential_certified(end->host.credential)->issued_us },
    };
    bytes_copy(end->link.channel.peer.name, bytes_of_text(name));
}

static int open_link(void **state UNUSED) {
    gagent = (struct end){ .self.role = ROLE_GAGENT, .host.credential = load("ours", ROLE_GAGENT, NULL) };
    dagent = (struct end){ .self.role = ROLE_DAGENT, .host.credential = issue("ours", ROLE_DAGENT, "d1") };
    gagent.host.ledger = ledger = ledger_open(NULL, gagent.host.credential, &error);
    connect_end(&gagent, &dagent, "d1", true);
    connect_end(&dagent, &gagent, "g1", false);
    return 0;
}

static void close_end(struct end *end) {
    credential_unref(end->host.credential);
    buffer_free(&end->link.channel.out);
    buffer_free(&end->link.renewal.refused);
}

static int close_link(void **state UNUSED) {
    close_end(&gagent);
    close_end(&dagent);
    ledger_free(ledger);
    return 0;
}

/* The frame that the DAgent sends after a reload with that credential. It lasts until the next. */
static struct frame offer(struct credential *credential) {
    buffer_free(&dagent.link.channel.out);
    set_credential(&dagent, credential);
    dagent.link.certified.issuer = credential_certified(credential)->issuer;
    renewal_check(&dagent.link);
    struct bytes sent = buffer_bytes(&dagent.link.channel.out);
    struct frame frame;
    assert_true(frame_take(&sent, &frame) == FRAME_WHOLE && frame.type == MSG_RENEWAL);
    return frame;
}

static bool is_renewed(void) {
    assert_null(gagent.link.channel.failure);
    return gagent.link.certified.issued_us == credential_certified(dagent.host.credential)->issued_us;
}

static bool accepts(struct frame frame) {
    assert_true(renewal_on_frame(&gagent.link, &frame));
    return is_renewed();
}

static void takes_only_the_same_role_and_node_under_a_trusted_ca(void **state UNUSED) {
    assert_false(accepts(offer(issue("ours", ROLE_DAGENT, "d2"))));
    assert_false(accepts(offer(issue("ours", ROLE_HAGENT, "d1"))));
    assert_false(accepts(offer(load("ours", ROLE_OPERATOR, NULL))));
    assert_false(accepts(offer(load("ours", ROLE_ACME, NULL))));
    assert_false(accepts(offer(issue("theirs", ROLE_DAGENT, "d1"))));
    assert_true(accepts(offer(issue("ours", ROLE_DAGENT, "d1"))));
    assert_true(accepts(offer(load("ours", ROLE_DAGENT, NULL))));
}

static void a_proof_holds_for_one_link_and_one_direction(void **state UNUSED) {
    struct frame frame = offer(issue("ours", ROLE_DAGENT, "d1"));
    gagent.link.renewal.binding[31] ^= 1;
    assert_false(accepts(frame));
    gagent.link.renewal.binding[31] ^= 1;
    gagent.link.channel.dialled = false;
    assert_false(accepts(frame));
    gagent.link.channel.dialled = true;
    gagent.link.renewal.bound = false;
    assert_false(accepts(frame));
    gagent.link.renewal.bound = true;
    assert_true(accepts(frame));
}

static void a_damaged_proof_changes_nothing(void **state UNUSED) {
    enum { STEP = 7 };
    struct frame frame = offer(issue("ours", ROLE_DAGENT, "d1"));
    uint8_t *fields = (uint8_t *)frame.fields.at;
    for (size_t i = 0; i < frame.fields.len; i += STEP) {
        struct frame cut = { .type = frame.type, .fields = bytes_first(frame.fields, i) };
        (void)renewal_on_frame(&gagent.link, &cut);
        fields[i] ^= 0x10;
        (void)renewal_on_frame(&gagent.link, &frame);
        fields[i] ^= 0x10;
        assert_false(is_renewed());
    }
    assert_true(accepts(frame));
}

static void an_expired_credential_is_refused(void **state UNUSED) {
    const struct certificate_extension none[] = { { 0 } };
    STACK_OF(X509) *cas = certificate_load_all(at("ours/ca.pem").text, &error);
    X509 *ca = sk_X509_value(cas, 0), *expired;
    X509 *model = certificate_load_own(at("ours/dagent.pem").text, &error);
    EVP_PKEY *ca_key = certificate_load_key(at("ours/ca.key").text, &error), *key;
    struct certificate_order order = {
        .subject = X509_get_subject_name(model), .extensions = none, .issuer = ca, .issuer_key = ca_key
    };
    assert_true(certificate_mint(&order, &expired, &key, &error));
    static const char purpose[] = "C-SSL renewal by the acceptor";
    uint8_t text[sizeof purpose + sizeof gagent.link.renewal.binding], signature[128];
    memcpy(text, purpose, sizeof purpose);
    memcpy(text + sizeof purpose, gagent.link.renewal.binding, sizeof gagent.link.renewal.binding);
    set_credential(&dagent, load("ours", ROLE_DAGENT, NULL)); /* it has the same time of issue */
    for (long seconds = -60; seconds <= 60; seconds += 120) {
        uint8_t *der = NULL, fields[FRAME_FIELDS_MAX];
        size_t signature_len = sizeof signature;
        EVP_MD_CTX *digest = EVP_MD_CTX_new();
        assert_true(X509_gmtime_adj(X509_getm_notAfter(expired), seconds) &&
                    X509_sign(expired, ca_key, EVP_sha256()) &&
                    EVP_DigestSignInit(digest, NULL, EVP_sha256(), NULL, key) &&
                    EVP_DigestSign(digest, signature, &signature_len, text, sizeof text));
        size_t der_len = (size_t)i2d_X509(expired, &der);
        struct writer out = writer_of(fields, sizeof fields);
        put_blob(&out, bytes_of(der, der_len));
        put_blob(&out, bytes_of(signature, signature_len));
        assert_int_equal(accepts((struct frame){ .fields = bytes_of(fields, out.len) }), seconds > 0);
        EVP_MD_CTX_free(digest);
        OPENSSL_free(der);
    }
    sk_X509_pop_free(cas, X509_free);
    X509_free(model);
    X509_free(expired);
    EVP_PKEY_free(ca_key);
    EVP_PKEY_free(key);
}

static void a_revoked_credential_ends_the_link(void **state UNUSED) {
    struct credential *operator_credential = load("ours", ROLE_OPERATOR, NULL);
    struct statement_body revocation = { STATEMENT_SHARED_REVOCATION, BYTES_LITERAL("dagent"), UINT64_MAX,
                                         DAGENTS };
    assert_true(ledger_sign(ledger, operator_credential, &revocation, &error));
    credential_unref(operator_credential);
    assert_true(accepts(offer(issue("ours", ROLE_DAGENT, "d1"))));
    struct frame frame = offer(load("ours", ROLE_DAGENT, NULL));
    assert_true(renewal_on_frame(&gagent.link, &frame));
    assert_non_null(strstr(gagent.link.failure, "is revoked"));
}

static void a_refused_credential_is_judged_again_after_a_reload(void **state UNUSED) {
    assert_false(accepts(offer(issue("theirs", ROLE_DAGENT, "d1"))));
    renewal_retry(&gagent.link);
    assert_false(is_renewed());
    set_credential(&gagent, load("theirs", ROLE_GAGENT, NULL));
    renewal_retry(&gagent.link);
    renewal_check(&gagent.link);
    assert_true(is_renewed());
}

static void a_refused_credential_does_not_come_back_after_a_later_one(void **state UNUSED) {
    assert_false(accepts(offer(issue("theirs", ROLE_DAGENT, "d1"))));
    assert_true(accepts(offer(issue("ours", ROLE_DAGENT, "d1"))));
    set_credential(&gagent, load("theirs", ROLE_GAGENT, NULL));
    renewal_retry(&gagent.link);
    renewal_check(&gagent.link);
    assert_non_null(strstr(gagent.link.failure, "no longer in ca.pem"));
}

static int make_clusters(void **state UNUSED) {
    log_threshold = LEVEL_ERROR;
    return !(mkdtemp(root) && authority_create(at("ours").text, 1, &error) &&
             authority_create(at("theirs").text, 1, &error));
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                        struct FTW *place UNUSED) {
    return remove(path);
}

static int remove_clusters(void **state UNUSED) {
    buffer_cache_clear();
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void) {
#define ON_A_LINK(test) cmocka_unit_test_setup_teardown(test, open_link, close_link)
    const struct CMUnitTest tests[] = {
        ON_A_LINK(takes_only_the_same_role_and_node_under_a_trusted_ca),
        ON_A_LINK(a_proof_holds_for_one_link_and_one_direction),
        ON_A_LINK(a_damaged_proof_changes_nothing),
        ON_A_LINK(an_expired_credential_is_refused),
        ON_A_LINK(a_revoked_credential_ends_the_link),
        ON_A_LINK(a_refused_credential_is_judged_again_after_a_reload),
        ON_A_LINK(a_refused_credential_does_not_come_back_after_a_later_one),
    };
    return cmocka_run_group_tests(tests, make_clusters, remove_clusters);
}
