/* The two jobs that work on one name: an order, and a look at the CA's renewal information. */
#pragma once

#include "cli/acme/agents.h"
#include "cli/acme/ca.h"
#include "cli/acme/record.h"

struct order {
    struct job job;
    struct agents *agents;
    struct record record; /* the job updates and stores it */
    struct ca ca;
    bool counted;  /* this job has been counted as an attempt */
    bool obtained; /* a new certificate is on disk */
};

/* Each is a job's `run`. The first places an order or continues the open one, and follows it to its end. */
void order_run(struct job *job);
void order_check_window(struct job *job);

/* Fetches `url` again and again while `read`, which sets `waiting` from each answer, finds the CA at work. */
bool order_poll(struct order *order, const char *url, int64_t retry_after_ms,
                bool (*read)(struct order *, struct bytes body, void *result, bool *waiting), void *result);
/* Stores the record. A failure is temporary. */
bool order_save(struct order *order);
