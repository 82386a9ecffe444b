/* `cssl-hagent --listeners`: the part of `cssl check` that depends on the HAgent's TLS library. */
#pragma once

/* Describes the listeners and their certificates. Returns the exit status: 1 after an error. */
int hagent_check(const char *config_path);
