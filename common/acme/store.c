#include "common/acme/store.h"

#include <stdlib.h>

enum { NAME_IN_FILE_MAX = 200 }; /* leaves room for endings within NAME_MAX */

bool acme_store_folder(struct path *path, const struct config *config, enum role role, struct error *error) {
    const char *const choices[] = { config->acme.state_dir.text, getenv(ACME_STATE_VARIABLE),
                                    config->cluster.state_dir.text, getenv("STATE_DIRECTORY"),
                                    config->cluster.credentials.text };
    for (size_t i = 0; i < ARRAY_LEN(choices); i++)
        if (choices[i] && choices[i][0])
            return path_format(path, error, "%s/%s", choices[i], role == ROLE_ACME ? "acme" : "certificates");
    return error_set(error, "there is no folder for certificates; add state_dir = DIR under [acme]");
}

bool acme_domain_path(struct path *path, const char *folder, const char *name, const char *ending,
                      struct error *error) {
    if (strlen(name) > NAME_IN_FILE_MAX)
        return path_format(path, error, "%s/%016" PRIx64 "_%s", folder, node_name_hash(name), ending);
    return path_format(path, error, "%s/%s%s%s", folder, name[0] == '*' ? "_." : "", acme_base_name(name),
                       ending);
}
