#include "tests/unit/support/site_files.h"

#include <ftw.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/trust/certificate.h"
#include "tests/unit/support/unit.h"

#define PASSPHRASE "open sesame"

static struct member {
    char letter, issuer;
    const char *common_name, *alternatives;
    int days;
    X509 *certificate;
    EVP_PKEY *key;
} members[] = {
    { .letter = 'R', .common_name = "Root", .days = 900 },
    { .letter = 'I', .issuer = 'R', .common_name = "Intermediate", .days = 900 },
    { 'A', 'I', "ignored.test", "DNS:A.test,IP:127.0.0.1", .days = 90 },
    { 'O', 'I', "a.test", "DNS:a.test", .days = 10 },
    { 'X', 'I', "a.test", "DNS:a.test", .days = -1 },
    { 'B', 'I', "b.test", "DNS:b.test", .days = 90 },
    { 'W', 'I', "w.test", "DNS:*.W.test", .days = 90 },
    { .letter = 'S', .common_name = "s.test", .days = 90 },
};

static void mint(struct member *member, const struct member *issuer) {
    struct certificate_extension extensions[3] = { { NID_subject_alt_name, member->alternatives } };
    if (!member->alternatives)
        extensions[0] = (struct certificate_extension){ NID_basic_constraints, "critical,CA:TRUE" };
    if (!member->alternatives && member->letter != 'S')
        extensions[1] = (struct certificate_extension){ NID_key_usage, "keyCertSign" };
    X509_NAME *subject = X509_NAME_new();
    assert_true(certificate_name_add(subject, NID_commonName, member->common_name));
    struct certificate_order order = { subject, 1, extensions, issuer ? issuer->certificate : NULL,
                                       issuer ? issuer->key : NULL };
    assert_true(certificate_mint(&order, &member->certificate, &member->key, &(struct error){ 0 }));
    X509_time_adj_ex(X509_getm_notAfter(member->certificate), member->days, 0, NULL);
    assert_true(X509_sign(member->certificate, issuer ? issuer->key : member->key, EVP_sha256()));
    X509_NAME_free(subject);
}

static struct member *find_member(char letter) {
    for (struct member *member = members; member < members + ARRAY_LEN(members); member++) {
        if (member->letter != (letter & ~0x20))
            continue;
        if (!member->certificate)
            mint(member, member->issuer ? find_member(member->issuer) : NULL);
        return member;
    }
    return NULL;
}

static void write_letter(BIO *out, char letter) {
    const EVP_CIPHER *cipher = letter == 'e' || letter == 'l' ? EVP_aes_128_cbc() : NULL;
    const struct member *member = find_member(strchr("tel", letter) ? 'A' : letter);
    if (letter == 'P')
        PEM_write_bio_Parameters(out, find_member('A')->key);
    else if (!member)
        BIO_write(out, &letter, 1);
    else if (letter == member->letter)
        PEM_write_bio_X509(out, member->certificate);
    else if (letter == 't' || letter == 'l')
        PEM_write_bio_PrivateKey_traditional(out, member->key, cipher, NULL, 0, NULL, (void *)PASSPHRASE);
    else
        PEM_write_bio_PrivateKey(out, member->key, cipher, NULL, 0, NULL, (void *)PASSPHRASE);
}

void site_files_compose(struct buffer *out, const char *recipe) {
    BIO *text = BIO_new(BIO_s_mem());
    for (; *recipe; recipe++) {
        int literal = *recipe == '{' ? (int)strcspn(recipe, "}") : 0;
        if (literal > 0)
            BIO_write(text, recipe + 1, literal - 1);
        else
            write_letter(text, *recipe);
        recipe += literal;
    }
    char *at;
    long len = BIO_get_mem_data(text, &at);
    assert_true(buffer_append(out, bytes_of(at, (size_t)len)));
    BIO_free(text);
}

void site_files_write(const char *path, struct bytes content) {
    struct error error;
    char folder[PATH_MAX];
    const char *slash = strrchr(path, '/');
    if (slash && bytes_to_text(bytes_of(path, (size_t)(slash - path)), folder, sizeof folder))
        assert_true(folder_create(folder, 0700, &error));
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(content.len == 0 || fwrite(content.at, content.len, 1, file) == 1);
    assert_int_equal(fclose(file), 0);
}

void site_files_write_recipe(const char *path, const char *recipe) {
    struct buffer content = { 0 };
    site_files_compose(&content, recipe);
    site_files_write(path, buffer_bytes(&content));
    buffer_free(&content);
}

int site_files_enter(void **state) {
    char *folder = *state = strdup("/tmp/cssl-[unit]-XXXXXX"); /* brackets, to trip a careless glob */
    return folder && mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                        struct FTW *at UNUSED) {
    return remove(path);
}

int site_files_leave(void **state) {
    int outcome = chdir("/") || nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return outcome;
}
