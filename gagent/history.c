#include "gagent/history.h"

#include <inttypes.h>

#include "common/agent/summary.h"

static const char *const counter_names[] = {
#define AS_NAME(name, value) #name,
    SUMMARY_COUNTERS(AS_NAME)
#undef AS_NAME
};

/* Clamped, so that no peer's numbers can overflow a sum. */
static json_int_t count_of(const json_t *counters, const char *name) {
    return MIN(MAX(json_integer_value(json_object_get(counters, name)), 0), INT64_MAX / 2);
}

void history_add(struct history *history, uint64_t instance, json_t *counters) {
    char key[17];
    (void)snprintf(key, sizeof key, "%" PRIx64, instance);
    if (json_object_get(history->readings, key)) /* an agent with two addresses answers twice */
        return;
    const json_t *earlier = json_object_get(history->earlier_readings, key);
    json_object_set(history->readings, key, counters);
    for (size_t i = 0; earlier && i < ARRAY_LEN(counter_names); i++) {
        const char *name = counter_names[i];
        json_int_t growth = MAX(count_of(counters, name) - count_of(earlier, name), 0);
        json_object_set_new(history->growth, name, json_integer(count_of(history->growth, name) + growth));
    }
}

void history_step(struct history *history) {
    if (!history->points)
        history->points = json_array();
    json_array_append_new(history->points, history->growth); /* which is NULL, and skipped, the first time */
    if (json_array_size(history->points) > HISTORY_POINTS)
        json_array_remove(history->points, 0);
    history->growth = json_object();
    for (size_t i = 0; i < ARRAY_LEN(counter_names); i++)
        json_object_set_new(history->growth, counter_names[i], json_integer(0));
    json_decref(history->earlier_readings);
    history->earlier_readings = history->readings;
    history->readings = json_object();
}

json_t *history_describe(const struct history *history) {
    return json_pack("{si si so}", "step", HISTORY_STEP_MS / 1000, "slots", HISTORY_POINTS, "points",
                     history->points ? json_incref(history->points) : json_array());
}

void history_free(struct history *history) {
    json_decref(history->points);
    json_decref(history->growth);
    json_decref(history->readings);
    json_decref(history->earlier_readings);
}
