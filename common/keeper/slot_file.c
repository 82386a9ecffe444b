#include "common/keeper/slot_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/buffer.h"

#define FILE_SIZE_MAX (1024 * MIB)
#define GROWTH (64 * KIB) /* whole pages on every machine */

/* Memory is allocated here, so that a lack of it is a refusal rather than a SIGBUS later. */
static size_t grow(void *context) {
    struct slot_file *file = context;
    if (file->size + GROWTH <= file->size_max && fallocate(file->fd, 0, (off_t)file->size, GROWTH) == 0 &&
        mprotect(file->region + file->size, GROWTH, PROT_READ | PROT_WRITE) == 0)
        file->size += GROWTH;
    return file->size;
}

struct slots *slot_file_open(struct slot_file *file, int fd) {
    struct stat status;
    struct rlimit address_space;
    if (fstat(fd, &status) != 0 || getrlimit(RLIMIT_AS, &address_space) != 0)
        return NULL;
    *file = (struct slot_file){ .fd = fd, .size_max = MIN(FILE_SIZE_MAX, address_space.rlim_cur / 16) };
    file->size = MIN((size_t)status.st_size, file->size_max) / GROWTH * GROWTH;
    file->region = mmap(NULL, file->size_max, PROT_NONE, MAP_SHARED, fd, 0);
    if (file->region == MAP_FAILED || madvise(file->region, file->size_max, MADV_DONTDUMP) != 0 ||
        madvise(file->region, file->size_max, MADV_DONTFORK) != 0 ||
        mprotect(file->region, file->size, PROT_READ | PROT_WRITE) != 0)
        return NULL;
    struct slots *slots = slots_open(file->region, file->size);
    if (slots)
        slots_let_grow(slots, grow, file);
    return slots;
}

struct named {
    struct buffer fds;
    bool ok;
};

static void name_descriptor(const struct slot *slot, void *context) {
    struct named *named = context;
    named->ok = named->ok && (slot->fd < 0 || buffer_append(&named->fds, bytes_of(&slot->fd, sizeof(int))));
}

static int compare_descriptors(const void *a, const void *b) {
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

bool slot_file_close_unnamed(const struct slots *slots, const int *own, size_t own_count) {
    struct named named = { 0 };
    named.ok = buffer_append(&named.fds, bytes_of(own, own_count * sizeof *own));
    slots_each_found(slots, name_descriptor, &named);
    if (named.ok) {
        int *fds = (int *)(void *)named.fds.data, next = STDERR_FILENO + 1;
        size_t count = buffer_len(&named.fds) / sizeof *fds;
        qsort(fds, count, sizeof *fds, compare_descriptors);
        for (size_t i = 0; i < count; next = MAX(next, fds[i] + 1), i++)
            while (next < fds[i])
                close(next++);
        closefrom(next);
    }
    buffer_free(&named.fds);
    return named.ok;
}
