#include "dagent/proxy/forwarding.h"

#include "dagent/proxy/syntax.h"

struct claims { /* of a trusted client */
    size_t chain_len;
    bool has_proto, has_identity;
};

/* Proxies write 10.0.0.1, 10.0.0.1:80, ::1, [::1] or [::1]:80. The version is 0 for anything else. */
static struct ip_port hop_parse(struct bytes hop) {
    char text[64];
    struct endpoint endpoint;
    struct error ignored;
    struct ip_network bare;
    if (!bytes_to_text(hop, text, sizeof text) || !strpbrk(text, ".:") || strchr(text, '/'))
        return (struct ip_port){ 0 };
    if (text[0] == '[' && text[hop.len - 1] == ']') {
        memmove(text, text + 1, hop.len - 2);
        text[hop.len - 2] = '\0';
    }
    if (ip_network_parse(text, &bare, &ignored))
        return bare.base;
    bool has_port =
        endpoint_parse(text, 0, NULL, &endpoint, &ignored) && !address_is_wildcard(&endpoint.address);
    return has_port ? ip_port_of(&endpoint.address) : (struct ip_port){ 0 };
}

struct ip_port forwarding_client(const struct fields *fields, const struct config_networks *proxies,
                                 const struct ip_port *peer) {
    struct ip_port client = *peer;
    for (size_t i = fields->count; i-- > 0;) {
        struct bytes rest = fields->items[i].value;
        while (fields->items[i].kind == FIELD_FORWARDED_FOR && rest.len > 0) {
            const uint8_t *comma = memrchr(rest.at, ',', rest.len);
            size_t start = comma ? (size_t)(comma - rest.at) + 1 : 0;
            struct bytes hop = blanks_trim(bytes_after(rest, start));
            rest.len = start - (comma != NULL);
            if (hop.len == 0)
                continue;
            struct ip_port address = hop_parse(hop);
            if (address.version == 0)
                return client;
            client = address;
            if (!config_networks_contain(proxies, &client))
                return client;
        }
    }
    return client;
}

static bool add_field(struct fields *fields, struct bytes name, struct bytes value, enum field_kind kind) {
    return fields_push(fields, (struct field){ name, value, kind, false });
}

static struct claims claims_sift(struct fields *fields, bool trusted) {
    struct claims claims = { 0 };
    for (struct field *field = fields->items; field < fields->items + fields->count; field++) {
        if (field->kind < FIELD_FORWARDED_FOR || field->kind > FIELD_IDENTITY)
            continue;
        if (!trusted || (field->kind == FIELD_FORWARDED_FOR && field->value.len == 0))
            field->kind = FIELD_HOP;
        if (field->kind == FIELD_FORWARDED_FOR)
            claims.chain_len += field->value.len + 2;
        claims.has_proto |= field->kind == FIELD_FORWARDED_PROTO;
        claims.has_identity |= field->kind == FIELD_IDENTITY;
    }
    return claims;
}

/* inet_ntop goes through sprintf, which would be a twentieth of a request's cost. */
static struct bytes address_write(struct address_text *text, const struct ip_port *client) {
    if (client->version != 4) {
        *text = ip_format(client);
        return bytes_of_text(text->text);
    }
    struct writer out = writer_of(text->text, sizeof text->text);
    for (size_t i = 0; i < 4; i++) {
        struct digits digits;
        put_bytes(&out, digits_format(&digits, client->ip[i], 10));
        put_u8(&out, '.');
    }
    return bytes_of(out.at, out.len - 1);
}

static struct bytes chain_join(struct writer *out, struct fields *fields, struct bytes address) {
    size_t start = out->len;
    for (struct field *field = fields->items; field < fields->items + fields->count; field++) {
        if (field->kind != FIELD_FORWARDED_FOR)
            continue;
        put_bytes(out, field->value);
        put_bytes(out, BYTES_LITERAL(", "));
        field->kind = FIELD_HOP;
    }
    put_bytes(out, address);
    return bytes_of(out->at + start, out->len - start);
}

/* As \XX, the escape of RFC 2253. A name in that form keeps its own escapes. Blanks at either end would be
 * trimmed on the way, and make two names look alike. */
static struct bytes escape(struct writer *out, struct bytes text, bool is_rfc2253) {
    size_t start = out->len;
    for (size_t i = 0; i < text.len; i++) {
        uint8_t c = text.at[i];
        bool blank_at_edge = c == ' ' && (i == 0 || i == text.len - 1);
        if (c >= ' ' && c <= '~' && !blank_at_edge && (c != '\\' || is_rfc2253)) {
            put_u8(out, c);
            continue;
        }
        if (!(is_rfc2253 && blank_at_edge && i > 0 && text.at[i - 1] == '\\'))
            put_u8(out, '\\');
        put_u8(out, (uint8_t) "0123456789ABCDEF"[c >> 4]);
        put_u8(out, (uint8_t) "0123456789ABCDEF"[c & 15]);
    }
    return bytes_of(out->at + start, out->len - start);
}

static struct bytes hexadecimal(struct writer *out, struct bytes digest) {
    size_t start = out->len;
    for (size_t i = 0; i < digest.len; i++) {
        put_u8(out, (uint8_t) "0123456789abcdef"[digest.at[i] >> 4]);
        put_u8(out, (uint8_t) "0123456789abcdef"[digest.at[i] & 15]);
    }
    return bytes_of(out->at + start, out->len - start);
}

static size_t identity_len_max(const struct msg_session *session) {
    return 3 * (session->client_subject.len + session->client_issuer.len + session->client_common_name.len +
                session->client_serial.len + session->client_sha256.len);
}

static bool identity_add(struct writer *out, struct fields *fields, const struct msg_session *session) {
    const struct {
        const char *name;
        struct bytes value;
    } rows[] = {
        { "X-SSL-Client-Verify", BYTES_LITERAL("SUCCESS") },
        { "X-SSL-Client-Subject", escape(out, session->client_subject, true) },
        { "X-SSL-Client-Issuer", escape(out, session->client_issuer, true) },
        { "X-SSL-Client-CN", escape(out, session->client_common_name, false) },
        { "X-SSL-Client-Serial", escape(out, session->client_serial, false) },
        { "X-SSL-Client-SHA256", hexadecimal(out, session->client_sha256) },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        if (rows[i].value.len > 0 &&
            !add_field(fields, bytes_of_text(rows[i].name), rows[i].value, FIELD_IDENTITY))
            return false;
    return true;
}

bool forwarding_amend(struct fields *fields, struct address_text *address_text, const struct ip_port *peer,
                      const struct msg_session *session, bool trusted, bool certificate_asked) {
    struct claims claims = claims_sift(fields, trusted);
    struct bytes address = address_write(address_text, peer);
    bool identified = session && session->client_sha256.len > 0 && !claims.has_identity;
    struct writer out = { 0 };
    if (claims.chain_len > 0 || identified) {
        out.size = claims.chain_len + address.len + (identified ? identity_len_max(session) : 0);
        if (!(out.at = fields_allocate(fields, out.size)))
            return false;
    }
    if (claims.chain_len > 0)
        address = chain_join(&out, fields, address);
    if (!add_field(fields, BYTES_LITERAL("X-Forwarded-For"), address, FIELD_FORWARDED_FOR) ||
        (!claims.has_proto && !add_field(fields, BYTES_LITERAL("X-Forwarded-Proto"), BYTES_LITERAL("https"),
                                         FIELD_FORWARDED_PROTO)))
        return false;
    if (identified)
        return identity_add(&out, fields, session);
    return !certificate_asked || claims.has_identity ||
           add_field(fields, BYTES_LITERAL("X-SSL-Client-Verify"), BYTES_LITERAL("NONE"), FIELD_IDENTITY);
}
