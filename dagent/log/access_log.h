/* The access log. Workers format lines into bounded buffers, and a thread of its own writes them out, so a
 * slow or full disk costs log lines, which are counted, and never delays a client. */
#pragma once

#include "common/base/scheduler.h"
#include "dagent/session/client_stream.h"

struct access_log;
struct access_log_writer;

/* An HTTP request, or a relayed connection. Nothing in it needs to outlast access_log_write, any text may be
 * empty or NULL, and a client's text goes in as it came. */
struct access_entry {
    const struct connection_info *info;
    struct bytes protocol; /* "HTTP/1.1", "HTTP/2", "tcp" or "tunnel" */
    struct bytes method, host, target, referer, user_agent;
    unsigned status;              /* 0 if none was sent */
    uint64_t bytes_in, bytes_out; /* from and to the client; for HTTP, of the bodies */
    uint64_t started_us;          /* from access_log_clock */
    const char *backend, *server, *request_id;
    const char *outcome; /* "ok", or a word for what went wrong, such as "client_cut" or "connect_failed" */
    const char *detail;  /* a sentence, where that word has many causes */
};

/* These are for the control thread. The log exists even while the config has it off. NULL on failure. */
struct access_log *access_log_open(const struct config *config, struct error *error);
/* Whether the config's file can be opened: ask before a reload changes anything. */
bool access_log_check(const struct config *config, struct error *error);
/* Follows the config, and opens the file anew, as rotation needs. If that fails it says so and keeps the old.
 */
void access_log_reopen(struct access_log *log, const struct config *config);
/* Writes what is left, waiting a second at most. Accepts NULL; free its writers first. */
void access_log_close(struct access_log *log);

/* These are for a worker's thread, whose scheduler this is. One writer lasts through reloads: put it in the
 * worker context while the config's access_log is set, and NULL otherwise. NULL without memory. */
struct access_log_writer *access_log_writer_new(struct access_log *log, struct scheduler *scheduler);
void access_log_writer_free(struct access_log_writer *writer); /* accepts NULL */

/* The time for `started_us`; 0, at no cost, if `writer` is NULL. */
uint64_t access_log_clock(const struct access_log_writer *writer);
/* Does nothing if `writer` is NULL. */
void access_log_write(struct access_log_writer *writer, const struct access_entry *entry);
