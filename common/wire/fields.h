/* The kinds of field that a message can have. Each has a type wire_KIND, a put_KIND and a take_KIND. */
#pragma once

#include "common/net/address.h"
#include "common/tls/state.h"

enum { SESSION_ID_LEN = 16 };

struct session_id {
    uint8_t bytes[SESSION_ID_LEN];
};

typedef uint8_t wire_u8;
typedef uint16_t wire_u16;
typedef uint32_t wire_u32;
typedef uint64_t wire_u64;
typedef bool wire_flag;
typedef struct bytes wire_blob; /* a 16-bit length, then the bytes; it decodes as a view of the frame */
typedef struct session_id wire_session_id;
typedef struct tls_cursor wire_cursor;
typedef struct ip_port wire_ip_port;

static inline void put_flag(struct writer *out, bool value) {
    put_u8(out, value);
}

static inline bool take_flag(struct reader *in) {
    return take_u8(in) != 0;
}

static inline void put_blob(struct writer *out, struct bytes value) {
    out->overrun = out->overrun || value.len > UINT16_MAX;
    put_u16(out, (uint16_t)value.len);
    put_bytes(out, value);
}

static inline struct bytes take_blob(struct reader *in) {
    return take_bytes(in, take_u16(in));
}

static inline void put_session_id(struct writer *out, struct session_id id) {
    put_bytes(out, bytes_of(id.bytes, sizeof id.bytes));
}

static inline struct session_id take_session_id(struct reader *in) {
    struct session_id id = { 0 };
    bytes_copy(id.bytes, take_bytes(in, sizeof id.bytes));
    return id;
}

static inline void put_position(struct writer *out, struct tls_position position) {
    put_u32(out, position.generation);
    put_u64(out, position.sequence);
    put_u64(out, position.count);
}

static inline struct tls_position take_position(struct reader *in) {
    struct tls_position position;
    position.generation = take_u32(in);
    position.sequence = take_u64(in);
    position.count = take_u64(in);
    return position;
}

static inline void put_cursor(struct writer *out, struct tls_cursor cursor) {
    put_position(out, cursor.read);
    put_position(out, cursor.write);
    put_flag(out, cursor.update_owed);
}

static inline struct tls_cursor take_cursor(struct reader *in) {
    struct tls_cursor cursor;
    cursor.read = take_position(in);
    cursor.write = take_position(in);
    cursor.update_owed = take_flag(in);
    return cursor;
}

static inline void put_ip_port(struct writer *out, struct ip_port place) {
    put_u8(out, place.version);
    put_bytes(out, ip_bytes(&place));
    put_u16(out, place.port);
}

static inline struct ip_port take_ip_port(struct reader *in) {
    struct ip_port place = { .version = take_u8(in) };
    in->overrun = in->overrun || (place.version != 0 && ip_bytes(&place).len == 0);
    bytes_copy(place.ip, take_bytes(in, ip_bytes(&place).len));
    place.port = take_u16(in);
    return place;
}

/* A field that a later release added is optional: it reads as zero if the message ends before it. */
#define DEFINE_OPTIONAL(kind)                                                       \
    typedef wire_##kind wire_optional_##kind;                                       \
    static inline void put_optional_##kind(struct writer *out, wire_##kind value) { \
        put_##kind(out, value);                                                     \
    }                                                                               \
    static inline wire_##kind take_optional_##kind(struct reader *in) {             \
        return in->rest.len > 0 ? take_##kind(in) : (wire_##kind){ 0 };             \
    }
DEFINE_OPTIONAL(u8)
DEFINE_OPTIONAL(u16)
DEFINE_OPTIONAL(u32)
DEFINE_OPTIONAL(u64)
DEFINE_OPTIONAL(flag)
DEFINE_OPTIONAL(blob)
DEFINE_OPTIONAL(ip_port)
#undef DEFINE_OPTIONAL

/* Fills in the two secrets from a message's fields; false if their lengths are absurd. */
static inline bool secrets_from_fields(struct tls_secrets *secrets, struct bytes client,
                                       struct bytes server) {
    if (client.len != server.len || client.len > TLS_SECRET_MAX)
        return false;
    secrets->secret_len = (uint8_t)client.len;
    bytes_copy(secrets->client, client);
    bytes_copy(secrets->server, server);
    return true;
}

/* A list of replicas is the 64-bit hashes of their names. An empty one stands for all DAgents. */
static inline bool replicas_include(struct bytes replicas, uint64_t name_hash) {
    for (struct reader in = reader_of(replicas); in.rest.len > 0 && !in.overrun;)
        if (take_u64(&in) == name_hash)
            return true;
    return replicas.len == 0;
}
