#include "hagent/write_queue.h"

#include <libgen.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/role.h"
#include "common/trust/file.h"

struct queued_file {
    struct idmap_node node;
    struct buffer content;
    char path[];
};

struct flush {
    struct write_queue *queue;
    struct idmap files;
    struct error problem;
};

static struct queued_file *file_at(struct idmap_node *node) {
    return CONTAINER_OF(node, struct queued_file, node);
}

static void discard(struct idmap_node *node, void *map) {
    idmap_remove(map, node);
    buffer_free(&file_at(node)->content);
    free(file_at(node));
}

void write_queue_init(struct write_queue *queue) {
    pthread_mutex_init(&queue->lock, NULL);
}

void write_queue_free(struct write_queue *queue) {
    idmap_each(&queue->files, discard, &queue->files);
    idmap_free(&queue->files);
    pthread_mutex_destroy(&queue->lock);
}

bool write_queue_add(struct write_queue *queue, const char *path, struct bytes content) {
    struct queued_file *file = calloc(1, sizeof *file + strlen(path) + 1);
    if (!file)
        return false;
    file->node.key = node_name_hash(path);
    file->content.secret = true;
    bytes_copy(file->path, bytes_of_text(path));
    pthread_mutex_lock(&queue->lock);
    struct idmap_node *older = idmap_find(&queue->files, file->node.key);
    if (older)
        discard(older, &queue->files);
    bool added = buffer_append(&file->content, content) && idmap_insert(&queue->files, &file->node);
    if (!added)
        discard(&file->node, &queue->files);
    pthread_mutex_unlock(&queue->lock);
    return added;
}

static bool write_if_new(const struct queued_file *file, struct error *error) {
    struct bytes content = buffer_bytes(&file->content);
    struct buffer old = { .secret = true };
    struct path folder;
    bool same = file_read(file->path, content.len, &old, error) && bytes_equal(buffer_bytes(&old), content);
    buffer_free(&old);
    return same || (path_format(&folder, error, "%s", file->path) &&
                    folder_create(dirname(folder.text), 0700, error) &&
                    file_replace(file->path, content, 0600, error));
}

static void write_or_requeue(struct idmap_node *node, void *context) {
    struct flush *flush = context;
    struct write_queue *queue = flush->queue;
    struct error error;
    bool requeued = false;
    if (!write_if_new(file_at(node), &error)) {
        flush->problem = error;
        idmap_remove(&flush->files, node);
        pthread_mutex_lock(&queue->lock);
        requeued = !idmap_find(&queue->files, node->key) && idmap_insert(&queue->files, node);
        pthread_mutex_unlock(&queue->lock);
    }
    if (!requeued)
        discard(node, &flush->files);
}

void write_queue_flush(struct write_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    struct flush flush = { .queue = queue, .files = queue->files };
    queue->files = (struct idmap){ 0 };
    pthread_mutex_unlock(&queue->lock);
    idmap_each(&flush.files, write_or_requeue, &flush);
    idmap_free(&flush.files);
    pthread_mutex_lock(&queue->lock);
    if (flush.problem.text[0] && !queue->problem.text[0])
        log_error("a new certificate or staple is not served: %s", flush.problem.text);
    queue->problem = flush.problem;
    pthread_mutex_unlock(&queue->lock);
}

bool write_queue_problem(struct write_queue *queue, struct error *problem) {
    pthread_mutex_lock(&queue->lock);
    *problem = queue->problem;
    pthread_mutex_unlock(&queue->lock);
    return problem->text[0];
}
