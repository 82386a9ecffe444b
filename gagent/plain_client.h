/* A connection to a listener's `redirect_from` address. It gets one answer, and is closed. */
#pragma once

#include "gagent/gagent.h"

/* Takes the socket. `listener` is one of `config`'s. */
void plain_client_accept(struct gagent_worker *self, const struct config *config,
                         const struct config_listener *listener, int fd, const struct ip_port *from);
void plain_clients_close(struct gagent_worker *self);

/* For an upgrade in place: the connections whose request has not been answered yet. */
bool plain_clients_pass(struct gagent_worker *self, int socket_fd);
bool plain_client_adopt(struct gagent_worker *self, struct upgrade_message *received);
