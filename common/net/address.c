#include "common/net/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define DIGITS "0123456789"
#define HOST_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

static bool only(const char *characters, const char *text) {
    return *text && text[strspn(text, characters)] == '\0';
}

static bool parse_number(const char *text, unsigned long max, unsigned long *value) {
    *value = strtoul(text, NULL, 10);
    return only(DIGITS, text) && *value <= max;
}

static bool parse_ip(const char *host, uint16_t port, struct address *address) {
    struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(port) };
    struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
    if (inet_pton(AF_INET, host, &v4.sin_addr) == 1)
        *address = (struct address){ .v4 = v4, .len = sizeof v4 };
    else if (inet_pton(AF_INET6, host, &v6.sin6_addr) == 1)
        *address = (struct address){ .v6 = v6, .len = sizeof v6 };
    else
        return false;
    return true;
}

static bool parse_unix(const char *path, const char *folder, struct address *address, struct error *error) {
    if (!*path)
        return error_set(error, "unix: needs a path, as in unix:/run/app.sock");
    bool relative = folder && path[0] != '/';
    size_t size = sizeof address->local.sun_path;
    int len =
        snprintf(address->local.sun_path, size, "%s%s%s", relative ? folder : "", relative ? "/" : "", path);
    if (len < 0 || (size_t)len >= size)
        return error_set(error, "the full path of socket %s is over %zu bytes; use a shorter one", path,
                         size - 1);
    address->local.sun_family = AF_UNIX;
    address->len = sizeof address->local;
    return true;
}

/* Leaves `port` alone if the text has none. */
static bool split_host_port(const char *text, struct bytes *host, const char **port) {
    const char *colon = strchr(text, ':');
    *host = bytes_of_text(text);
    if (text[0] == '[') {
        const char *end = strchr(text, ']');
        if (!end || (end[1] && end[1] != ':'))
            return false;
        *host = bytes_of(text + 1, (size_t)(end - text) - 1);
        *port = end[1] ? end + 2 : NULL;
    } else if (colon && colon == strrchr(text, ':')) {
        *host = bytes_of(text, (size_t)(colon - text));
        *port = colon + 1;
    } else if (only(DIGITS, text)) {
        host->len = 0;
        *port = text;
    }
    return *text;
}

bool endpoint_parse(const char *text, uint16_t default_port, const char *folder, struct endpoint *endpoint,
                    struct error *error) {
    memset(endpoint, 0, sizeof *endpoint);
    if (strncasecmp(text, "unix:", 5) == 0)
        return parse_unix(text + 5, folder, &endpoint->address, error);
    if (strstr(text, "://"))
        return error_set(error, "\"%s\" is a URL; write only HOST:PORT, as in 127.0.0.1:8080", text);
    struct bytes host;
    const char *port_text = NULL;
    if (!split_host_port(text, &host, &port_text) ||
        !bytes_to_text(host, endpoint->host, sizeof endpoint->host))
        return error_set(error, "\"%s\" is not an address; write HOST:PORT, [IPV6]:PORT or unix:PATH", text);
    unsigned long port = default_port;
    if (port_text && (!parse_number(port_text, UINT16_MAX, &port) || port == 0))
        return error_set(error, "\"%s\" has a bad port; use a number from 1 to 65535", text);
    if (port == 0)
        return error_set(error, "\"%s\" has no port; write HOST:PORT or [IPV6]:PORT", text);
    endpoint->port = (uint16_t)port;
    bool everywhere = host.len == 0 || strcmp(endpoint->host, "*") == 0;
    if (parse_ip(everywhere ? "::" : endpoint->host, endpoint->port, &endpoint->address))
        return true;
    if (!only(HOST_CHARACTERS, endpoint->host) || only(DIGITS ".", endpoint->host))
        return error_set(error, "\"%s\" is neither an IP address nor a host name; check its spelling",
                         endpoint->host);
    return true;
}

struct address_text endpoint_format(const struct endpoint *endpoint) {
    if (endpoint->address.len > 0)
        return address_format(&endpoint->address);
    struct address_text out;
    (void)snprintf(out.text, sizeof out.text, "%s:%u", endpoint->host, endpoint->port);
    return out;
}

struct address_text address_format(const struct address *address) {
    if (address->any.sa_family != AF_UNIX) {
        struct ip_port place = ip_port_of(address);
        return ip_port_format(&place);
    }
    struct address_text out;
    (void)snprintf(out.text, sizeof out.text, "unix:%.*s", (int)sizeof address->local.sun_path,
                   address->local.sun_path);
    return out;
}

bool address_equal(const struct address *a, const struct address *b) {
    if (a->any.sa_family == AF_UNIX && b->any.sa_family == AF_UNIX)
        return strncmp(a->local.sun_path, b->local.sun_path, sizeof a->local.sun_path) == 0;
    struct ip_port first = ip_port_of(a), second = ip_port_of(b);
    return first.version != 0 && first.port == second.port &&
           bytes_equal(ip_bytes(&first), ip_bytes(&second));
}

bool address_is_wildcard(const struct address *address) {
    static const uint8_t zeroes[16];
    struct ip_port place = ip_port_of(address);
    return place.version != 0 && memcmp(place.ip, zeroes, sizeof zeroes) == 0;
}

struct ip_port ip_port_of(const struct address *address) {
    struct ip_port place = { 0 };
    if (address->any.sa_family == AF_INET) {
        place.version = 4;
        place.port = ntohs(address->v4.sin_port);
        memcpy(place.ip, &address->v4.sin_addr, 4);
    } else if (address->any.sa_family == AF_INET6) {
        bool mapped = IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr);
        place.version = mapped ? 4 : 6;
        place.port = ntohs(address->v6.sin6_port);
        bytes_copy(place.ip, bytes_after(bytes_of(&address->v6.sin6_addr, 16), mapped ? 12 : 0));
    }
    return place;
}

struct address_text ip_format(const struct ip_port *place) {
    struct address_text out;
    if (place->version == 0 ||
        !inet_ntop(place->version == 4 ? AF_INET : AF_INET6, place->ip, out.text, sizeof out.text))
        (void)snprintf(out.text, sizeof out.text, "unknown");
    return out;
}

struct address_text ip_port_format(const struct ip_port *place) {
    struct address_text ip = ip_format(place), out;
    if (place->version == 0)
        return ip;
    (void)snprintf(out.text, sizeof out.text, place->version == 6 ? "[%.45s]:%u" : "%.45s:%u", ip.text,
                   place->port);
    return out;
}

bool ip_network_parse(const char *text, struct ip_network *network, struct error *error) {
    size_t host_len = strcspn(text, "/");
    char host[INET6_ADDRSTRLEN];
    struct address address;
    if (!bytes_to_text(bytes_of(text, host_len), host, sizeof host) || !parse_ip(host, 0, &address))
        return error_set(error, "\"%s\" is not a network; write it as 10.0.0.0/8 or fd00::/8", text);
    network->base = ip_port_of(&address);
    unsigned long max = 8 * ip_bytes(&network->base).len, bits = max;
    if (text[host_len] && !parse_number(text + host_len + 1, max, &bits))
        return error_set(error, "\"%s\" has a bad prefix length; use a number from 0 to %lu", text, max);
    network->prefix_bits = (uint8_t)bits;
    return true;
}

bool ip_network_contains(const struct ip_network *network, const struct ip_port *place) {
    size_t whole = network->prefix_bits / 8, spare = network->prefix_bits % 8;
    return place->version == network->base.version && memcmp(place->ip, network->base.ip, whole) == 0 &&
           (spare == 0 || (place->ip[whole] ^ network->base.ip[whole]) >> (8 - spare) == 0);
}
