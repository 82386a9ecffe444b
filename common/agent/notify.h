/* Tells a supervisor, systemd or `cssl run`, how we are doing: the protocol of sd_notify(3). */
#pragma once

#include <sys/types.h>

#include "common/base/util.h"

/* A supervisor sets this to 1 if it can follow an agent's working process from one crash to the next. */
#define KEEPER_VARIABLE "CSSL_KEEPER"

enum { NOTIFY_MESSAGE_SIZE = 1280 };

/* Does nothing without $NOTIFY_SOCKET. */
void notify_send(const char *format, ...) PRINTF_LIKE(1, 2);
/* How often the supervisor must hear WATCHDOG=1 at least, or 0. */
uint64_t notify_watchdog_ms(void);
/* Lets this process's children feed the watchdog in its place. */
void notify_share_watchdog(void);
/* The socket that notify_send uses, which stays open; -1 if it cannot be made. */
int notify_descriptor(void);

/* For a supervisor, whose socket has SO_PASSCRED. False if no message waits. */
bool notify_receive(int fd, char text[NOTIFY_MESSAGE_SIZE], pid_t *sender);
