#include "dagent/log/access_log.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <pthread.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/metrics.h"
#include "dagent/log/access_line.h"

#define QUEUE_MAX (4 * MIB) /* and as much again in the thread's hands */
#define BATCH_LEN (32 * KIB)
enum { STUCK_POLL_MS = 100, UNCHANGED = -2 };

struct access_log {
    _Atomic enum access_log_format format;
    _Atomic bool abandoned; /* the time to finish is up */
    bool started;
    pthread_t thread;

    pthread_mutex_t lock; /* never held across a system call that may wait */
    pthread_cond_t changed;
    struct buffer queue;
    _Atomic int next_fd; /* for the thread to take; -1 turns the log off */
    bool stopping;
};

struct output { /* the thread's own */
    int fd;
    bool is_file;
    bool torn; /* it ends in the middle of a line */
};

struct access_log_writer {
    struct access_log *log;
    struct scheduler *scheduler;
    struct timer timer;
    size_t len;
    uint8_t batch[BATCH_LEN + ACCESS_LINE_MAX];
};

DEFINE_COUNTER(lines_dropped, "cssl_access_log_lines_dropped_total", "",
               "Access log lines lost because the log could not take them.")
DEFINE_LIMIT_COUNTER(queue_full, "access_log_queue")

static void count_dropped(struct bytes lines) {
    int64_t count = 0;
    for (size_t i = 0; i < lines.len; i++)
        count += lines.at[i] == '\n';
    metric_add(&lines_dropped, count);
}

/* A file takes any append whole, but a pipe only PIPE_BUF bytes: write(2). */
static struct bytes next_piece(const struct output *output, struct bytes lines) {
    if (output->torn)
        return BYTES_LITERAL("\n");
    if (output->is_file || lines.len <= PIPE_BUF)
        return lines;
    const uint8_t *last_newline = memrchr(lines.at, '\n', PIPE_BUF);
    return bytes_first(lines, last_newline ? (size_t)(last_newline - lines.at) + 1 : PIPE_BUF);
}

/* False if the wait is pointless: the process is ending, or another file is to be used. */
static bool output_wait(const struct access_log *log, const struct output *output) {
    struct pollfd target = { .fd = output->fd, .events = POLLOUT };
    while (!output->is_file && poll(&target, 1, STUCK_POLL_MS) == 0) {
        if (log->abandoned || log->next_fd != UNCHANGED)
            return false;
    }
    return !log->abandoned;
}

static void output_write(const struct access_log *log, struct output *output, struct bytes lines) {
    bool mid_line = false;
    while (lines.len > 0 && output->fd >= 0 && output_wait(log, output)) {
        struct bytes piece = next_piece(output, lines);
        ssize_t len = write(output->fd, piece.at, piece.len);
        if (len < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (len <= 0) {
            log_warning("cannot write the access log: %s; lines are lost until that is cured",
                        strerror(errno));
            break;
        }
        mid_line = piece.at[len - 1] != '\n';
        lines = bytes_after(lines, output->torn ? 0 : (size_t)len);
        output->torn = false;
    }
    output->torn |= mid_line;
    count_dropped(lines);
}

static void output_switch(struct output *output, int fd) {
    if (output->fd >= 0)
        close(output->fd);
    struct stat status;
    bool is_file = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    *output = (struct output){ .fd = fd,
                               .is_file = is_file,
                               .torn = output->torn && is_file && status.st_size > 0 };
}

static void *log_run(void *argument) {
    struct access_log *log = argument;
    struct output output = { .fd = -1 };
    for (bool stopping = false; !stopping;) {
        pthread_mutex_lock(&log->lock);
        while (buffer_len(&log->queue) == 0 && log->next_fd == UNCHANGED && !log->stopping)
            pthread_cond_wait(&log->changed, &log->lock);
        struct buffer lines = log->queue;
        log->queue = (struct buffer){ 0 };
        int next_fd = atomic_exchange(&log->next_fd, UNCHANGED);
        stopping = log->stopping;
        pthread_mutex_unlock(&log->lock);
        if (next_fd >= 0)
            output_switch(&output, next_fd);
        output_write(log, &output, buffer_bytes(&lines));
        if (next_fd == -1)
            output_switch(&output, -1);
        buffer_free(&lines);
    }
    output_switch(&output, -1);
    buffer_cache_clear();
    return NULL;
}

/* The thread gets no signal: neither the process's, nor SIGPIPE or SIGXFSZ from its own writes. */
static bool log_start(struct access_log *log) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    log->started = pthread_create(&log->thread, NULL, log_run, log) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return log->started;
}

static bool only_root_may_write_beside(const char *path) {
    char copy[PATH_MAX];
    (void)snprintf(copy, sizeof copy, "%s", path);
    struct stat folder;
    return stat(dirname(copy), &folder) == 0 && folder.st_uid == 0 && !(folder.st_mode & (S_IWGRP | S_IWOTH));
}

/* Fails with ELOOP for a link of either kind. */
static int open_unless_link(const char *path, int flags) {
    int fd = open(path, flags | O_NOFOLLOW, 0640);
    struct stat status;
    if (fd < 0 || (fstat(fd, &status) == 0 && status.st_nlink <= 1))
        return fd;
    close(fd);
    errno = ELOOP;
    return -1;
}

static const char *open_cure(int code) {
    if (code == ELOOP)
        return "it is a link that another user could have made; remove it, or name the file itself";
    return code == ENXIO ? "start the program that reads it first"
                         : "check that its folder exists and that the DAgent's user may write there";
}

/* A file that root makes goes to the DAgent's user, who must open it again at each reload. */
static int file_open(const char *path, const char *user) {
    int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
    const struct passwd *account = user && geteuid() == 0 ? getpwnam(user) : NULL;
    int fd = open(path, flags | O_EXCL, 0640);
    /* That user keeps the descriptor, so a link of its making would let it write to any file of root's. */
    if (fd < 0 && account && !only_root_may_write_beside(path))
        return open_unless_link(path, flags);
    if (fd < 0)
        return open(path, flags, 0640);
    if (account && fchown(fd, account->pw_uid, account->pw_gid) != 0)
        log_warning("cannot give the access log %s to user %s: %s; run chown on it", path, user,
                    strerror(errno));
    return fd;
}

/* `fd` is -1 if the log is off. */
static bool target_open(const struct config *config, int *fd, struct error *error) {
    const struct config_text *target = &config->cluster.access_log;
    *fd = -1;
    if (!target->text)
        return true;
    *fd = strcmp(target->text, "stdout") == 0
              ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
              : file_open(target->text, config->cluster.users[ROLE_DAGENT].text);
    if (*fd >= 0)
        return true;
    error_set(error, "cannot open the access log %s: %s; %s", target->text, strerror(errno),
              open_cure(errno));
    return config_error_at(target->place, error);
}

static bool log_follow(struct access_log *log, const struct config *config, struct error *error) {
    int fd;
    if (!target_open(config, &fd, error))
        return false;
    if (fd >= 0 && !log->started && !log_start(log)) {
        close(fd);
        return error_set(error, "cannot start the access log's thread; raise this process's limits");
    }
    log->format = config->cluster.access_log_format;
    pthread_mutex_lock(&log->lock);
    int unused_fd = atomic_exchange(&log->next_fd, fd);
    pthread_cond_signal(&log->changed);
    pthread_mutex_unlock(&log->lock);
    if (unused_fd >= 0)
        close(unused_fd);
    return true;
}

struct access_log *access_log_open(const struct config *config, struct error *error) {
    struct access_log *log = calloc(1, sizeof *log);
    if (!log) {
        error_set(error, "out of memory");
        return NULL;
    }
    log->next_fd = UNCHANGED;
    pthread_mutex_init(&log->lock, NULL);
    pthread_cond_init(&log->changed, NULL);
    if (log_follow(log, config, error))
        return log;
    access_log_close(log);
    return NULL;
}

bool access_log_check(const struct config *config, struct error *error) {
    int fd;
    bool opened = target_open(config, &fd, error);
    if (fd >= 0)
        close(fd);
    return opened;
}

void access_log_reopen(struct access_log *log, const struct config *config) {
    struct error error;
    if (!log_follow(log, config, &error))
        log_error("%s", error.text);
}

static bool log_join_within(const struct access_log *log, uint64_t ms) {
    uint64_t deadline_us = clock_read_us(CLOCK_REALTIME) + ms * 1000;
    struct timespec deadline = { (time_t)(deadline_us / 1000000), (long)(deadline_us % 1000000 * 1000) };
    return pthread_timedjoin_np(log->thread, NULL, &deadline) == 0;
}

void access_log_close(struct access_log *log) {
    if (!log)
        return;
    pthread_mutex_lock(&log->lock);
    log->stopping = true;
    pthread_cond_signal(&log->changed);
    pthread_mutex_unlock(&log->lock);
    if (log->started && !log_join_within(log, 700)) {
        log->abandoned = true;
        if (!log_join_within(log, 3 * STUCK_POLL_MS)) {
            pthread_detach(
                log->thread); /* it hangs in the kernel, and keeps the log until the process ends */
            return;
        }
    }
    buffer_free(&log->queue);
    pthread_cond_destroy(&log->changed);
    pthread_mutex_destroy(&log->lock);
    free(log);
}

static void writer_flush(struct access_log_writer *writer) {
    struct access_log *log = writer->log;
    struct bytes lines = bytes_of(writer->batch, writer->len);
    timer_cancel(&writer->timer);
    writer->len = 0;
    pthread_mutex_lock(&log->lock);
    bool queued = buffer_len(&log->queue) + lines.len <= QUEUE_MAX && buffer_append(&log->queue, lines);
    pthread_cond_signal(&log->changed);
    pthread_mutex_unlock(&log->lock);
    if (queued)
        return;
    count_dropped(lines);
    metric_add(&queue_full, 1);
    log_warning("the access log does not keep up, and lines are lost; check its disk, or whatever reads it");
}

static void on_timer(struct timer *timer) {
    writer_flush(CONTAINER_OF(timer, struct access_log_writer, timer));
}

struct access_log_writer *access_log_writer_new(struct access_log *log, struct scheduler *scheduler) {
    struct access_log_writer *writer = calloc(1, sizeof *writer);
    if (writer) {
        writer->log = log;
        writer->scheduler = scheduler;
        writer->timer.fire = on_timer;
    }
    return writer;
}

void access_log_writer_free(struct access_log_writer *writer) {
    if (writer)
        writer_flush(writer);
    free(writer);
}

uint64_t access_log_clock(const struct access_log_writer *writer) {
    return writer ? clock_monotonic_us() : 0;
}

void access_log_write(struct access_log_writer *writer, const struct access_entry *entry) {
    if (!writer)
        return;
    struct access_moment moment = { .wall_us = clock_read_us(CLOCK_REALTIME) };
    if (entry->started_us != 0) /* or it began while the log was off */
        moment.duration_us = clock_monotonic_us() - entry->started_us;
    struct writer out = writer_of(writer->batch + writer->len, ACCESS_LINE_MAX);
    access_line_put(&out, writer->log->format, entry, moment);
    if (out.overrun) {
        metric_add(&lines_dropped, 1);
        return;
    }
    writer->len += out.len;
    if (writer->len >= BATCH_LEN)
        writer_flush(writer);
    else if (!timer_armed(&writer->timer))
        timer_set(writer->scheduler, &writer->timer, 0);
}
