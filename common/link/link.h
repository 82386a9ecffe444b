/* A link: one connection to one peer, authenticated by mutual TLS, that carries a channel. */
#pragma once

#include <stdatomic.h>

#include "common/base/sealing.h"
#include "common/loop/loop.h"
#include "common/net/address.h"
#include "common/trust/ledger.h"
#include "common/wire/channel.h"

/* How long peers keep the links and sessions of a GAgent whose process is paused, as in an upgrade. */
enum { GAGENT_PAUSE_MAX_MS = 120 * 1000 };

struct link_self { /* what this process tells its peers; all threads share it */
    char name[NODE_NAME_SIZE];
    enum role role;
    uint64_t instance, owner_seed;
    uint16_t workers;
    uid_t agent_users[AGENT_ROLE_COUNT]; /* from the config at the start, or root; they may own the folders of
                                            sockets */
    _Atomic uint8_t duty;
    _Atomic uint16_t busy_permille;
    _Atomic uint32_t carrying;
    _Atomic uint64_t backends_down;
    _Atomic uint64_t refused_as_revoked_ms; /* when a peer last said so, by the monotonic clock; or 0 */
    _Atomic uint32_t links;                 /* in all its threads, open or not */
    _Atomic uint32_t links_wanted;          /* how many links its threads keep dialled */
};

/* What the links of one thread have in common. Fill in the first group, then call link_host_init. */
struct link_host {
    struct loop *loop;
    struct link_self *self;
    struct credential *credential; /* borrowed; replacing it affects only later links */
    const struct ledger *ledger;   /* may be NULL */
    enum sealing seal_data;
    const struct channel_handler *handler;
    void *context;
    /* The host of the worker that serves an accepted link with that index. NULL if this host accepts no
     * links. */
    struct link_host *(*host_for_link_index)(struct link_host *host, uint16_t link_index);

    struct list links;
    uint64_t last_link_id;
    unsigned unauthenticated; /* accepted, but not yet authenticated */
};

struct link;

/* Reports to the dialler. `why` is NULL when the link opens and whenever the peer's duty changes; otherwise
 * the link has ended for that reason. */
typedef void link_watcher(void *context, struct link *link, const char *why);

void link_host_init(struct link_host *host);
/* Sends every peer a heartbeat now, and cuts the links of peers that are no longer trusted. */
void link_host_refresh(struct link_host *host);
/* Whether every peer that answers has received all that was sent to it. */
bool link_host_flushed(const struct link_host *host);
void link_host_close_all(struct link_host *host);
/* Visits the channel of every open link. `visit` may send and may fail channels. */
void link_host_each(const struct link_host *host, void (*visit)(struct channel *, void *), void *context);

/* The peer must have the role `expected`. `link_index` is LINK_INDEX_CONTROL or a worker's link index. NULL
 * on failure. */
struct link *link_dial(struct link_host *host, const struct address *address, enum role expected,
                       uint16_t link_index, link_watcher *watcher, void *context, struct error *error);
void link_watch(struct link *link, link_watcher *watcher, void *context);
void link_unwatch(struct link *link);
/* Owns the socket from here on, even if it fails. */
void link_accept(struct link_host *host, int fd, const struct address *from);
/* A link to the other process of an upgrade, over a socket pair and so without TLS. It takes the socket. */
struct link *link_to_upgrade_peer(struct link_host *host, int fd, bool dialled,
                                  uint64_t upgrade_peer_instance);

struct channel *link_channel(struct link *link);
struct link *link_of(struct channel *channel);
const struct address *link_address(const struct link *link);
const struct certified *link_certified(const struct link *link);
/* Every agent reads the same list of members, and so may dial its own address. */
bool link_is_to_self(const struct link *link);
