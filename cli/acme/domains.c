#include "cli/acme/domains.h"

#include <ctype.h>
#include <stdlib.h>

#include "cli/acme/order.h"
#include "common/base/hash.h"
#include "common/wire/messages.h"

/* Names that have failed get only half of the threads, so that they cannot hold up the others. */
enum { DOMAIN_JOBS_MAX = 8, FAILING_JOBS_MAX = 4, FOLDER_LABEL_MAX = 60 };

struct domain {
    struct list node, working;
    struct idmap_node by_path;
    bool configured, ordering;
    struct record record;
    char folder[];
};

struct domain_job {
    struct order order;
    struct domains *domains;
    struct domain *domain;
};

static struct domain *domain_at(struct list *node) {
    return CONTAINER_OF(node, struct domain, node);
}

static int64_t order_time(const struct record *record) {
    return schedule_order_time(&record->schedule, &record->issued, record->order_url[0]);
}

static const char *state_of(const struct domain *domain) {
    if (domain->record.schedule.failures > 0)
        return "failing";
    if (domain->record.issued.expires_ms <= wall_clock_ms())
        return "pending";
    return domain->ordering ? "renewing" : "valid";
}

static void send_state(struct channel *channel, void *context) {
    const struct domain *domain = context;
    const struct record *record = &domain->record;
    struct msg_acme_state state = {
        .name = bytes_of_text(record->name),
        .state = bytes_of_text(state_of(domain)),
        .expires = (uint64_t)record->issued.expires_ms / 1000,
        .next_renewal = (uint64_t)MAX(order_time(record), wall_clock_ms()) / 1000,
        .failures = (uint32_t)record->schedule.failures,
        .error = bytes_of_text(record->error.text),
    };
    msg_acme_state_send(channel, &state, NO_PAYLOAD);
}

/* The key is read for each delivery, so that it does not stay in memory. An expired certificate, as from
 * an old backup, is not sent: it would replace what the HAgent has stored, which may be valid. */
static void send_certificate(struct channel *channel, void *context) {
    const struct record *record = &((const struct domain *)context)->record;
    struct buffer bundle = { .secret = true };
    struct path path;
    struct error error;
    if (record->issued.expires_ms <= wall_clock_ms())
        return;
    if (record_path(record, ".pem", &path, &error) && file_read(path.text, ACME_BUNDLE_MAX, &bundle, &error))
        msg_acme_certificate_send(channel, &(struct msg_acme_certificate){ bytes_of_text(record->name) },
                                  buffer_bytes(&bundle));
    else
        log_error("%s; then restart the ACME client", error.text);
    buffer_free(&bundle);
}

void domains_send_all(struct domains *domains, struct channel *channel) {
    LIST_EACH (node, &domains->all) {
        if (domain_at(node)->configured) {
            send_certificate(channel, domain_at(node));
            send_state(channel, domain_at(node));
        }
    }
}

static void log_outcome(const struct order *order) {
    const struct record *record = &order->record;
    int64_t wait_s = MAX(order_time(record) - wall_clock_ms(), 0) / 1000;
    if (order->obtained)
        log_info("%s: got a certificate, which is to be renewed in %" PRId64 " hours", record->name,
                 wait_s / 3600);
    else if (!order->job.jobs->stopping)
        log_warning("%s: %s; trying again in %" PRId64 " s%s", record->name, record->error.text, wait_s,
                    wait_s > 3600 ? ", or sooner after a reload" : "");
}

static void on_job_finished(struct job *job) {
    struct domain_job *own = CONTAINER_OF(job, struct domain_job, order.job);
    struct domain *domain = own->domain;
    if (domain->ordering)
        log_outcome(&own->order);
    domain->record = own->order.record;
    domain->ordering = false;
    list_remove(&domain->working);
    if (!domain->configured || job->jobs->stopping)
        return;
    if (own->order.obtained)
        agents_each_hagent(own->domains->agents, send_certificate, domain);
    agents_each_hagent(own->domains->agents, send_state, domain);
}

/* A name and its wildcard share one TXT record, and many hooks can hold only one value in it. */
static bool may_start(const struct domains *domains, const struct domain *domain) {
    unsigned working = 0, failing = 0;
    LIST_EACH (node, &domains->working) {
        const struct record *other = &CONTAINER_OF(node, struct domain, working)->record;
        if (strcmp(acme_base_name(other->name), acme_base_name(domain->record.name)) == 0)
            return false;
        working++;
        failing += other->schedule.failures > 0;
    }
    return working < DOMAIN_JOBS_MAX && (domain->record.schedule.failures == 0 || failing < FAILING_JOBS_MAX);
}

static void start_job(struct domains *domains, struct domain *domain, enum task task) {
    struct domain_job *own = calloc(1, sizeof *own);
    if (!own)
        return; /* the next tick tries again */
    own->domains = domains;
    own->domain = domain;
    own->order.agents = domains->agents;
    own->order.record = domain->record;
    own->order.job.run = task == TASK_ORDER ? order_run : order_check_window;
    own->order.job.finish = on_job_finished;
    if (!job_start(domains->jobs, &own->order.job, domains->config))
        return;
    list_append(&domains->working, &domain->working);
    list_append(&domains->all, &domain->node); /* to the end, so that all names get their turn */
    domain->ordering = task == TASK_ORDER;
    if (domain->ordering)
        agents_each_hagent(domains->agents, send_state, domain);
}

static void domain_free(struct domains *domains, struct domain *domain) {
    list_remove(&domain->node);
    idmap_remove(&domains->by_path, &domain->by_path);
    free(domain);
}

void domains_tick(struct domains *domains) {
    int64_t now_ms = wall_clock_ms();
    LIST_EACH (node, &domains->all) {
        struct domain *domain = domain_at(node);
        const struct record *record = &domain->record;
        enum task task;
        if (list_linked(&domain->working))
            continue;
        if (!domain->configured)
            domain_free(domains, domain);
        else if (schedule_due(&record->schedule, &record->issued, record->order_url[0], now_ms, &task) &&
                 may_start(domains, domain))
            start_job(domains, domain, task);
    }
}

/* Each CA has a folder, so that the change from a test CA to a real one brings a new account and new
 * certificates. */
static bool make_ca_folder(struct path *folder, const char *root, const char *directory,
                           struct error *error) {
    char label[FOLDER_LABEL_MAX + 1] = "";
    const char *host = directory + strlen("https://");
    for (size_t i = 0;
         i < FOLDER_LABEL_MAX && (isalnum((unsigned char)host[i]) || host[i] == '.' || host[i] == '-'); i++)
        label[i] = host[i];
    return path_format(folder, error, "%s/%s-%08" PRIx32, root, label, (uint32_t)node_name_hash(directory)) &&
           folder_create(folder->text, 0700, error);
}

static struct domain *domain_for(struct domains *domains, const char *folder, const char *name) {
    uint64_t key = hash_bytes(bytes_of_text(name), hash_bytes(bytes_of_text(folder), 0));
    struct idmap_node *node = idmap_find(&domains->by_path, key);
    if (node)
        return CONTAINER_OF(node, struct domain, by_path);
    struct domain *domain = calloc(1, sizeof *domain + strlen(folder) + 1);
    if (domain)
        domain->by_path.key = key;
    if (!domain || !idmap_insert(&domains->by_path, &domain->by_path)) {
        free(domain);
        return NULL;
    }
    list_append(&domains->all, &domain->node);
    bytes_copy(domain->folder, bytes_of_text(folder));
    domain->record.folder = domain->folder;
    bytes_to_text(bytes_of_text(name), domain->record.name, sizeof domain->record.name);
    record_load(&domain->record);
    agents_each_hagent(domains->agents, send_certificate, domain);
    return domain;
}

bool domains_configure(struct domains *domains, const struct config *config, const char *root,
                       struct error *error) {
    const struct config_texts *names = &config->acme.domains;
    struct path folder;
    if (names->count > 0 && !make_ca_folder(&folder, root, config->acme.directory.text, error))
        return false;
    for (size_t i = 0; i < names->count; i++)
        if (!domain_for(domains, folder.text, names->items[i].text))
            return error_set(error, "out of memory");
    LIST_EACH (node, &domains->all) {
        struct domain *domain = domain_at(node);
        domain->configured = config_acme_domain(&config->acme, bytes_of_text(domain->record.name)) &&
                             strcmp(domain->folder, folder.text) == 0;
        if (domains->config)
            schedule_note_reload(&domain->record.schedule, config->acme.retry_interval);
        if (domain->configured)
            agents_each_hagent(domains->agents, send_state, domain);
    }
    domains->config = config;
    return true;
}

void domains_init(struct domains *domains) {
    list_init(&domains->all);
    list_init(&domains->working);
}

void domains_free(struct domains *domains) {
    LIST_EACH (node, &domains->all)
        domain_free(domains, domain_at(node));
    idmap_free(&domains->by_path);
}
