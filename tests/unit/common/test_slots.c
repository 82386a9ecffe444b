/* The store of slots, also under real kills. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/hash.h"
#include "common/keeper/slots.h"
#include "tests/unit/support/unit.h"

enum { REGION_SIZE = 256 * SLOTS_CHUNK_SIZE, CONNECTIONS = 64 };

static uint8_t *shared(size_t size) {
    uint8_t *region = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(region, MAP_FAILED);
    return region;
}

static bool note_fd(struct slot *slot, void *context) {
    *(unsigned *)context |= 1U << slot->fd;
    return slot->fd != 5;
}

static void test_only_saved_slots_are_restored(void **state UNUSED) {
    uint8_t *region = shared(REGION_SIZE);
    struct slots *slots = slots_open(region, REGION_SIZE);
    struct slot *slot[6] = { 0 };
    static const char *const texts[] = { "saved", "busy", "freed", "damaged", "other kind", "refused" };
    for (int fd = 0; fd < 6; fd++)
        assert_true(
            slot_save(slots, &slot[fd], fd == 4 ? SLOT_RELAY : SLOT_FLOW, fd, bytes_of_text(texts[fd])));
    slot_mark_busy(slot[1]);
    slot_free(slots, &slot[2]);
    slot[3]->content[6] ^= 1;
    slots_close(slots);

    slots = slots_open(region, REGION_SIZE);
    unsigned offered = 0;
    slots_restore(slots, SLOT_FLOW, note_fd, &offered);
    assert_int_equal(offered, 1 << 0 | 1 << 5);
    assert_int_equal(slots_lost(slots, SLOT_FLOW), 2);
    for (int fd = 0; fd < 6; fd++)
        assert_int_equal(memmem(region, REGION_SIZE, texts[fd], MIN(strlen(texts[fd]), 6)) != NULL,
                         fd % 4 == 0);
    slots_close(slots);
    munmap(region, REGION_SIZE);
}

static void test_a_full_store_refuses_and_an_empty_chunk_takes_any_size(void **state UNUSED) {
    static const uint8_t content[SLOT_CONTENT_MAX + 1];
    static struct slot *small[SLOTS_CHUNK_SIZE / 16];
    uint8_t *region = shared(SLOTS_CHUNK_SIZE);
    struct slots *slots = slots_open(region, SLOTS_CHUNK_SIZE);
    struct slot *large = NULL;
    size_t count = 0;
    while (slot_save(slots, &small[count], SLOT_FLOW, -1, bytes_of(content, 116)))
        count++;
    assert_int_equal(count, SLOTS_CHUNK_SIZE / 128 - 1);
    assert_false(slot_save(slots, &large, SLOT_FLOW, -1, bytes_of(content, SLOT_CONTENT_MAX)));
    while (count > 0)
        slot_free(slots, &small[--count]);
    assert_true(slot_save(slots, &large, SLOT_FLOW, -1, bytes_of(content, SLOT_CONTENT_MAX)));
    assert_false(slot_save(slots, &large, SLOT_FLOW, -1, bytes_of(content, sizeof content)));
    assert_null(large);
    assert_int_equal(slots_refused(slots), 3);
    slots_close(slots);
    munmap(region, SLOTS_CHUNK_SIZE);
}

struct world { /* what a socket would know: how often each connection has changed */
    _Atomic uint64_t changes[CONNECTIONS], steps;
};

static struct bytes content_after(uint64_t changes) {
    static uint8_t content[600];
    memset(content, (uint8_t)changes, sizeof content);
    memcpy(content, &changes, sizeof changes);
    return bytes_of(content, sizeof changes + hash_mix(changes / 4) % (sizeof content - sizeof changes));
}

static _Noreturn void change_for_ever(struct slots *slots, struct slot **slot, struct world *world) {
    for (;;) {
        uint64_t random = hash_mix(++world->steps), i = random % CONNECTIONS;
        slot_mark_busy(slot[i]);
        uint64_t changes = ++world->changes[i];
        if (random >> 60 == 0)
            slot_free(slots, &slot[i]);
        else
            slot_save(slots, &slot[i], SLOT_FLOW, (int)i, content_after(changes));
    }
}

static bool keep(struct slot *slot, void *context) {
    struct slot **kept = context;
    assert_null(kept[slot->fd]);
    kept[slot->fd] = slot;
    return true;
}

static void test_no_kill_leaves_a_stale_slot(void **state UNUSED) {
    uint8_t *region = shared(REGION_SIZE);
    struct world *world = (struct world *)(void *)shared(sizeof *world);
    for (int kills = 0; kills < 40; kills++) {
        struct slot *slot[CONNECTIONS] = { 0 };
        struct slots *slots = slots_open(region, REGION_SIZE);
        slots_restore(slots, SLOT_FLOW, keep, slot);
        assert_in_range(slots_lost(slots, SLOT_FLOW), 0, 1);
        size_t found = 0;
        for (size_t i = 0; i < CONNECTIONS; i++) {
            found += slot[i] != NULL;
            assert_true(!slot[i] || bytes_equal(slot_content(slot[i]), content_after(world->changes[i])));
        }
        assert_true(kills == 0 || found > CONNECTIONS / 2);
        uint64_t until = world->steps + 1000;
        pid_t pid = fork();
        assert_true(pid >= 0);
        if (pid == 0)
            change_for_ever(slots, slot, world);
        while (world->steps < until)
            usleep(100);
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
        slots_close(slots);
    }
    munmap(world, sizeof *world);
    munmap(region, REGION_SIZE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_saved_slots_are_restored),
        cmocka_unit_test(test_a_full_store_refuses_and_an_empty_chunk_takes_any_size),
        cmocka_unit_test(test_no_kill_leaves_a_stale_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
