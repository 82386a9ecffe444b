#include "cli/run/run_acme.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/authority.h"
#include "common/acme/store.h"

static const char *absolute_path_in(const char *variable) {
    const char *value = getenv(variable);
    return value && value[0] == '/' ? value : NULL;
}

void run_acme_choose_default_folder(void) {
    const char *systemd = absolute_path_in("STATE_DIRECTORY"), *xdg = absolute_path_in("XDG_STATE_HOME"),
               *home = absolute_path_in("HOME");
    struct path folder = { "/var/lib/cssl" };
    struct error too_long;
    if (systemd) /* which may list several */
        path_format(&folder, &too_long, "%.*s", (int)strcspn(systemd, ":"), systemd);
    else if (xdg)
        path_format(&folder, &too_long, "%s/cssl", xdg);
    else if (home && geteuid() != 0)
        path_format(&folder, &too_long, "%s/.local/state/cssl", home);
    setenv(ACME_STATE_VARIABLE, folder.text, true);
}

static bool give(const char *path, const char *user, struct error *error) {
    if (!user || geteuid() != 0)
        return true;
    const struct passwd *owner = getpwnam(user);
    if (!owner)
        return error_set(error, "there is no user \"%s\"; create it with useradd --system", user);
    return lchown(path, owner->pw_uid, owner->pw_gid) == 0 ||
           error_set(error, "cannot give %s to %s: %s", path, user, strerror(errno));
}

static bool prepare_folder(const struct config *config, enum role role, const char *user,
                           struct error *error) {
    struct path folder;
    return (acme_store_folder(&folder, config, role, error) && folder_create(folder.text, 0700, error) &&
            give(folder.text, user, error)) ||
           error_prefix(error,
                        "certificates need a folder, which --state-dir or state_dir under [acme] names: ");
}

bool run_acme_prepare_folders(const struct config *config, struct error *error) {
    return !config_acme_is_used(&config->acme) ||
           (prepare_folder(config, ROLE_ACME, acme_user(config), error) &&
            prepare_folder(config, ROLE_HAGENT, config->cluster.users[ROLE_HAGENT].text, error));
}

static bool has_child(struct supervisor *supervisor) {
    return supervisor->children[supervisor->count - 1].role == ROLE_ACME;
}

/* The credential is issued here, since a run dir that an earlier release made has none for this role. */
bool run_acme_add_child(struct supervisor *supervisor, const struct config *config, struct error *error) {
    if (!config_acme_is_used(&config->acme) || has_child(supervisor))
        return true;
    const char *folder = config->cluster.credentials.text;
    struct child *child = &supervisor->children[supervisor->count];
    struct path credential;
    child_init(child, ROLE_ACME, 0);
    if (!authority_issue(folder, child->name.text, ROLE_ACME, CREDENTIAL_DAYS_MAX, error) ||
        !certificate_path(&credential, folder, ROLE_ACME, child->name.text, error) ||
        !give(credential.text, acme_user(config), error))
        return false;
    supervisor->count++;
    return true;
}

void run_acme_follow_reloads(struct supervisor *supervisor, const char *config_path) {
    bool wanted = false;
    EACH_CHILD (child, supervisor) {
        wanted = wanted || child->wants_acme;
        child->wants_acme = false;
    }
    if (!wanted || has_child(supervisor))
        return;
    struct error error;
    const struct config *config = config_load(config_path, &error);
    if (!config || !run_acme_prepare_folders(config, &error) ||
        !run_acme_add_child(supervisor, config, &error))
        log_error("the ACME client cannot start: %s; then reload", error.text);
    config_unref(config);
}
