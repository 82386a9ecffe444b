/* Any X-Forwarded-For from a trusted proxy: nothing that stands before a client's address can change the
 * result. */
#include <stdlib.h>

#include "dagent/proxy/forwarding.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct ip_network proxy = { { 4, { 10, 0, 0, 1 }, 1 }, 8 };
    const struct config_networks proxies = { &proxy, 1 };
    const struct bytes name = BYTES_LITERAL("X-Forwarded-For");
    LOCAL_FIELDS(fields);
    if (!fields_add(&fields, name, bytes_of(data, size)) ||
        forwarding_client(&fields, &proxies, &proxy.base).version == 0)
        abort();
    if (!fields_add(&fields, name, BYTES_LITERAL("192.0.2.1, 10.0.0.2")) ||
        forwarding_client(&fields, &proxies, &proxy.base).ip[0] != 192)
        abort();
    return 0;
}
