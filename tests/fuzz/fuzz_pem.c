/* Any PEM text: the search for blocks ends, and no block decodes to more than its own length. */
#include <stdlib.h>

#include "common/config/text_file.h"
#include "hagent/certs/pem.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buffer text = { 0 };
    if (!text_normalise(bytes_of(data, size), &text))
        return 0;
    struct pem_reader reader = { .rest = buffer_bytes(&text) };
    struct pem_block block;
    struct error error;
    while (pem_next(&reader, &block, &error) && block.label.len > 0) {
        struct buffer der = { 0 };
        if (pem_decode(&block, &der, &error) && (buffer_len(&der) == 0 || buffer_len(&der) > block.body.len))
            abort();
        buffer_free(&der);
    }
    buffer_free(&text);
    return 0;
}
