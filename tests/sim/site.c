#include "tests/sim/site.h"

#include <openssl/pem.h>
#include <unistd.h>

#include "hagent/ticket_ring.h"

#define LISTENERS                                                                    \
    "[backend app]\nserver = 127.0.0.1:1\n"                                          \
    "[listener web]\naddress = 127.0.0.1:2\ncertificate = site.pem\nbackend = app\n" \
    "idle_timeout = 12s\n"                                                           \
    "[listener raw]\naddress = 127.0.0.1:3\ncertificate = site.pem\nbackend = app\nmode = tcp\n"

static void need(bool ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "cannot set up the site: %s\n", what);
        abort();
    }
}

/* Ed25519, because its signatures have one length, and so a seed's partial deliveries fall alike each time.
 */
static void write_identity(const char *path) {
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    X509 *certificate = X509_new();
    X509_NAME *name = X509_NAME_new();
    FILE *file = fopen(path, "w");
    need(key && certificate && name && file &&
             X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const uint8_t *)"site.test", -1, -1, 0) &&
             X509_set_subject_name(certificate, name) && X509_set_issuer_name(certificate, name) &&
             X509_gmtime_adj(X509_getm_notBefore(certificate), -3600) &&
             X509_gmtime_adj(X509_getm_notAfter(certificate), 90L * 86400) &&
             X509_set_pubkey(certificate, key) && X509_sign(certificate, key, NULL) &&
             PEM_write_X509(file, certificate) &&
             PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL) && fclose(file) == 0,
         "its certificate");
    X509_NAME_free(name);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

struct site site_new(void) {
    char folder[] = "/tmp/cssl-site-XXXXXX", pem[64], path[64];
    need(mkdtemp(folder), "a folder in /tmp");
    snprintf(pem, sizeof pem, "%s/site.pem", folder);
    snprintf(path, sizeof path, "%s/cssl.conf", folder);
    write_identity(pem);
    struct error error = { "" };
    struct site site = {
        .config = config_parse(BYTES_LITERAL(LISTENERS), path, &error),
        .one_replica = config_parse(BYTES_LITERAL("[cluster]\nreplicas = 1\n" LISTENERS), path, &error),
        .two_replicas = config_parse(BYTES_LITERAL("[cluster]\nreplicas = 2\n" LISTENERS), path, &error),
    };
    need(site.config && site.one_replica && site.two_replicas, error.text);
    site.sites = sites_load(site.config, handshake_tune, NULL, &error);
    need(unlink(pem) == 0 && rmdir(folder) == 0 && site.sites, error.text);
    struct ticket_ring ring = { 0 };
    ticket_ring_advance(&ring, &(struct ticket_ring_settings){ .rotation_ms = 1000, .lifetime_ms = 1000 });
    site.ticket_keys = ticket_ring_snapshot(&ring);
    ticket_ring_free(&ring);
    return site;
}

void site_free(struct site *site) {
    ticket_keys_unref(site->ticket_keys);
    sites_unref(site->sites);
    config_unref(site->config);
    config_unref(site->one_replica);
    config_unref(site->two_replicas);
}
