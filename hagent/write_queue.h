/* Files that the ACME client has sent. The control thread queues them, and the thread that loads certificates
 * writes them, so that a slow disk delays no heartbeat. */
#pragma once

#include <pthread.h>

#include "common/base/bytes.h"
#include "common/base/error.h"
#include "common/base/idmap.h"

struct write_queue { /* zero it, then call write_queue_init */
    pthread_mutex_t lock;
    struct idmap files;
    struct error problem; /* of the last flush */
};

void write_queue_init(struct write_queue *queue);
void write_queue_free(struct write_queue *queue);

/* Replaces what is queued for that path. False without memory. */
MUST_CHECK bool write_queue_add(struct write_queue *queue, const char *path, struct bytes content);
/* Writes the files whose content is new. One that cannot be written stays queued. */
void write_queue_flush(struct write_queue *queue);
/* True, with the cause, if the last flush left a file unwritten. */
bool write_queue_problem(struct write_queue *queue, struct error *problem);
