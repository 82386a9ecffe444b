#include "gagent/admission.h"

#include <openssl/rand.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/base/hash.h"
#include "common/base/idmap.h"
#include "common/base/metrics.h"
#include "common/net/socket.h"

enum { SHARDS = 64, IPV6_NETWORK_LEN = 8 };

struct address_count {
    struct idmap_node node; /* its key is a hash under a secret seed */
    uint32_t open;
};

struct admission {
    _Atomic uint32_t open, max, max_per_address;
    _Atomic bool limited_by_descriptors;
    _Atomic int first_reserved_fd;
    uint64_t seed;
    struct address_shard {
        pthread_mutex_t lock;
        struct idmap addresses;
    } shards[SHARDS];
};

DEFINE_LIMIT_COUNTER(over_total, "max_connections")
DEFINE_LIMIT_COUNTER(over_address, "max_connections_per_address")

struct admission *admission_new(void) {
    struct admission *admission = calloc(1, sizeof *admission);
    if (!admission || RAND_bytes((uint8_t *)&admission->seed, sizeof admission->seed) != 1) {
        free(admission);
        return NULL;
    }
    for (size_t i = 0; i < SHARDS; i++)
        pthread_mutex_init(&admission->shards[i].lock, NULL);
    return admission;
}

void admission_free(struct admission *admission) {
    for (size_t i = 0; admission && i < SHARDS; i++) {
        idmap_free(&admission->shards[i].addresses);
        pthread_mutex_destroy(&admission->shards[i].lock);
    }
    free(admission);
}

void admission_configure(struct admission *admission, const struct config_cluster *cluster,
                         size_t own_descriptors) {
    /* Clients must not take the descriptors that a lost link or a reload will need. */
    struct rlimit limit = { .rlim_cur = RLIM_INFINITY };
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t for_clients = limit.rlim_cur - MIN(own_descriptors, limit.rlim_cur / 4 * 3);
    admission->limited_by_descriptors = for_clients < cluster->max_connections;
    admission->max = (uint32_t)MIN(for_clients, cluster->max_connections);
    rlim_t reserved = MIN(limit.rlim_cur / 4, 2 * (rlim_t)DESCRIPTORS_FOR_OPERATORS);
    admission->first_reserved_fd = (int)MIN(limit.rlim_cur - reserved, INT32_MAX);
    admission->max_per_address = cluster->max_connections_per_address;
}

bool admission_may_use(const struct admission *admission, int fd) {
    return fd < admission->first_reserved_fd;
}

bool admission_enter(struct admission *admission, bool regardless) {
    if (admission->open++ < admission->max || regardless)
        return true;
    admission->open--;
    metric_add(&over_total, 1);
    log_warning("refused a connection: %" PRIu32 " are open; raise %s", admission->max,
                admission->limited_by_descriptors ? "the limit on open files" : "max_connections");
    return false;
}

void admission_leave(struct admission *admission) {
    admission->open--;
}

uint32_t admission_count(const struct admission *admission) {
    return admission->open;
}

struct address_count *admission_enter_address(struct admission *admission, const struct ip_port *client,
                                              bool regardless) {
    uint64_t key = hash_bytes(bytes_first(ip_bytes(client), IPV6_NETWORK_LEN), admission->seed);
    uint32_t max = admission->max_per_address;
    struct address_shard *shard = &admission->shards[key % SHARDS];
    pthread_mutex_lock(&shard->lock);
    struct idmap_node *node = idmap_find(&shard->addresses, key);
    struct address_count *count =
        node ? CONTAINER_OF(node, struct address_count, node) : calloc(1, sizeof *count);
    if (count && !node) {
        count->node.key = key;
        if (!idmap_insert(&shard->addresses, &count->node)) {
            free(count);
            count = NULL;
        }
    }
    bool over = count && max > 0 && count->open >= max && !regardless;
    if (count && !over)
        count->open++;
    pthread_mutex_unlock(&shard->lock);
    if (!over)
        return count;
    metric_add(&over_address, 1);
    log_warning("refused a connection from %s: it has %" PRIu32 " open, which is max_connections_per_address",
                ip_format(client).text, max);
    return NULL;
}

void admission_leave_address(struct admission *admission, struct address_count *count) {
    if (!count)
        return;
    struct address_shard *shard = &admission->shards[count->node.key % SHARDS];
    pthread_mutex_lock(&shard->lock);
    if (--count->open == 0) {
        idmap_remove(&shard->addresses, &count->node);
        free(count);
    }
    pthread_mutex_unlock(&shard->lock);
}
