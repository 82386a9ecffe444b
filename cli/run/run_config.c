#include "cli/run/run_config.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "cli/run/self_signed.h"

#define FIRST_LINE "; Written by `cssl run`, which replaces this file at each start.\n"

struct config_writer {
    const struct arguments *arguments;
    const struct run_dir *dir;
    struct path working_folder;
    struct buffer text;
    struct error *error;
};

static bool check_address(enum flag flag, const char *text, struct error *error) {
    struct endpoint endpoint;
    return endpoint_parse(text, 0, NULL, &endpoint, error) ||
           error_prefix(error, "--%s: ", arguments_flag_name(flag));
}

static bool check_acme_flags(const char *const *text, struct error *error) {
    for (enum flag flag = FLAG_ACCEPT_TERMS; flag <= FLAG_ACME_CA; flag++)
        if (text[flag] && !text[FLAG_DOMAIN])
            return error_set(error, "--%s needs a name to get a certificate for; add --domain NAME",
                             arguments_flag_name(flag));
    return !text[FLAG_DOMAIN] || text[FLAG_ACCEPT_TERMS] ||
           error_set(
               error,
               "--domain orders certificates from %s; read its terms of service, and add --accept-terms",
               text[FLAG_ACME_DIRECTORY] ? text[FLAG_ACME_DIRECTORY]
                                         : "Let's Encrypt (https://letsencrypt.org/repository/)");
}

bool run_config_check_flags(const struct arguments *arguments, struct error *error) {
    const char *const *text = arguments->text, *mode = text[FLAG_MODE];
    for (enum flag flag = FLAG_LISTEN; flag <= FLAG_MODE; flag++)
        if (text[FLAG_CONFIG] && text[flag])
            return error_set(error, "--%s cannot go with -c; put it in the file", arguments_flag_name(flag));
    if (!text[FLAG_CONFIG] && ((!text[FLAG_LISTEN] && !text[FLAG_DOMAIN]) || !text[FLAG_BACKEND]))
        return error_set(error, "give --listen and --backend, as in `cssl run --listen :8443 --backend "
                                "127.0.0.1:8080`, or --domain and --backend, or else -c FILE");
    if (!check_acme_flags(text, error))
        return false;
    if (text[FLAG_KEY] && !text[FLAG_CERT])
        return error_set(error, "--key needs its certificate; add --cert FILE");
    if (mode && strcasecmp(mode, "http") != 0 && strcasecmp(mode, "tcp") != 0)
        return error_set(error, "--mode is http or tcp, not \"%s\"", mode);
    for (size_t i = 0; i < arguments->repeat_count; i++) {
        const struct flag_value *value = &arguments->repeats[i];
        if ((value->flag == FLAG_LISTEN || value->flag == FLAG_BACKEND) &&
            !check_address(value->flag, value->text, error))
            return false;
    }
    return !text[FLAG_METRICS] || check_address(FLAG_METRICS, text[FLAG_METRICS], error);
}

unsigned run_config_agent_count(const struct arguments *arguments, enum role role) {
    if (role == ROLE_ACME) /* the config decides */
        return 0;
    return role == ROLE_GAGENT ? 1 : arguments->number[role == ROLE_HAGENT ? FLAG_HAGENTS : FLAG_DAGENTS];
}

static bool add_text(struct config_writer *writer, const char *text) {
    return buffer_append(&writer->text, bytes_of_text(text)) || error_set(writer->error, "out of memory");
}

static bool add_setting(struct config_writer *writer, const char *key, const char *value) {
    return add_text(writer, key) && add_text(writer, " = ") &&
           (config_quote(&writer->text, value) ||
            error_set(writer->error, "the value for %s holds a line break; remove it", key)) &&
           add_text(writer, "\n");
}

/* On the command line a path is relative to the working folder, but in the file to the run dir. */
static bool add_path(struct config_writer *writer, const char *key, const char *scheme, const char *path) {
    struct path whole;
    bool relative = path[0] != '/';
    return path_format(&whole, writer->error, "%s%s%s%s", scheme, relative ? writer->working_folder.text : "",
                       relative ? "/" : "", path) &&
           add_setting(writer, key, whole.text);
}

static bool add_repeats(struct config_writer *writer, const char *key, enum flag flag) {
    bool ok = true, are_files = flag == FLAG_CERT || flag == FLAG_KEY;
    for (size_t i = 0; ok && i < writer->arguments->repeat_count; i++) {
        const char *value = writer->arguments->repeats[i].text;
        if (writer->arguments->repeats[i].flag != flag)
            continue;
        if (are_files && !config_is_uri(value))
            ok = add_path(writer, key, "", value);
        else if (!are_files && strncasecmp(value, "unix:", 5) == 0)
            ok = add_path(writer, key, "unix:", value + 5);
        else
            ok = add_setting(writer, key, value);
    }
    return ok;
}

static bool add_role(struct config_writer *writer, enum role role) {
    const char *user = writer->arguments->text[FLAG_GAGENT_USER + role];
    char members_key[16], user_key[16];
    (void)snprintf(members_key, sizeof members_key, "%ss", role_name(role));
    (void)snprintf(user_key, sizeof user_key, "%s_user", role_name(role));
    bool ok = !user || add_setting(writer, user_key, user);
    for (unsigned i = 0; ok && i < run_config_agent_count(writer->arguments, role); i++)
        ok = add_path(writer, members_key, "unix:",
                      run_dir_socket(writer->dir, role, run_dir_agent_name(role, i).text, "link").text);
    return ok;
}

/* Port 80 is redirected beside each address at port 443. */
static bool add_redirects(struct config_writer *writer) {
    enum { HTTPS_PORT = 443 };
    const struct arguments *arguments = writer->arguments;
    bool ok = arguments->text[FLAG_LISTEN] || add_setting(writer, "redirect_from", ":80");
    for (size_t i = 0; ok && i < arguments->repeat_count; i++) {
        const char *listen = arguments->repeats[i].text, *colon = strrchr(listen, ':');
        struct endpoint endpoint;
        char address[sizeof(struct address_text)];
        if (arguments->repeats[i].flag != FLAG_LISTEN ||
            !endpoint_parse(listen, 0, NULL, &endpoint, writer->error) || endpoint.port != HTTPS_PORT)
            continue;
        (void)snprintf(address, sizeof address, "%.*s:80", colon ? (int)(colon - listen) : 0, listen);
        ok = add_setting(writer, "redirect_from", address);
    }
    return ok;
}

static bool add_domains(struct config_writer *writer) {
    const char *const *text = writer->arguments->text;
    bool is_tcp = text[FLAG_MODE] && strcasecmp(text[FLAG_MODE], "tcp") == 0;
    return add_repeats(writer, "domain", FLAG_DOMAIN) &&
           (text[FLAG_LISTEN] || add_setting(writer, "address", ":443")) && (is_tcp || add_redirects(writer));
}

static bool add_acme(struct config_writer *writer) {
    const char *const *text = writer->arguments->text;
    return add_text(writer, "\n[acme]\n") &&
           (!text[FLAG_ACCEPT_TERMS] || add_text(writer, "accept_terms = yes\n")) &&
           (!text[FLAG_EMAIL] || add_setting(writer, "email", text[FLAG_EMAIL])) &&
           (!text[FLAG_ACME_DIRECTORY] || add_setting(writer, "directory", text[FLAG_ACME_DIRECTORY])) &&
           (!text[FLAG_ACME_CA] || add_path(writer, "ca", "", text[FLAG_ACME_CA])) &&
           (!text[FLAG_STATE_DIR] || add_path(writer, "state_dir", "", text[FLAG_STATE_DIR]));
}

static bool needs_own_certificate(const char *const *text) {
    return !text[FLAG_CONFIG] && !text[FLAG_CERT] && !text[FLAG_DOMAIN];
}

static bool add_site(struct config_writer *writer) {
    const char *const *text = writer->arguments->text;
    return add_text(writer, "\n[listener web]\nbackend = app\n") &&
           add_repeats(writer, "address", FLAG_LISTEN) &&
           (!text[FLAG_MODE] || add_setting(writer, "mode", text[FLAG_MODE])) &&
           (!text[FLAG_DOMAIN] || add_domains(writer)) &&
           (!needs_own_certificate(text) ||
            add_text(writer, "certificate = self-signed.pem\nkey = self-signed.key\n")) &&
           add_repeats(writer, "certificate", FLAG_CERT) && add_repeats(writer, "key", FLAG_KEY) &&
           add_text(writer, "\n[backend app]\n") && add_repeats(writer, "server", FLAG_BACKEND);
}

/* Several users cannot share one state_dir; each then gets its own through $STATE_DIRECTORY. */
static bool write_config(struct config_writer *writer, const char *path) {
    const char *const *text = writer->arguments->text, *source = text[FLAG_CONFIG];
    bool ok = add_text(writer, FIRST_LINE "[cluster]\n") &&
              (!source || add_path(writer, "include", "", source)) &&
              add_text(writer, "credentials = creds\n") &&
              (writer->dir->several_users || add_text(writer, "state_dir = state\n"));
    for (enum role role = 0; ok && role < ROLE_OPERATOR; role++)
        ok = add_role(writer, role);
    ok = ok && (source || add_site(writer)) &&
         ((!text[FLAG_DOMAIN] && !text[FLAG_STATE_DIR]) || add_acme(writer)) &&
         file_replace(path, buffer_bytes(&writer->text), 0644, writer->error);
    buffer_free(&writer->text);
    return ok;
}

static bool may_replace(const char *path, const char *source, struct error *error) {
    if (!file_exists(path))
        return true;
    struct buffer old = { 0 };
    struct path real;
    bool ours = file_read(path, CONFIG_FILE_MAX, &old, error) &&
                bytes_equal(bytes_first(buffer_bytes(&old), strlen(FIRST_LINE)), BYTES_LITERAL(FIRST_LINE)) &&
                !(source && realpath(source, real.text) && strcmp(real.text, path) == 0);
    buffer_free(&old);
    return ours || error_set(error, "this would overwrite %s; name another --run-dir", path);
}

static bool sign_own_certificate(const struct run_dir *dir, const struct config *config,
                                 struct error *error) {
    struct path certificate, key;
    if (!path_format(&certificate, error, "%s/self-signed.pem", dir->path.text) ||
        !path_format(&key, error, "%s/self-signed.key", dir->path.text) ||
        !self_signed_write(certificate.text, key.text, error))
        return false;
    const char *user = config->cluster.users[ROLE_HAGENT].text;
    const struct passwd *reader = dir->several_users && user ? getpwnam(user) : NULL;
    if (reader && chown(key.text, reader->pw_uid, reader->pw_gid) != 0)
        return error_set(error, "cannot give %s to %s: %s; use --cert", key.text, user, strerror(errno));
    log_warning("no --cert was given, so this uses a self-signed certificate, which clients will not trust; "
                "try curl --cacert %s",
                certificate.text);
    return true;
}

const struct config *run_config_create(const struct arguments *arguments, struct run_dir *dir,
                                       struct error *error) {
    struct config_writer writer = { .arguments = arguments, .dir = dir, .error = error };
    const char *source = arguments->text[FLAG_CONFIG];
    struct path path;
    if (!getcwd(writer.working_folder.text, sizeof writer.working_folder.text)) {
        error_set(error, "cannot tell the working folder: %s; start in another", strerror(errno));
        return NULL;
    }
    if (!path_format(&path, error, "%s/cssl.conf", dir->path.text) ||
        !may_replace(path.text, source, error) || !write_config(&writer, path.text))
        return NULL;
    const struct config *config = config_load(path.text, error);
    if (config && run_dir_share(dir, config, error) &&
        (!dir->several_users || write_config(&writer, path.text)) &&
        (!needs_own_certificate(arguments->text) || sign_own_certificate(dir, config, error)))
        return config;
    config_unref(config);
    return NULL;
}
