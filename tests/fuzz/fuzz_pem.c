/* Any PEM text: the search for blocks ends, and a block's strict form stays near its own length. */
#include <stdlib.h>

#include "common/config/text_file.h"
#include "common/trust/pem.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buffer text = { 0 };
    if (!text_normalise(bytes_of(data, size), &text))
        return 0;
    struct pem_reader reader = { .rest = buffer_bytes(&text) };
    struct pem_block block;
    struct error error;
    while (pem_next(&reader, &block, &error) && block.label.len > 0) {
        BIO *strict = pem_open(&block);
        if (strict && BIO_ctrl_pending(strict) > 2 * (block.body.len + block.label.len) + 100)
            abort();
        BIO_free(strict);
    }
    buffer_free(&text);
    return 0;
}
