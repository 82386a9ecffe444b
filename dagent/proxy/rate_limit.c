#include "dagent/proxy/rate_limit.h"

#include <openssl/rand.h>
#include <pthread.h>

#include "common/base/check.h"
#include "common/base/hash.h"
#include "common/base/metrics.h"

enum { WAYS = 8, SETS = RATE_LIMIT_BUCKETS / WAYS, LOCKS = 64, IPV6_NETWORK_LEN = 8 };

struct rate_entry {
    uint64_t key;
    struct token_bucket bucket;
};

/* Its pages take memory only once a limit has touched them. */
static struct {
    uint64_t seed; /* secret, so that a client cannot choose addresses that push another's bucket out */
    pthread_mutex_t locks[LOCKS];
    struct rate_entry sets[SETS][WAYS];
} table;

DEFINE_LIMIT_COUNTER(forgotten, "request_rate_table")

static void table_init(void) {
    (void)CHECK(RAND_bytes((uint8_t *)&table.seed, sizeof table.seed) == 1);
    for (size_t i = 0; i < LOCKS; i++)
        pthread_mutex_init(&table.locks[i], NULL);
}

static struct rate_entry *find_or_replace(struct rate_entry set[WAYS], uint64_t key, uint64_t now_ms) {
    struct rate_entry *oldest = set;
    for (struct rate_entry *entry = set; entry < set + WAYS; entry++) {
        if (entry->key == key)
            return entry;
        if (entry->bucket.refilled_ms < oldest->bucket.refilled_ms)
            oldest = entry;
    }
    if (oldest->key != 0 &&
        oldest->bucket.refilled_ms + 1000 > now_ms) /* an older bucket was as good as full */
        metric_add(&forgotten, 1);
    *oldest = (struct rate_entry){ .key = key };
    return oldest;
}

bool rate_limit_take(const char *kind, const char *name, const struct ip_port *client, struct token_rate rate,
                     uint64_t now_ms) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, table_init);
    uint64_t key = hash_bytes(bytes_of_text(name), hash_bytes(bytes_of_text(kind), table.seed));
    key = hash_bytes(bytes_first(ip_bytes(client), IPV6_NETWORK_LEN), key);
    size_t set = key % SETS;
    pthread_mutex_lock(&table.locks[set % LOCKS]);
    struct token_bucket *bucket = &find_or_replace(table.sets[set], key, now_ms)->bucket;
    bucket->used = MIN(bucket->used, (uint64_t)rate.burst * 1000); /* a reload may have lowered the burst */
    bool taken = token_bucket_take(bucket, rate, now_ms);
    pthread_mutex_unlock(&table.locks[set % LOCKS]);
    return taken;
}
