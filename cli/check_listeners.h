/* Has the HAgent beside this program check the listeners, since it may be built on another TLS library. */
#pragma once

#include "common/config/findings.h"

void check_listeners(struct findings *findings, const char *config_path);
