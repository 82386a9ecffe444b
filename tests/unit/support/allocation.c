#include "tests/unit/support/unit.h"

#include <stdlib.h>

#include "common/base/buffer.h"
#include "common/base/check.h"

/* It stands in this file because every unit test and the simulation link it. */
__attribute__((constructor)) static void abort_on_bugs(void) {
    setenv(CHECK_ABORT_VARIABLE, "1", 1);
}

static bool armed, struck;
static unsigned remaining;

void allocation_fail_after(unsigned successes) {
    buffer_cache_clear();
    armed = true;
    struck = false;
    remaining = successes;
}

bool allocation_fail_stop(void) {
    armed = false;
    return struck;
}

static bool must_fail(void) {
    if (!armed || remaining-- > 0)
        return false;
    armed = false;
    struck = true;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's --wrap names these */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *block, size_t size);

void *__wrap_malloc(size_t size) {
    return must_fail() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size) {
    return must_fail() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *block, size_t size) {
    return must_fail() ? NULL : __real_realloc(block, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
