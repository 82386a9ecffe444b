/* cssl acme: the process that gets and renews certificates, and fetches OCSP staples. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

#include "cli/acme/domains.h"
#include "cli/acme/staples.h"
#include "cli/commands.h"
#include "common/acme/store.h"
#include "common/agent/notify.h"
#include "common/agent/process.h"
#include "common/tls/record_layer.h"

enum { TICK_MS = 100, RELOAD_GAP_MS = 500 };

static const int signal_numbers[] = { SIGHUP, SIGTERM, SIGINT };

struct acme_client {
    const char *config_path, *name;
    const struct config *config;
    struct credential *credential;
    struct path folder;
    int lock;
    struct jobs jobs;
    struct agents agents;
    struct domains domains;
    struct staples staples;
    struct event *signals[ARRAY_LEN(signal_numbers)];
    struct timer tick, reload;
    uint64_t watchdog_at_ms;
};

static struct credential *load_credential(const struct config *config, const char *name,
                                          struct error *error) {
    return credential_load(config->cluster.credentials.text, ROLE_ACME, name, error);
}

/* Takes both, and keeps them if it succeeds. */
static bool apply(struct acme_client *client, const struct config *config, struct credential *credential,
                  struct error *error) {
    struct path folder;
    bool done = acme_store_folder(&folder, config, ROLE_ACME, error) &&
                (strcmp(folder.text, client->folder.text) == 0 ||
                 error_set(error, "the state folder has changed; restart the ACME client to use it")) &&
                domains_configure(&client->domains, config, folder.text, error);
    if (done && !agents_configure(&client->agents, config, credential))
        log_error("out of memory for the list of members; reload to try again");
    config_unref(done ? client->config : config);
    credential_unref(done ? client->credential : credential);
    if (done) {
        client->config = config;
        client->credential = credential;
        log_threshold = config->cluster.log_level;
    }
    return done;
}

static bool reload(struct acme_client *client) {
    struct error error;
    const struct config *config = config_load(client->config_path, &error);
    struct credential *credential = config ? load_credential(config, client->name, &error) : NULL;
    if (!credential)
        config_unref(config);
    bool done = credential && apply(client, config, credential, &error);
    if (done)
        log_info("reloaded the config");
    else
        log_error("reload failed, and the old config stays in force: %s", error.text);
    return done;
}

static void on_reload_timer(struct timer *timer) {
    reload(CONTAINER_OF(timer, struct acme_client, reload));
}

/* `cssl reload` does not reach this process, so it follows the HAgents; once for all that reload together. */
static void on_hagent_reloaded(void *context) {
    struct acme_client *client = context;
    if (!timer_armed(&client->reload))
        timer_set(&client->jobs.loop->scheduler, &client->reload, RELOAD_GAP_MS);
}

static void on_request(void *context, struct channel *channel) {
    domains_send_all(&((struct acme_client *)context)->domains, channel);
}

static bool on_staple_request(void *context, struct channel *channel, struct bytes certificates) {
    return staples_request(&((struct acme_client *)context)->staples, channel, certificates);
}

static void on_tick(struct timer *timer) {
    struct acme_client *client = CONTAINER_OF(timer, struct acme_client, tick);
    struct scheduler *scheduler = &client->jobs.loop->scheduler;
    timer_repeat(scheduler, timer, TICK_MS);
    if (notify_watchdog_ms() > 0 && scheduler->now_ms >= client->watchdog_at_ms) {
        client->watchdog_at_ms = scheduler->now_ms + notify_watchdog_ms() / 4;
        notify_send("WATCHDOG=1");
    }
    if (client->jobs.stopping) {
        if (client->jobs.count == 0)
            loop_stop(client->jobs.loop);
        return;
    }
    agents_tick(&client->agents);
    domains_tick(&client->domains);
    staples_tick(&client->staples, client->config);
}

static void on_signal(evutil_socket_t number, short what UNUSED, void *argument) {
    struct acme_client *client = argument;
    if (number == SIGHUP) {
        notify_send("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_monotonic_us());
        notify_send("READY=1\nX_CSSL_RELOAD=%s", reload(client) ? "ok" : "failed");
    } else if (!atomic_exchange(&client->jobs.stopping, true)) {
        notify_send("STOPPING=1");
    }
}

static bool catch_signals(struct acme_client *client, struct error *error) {
    for (size_t i = 0; i < ARRAY_LEN(signal_numbers); i++) {
        client->signals[i] = evsignal_new(client->jobs.loop->base, signal_numbers[i], on_signal, client);
        if (!client->signals[i] || evsignal_add(client->signals[i], NULL) != 0)
            return error_set(error, "out of memory");
    }
    return true;
}

/* Two clients in one folder would each place every order. */
static bool lock_folder(struct acme_client *client, struct error *error) {
    const char *folder = client->folder.text;
    if (!acme_store_folder(&client->folder, client->config, ROLE_ACME, error) ||
        !folder_create(folder, 0700, error))
        return false;
    client->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (client->lock < 0 || access(folder, W_OK) != 0)
        return error_set(error, "cannot use %s: %s; give it to this user, or set state_dir under [acme]",
                         folder, strerror(errno));
    return flock(client->lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           error_set(error, "another ACME client uses %s; a cluster needs only one", folder);
}

static bool start(struct acme_client *client, struct error *error) {
    const struct config *config = client->config = config_load(client->config_path, error);
    if (!config)
        return false;
    if (config->cluster.members[ROLE_HAGENT].count == 0)
        return error_set(
            error, "%s: [cluster] lists no hagents; on one machine, `cssl run` starts the ACME client itself",
            config->path);
    client->credential = load_credential(config, client->name, error);
    if (!client->credential ||
        (geteuid() == 0 && acme_user(config) && !process_become(acme_user(config), error)) ||
        !lock_folder(client, error))
        return false;
    client->agents.loop = client->jobs.loop = loop_new();
    if (!client->jobs.loop || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return error_set(error, "there are no descriptors or no memory to start with");
    if (!catch_signals(client, error) ||
        !agents_open(&client->agents, client->name, client->folder.text, client->credential, error) ||
        !apply(client, config_ref(config), credential_ref(client->credential), error))
        return false;
    timer_set(&client->jobs.loop->scheduler, &client->tick, 0);
    log_info("version " CSSL_VERSION " is up, with %zu domain%s and its state in %s",
             config->acme.domains.count, config->acme.domains.count == 1 ? "" : "s", client->folder.text);
    notify_send("READY=1");
    return true;
}

static void release(struct acme_client *client) {
    for (size_t i = 0; i < ARRAY_LEN(signal_numbers); i++)
        if (client->signals[i])
            event_free(client->signals[i]);
    agents_close(&client->agents);
    staples_free(&client->staples);
    domains_free(&client->domains);
    loop_free(client->jobs.loop);
    curl_global_cleanup();
    credential_unref(client->credential);
    config_unref(client->config);
    record_layer_thread_end();
    if (client->lock >= 0)
        close(client->lock);
}

bool acme_command(const struct arguments *arguments, struct error *error) {
    struct acme_client client = {
        .config_path = arguments->text[FLAG_CONFIG],
        .name = arguments->text[FLAG_NAME] ? arguments->text[FLAG_NAME] : "acme",
        .lock = -1,
        .agents = { .context = &client,
                    .on_request = on_request,
                    .on_hagent_reloaded = on_hagent_reloaded,
                    .on_staple_request = on_staple_request },
        .domains = { .agents = &client.agents, .jobs = &client.jobs },
        .staples = { .agents = &client.agents, .jobs = &client.jobs },
        .tick.fire = on_tick,
        .reload.fire = on_reload_timer,
    };
    if (!node_name_valid(client.name))
        return error_set(error, "--name takes up to 64 letters, digits, dots, hyphens and underscores");
    log_init("acme");
    process_harden();
    domains_init(&client.domains);
    bool started = start(&client, error);
    if (started)
        loop_run(client.jobs.loop);
    release(&client);
    return started;
}
