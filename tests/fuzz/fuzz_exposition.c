/* Any two pages of metrics: the merged page is whole lines, each a comment or a sample that names its agent.
 */
#include <stdlib.h>

#include "cli/run/exposition.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const struct exposition parts[] = { { "g1", bytes_of(data, size) }, { "h1", bytes_of(data, size / 2) } };
    struct buffer out = { 0 };
    if (!exposition_merge(parts, ARRAY_LEN(parts), &out))
        abort();
    for (struct bytes rest = buffer_bytes(&out); rest.len > 0;) {
        const uint8_t *end = memchr(rest.at, '\n', rest.len);
        if (!end || (rest.at[0] != '#' && !memmem(rest.at, (size_t)(end - rest.at), "{agent=\"", 8)))
            abort();
        rest = bytes_after(rest, (size_t)(end - rest.at) + 1);
    }
    buffer_free(&out);
    return 0;
}
