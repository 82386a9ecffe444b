/* The cluster's certificate authority: a folder with ca.pem, ca.key and the credentials made from them. */
#pragma once

#include "common/trust/certificate.h"

enum { CREDENTIAL_DAYS_DEFAULT = 730, CREDENTIAL_DAYS_MAX = 7300 };

/* Makes the CA and one shared credential per role. It overwrites nothing. */
bool authority_create(const char *folder, unsigned days, struct error *error);
/* Replaces the shared credentials, under the same CA. */
bool authority_renew(const char *folder, unsigned days, struct error *error);
/* Makes or replaces the credential of one node. */
bool authority_issue(const char *folder, const char *node, enum role role, unsigned days,
                     struct error *error);
