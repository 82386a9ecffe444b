/* Any reply or summary is safe to read, as a ledger, as agents with warnings and as counters. Any bytes
 * survive the trip through base64. */
#include <stdlib.h>

#include "common/admin/cluster_warnings.h"
#include "common/admin/json_frame.h"
#include "gagent/history.h"

static void read_as_agents(json_t *agents) {
    json_t *warnings = cluster_warnings(agents);
    struct history history = { 0 };
    for (size_t i = 0; i < json_array_size(agents); i++) {
        if (i % 3 == 0)
            history_step(&history);
        history_add(&history, i % 3, json_array_get(agents, i));
    }
    struct buffer page = { 0 };
    if (!json_frame_render(json_pack("[oo]", warnings, history_describe(&history)), &page))
        abort();
    buffer_free(&page);
    history_free(&history);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct buffer ledger = { 0 }, back = { 0 };
    json_t *reply = json_frame_parse(bytes_of(data, size)),
           *encoded = json_frame_binary(bytes_of(data, size));
    if (json_frame_take_binary(json_object_get(reply, "ledger"), &ledger) && buffer_len(&ledger) > size)
        abort();
    if (!json_frame_take_binary(encoded, &back) || !bytes_equal(buffer_bytes(&back), bytes_of(data, size)))
        abort();
    read_as_agents(json_object_get(reply, "agents"));
    json_decref(reply);
    json_decref(encoded);
    buffer_free(&ledger);
    buffer_free(&back);
    return 0;
}
