#include "common/trust/pem.h"

#include <ctype.h>

#include "common/config/text_file.h"

#define BEGIN "-----BEGIN "
#define END "-----END "
#define DASHES "-----"
#define CIPHER_HEADER "DEK-Info:"

enum { LABEL_MAX = 64, LINE_LEN = 64 };

/* The offset of the first `mark`, or the text's length. */
static size_t find(struct bytes text, const char *mark) {
    const uint8_t *at = text.len > 0 ? memmem(text.at, text.len, mark, strlen(mark)) : NULL;
    return at ? (size_t)(at - text.at) : text.len;
}

static struct bytes advance(struct pem_reader *reader, size_t len) {
    struct bytes passed = bytes_first(reader->rest, len);
    for (size_t i = 0; i < passed.len; i++)
        reader->line += passed.at[i] == '\n';
    reader->rest = bytes_after(reader->rest, len);
    return passed;
}

static bool take_label(struct pem_reader *reader, const char *mark, struct bytes *label) {
    if (!bytes_start_with(reader->rest, mark))
        return false;
    advance(reader, strlen(mark));
    *label = advance(reader, find(bytes_first(reader->rest, LABEL_MAX), DASHES));
    for (size_t i = 0; i < label->len; i++)
        if (!isprint(label->at[i]))
            return false;
    return label->len > 0 && bytes_equal(advance(reader, strlen(DASHES)), BYTES_LITERAL(DASHES));
}

bool pem_next(struct pem_reader *reader, struct pem_block *block, struct error *error) {
    struct bytes between = advance(reader, find(reader->rest, BEGIN)), end_label;
    *block = (struct pem_block){ .line = reader->line + 1 };
    if (find(between, END) < between.len)
        return error_set(error, "a block above has lost its BEGIN line; copy the file again");
    if (reader->rest.len == 0)
        return true;
    if (!take_label(reader, BEGIN, &block->label))
        return error_set(error, "the BEGIN line is damaged; copy the file again");
    block->body = advance(reader, find(reader->rest, DASHES));
    if (!take_label(reader, END, &end_label) || !bytes_equal(end_label, block->label))
        return error_set(error, "the %.*s is cut off before its END line; copy the file again",
                         BYTES_PRINT(block->label));
    return true;
}

/* Line breaks are also found spelled out, in text that came from JSON or an environment variable. */
static size_t filler_len(struct bytes text) {
    if (text.at[0] == '\\')
        return bytes_start_with(text, "\\n") || bytes_start_with(text, "\\r") ? 2 : 0;
    return text.at[0] == '\n' ? 1 : text_space_len(text);
}

/* A key that is encrypted in the old way names its cipher in a header (RFC 1421, 4.6.1.3). */
static bool copy_cipher_header(struct bytes *body, BIO *out) {
    size_t at = find(*body, CIPHER_HEADER);
    if (at == body->len)
        return true;
    *body = bytes_after(*body, at + strlen(CIPHER_HEADER));
    struct bytes cipher = text_trim(text_next_line(body));
    return BIO_printf(out, "Proc-Type: 4,ENCRYPTED\n" CIPHER_HEADER " %.*s\n\n", BYTES_PRINT(cipher)) > 0;
}

static bool copy_lines(struct bytes body, BIO *out) {
    uint8_t line[LINE_LEN];
    bool done = true;
    while (done && body.len > 0) {
        size_t len = 0;
        while (body.len > 0 && len < LINE_LEN) {
            size_t filler = filler_len(body);
            if (filler == 0)
                line[len++] = body.at[0];
            body = bytes_after(body, MAX(filler, 1));
        }
        done = len == 0 || (BIO_write(out, line, (int)len) > 0 && BIO_puts(out, "\n") > 0);
    }
    explicit_bzero(line, sizeof line);
    return done;
}

BIO *pem_open(const struct pem_block *block) {
    BIO *out = BIO_new(BIO_s_secmem());
    struct bytes body = block->body;
    if (out && BIO_printf(out, BEGIN "%.*s" DASHES "\n", BYTES_PRINT(block->label)) > 0 &&
        copy_cipher_header(&body, out) && copy_lines(body, out) &&
        BIO_printf(out, END "%.*s" DASHES "\n", BYTES_PRINT(block->label)) > 0)
        return out;
    BIO_free(out);
    return NULL;
}
