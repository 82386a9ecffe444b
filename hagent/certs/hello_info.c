#include "hagent/certs/hello_info.h"

#include <pthread.h>
#include <stdio.h>

#include "common/trust/revocation_id.h"

enum { SUBJECT_SHOWN = 256, GREASE_MASK = 0x0f0f, GREASE = 0x0a0a, ALPN_LIST_HEADER_LEN = 2 };

static int ex_data_index = -1;

static void take_ex_data_index(void) {
    ex_data_index = SSL_get_ex_new_index(0, NULL, NULL, NULL, NULL);
}

static int own_index(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, take_ex_data_index);
    return ex_data_index;
}

bool hello_info_attach(SSL *ssl, struct hello_info *info) {
    return own_index() >= 0 && SSL_set_ex_data(ssl, own_index(), info);
}

struct hello_info *hello_info_of(const SSL *ssl) {
    return own_index() >= 0 ? SSL_get_ex_data(ssl, own_index()) : NULL;
}

void hello_info_free(struct hello_info *info) {
    X509_free(info->certificate);
    info->certificate = NULL;
}

static struct bytes extension_of(SSL *ssl, unsigned type) {
    struct bytes extension = { 0 };
    SSL_client_hello_get0_ext(ssl, type, &extension.at, &extension.len);
    return extension;
}

static uint8_t keep(uint8_t *to, size_t size, struct bytes from) {
    bytes_copy(to, bytes_first(from, size));
    return (uint8_t)MIN(from.len, size);
}

void hello_info_note_hello(SSL *ssl, struct bytes name) {
    struct hello_info *info = hello_info_of(ssl);
    if (!info)
        return;
    struct bytes alpn = extension_of(ssl, TLSEXT_TYPE_application_layer_protocol_negotiation);
    info->has_hello = true;
    info->name_len = keep(info->name, sizeof info->name, name);
    info->alpn_len = keep(info->alpn, sizeof info->alpn, bytes_after(alpn, ALPN_LIST_HEADER_LEN));
    info->version_count = 0;
    struct reader in = reader_of(bytes_after(extension_of(ssl, TLSEXT_TYPE_supported_versions), 1));
    while (in.rest.len >= 2 && info->version_count < HELLO_VERSIONS_KEPT) {
        uint16_t version = take_u16(&in);
        if ((version & GREASE_MASK) != GREASE) /* RFC 8701 */
            info->versions[info->version_count++] = version;
    }
    if (info->version_count == 0) /* such a client names only its newest */
        info->versions[info->version_count++] = (uint16_t)SSL_client_hello_get0_legacy_version(ssl);
}

void hello_info_note_certificate(const SSL *ssl, X509 *certificate) {
    struct hello_info *info = hello_info_of(ssl);
    if (info && !info->certificate && X509_up_ref(certificate))
        info->certificate = certificate;
}

/* The client's text must not be able to end the quotes that it stands in. */
static void put_client_text(struct writer *out, struct bytes text) {
    for (size_t i = 0; i < text.len; i++)
        put_u8(out, text.at[i] < ' ' || text.at[i] > '~' || strchr("\"\\", text.at[i]) ? '?' : text.at[i]);
}

static void put_version(struct writer *out, uint16_t version) {
    char text[8];
    if (version >= TLS1_VERSION && version <= TLS1_3_VERSION)
        (void)snprintf(text, sizeof text, "1.%d", version - TLS1_VERSION);
    else
        (void)snprintf(text, sizeof text, "0x%04x", version);
    put_bytes(out, bytes_of_text(text));
}

static void put_subject(struct writer *out, const X509 *certificate) {
    struct bytes text = { 0 };
    BIO *memory = revocation_print_name(X509_get_subject_name(certificate), &text);
    put_bytes(out, BYTES_LITERAL(" subject=\""));
    put_client_text(out, bytes_first(text, SUBJECT_SHOWN));
    put_u8(out, '"');
    BIO_free(memory);
}

struct hello_text hello_info_format(const struct hello_info *info) {
    struct hello_text line = { "" };
    struct writer out = writer_of(line.text, sizeof line.text - 1);
    if (!info->has_hello)
        return line;
    put_bytes(&out, BYTES_LITERAL(" sni=\""));
    put_client_text(&out, bytes_of(info->name, info->name_len));
    put_bytes(&out, BYTES_LITERAL("\" versions="));
    for (size_t i = 0; i < info->version_count; i++) {
        put_bytes(&out, bytes_of(",", i > 0));
        put_version(&out, info->versions[i]);
    }
    put_bytes(&out, BYTES_LITERAL(" alpn=\""));
    for (struct reader in = reader_of(bytes_of(info->alpn, info->alpn_len)); in.rest.len > 0;) {
        put_bytes(&out, bytes_of(",", in.rest.len < info->alpn_len));
        size_t len = take_u8(&in);
        put_client_text(&out, take_bytes(&in, MIN(len, in.rest.len)));
    }
    put_u8(&out, '"');
    if (info->certificate)
        put_subject(&out, info->certificate);
    return line;
}
