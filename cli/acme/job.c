#include "cli/acme/job.h"

#include <poll.h>
#include <stdlib.h>

enum { STOP_CHECK_MS = 50 };

static void job_free(struct job *job) {
    config_unref(job->config);
    arena_free(&job->arena);
    free(job);
}

static void run(void *argument) {
    struct job *job = argument;
    job->run(job);
    curl_easy_cleanup(job->curl);
    buffer_cache_clear();
}

static void finish(void *argument) {
    struct job *job = argument;
    job->jobs->count--;
    job->finish(job);
    job_free(job);
}

bool job_start(struct jobs *jobs, struct job *job, const struct config *config) {
    job->jobs = jobs;
    job->config = config_ref(config);
    if (loop_offload(jobs->loop, run, finish, job)) {
        jobs->count++;
        return true;
    }
    log_error("cannot start a thread to talk to the CA; raise the limit on tasks");
    job_free(job);
    return false;
}

bool job_sleep(struct job *job, int64_t ms) {
    uint64_t end_ms = clock_monotonic_ms() + (uint64_t)ms;
    for (uint64_t now_ms; !job->jobs->stopping && (now_ms = clock_monotonic_ms()) < end_ms;)
        (void)poll(NULL, 0, (int)MIN(end_ms - now_ms, STOP_CHECK_MS));
    if (!job->jobs->stopping)
        return true;
    error_set(&job->error, "the ACME client was stopped");
    return job_fail_temporarily(job);
}

bool job_fail_temporarily(struct job *job) {
    job->error_is_temporary = true;
    return false;
}

bool job_out_of_memory(struct job *job) {
    error_set(&job->error, "out of memory");
    return job_fail_temporarily(job);
}
