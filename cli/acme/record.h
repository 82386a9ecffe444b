/* What the ACME client stores for one name, in the folder of its CA. Each file is replaced in one step:
 *   NAME.pem    the key and the chain
 *   NAME.json   the schedule, the open order and the last error
 *   NAME.next   the key of the open order */
#pragma once

#include "cli/acme/schedule.h"
#include "common/acme/store.h"

struct record { /* a job works on a copy */
    char name[HOST_NAME_MAX_LEN + 1];
    const char *folder;
    struct issued issued; /* read from NAME.pem */
    struct schedule schedule;
    char order_url[ACME_URL_MAX]; /* "" unless an order is open */
    char dns_value[64];           /* of a TXT record that the hook has yet to remove */
    struct error error;
};

/* Set `name` and `folder` first. A file that is damaged counts as missing, and is logged. */
void record_load(struct record *record);
bool record_save(const struct record *record, struct error *error);
/* `ending` is such as ".pem". */
bool record_path(const struct record *record, const char *ending, struct path *path, struct error *error);
uint64_t record_random(void);
