/* Sets up the memory that a GAgent and a DAgent on one host share. The GAgent makes it, and sends it as the
 * first thing on the link. If either side cannot, the link works as well without. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/link/internal.h"
#include "common/net/socket.h"

static bool may_share(const struct link *link) {
    unsigned ends = 1U << link->host->self->role | 1U << link->channel.peer.role;
    return link->framing.kind == FRAMING_PLAIN && link->link_index != LINK_INDEX_CONTROL &&
           ends == (GAGENTS | DAGENTS);
}

bool shared_ring_map(struct link *link, int fd) {
    /* Without F_SEAL_SHRINK the peer could truncate the file, and our next access would raise SIGBUS. */
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);
    bool sound = seals >= 0 && seals & F_SEAL_SHRINK && fstat(fd, &status) == 0 &&
                 status.st_size == sizeof(struct ring_pair);
    void *memory =
        sound ? mmap(NULL, sizeof(struct ring_pair), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (memory == MAP_FAILED) {
        close(fd);
        return false;
    }
    link->shared = memory;
    link->shared_fd = fd;
    ring_end_init(&link->channel.ring, link->shared, link->channel.dialled);
    /* A cipher reads its input or output twice. A GAgent that changed shared memory in between could forge a
     * tag, so the DAgent works on private copies. */
    link->channel.ring_by_copy = !link->channel.dialled;
    return true;
}

void shared_ring_end(struct link *link) {
    if (!link->shared)
        return;
    munmap(link->shared, sizeof *link->shared);
    close(link->shared_fd);
}

void shared_ring_trim(struct link *link) {
    const struct ring_end *ring = &link->channel.ring;
    if (!link->shared || ring->written == link->trimmed_at || !ring_is_empty(ring))
        return;
    link->trimmed_at = ring->written;
    (void)madvise(ring->out->bytes, RING_SIZE, MADV_REMOVE);
    buffer_free(&link->ring_copy);
    buffer_trim(&link->channel.out);
}

void shared_ring_begin(struct link *link) {
    if (!may_share(link))
        return;
    link->awaits_memory = !link->channel.dialled;
    int fd = link->channel.dialled ? memfd_create("cssl-link", MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
    if (fd < 0)
        return;
    if (ftruncate(fd, sizeof(struct ring_pair)) == 0)
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
    if (!shared_ring_map(link, fd))
        return;
    uint8_t frame[FRAME_HEADER_LEN];
    struct writer out = writer_of(frame, sizeof frame);
    frame_header_put(&out, (struct frame_header){ .type = FRAME_FILLER });
    if (socket_send_with(link->fd, bytes_of(frame, out.len), fd) != (ssize_t)out.len)
        link_fail(link, "cannot send on a new link: %s", strerror(errno));
}

ssize_t shared_ring_receive(struct link *link, uint8_t *room, size_t len) {
    int fd = -1;
    ssize_t got = socket_receive_with(link->fd, room, len, &fd);
    link->awaits_memory = got < 0;
    if (fd >= 0)
        shared_ring_map(link, fd);
    return got;
}
