/* The keys of [cluster], and the checks that span several of them. */
#include "common/config/key_table.h"
#include "common/config/validate.h"

/* clang-format off */
#define SECTION struct config_cluster
static const struct config_key keys[] = {
    NAMED("include", includes, INCLUDES, NULL, PLAIN,
          "More files or globs to read. A `[cluster]` key in this file overrides the same key in an included one."),
    KEY(expand_variables, SWITCH, "no", PLAIN,
        "Replace `${NAME}` by that environment variable, in the lines below and in included files."),
    KEY(credentials, PATH, NULL, PLAIN, "The folder that `cssl init` made."),
    KEY(state_dir, PATH, NULL, PLAIN,
        "Where agents keep revocations and roles. Unset: `$STATE_DIRECTORY`, or else `credentials`."),
    NAMED("gagents", members[ROLE_GAGENT], ADDRESSES, NULL, PORT(7400),
          "The GAgents. A DNS name stands for all its addresses. The port defaults to 7400."),
    NAMED("hagents", members[ROLE_HAGENT], ADDRESSES, NULL, PORT(7401),
          "The HAgents. The port defaults to 7401."),
    NAMED("dagents", members[ROLE_DAGENT], ADDRESSES, NULL, PORT(7402),
          "The DAgents. The port defaults to 7402."),
    { "replicas", offsetof(SECTION, replicas), sizeof(uint32_t), KEY_COUNT, "all",
      "How many DAgents get each session's keys.", RANGE(1, REPLICAS_MAX), CHOICES({ "all", 0 }) },
    KEY(seal_data, CHOICE, "auto",
        CHOICES({ "auto", SEAL_NEEDED }, { "yes", SEAL_ALL }, { "no", SEAL_NOTHING },
                { "on", SEAL_ALL }, { "true", SEAL_ALL }, { "1", SEAL_ALL }, { "y", SEAL_ALL }, { "enabled", SEAL_ALL },
                { "off", SEAL_NOTHING }, { "false", SEAL_NOTHING }, { "0", SEAL_NOTHING }, { "n", SEAL_NOTHING },
                { "disabled", SEAL_NOTHING }),
        "Which of the clients' records a GAgent's network links encrypt again: those that failover needs, all, or none."),
    KEY(require_signed_cursors, SWITCH, "no", PLAIN,
        "Refuse to move a connection without a signed cursor, even for agents of release 0.1.0."),
    KEY(balance, CHOICE, "least_load",
        CHOICES({ "least_load", AGENTS_LEAST_LOAD }, { "round_robin", AGENTS_ROUND_ROBIN },
                { "source", AGENTS_SOURCE }, { "roundrobin", AGENTS_ROUND_ROBIN }),
        "How a GAgent picks an HAgent and a DAgent."),
    KEY(nameserver, ADDRESSES, NULL, PORT(53),
        "One DNS server for members and backends. Unset: the system's."),
    KEY(dns_interval, DURATION, "2s", INTERVAL, "How often names are resolved again."),
    KEY(session_lease, DURATION, "15s", RANGE(SECONDS(1), DAYS(1)),
        "How long a DAgent keeps a standby session that no GAgent renews. It does not run out while that GAgent is linked but silent."),
    KEY(ticket_rotation, DURATION, "1h", RANGE(100, DAYS(7)), "How often an HAgent makes a new ticket key."),
    KEY(ticket_lifetime, DURATION, "12h", RANGE(SECONDS(1), DAYS(7)), "How long a ticket can be resumed."),
    KEY(stop_timeout, DURATION, "30s", RANGE(0, DAYS(30)),
        "How long a graceful stop waits before it cuts the connections that remain."),
    KEY(keeper, CHOICE, "auto",
        CHOICES({ "auto", KEEPER_IF_OFFERED }, { "yes", KEEPER_ALWAYS }, { "no", KEEPER_NEVER },
                { "on", KEEPER_ALWAYS }, { "true", KEEPER_ALWAYS }, { "1", KEEPER_ALWAYS },
                { "off", KEEPER_NEVER }, { "false", KEEPER_NEVER }, { "0", KEEPER_NEVER }),
        "Whether GAgents and DAgents have a keeper, which holds their sockets through a crash. `auto`: if `CSSL_KEEPER=1`, as under `cssl run` and the shipped units and containers."),
    KEY(auto_role_delay, DURATION, "10s", TIMEOUT,
          "How long the load must be uneven before an `auto` node changes its role."),
    KEY(certificate_poll, DURATION, "5s", INTERVAL, "How often certificate files are checked for change."),
    NAMED("gagent_user", users[ROLE_GAGENT], TEXT, NULL, PLAIN,
          "The user that a GAgent runs as, if root starts it."),
    NAMED("hagent_user", users[ROLE_HAGENT], TEXT, NULL, PLAIN,
          "The user that an HAgent runs as, if root starts it."),
    NAMED("dagent_user", users[ROLE_DAGENT], TEXT, NULL, PLAIN,
          "The user that a DAgent runs as, if root starts it."),
    KEY(log_level, CHOICE, "info",
        CHOICES({ "error", LEVEL_ERROR }, { "warning", LEVEL_WARNING }, { "info", LEVEL_INFO },
                { "debug", LEVEL_DEBUG }, { "warn", LEVEL_WARNING }),
        "The lowest level of message that the error log gets."),
    KEY(access_log, PATH, "off", CHOICES({ "stdout", 1 }, { "off", 0 }, { "no", 0 }, { "none", 0 }),
        "Where each DAgent writes its access log."),
    KEY(access_log_format, CHOICE, "text", CHOICES({ "text", ACCESS_LOG_TEXT }, { "json", ACCESS_LOG_JSON }),
        "The format of the access log."),
    KEY(max_connections, COUNT, "1,000,000", RANGE(1, 100000000), "Open client connections per GAgent."),
    KEY(max_connections_per_address, COUNT, "65,536", RANGE(0, 100000000),
        "Open connections per GAgent from one IPv4 address or IPv6 /64. 0: no limit."),
    KEY(max_handshake_rate, COUNT, "0", RANGE(0, 100000000),
        "New handshakes per second and GAgent. 0: no limit."),
    KEY(max_handshake_queue, COUNT, "4,096", RANGE(1, 1000000), "New handshakes that may wait at an HAgent."),
    KEY(max_sessions, COUNT, "2,000,000", RANGE(1, 100000000), "Sessions in a DAgent's table."),
    KEY(max_buffered, SIZE, "1g", RANGE(64 * KIB, (uint64_t)1 << 40),
        "Bytes that a GAgent holds for slow clients, or a DAgent for slow backends, over all its workers."),
};
/* clang-format on */

static bool check_cluster(struct parse_state *state, const struct parsed_section *section UNUSED) {
    const struct config_cluster *cluster = &state->config->cluster;
    for (size_t i = 0; i < cluster->nameserver.count; i++) {
        const struct address *address = &cluster->nameserver.items[i].endpoint.address;
        if (i > 0 || address->len == 0 || address->any.sa_family == AF_UNIX)
            return validate_refuse(state, cluster->nameserver.items[i].place,
                                   "nameserver takes one IP address, as in 10.0.0.2:53");
    }
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++)
        if (!validate_unique_addresses(state, &state->addresses, &cluster->members[role]))
            return false;
    return true;
}

const struct config_section cluster_section = { "cluster", keys, ARRAY_LEN(keys), check_cluster };
