#include "hagent/certs/pem.h"

#include <ctype.h>
#include <openssl/evp.h>

#include "common/config/text_file.h"

#define BEGIN "-----BEGIN "
#define END "-----END "
#define DASHES "-----"
#define CIPHER_HEADER "DEK-Info:"

enum { LABEL_MAX = 64 };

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

static void split_headers(struct pem_block *block) {
    size_t at = find(block->body, CIPHER_HEADER);
    if (at == block->body.len)
        return;
    block->body = bytes_after(block->body, at + strlen(CIPHER_HEADER));
    block->cipher = text_trim(text_next_line(&block->body));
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
    split_headers(block);
    return true;
}

/* Line breaks are also found spelled out, in text that came from JSON or an environment variable. */
static size_t filler_len(struct bytes text) {
    if (text.at[0] == '\\')
        return bytes_start_with(text, "\\n") || bytes_start_with(text, "\\r") ? 2 : 0;
    return text.at[0] == '\n' ? 1 : text_space_len(text);
}

static bool decode_digits(struct bytes digits, uint8_t *out, size_t *len) {
    size_t padding = digits.len - find(digits, "=");
    if (digits.len == 0 || padding > 2 || (padding == 2 && digits.at[digits.len - 1] != '='))
        return false;
    *len = digits.len / 4 * 3 - padding;
    return EVP_DecodeBlock(out, digits.at, (int)digits.len) == (int)(digits.len / 4 * 3);
}

bool pem_decode(const struct pem_block *block, struct buffer *der, struct error *error) {
    struct buffer digits = { .secret = der->secret };
    uint8_t *kept = buffer_reserve(&digits, block->body.len + 1),
            *out = buffer_reserve(der, block->body.len + 1);
    size_t count = 0, len = 0;
    for (struct bytes rest = block->body; kept && rest.len > 0;) {
        size_t filler = filler_len(rest);
        if (filler == 0)
            kept[count++] = rest.at[0];
        rest = bytes_after(rest, MAX(filler, 1));
    }
    buffer_commit(&digits, count);
    bool done = kept && out && count % 4 == 0 && decode_digits(buffer_bytes(&digits), out, &len);
    if (done)
        buffer_commit(der, len);
    else if (out)
        explicit_bzero(out, count);
    buffer_free(&digits);
    if (!kept || !out)
        return error_set(error, "out of memory");
    return done || error_set(error, "the %.*s is damaged; copy the file again", BYTES_PRINT(block->label));
}
