#include "common/admin/warnings.h"

#include <stdarg.h>

#include "common/admin/json_frame.h"
#include "common/base/error.h"
#include "common/base/metrics.h"

static const struct {
    const char *name;
    bool critical;
    const char *public_text;
} kinds[WARNING_KIND_COUNT] = {
#define AS_ROW(NAME, name, critical, public_text) [WARNING_##NAME] = { #name, critical, public_text },
    WARNING_KINDS(AS_ROW)
#undef AS_ROW
};

static const char *severity(bool critical) {
    return critical ? "critical" : "warning";
}

json_t *warning_new(const char *kind, bool critical, const char *text, const char *cure) {
    return json_pack("{ss ss so so}", "kind", kind, "severity", severity(critical), "text",
                     json_frame_text(text), "cure", json_frame_text(cure));
}

static void append(struct warnings *warnings, enum warning_kind kind, const char *text, const char *cure) {
    json_array_append_new(warnings->list, warning_new(kinds[kind].name, kinds[kind].critical, text, cure));
}

static bool is_withheld(const struct warnings *warnings, enum warning_kind kind) {
    return warnings->audience == AUDIENCE_PUBLIC && kinds[kind].public_text;
}

void warnings_add(struct warnings *warnings, enum warning_kind kind, const char *cure, const char *format,
                  ...) {
    if (++warnings->counts[kind] > WARNINGS_LISTED_PER_KIND || !warnings->list || is_withheld(warnings, kind))
        return;
    char text[sizeof(struct error) + 256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    append(warnings, kind, text, cure);
}

json_t *warnings_finish(struct warnings *warnings) {
    for (enum warning_kind kind = 0; kind < WARNING_KIND_COUNT; kind++) {
        unsigned count = warnings->counts[kind];
        if (count > 0 && is_withheld(warnings, kind)) {
            append(warnings, kind, kinds[kind].public_text, "run `cssl status` for the cause and the cure");
        } else if (count > WARNINGS_LISTED_PER_KIND) {
            char text[80];
            (void)snprintf(text, sizeof text, "%u more of the kind %s", count - WARNINGS_LISTED_PER_KIND,
                           kinds[kind].name);
            append(warnings, kind, text, "mend those that are listed, and the next ones appear");
        }
    }
    return warnings->list;
}

bool warnings_render_metric(const struct warnings *warnings, struct buffer *out) {
    bool ok = metrics_render_heading(out, METRIC_GAUGE, "cssl_warnings",
                                     "Problems that `cssl status` lists for this agent.");
    for (enum warning_kind kind = 0; ok && kind < WARNING_KIND_COUNT; kind++)
        ok = buffer_printf(out, "cssl_warnings{kind=\"%s\",severity=\"%s\"} %u\n", kinds[kind].name,
                           severity(kinds[kind].critical), warnings->counts[kind]);
    return ok;
}
