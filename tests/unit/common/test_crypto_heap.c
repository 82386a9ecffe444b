#include "tests/unit/support/unit.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "common/agent/crypto_heap.h"

enum { MARK = 0xa7, LEN_MAX = 40000 };

/* Through the kernel, since C may not read freed memory. */
static bool marks_remain(uintptr_t address, size_t len) {
    static uint8_t seen[LEN_MAX];
    const uint8_t marks[] = { MARK, MARK, MARK, MARK, MARK, MARK, MARK, MARK };
    int memory = open("/proc/self/mem", O_RDONLY);
    assert_true(memory >= 0);
    ssize_t got = pread(memory, seen, len, (off_t)address); /* it fails if the pages are gone */
    close(memory);
    return got > 0 && memmem(seen, (size_t)got, marks, sizeof marks);
}

static void wipes_blocks_of_every_size_when_they_move_or_are_freed(void **state UNUSED) {
    static const size_t lens[] = { 8, 16, 17, 511, 512, 513, 1024, 1025, 32767, 32768, 32769, LEN_MAX - 1 };
    for (size_t i = 0; i < ARRAY_LEN(lens); i++) {
        size_t len = lens[i];
        uint8_t *block = OPENSSL_malloc(len);
        assert_true(block && (uintptr_t)block % _Alignof(max_align_t) == 0);
        memset(block, MARK, len);
        uintptr_t first = (uintptr_t)block;
        assert_true(marks_remain(first, len));
        block = OPENSSL_realloc(block, len + 1);
        assert_true(block[0] == MARK && block[len - 1] == MARK);
        assert_false(marks_remain(first, len));
        uintptr_t second = (uintptr_t)block;
        OPENSSL_free(block);
        assert_false(marks_remain(second, len));
    }
}

static void *free_block(void *block) {
    OPENSSL_free(block);
    return OPENSSL_memdup("other", 6);
}

static void blocks_pass_between_threads(void **state UNUSED) {
    pthread_t thread;
    void *block = NULL;
    assert_int_equal(pthread_create(&thread, NULL, free_block, OPENSSL_malloc(100)), 0);
    pthread_join(thread, &block);
    assert_string_equal(block, "other");
    assert_null(OPENSSL_realloc(block, SIZE_MAX));
    assert_string_equal(block, "other");
    assert_null(OPENSSL_realloc(block, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wipes_blocks_of_every_size_when_they_move_or_are_freed),
        cmocka_unit_test(blocks_pass_between_threads),
    };
    return crypto_heap_install() ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
