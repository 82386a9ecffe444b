/* Every message of the cluster's protocol, declared once.
 *
 * Neighbouring releases must understand each other: never reuse a number, and never remove or reorder a
 * field. Unknown messages and trailing fields are skipped. A new field goes last, is of an `optional_` kind,
 * and must mean what the last release did when it is zero. A new value of an existing field needs a feature
 * bit, because the last release would misread it.
 *
 * A "stream" is the GAgent's number for a client connection, and a payload of "records" always holds whole
 * TLS records. */
#pragma once

#include "common/wire/codec.h"

enum { PROTOCOL_VERSION = 1, PROTOCOL_VERSION_OLDEST = 1 };

/* What a peer understands beyond release 0.1.0. Heartbeats repeat the set, because a GAgent's links outlive
 * its upgrade. */
enum feature {
    FEATURE_CHECKPOINTS = 1 << 0, /* a GAgent keeps a protocol's sealed state, and a DAgent resumes from it */
    FEATURE_MIXED_FRAMING = 1 << 1,    /* it can use FRAMING_MIXED, even if it has proposed another */
    FEATURE_SUMMARIES = 1 << 4,        /* it answers a summary_request */
    FEATURE_RENEWAL = 1 << 5,          /* it sends and checks `renewal` messages */
    FEATURE_ADAPTIVE_WINDOWS = 1 << 8, /* credit may exceed WINDOW, and may be revoked */
    FEATURE_REATTACH = 1 << 9,         /* a stream outlives its link, and is attached again over a new one */
    FEATURE_TLS_RELAYS = 1 << 12,      /* a DAgent takes an upgrade_tls_relay from its predecessor */
    FEATURES_OWN = FEATURE_TLS_RELAYS | FEATURE_SUMMARIES | FEATURE_RENEWAL | FEATURE_CHECKPOINTS |
                   FEATURE_MIXED_FRAMING | FEATURE_ADAPTIVE_WINDOWS | FEATURE_REATTACH,
};

/* Credit, in bytes of records. A sender may pass its credit by one write, but never by WINDOW_SLACK. */
#define WINDOW_FIRST_UP (64 * KIB) /* until the DAgent's first credit, the GAgent can still resend it all */
#define WINDOW (512 * KIB) /* with a peer that lacks FEATURE_ADAPTIVE_WINDOWS; and the most for one write */
#define WINDOW_MIN WINDOW_FIRST_UP
#define WINDOW_MAX (8 * MIB)
#define WINDOW_SLACK (512 * KIB)

/* A checkpoint is a protocol's state, sealed by the DAgent and kept by the GAgent. Its base belongs to the
 * cursor's read position, and its state to the write position. An empty state only signs the cursor. */
enum { CHECKPOINT_STATE_MAX = 12000, CHECKPOINT_BASE_MAX = 256 * 1024, CHECKPOINT_OVERHEAD = 32 };

/* How long a flow that cannot fail over waits for a new link to its DAgent; in a drain, someone waits for it.
 */
enum { REATTACH_WAIT_MS = 5000, REATTACH_WAIT_DRAINING_MS = 1000 };

/* clang-format off */
#define MESSAGES(X) \
    /* name              NAME                number  senders    receivers */ \
    X(hello,             HELLO,              1,      EVERYONE,  EVERYONE) \
    X(heartbeat,         HEARTBEAT,          2,      EVERYONE,  EVERYONE) \
    X(ledger,            LEDGER,             3,      AGENTS | OPERATORS, AGENTS | ACME_CLIENTS) \
    X(command,           COMMAND,            4,      OPERATORS, AGENTS) \
    X(reply,             REPLY,              5,      AGENTS,    OPERATORS) \
    X(node_role,         NODE_ROLE,          6,      GAGENTS,   HAGENTS | DAGENTS) \
    X(renewal,           RENEWAL,            7,      AGENTS | ACME_CLIENTS, AGENTS | ACME_CLIENTS) \
    X(summary_request,   SUMMARY_REQUEST,    8,      GAGENTS,   AGENTS) \
    X(summary,           SUMMARY,            9,      AGENTS,    GAGENTS) \
    X(bulk_order,        BULK_ORDER,         12,     GAGENTS | DAGENTS, GAGENTS | DAGENTS) \
    X(bulk_wait,         BULK_WAIT,          13,     GAGENTS | DAGENTS, GAGENTS | DAGENTS) \
    X(bulk_batch,        BULK_BATCH,         14,     GAGENTS | DAGENTS, GAGENTS | DAGENTS) \
    X(handshake_begin,   HANDSHAKE_BEGIN,    16,     GAGENTS,   HAGENTS) \
    X(handshake_up,      HANDSHAKE_UP,       17,     GAGENTS,   HAGENTS) \
    X(handshake_abort,   HANDSHAKE_ABORT,    18,     GAGENTS,   HAGENTS) \
    X(handshake_down,    HANDSHAKE_DOWN,     19,     HAGENTS,   GAGENTS) \
    X(handshake_done,    HANDSHAKE_DONE,     20,     HAGENTS,   GAGENTS) \
    X(handshake_failed,  HANDSHAKE_FAILED,   21,     HAGENTS,   GAGENTS) \
    X(ticket_key,        TICKET_KEY,         22,     HAGENTS,   HAGENTS) \
    X(session,           SESSION,            32,     HAGENTS,   DAGENTS) \
    X(pushes_missed,     PUSHES_MISSED,      33,     HAGENTS,   DAGENTS) \
    X(release,           RELEASE,            34,     GAGENTS,   DAGENTS) \
    X(renew,             RENEW,              35,     GAGENTS,   DAGENTS) \
    X(copy_request,      COPY_REQUEST,       36,     DAGENTS,   DAGENTS) \
    X(copy_entry,        COPY_ENTRY,         37,     DAGENTS,   DAGENTS) \
    X(copy_end,          COPY_END,           38,     DAGENTS,   DAGENTS) \
    X(attach,            ATTACH,             48,     GAGENTS,   DAGENTS) \
    X(records_up,        RECORDS_UP,         49,     GAGENTS,   DAGENTS) \
    X(request,           REQUEST,            50,     GAGENTS,   DAGENTS) \
    X(credit,            CREDIT,             51,     GAGENTS | DAGENTS, GAGENTS | DAGENTS) \
    X(revoke_credit,     REVOKE_CREDIT,      60,     GAGENTS | DAGENTS, GAGENTS | DAGENTS) \
    X(records_down,      RECORDS_DOWN,       52,     DAGENTS,   GAGENTS) \
    X(answer,            ANSWER,             53,     DAGENTS,   GAGENTS) \
    X(key_confirmed,     KEY_CONFIRMED,      61,     GAGENTS,   DAGENTS) \
    X(checkpoint,        CHECKPOINT,         54,     DAGENTS,   GAGENTS) \
    X(reattach,          REATTACH,           55,     GAGENTS,   DAGENTS) \
    X(reattached,        REATTACHED,         56,     DAGENTS,   GAGENTS) \
    X(reattach_end,      REATTACH_END,       57,     GAGENTS,   DAGENTS) \
    X(acme_request,      ACME_REQUEST,       80,     HAGENTS,   ACME_CLIENTS) \
    X(acme_certificate,  ACME_CERTIFICATE,   81,     ACME_CLIENTS, HAGENTS) \
    X(acme_state,        ACME_STATE,         82,     ACME_CLIENTS, HAGENTS) \
    X(challenge,         CHALLENGE,          83,     ACME_CLIENTS, GAGENTS | HAGENTS) \
    X(challenge_ready,   CHALLENGE_READY,    84,     GAGENTS | HAGENTS, ACME_CLIENTS) \
    X(staple_request,    STAPLE_REQUEST,     85,     HAGENTS,   ACME_CLIENTS) \
    X(staple,            STAPLE,             86,     ACME_CLIENTS, HAGENTS)

/* Opens every link, in both directions. `link_index` picks the acceptor's thread. `bulk_of`: 0, or the
 * acceptor's `link_id` of the link whose bulk link this is. */
#define HELLO_FIELDS(X) \
    X(u16, version) X(u16, oldest_version) X(u8, role) X(blob, name) X(u64, instance) X(u64, owner_seed) \
    X(u16, workers) X(u16, link_index) X(u8, framing) X(u8, duty) X(optional_u32, features) \
    X(optional_u64, bulk_of)
/* `link_id`: the sender's number for this link if it accepts a bulk link for it, or 0. `clock_us`: the sender's clock.
 * `echo_us`: the last `clock_us` that it has received, plus the time since, which yields the round trip. */
#define HEARTBEAT_FIELDS(X) \
    X(u8, duty) X(u16, busy_permille) X(u32, carrying) X(optional_u32, features) \
    X(optional_u64, link_id) X(optional_u64, clock_us) X(optional_u64, echo_us) \
    X(optional_u64, backends_down)
/* These three keep a stream's frames in order across a link and its bulk link; see bulk.h. The first travels on the main
 * link. `delivered`: the last batch that its sender has taken. `urgent`: acknowledge this batch at once. */
#define BULK_ORDER_FIELDS(X) X(u64, mark) X(u64, delivered)
#define BULK_WAIT_FIELDS(X) X(u64, mark)
#define BULK_BATCH_FIELDS(X) X(u64, number) X(flag, urgent)
/* Payload: statements that the operator signed. */
#define LEDGER_FIELDS(X) X(u8, format)
/* Payload of both: a JSON object. `more`: the next reply continues the payload. */
#define COMMAND_FIELDS(X) X(u32, number)
#define REPLY_FIELDS(X) X(u32, number) X(optional_flag, more)
/* The sender has a new credential; see common/link/renewal.c. */
#define RENEWAL_FIELDS(X) X(blob, certificate) X(blob, signature)
/* For the status page. `counters`: only those for its charts. Payload of the answer: a JSON object. */
#define SUMMARY_REQUEST_FIELDS(X) X(flag, counters)
#define SUMMARY_FIELDS(X) X(flag, counters)
/* The role that a node in `auto` is to play now; sent again every second. */
#define NODE_ROLE_FIELDS(X) X(u8, role)

/* Payload: the client's first records. `local`: the address that the client connected to. */
#define HANDSHAKE_BEGIN_FIELDS(X) X(u64, stream) X(blob, listener) X(ip_port, client) X(optional_ip_port, local)
/* Payload: records. `last`: the client sends no more, so a handshake that needs more has failed. */
#define HANDSHAKE_UP_FIELDS(X) X(u64, stream) X(flag, last)
#define HANDSHAKE_ABORT_FIELDS(X) X(u64, stream)
/* Payload: records. `tls13`: from now on, application-data records may belong to the handshake. */
#define HANDSHAKE_DOWN_FIELDS(X) X(u64, stream) X(flag, tls13)
/* The paper's MSG_SSL_ID. Payload: the last records. `consumed` counts bytes from the stream's first.
 * `replicas`: 64-bit hashes of DAgents' names, or none for all. `movable`: the session will speak HTTP/1.
 * `pushed_to`: the hashes of the DAgents that the HAgent could reach with the session, or none if unknown. */
#define HANDSHAKE_DONE_FIELDS(X) \
    X(u64, stream) X(session_id, id) X(u32, consumed) X(cursor, cursor) X(blob, replicas) X(flag, movable) \
    X(optional_blob, pushed_to) X(optional_flag, http2)
/* Payload: records, such as an alert. `retry`: nothing was answered, and another HAgent may do better. */
#define HANDSHAKE_FAILED_FIELDS(X) X(u64, stream) X(flag, retry)
/* Times are relative, so that clocks need not agree. `maker`: the hash of that HAgent's name. */
#define TICKET_KEY_FIELDS(X) \
    X(u64, epoch) X(blob, name) X(blob, secret) X(u64, maker) X(u64, age_ms) X(u64, expires_in_ms)

/* The paper's MSG_SSL_OBJ. `owner`: the GAgent's owner ID. The client_ fields are empty without a verified
 * client certificate; its names are in the form of RFC 2253, its serial in hexadecimal.
 * `client_cas`: the revocation IDs of the CAs in its chain, back to back.
 * `signed_cursors`: the GAgent keeps checkpoints. `exclusive`: only one process has been sent the session. */
#define SESSION_FIELDS(X) \
    X(session_id, id) X(u64, owner) X(blob, replicas) \
    X(u16, version) X(u16, suite) X(u16, fragment_limit) X(blob, client_secret) X(blob, server_secret) \
    X(u64, read_sequence) X(u64, write_sequence) \
    X(blob, listener) X(blob, sni) X(blob, alpn) X(flag, resumed) \
    X(blob, client_subject) X(blob, client_issuer) X(blob, client_common_name) X(blob, client_serial) \
    X(blob, client_sha256) X(optional_flag, signed_cursors) X(optional_flag, exclusive) \
    X(optional_blob, client_cas)
/* First on a link, if the HAgent finished handshakes while it had none to this DAgent. */
#define PUSHES_MISSED_FIELDS(X) X(u8, reserved)
/* Of both: session IDs, back to back. */
#define RELEASE_FIELDS(X) X(blob, ids)
#define RENEW_FIELDS(X) X(blob, ids)
#define COPY_REQUEST_FIELDS(X) X(u32, number)
/* Payload: the fields of a `session` message. The rest is the newest attach and cursor that the sender saw.
 * `given`: the session is exclusive and the sender has dropped it, having read `read_until` records. */
#define COPY_ENTRY_FIELDS(X) X(u32, epoch) X(cursor, cursor) X(optional_flag, given) X(optional_u64, read_until)
#define COPY_END_FIELDS(X) X(u32, number)

/* The client's records follow, from the cursor on. `seen`: how many of them a dead DAgent may have acted on.
 * `backlog`: bytes that the GAgent still holds for the client, which count against the window, plus what
 * the first window is smaller than WINDOW.
 * `checkpoints`: the GAgent wants them. `no_repeat`: not even a safe request may be sent again.
 * `state`, and the payload: the checkpoint at the cursor, and its base. */
#define ATTACH_FIELDS(X) \
    X(u64, stream) X(session_id, id) X(u32, epoch) X(cursor, cursor) X(u8, kind) X(u32, seen) \
    X(flag, movable) X(u32, backlog) X(ip_port, client) X(ip_port, local) \
    X(optional_flag, checkpoints) X(optional_flag, no_repeat) X(optional_blob, state)
#define RECORDS_UP_FIELDS(X) X(u64, stream)
/* `successor`: with REQUEST_DETACH, the instance at which the GAgent could attach a relay, or 0.
 * `reason`: an enum move_reason. */
/* `alert`: with REQUEST_INPUT_CUT, the fatal alert that the client has earned by a bad record, or 0. */
#define REQUEST_FIELDS(X) X(u64, stream) X(u8, kind) X(u64, successor) X(optional_u8, reason) X(optional_u8, alert)
#define CREDIT_FIELDS(X) X(u64, stream) X(u32, bytes)
/* Takes credit back, because the window has shrunk. */
#define REVOKE_CREDIT_FIELDS(X) X(u64, stream) X(u32, bytes)
/* Payload: records. The cursor is where the session stands after them, and `state` its checkpoint.
 * Without THEN_REST or a state, only the cursor's write position counts.
 * `first`: only with a bare payload; the record that comes before those of the payload. */
#define RECORDS_DOWN_FIELDS(X) X(u64, stream) X(u8, then) X(cursor, cursor) X(optional_blob, state) \
    X(optional_blob, first)
/* The GAgent has had a record of this key generation, so no failover can go back to an earlier one. */
#define KEY_CONFIRMED_FIELDS(X) X(u64, stream) X(u32, generation)
/* `state`: with ANSWER_RELAYED, it signs the cursor. */
#define ANSWER_FIELDS(X) X(u64, stream) X(u8, kind) X(cursor, cursor) X(optional_blob, state)
/* Payload: a new base. `at_rest`: no request is open. */
#define CHECKPOINT_FIELDS(X) X(u64, stream) X(cursor, cursor) X(flag, at_rest) X(blob, state)
/* Asks to go on with the stream that the attach of `attach_epoch` began on a link that has ended. The GAgent has `sent`
 * and `received` so many records, and still holds those from `kept_from` on. The rest is as in an attach.
 * The answer is `reattached` or ANSWER_MISS, and no record is sent before it. */
#define REATTACH_FIELDS(X) \
    X(u64, stream) X(session_id, id) X(u32, epoch) X(u32, attach_epoch) X(u64, kept_from) X(u64, sent) \
    X(u64, received) X(u32, backlog) X(ip_port, client) X(ip_port, local)
/* `taken`: the count of the client's records that the DAgent has. `credit` is signed, and replaces the old.
 * The rest is for a GAgent that has restored the flow from a slot. */
#define REATTACHED_FIELDS(X) \
    X(u64, stream) X(u64, taken) X(u32, credit) X(ip_port, client) X(ip_port, local) X(blob, replicas)
/* The GAgent wants no other stream of the earlier links that had this link's index. */
#define REATTACH_END_FIELDS(X) X(u8, reserved)

/* Asks for every certificate and state. `reloaded`: the HAgent has just read its config again. */
#define ACME_REQUEST_FIELDS(X) X(flag, reloaded)
/* Payload: the private key and the chain, as PEM. */
#define ACME_CERTIFICATE_FIELDS(X) X(blob, name)
/* For the operator. Times are in seconds since 1970; `expires` is 0 without a certificate. */
#define ACME_STATE_FIELDS(X) \
    X(blob, name) X(blob, state) X(u64, expires) X(u64, next_renewal) X(u32, failures) X(blob, error)
/* `subject`: the token for HTTP-01, the name for TLS-ALPN-01. An empty key authorization ends the challenge. */
#define CHALLENGE_FIELDS(X) X(u64, number) X(u8, kind) X(blob, subject) X(blob, key_authorization)
#define CHALLENGE_READY_FIELDS(X) X(u64, number)
/* Payload: a certificate and then its issuer, as DER. */
#define STAPLE_REQUEST_FIELDS(X) X(u8, reserved)
/* Payload: an OCSP response, unless there is an error. `fingerprint`: the certificate's SHA-256 in hexadecimal. */
#define STAPLE_FIELDS(X) X(blob, fingerprint) X(blob, error)
/* clang-format on */

enum { LINK_INDEX_CONTROL = UINT16_MAX };

enum attach_kind {
    ATTACH_PLAIN,
    ATTACH_INPUT_LOST, /* a dead DAgent took more of a request than the GAgent kept: answer 502 and close */
    ATTACH_RELAY,      /* the DAgent's predecessor has passed it the connection to the backend */
};

enum request_kind {
    REQUEST_INPUT_END, /* the client sent a FIN behind its last whole record */
    REQUEST_INPUT_CUT, /* the client is gone: deliver what it sent, and seal no more */
    REQUEST_DETACH,    /* answered by ANSWER_DETACHED, ANSWER_RELAYED, ANSWER_SUSPENDED or ANSWER_BUSY */
    REQUEST_CLOSE,     /* close if at rest, or else as soon as no request would fail */
    REQUEST_ABORT,     /* forget the stream now */
};

enum move_reason {
    MOVE_LEAVE,   /* the DAgent's node has changed its role, or a successor has replaced it */
    MOVE_BALANCE, /* the move is optional */
    MOVE_DRAIN,   /* the operator waits for it */
};

enum stream_then { /* what follows the records of a records_down */
                   THEN_MORE,
                   THEN_REST, /* the session is at rest at the cursor */
                   THEN_FIN,  /* no more records, but the client may go on sending */
                   THEN_END,  /* the stream is over, and its last record was an alert */
                   THEN_CUT,  /* the stream is over: reset the client */
};

enum answer_kind {
    ANSWER_MISS,     /* the session is unknown here; no record was opened */
    ANSWER_REFUSED,  /* the attach was stale, or not from the session's owner */
    ANSWER_DETACHED, /* at rest at the cursor, and the stream is over */
    ANSWER_RELAYED,  /* the stream is over; attach at the DAgent's successor with ATTACH_RELAY */
    ANSWER_BUSY,
    ANSWER_SUSPENDED, /* the stream is over; go on from the last checkpoint. It needs FEATURE_CHECKPOINTS */
};

enum message_type {
#define AS_TYPE(name, NAME, number, senders, receivers) MSG_##NAME = (number),
    MESSAGES(AS_TYPE)
#undef AS_TYPE
};

MESSAGES(DEFINE_MESSAGE)
