/* The process's listening sockets: those that it binds, and those that systemd or a predecessor left it.
 * A successor inherits them all, so that no connection is refused in between. For the control thread. */
#pragma once

#include "common/keeper/slots.h"
#include "common/net/socket.h"

#define SOCKETS_VARIABLE "CSSL_SOCKETS"
#define ACTIVATED_VARIABLE "CSSL_ACTIVATED_SOCKETS"
/* Set by `cssl run` when its agents are several users. Their Unix sockets are then open to all, and the
 * folder says who can reach them. */
#define OPEN_SOCKETS_VARIABLE "CSSL_OPEN_SOCKETS"

/* Collects the sockets that systemd or a predecessor has named in the environment. */
void listening_inherit(void);
/* Names every socket in a slot from now on, so that it stays open through a crash. */
void listening_save_in(struct slots *slots);
/* The same after a crash: the sockets that the slots name take the place of those inherited. */
void listening_restore(struct slots *slots);
/* Closes the inherited sockets that nothing has taken. */
void listening_drop_unused(void);

/* An inherited socket that is bound to the address, or -1. */
int listening_take(const struct address *address);
/* Records a new socket, or passes -1 on. It closes the socket if it cannot. */
int listening_add(int fd, struct error *error);
/* Takes a socket, or else binds one, and listens on it. -1 on failure. */
int listening_open(const struct endpoint *endpoint, struct error *error);
/* Before the socket is closed. */
void listening_forget(int fd);

/* The sockets in use, one by one; -1 past the last. */
int listening_at(size_t index);
/* The same for the sockets that came from systemd's socket activation, whether in use or not. */
int listening_activated_at(size_t index);
/* Whether a listener's TCP socket is systemd's too, so that a shutdown would break it for later starts. */
bool listening_is_activated(int fd);
