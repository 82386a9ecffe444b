#include "common/base/check.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/metrics.h"

DEFINE_COUNTER(failures, "cssl_internal_errors_total", "",
               "Times that one of our own invariants did not hold.")

bool check_failed(const char *condition, const char *file, int line) {
    metric_add(&failures, 1);
    log_error("bug at %s:%d: `%s` does not hold, so one connection is cut; please report this", file, line,
              condition);
    if (getenv(CHECK_ABORT_VARIABLE))
        abort();
    return false;
}
