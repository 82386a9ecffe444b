/* Counts connections in all and per client address, for all workers together. */
#pragma once

#include "common/config/config.h"

struct admission;

struct admission *admission_new(void); /* NULL without memory or randomness */
void admission_free(struct admission *admission);
/* `own_descriptors`: how many the process needs for other things than clients. */
void admission_configure(struct admission *admission, const struct config_cluster *cluster,
                         size_t own_descriptors);

/* Whether a client may have that descriptor. The kernel gives out the lowest free number, so refusing the
 * highest keeps some for links and operators, even if `own_descriptors` is too low. */
bool admission_may_use(const struct admission *admission, int fd);

/* A refusal is logged and counted. `regardless` admits a connection that a predecessor has admitted. */
bool admission_enter(struct admission *admission, bool regardless);
void admission_leave(struct admission *admission);
uint32_t admission_count(const struct admission *admission);

struct address_count; /* what one address has open */
struct address_count *admission_enter_address(struct admission *admission, const struct ip_port *client,
                                              bool regardless);
void admission_leave_address(struct admission *admission, struct address_count *count); /* accepts NULL */
