/* The one table that says, for a failed attempt in any protocol, whether the request is sent again and
 * whether the server is to blame. */
#pragma once

#include "dagent/proxy/outcome.h"

enum fault {
    /* No connection came about. The backend layer has tried other servers, and counted each failure. */
    FAULT_NO_SERVER,
    FAULT_CONNECT_FAILED,
    FAULT_CONNECT_TIMEOUT,
    FAULT_BUSY,
    /* The server says that it did not process the request (RFC 9113, 8.7). */
    FAULT_REFUSED,    /* by REFUSED_STREAM */
    FAULT_GOING_AWAY, /* by a GOAWAY whose last stream is an earlier one */
    FAULT_CLOSED,     /* the connection ended */
    FAULT_RESET,      /* the server reset the stream with any other code */
    FAULT_MALFORMED,
    FAULT_TIMEOUT,
    FAULT_NO_MEMORY,
};

struct failure { /* what a back end saw */
    enum fault fault;
    bool sent;     /* some of the request may have reached the server */
    bool heard;    /* some of a response to it has arrived */
    bool reused;   /* the connection had served a request, or its GOAWAY names a stream that it will serve */
    uint32_t code; /* of FAULT_RESET, as it came */
    enum parse_result refusal; /* of FAULT_MALFORMED, if known */
};

struct circumstances { /* what the exchange knows */
    bool safe;         /* by its method (RFC 9110, 9.2.1) */
    bool held;         /* we still have all of the request so far */
    bool excused;      /* the server was waiting for the client, or the client may have left */
    unsigned attempts; /* with this one */
};

enum blame {
    BLAME_NOBODY,
    BLAME_PERHAPS, /* a healthy server may do this to one kind of request */
    BLAME_SERVER,
};

struct verdict {
    bool retry;
    enum blame blame;
    enum outcome outcome; /* unless it is retried */
    enum reset_code code; /* for an HTTP/2 client. RESET_REFUSED only if the request surely has not run */
};

struct verdict retry_judge(const struct failure *failure, const struct circumstances *circumstances);
enum fault fault_of_end(enum upstream_end end);
/* For a relay whose connection has ended in a fault. */
enum outcome outcome_of_end(enum upstream_end end);
