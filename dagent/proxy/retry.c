#include "dagent/proxy/retry.h"

enum match { ANY, NO, YES };

struct row {
    enum fault fault;
    enum match sent, heard, reused, safe;
    unsigned attempts; /* the most that a request gets in all; with 1 it is never sent again */
    bool unprocessed;  /* the request surely has not run */
    enum blame blame;
    enum outcome outcome;
};

/* The first row that matches decides. A request is sent again only if it is unprocessed or safe. */
/* clang-format off */
static const struct row table[] = {
    /*                      sent heard reused safe attempts, unprocessed */
    { FAULT_NO_SERVER,       ANY, ANY,  ANY,  ANY,  1, false, BLAME_NOBODY,  OUTCOME_NO_SERVER },
    { FAULT_CONNECT_FAILED,  ANY, ANY,  ANY,  ANY,  1, false, BLAME_NOBODY,  OUTCOME_CONNECT_FAILED },
    { FAULT_CONNECT_TIMEOUT, ANY, ANY,  ANY,  ANY,  1, false, BLAME_NOBODY,  OUTCOME_CONNECT_TIMEOUT },
    { FAULT_BUSY,            ANY, ANY,  ANY,  ANY,  1, false, BLAME_NOBODY,  OUTCOME_BACKEND_BUSY },
    /* A server that retires each connection after a few requests can turn one request away many times. */
    { FAULT_GOING_AWAY,      ANY, NO,   YES,  ANY, 32, true,  BLAME_NOBODY,  OUTCOME_BACKEND_REFUSED },
    { FAULT_GOING_AWAY,      ANY, NO,   NO,   ANY,  4, true,  BLAME_SERVER,  OUTCOME_BACKEND_REFUSED },
    { FAULT_REFUSED,         ANY, NO,   ANY,  ANY,  4, true,  BLAME_PERHAPS, OUTCOME_BACKEND_REFUSED },
    /* A server may close an idle connection just as a request goes out on it (RFC 9112, 9.3.1). */
    { FAULT_CLOSED,          NO,  NO,   YES,  ANY,  4, true,  BLAME_NOBODY,  OUTCOME_BACKEND_CUT },
    { FAULT_CLOSED,          YES, NO,   YES,  YES,  3, false, BLAME_NOBODY,  OUTCOME_BACKEND_CUT },
    { FAULT_CLOSED,          YES, NO,   YES,  NO,   1, false, BLAME_NOBODY,  OUTCOME_BACKEND_CUT },
    { FAULT_CLOSED,          ANY, NO,   NO,   ANY,  1, false, BLAME_SERVER,  OUTCOME_BACKEND_CUT },
    { FAULT_RESET,           ANY, YES,  ANY,  ANY,  1, false, BLAME_NOBODY,  OUTCOME_BACKEND_CUT },
    { FAULT_RESET,           ANY, NO,   ANY,  ANY,  1, false, BLAME_SERVER,  OUTCOME_BACKEND_CUT },
    { FAULT_MALFORMED,       ANY, ANY,  ANY,  ANY,  1, false, BLAME_SERVER,  OUTCOME_BAD_RESPONSE },
    { FAULT_TIMEOUT,         ANY, ANY,  ANY,  ANY,  1, false, BLAME_PERHAPS, OUTCOME_RESPONSE_TIMEOUT },
    { FAULT_NO_MEMORY,       ANY, ANY,  ANY,  ANY,  1, false, BLAME_NOBODY,  OUTCOME_NO_MEMORY },
};
/* A server that began to answer and then stopped may have acted, whatever it says. */
static const struct row otherwise = { .attempts = 1, .blame = BLAME_PERHAPS, .outcome = OUTCOME_BACKEND_CUT };
/* clang-format on */

static bool matches(enum match wanted, bool value) {
    return wanted == ANY || (wanted == YES) == value;
}

static const struct row *row_for(const struct failure *failure, bool safe) {
    for (const struct row *row = table; row < table + ARRAY_LEN(table); row++)
        if (row->fault == failure->fault && matches(row->sent, failure->sent) &&
            matches(row->heard, failure->heard) && matches(row->reused, failure->reused) &&
            matches(row->safe, safe))
            return row;
    return &otherwise;
}

/* These codes speak of the request, and gRPC gives each a status of its own. All others speak of one hop, or
 * would invite the client to repeat the request. */
static bool code_concerns_request(const struct failure *failure) {
    return failure->fault == FAULT_RESET &&
           (failure->code == RESET_CANCEL || failure->code == RESET_ENHANCE_YOUR_CALM ||
            failure->code == RESET_INADEQUATE_SECURITY);
}

static enum blame blame_for(const struct row *row, const struct failure *failure, bool excused) {
    /* Otherwise any client could have servers ejected by stalling a few uploads. */
    if (excused && failure->fault != FAULT_MALFORMED)
        return BLAME_NOBODY;
    /* So a server answers a request that it finds malformed (RFC 9113, 8.1.1), as Go does the path /%zz. */
    bool rejects_request = failure->fault == FAULT_RESET && failure->code == RESET_PROTOCOL_ERROR;
    if (rejects_request || code_concerns_request(failure) || failure->refusal == PARSE_HEAD_TOO_LARGE)
        return MIN(row->blame, BLAME_PERHAPS);
    return row->blame;
}

struct verdict retry_judge(const struct failure *failure, const struct circumstances *circumstances) {
    const struct row *row = row_for(failure, circumstances->safe);
    return (struct verdict){
        .retry = circumstances->held && circumstances->attempts < row->attempts,
        .blame = blame_for(row, failure, circumstances->excused),
        .outcome = row->outcome,
        .code = row->unprocessed                 ? RESET_REFUSED
                : code_concerns_request(failure) ? (enum reset_code)failure->code
                                                 : RESET_INTERNAL_ERROR,
    };
}

enum fault fault_of_end(enum upstream_end end) {
    switch (end) {
    case UPSTREAM_NO_SERVER:
        return FAULT_NO_SERVER;
    case UPSTREAM_CONNECT_FAILED:
        return FAULT_CONNECT_FAILED;
    case UPSTREAM_CONNECT_TIMEOUT:
        return FAULT_CONNECT_TIMEOUT;
    case UPSTREAM_BUSY:
        return FAULT_BUSY;
    default:
        return FAULT_CLOSED;
    }
}

enum outcome outcome_of_end(enum upstream_end end) {
    return row_for(&(struct failure){ .fault = fault_of_end(end), .sent = true }, false)->outcome;
}
