/* Keeps one thread's links to the cluster's members dialled: again after a loss, and anew after an upgrade.
 */
#pragma once

#include "common/link/link.h"

struct mesh {
    struct link_host *host;
    uint16_t first_link_index; /* LINK_INDEX_CONTROL, or the worker's index */
    struct list slots;
};

void mesh_init(struct mesh *mesh, struct link_host *host, uint16_t first_link_index);
void mesh_free(struct mesh *mesh); /* the links stay with the host */

/* Replaces the members of one role. A link to one that has left is retired, and closes when it is unused. */
void mesh_set_members(struct mesh *mesh, enum role role, const struct address *addresses, size_t count);
/* Takes over an open link that a predecessor dialled. */
void mesh_adopt(struct mesh *mesh, struct link *link);
/* Whether every member has been linked, or has been tried once. */
bool mesh_settled(const struct mesh *mesh);

struct member_down {
    enum role role;
    struct address_text address;
    const char *name; /* empty if no agent has answered there */
    const char *why;
};

void mesh_each_down(const struct mesh *mesh, void (*visit)(const struct member_down *, void *),
                    void *context);
