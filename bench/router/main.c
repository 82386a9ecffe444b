/* cssl-router: an IPv4 router between TUN devices that adds delay, loss and a rate limit, for kernels without
 * netem. It reads commands on standard input, answers each with "ok", and exits at the end of its input.
 *
 *   host DEVICE NUMBER                 makes the device of the host whose address ends in NUMBER
 *   path FROM TO DELAY_US LOSS_PPM BITS_PER_SECOND QUEUE_BYTES       shapes one direction; 0 bits is no limit
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/list.h"

enum { HOSTS = 32, PACKET_MAX = 65536, READS_PER_TURN = 64, IPV4_HEADER_LEN = 20 };
#define NS_PER_SECOND UINT64_C(1000000000)

struct packet {
    struct list node;
    uint64_t due_ns;
    size_t len;
    uint8_t bytes[];
};

struct path {
    uint64_t delay_ns, loss_ppm, bits_per_second, queue_bytes;
    uint64_t busy_until_ns; /* when the last queued packet will have passed the rate limit */
    struct list packets;    /* in the order in which they are due */
    struct list active;     /* in `active_paths` while it has packets */
    int to_fd;
};

static struct path paths[HOSTS][HOSTS];
static struct list active_paths;
static struct pollfd inputs[HOSTS]; /* the first is standard input, so hosts count from 1 */

static uint64_t now_ns(void) {
    return clock_monotonic_us() * 1000;
}

/* False if the queue in front of the rate limit is full. */
static bool pass_rate_limit(struct path *path, size_t len, uint64_t now) {
    uint64_t start = MAX(now, path->busy_until_ns), rate = path->bits_per_second;
    if (rate > 0 && start - now > path->queue_bytes * 8 * NS_PER_SECOND / rate)
        return false;
    path->busy_until_ns = rate > 0 ? start + len * 8 * NS_PER_SECOND / rate : now;
    return true;
}

static void route(size_t from, const uint8_t *bytes, size_t len) {
    size_t to = len >= IPV4_HEADER_LEN && bytes[0] >> 4 == 4 ? bytes[IPV4_HEADER_LEN - 1] : 0;
    if (to == 0 || to >= HOSTS || inputs[to].fd < 0)
        return;
    struct path *path = &paths[from][to];
    if ((uint64_t)lrand48() % 1000000 < path->loss_ppm || !pass_rate_limit(path, len, now_ns()))
        return;
    struct packet *packet = malloc(sizeof *packet + len);
    if (!packet)
        err(1, "cannot queue a packet");
    *packet = (struct packet){ .due_ns = path->busy_until_ns + path->delay_ns, .len = len };
    memcpy(packet->bytes, bytes, len);
    path->to_fd = inputs[to].fd;
    list_append(&path->packets, &packet->node);
    list_append(&active_paths, &path->active);
}

/* Returns the nanoseconds until the next packet is due, or a second if none waits. */
static uint64_t deliver_due_packets(void) {
    uint64_t now = now_ns(), next = now + NS_PER_SECOND;
    LIST_EACH (member, &active_paths) {
        struct path *path = CONTAINER_OF(member, struct path, active);
        LIST_EACH (node, &path->packets) {
            struct packet *packet = CONTAINER_OF(node, struct packet, node);
            if (packet->due_ns > now) {
                next = MIN(next, packet->due_ns);
                break;
            }
            (void)!write(path->to_fd, packet->bytes, packet->len); /* a device that is down loses it */
            list_remove(node);
            free(packet);
        }
        if (list_empty(&path->packets))
            list_remove(member);
    }
    return next - MIN(next, now_ns());
}

static uint64_t next_number(uint64_t min, uint64_t max) {
    char *word = strtok(NULL, " \n"), *end = NULL;
    uint64_t number = word ? strtoull(word, &end, 10) : 0;
    if (!word || *end || number < min || number > max)
        errx(1, "expected a number from %" PRIu64 " to %" PRIu64, min, max);
    return number;
}

static void add_host(void) {
    const char *name = strtok(NULL, " \n");
    size_t number = next_number(1, HOSTS - 1);
    struct ifreq device = { .ifr_flags = IFF_TUN | IFF_NO_PI };
    (void)snprintf(device.ifr_name, sizeof device.ifr_name, "%s", name);
    inputs[number].fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (inputs[number].fd < 0 || ioctl(inputs[number].fd, TUNSETIFF, &device) != 0)
        err(1, "cannot make the TUN device %s, which needs root", name);
}

static void shape_path(void) {
    size_t from = next_number(1, HOSTS - 1);
    struct path *path = &paths[from][next_number(1, HOSTS - 1)];
    path->delay_ns = next_number(0, 10000000) * 1000;
    path->loss_ppm = next_number(0, 1000000);
    path->bits_per_second = next_number(0, UINT64_MAX);
    path->queue_bytes = next_number(0, 1 << 30);
}

/* The sender waits for each answer, so stdio never holds a line that poll cannot see. */
static bool run_command(void) {
    char line[256];
    const char *command = fgets(line, sizeof line, stdin) ? strtok(line, " \n") : NULL;
    if (!command)
        return false;
    if (strcmp(command, "host") == 0)
        add_host();
    else if (strcmp(command, "path") == 0)
        shape_path();
    else
        errx(1, "unknown command %s; use host or path", command);
    return puts("ok") >= 0 && fflush(stdout) == 0;
}

static void read_packets(size_t host) {
    static uint8_t bytes[PACKET_MAX];
    ssize_t len = 0;
    for (int i = 0; i < READS_PER_TURN && (len = read(inputs[host].fd, bytes, sizeof bytes)) > 0; i++)
        route(host, bytes, (size_t)len);
}

int main(void) {
    prctl(PR_SET_TIMERSLACK, 1000);
    list_init(&active_paths);
    for (size_t from = 0; from < HOSTS; from++) {
        inputs[from] = (struct pollfd){ .fd = from == 0 ? STDIN_FILENO : -1, .events = POLLIN };
        for (size_t to = 0; to < HOSTS; to++)
            list_init(&paths[from][to].packets);
    }
    for (;;) {
        uint64_t wait_ns = deliver_due_packets();
        struct timespec wait = { (time_t)(wait_ns / NS_PER_SECOND), (long)(wait_ns % NS_PER_SECOND) };
        if (ppoll(inputs, HOSTS, &wait, NULL) <= 0)
            continue;
        if (inputs[0].revents && !run_command())
            _exit(0);
        for (size_t host = 1; host < HOSTS; host++)
            if (inputs[host].revents)
                read_packets(host);
    }
}
