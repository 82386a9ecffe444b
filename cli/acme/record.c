#include "cli/acme/record.h"

#include <jansson.h>
#include <openssl/rand.h>
#include <stdlib.h>

#include "cli/acme/job.h"
#include "common/trust/certificate.h"

#define TIME_MAX_MS ((int64_t)1 << 48) /* keeps sums of times from overflowing */

#define NUMBER(member) \
    { #member, offsetof(struct schedule, member) }
static const struct {
    const char *key;
    size_t offset;
} numbers[] = {
    NUMBER(attempts),        NUMBER(attempted_ms),   NUMBER(next_order_ms), NUMBER(failures),
    NUMBER(next_contact_ms), NUMBER(obtained_ms),    NUMBER(renew_ms),      NUMBER(window_start_ms),
    NUMBER(window_end_ms),   NUMBER(next_window_ms),
};

uint64_t record_random(void) {
    uint64_t random = 0; /* it only spreads load, so a failure does no harm */
    (void)RAND_bytes((uint8_t *)&random, sizeof random);
    return random;
}

bool record_path(const struct record *record, const char *ending, struct path *path, struct error *error) {
    return acme_domain_path(path, record->folder, record->name, ending, error);
}

static void read_text(const json_t *object, const char *key, char *text, size_t size) {
    bytes_to_text(bytes_of_text(json_string_value(json_object_get(object, key))), text, size);
}

/* Returns the expiry of the certificate that the schedule was made for. */
static int64_t load_schedule(struct record *record, const char *path) {
    json_t *object = json_load_file(path, 0, NULL);
    if (!object && file_exists(path))
        log_warning("%s cannot be read, so the schedule of %s starts afresh", path, record->name);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        int64_t value = json_integer_value(json_object_get(object, numbers[i].key));
        value = MAX(MIN(value, TIME_MAX_MS), 0);
        memcpy((char *)&record->schedule + numbers[i].offset, &value, sizeof value);
    }
    read_text(object, "order_url", record->order_url, sizeof record->order_url);
    read_text(object, "dns_value", record->dns_value, sizeof record->dns_value);
    read_text(object, "error", record->error.text, sizeof record->error.text);
    int64_t expires_ms = json_integer_value(json_object_get(object, "expires_ms"));
    json_decref(object);
    return expires_ms;
}

static void load_certificate(struct record *record, const char *path) {
    struct error error;
    struct buffer file = { .secret = true }, checked = { .secret = true };
    EVP_PKEY *key =
        file_read(path, ACME_BUNDLE_MAX, &file, &error) ? certificate_load_key(path, &error) : NULL;
    if (!key || !chain_accept(buffer_bytes(&file), key, record->name, &record->issued, &checked, &error)) {
        log_warning("%s is of no use, so a new certificate will be ordered: %s", path, error.text);
        record->issued = (struct issued){ 0 };
    }
    EVP_PKEY_free(key);
    buffer_free(&file);
    buffer_free(&checked);
}

void record_load(struct record *record) {
    struct path schedule, certificate;
    if (!record_path(record, ".json", &schedule, &record->error) ||
        !record_path(record, ".pem", &certificate, &record->error))
        return;
    int64_t scheduled_expiry_ms = load_schedule(record, schedule.text);
    if (file_exists(certificate.text))
        load_certificate(record, certificate.text);
    /* The process died between writing the two files, or the operator has restored only one. */
    if (record->issued.expires_ms && record->issued.expires_ms != scheduled_expiry_ms) {
        schedule_note_success(&record->schedule, &record->issued, wall_clock_ms(), record_random());
        record->order_url[0] = record->error.text[0] = '\0';
    }
}

bool record_save(const struct record *record, struct error *error) {
    json_t *object = json_pack("{ss ss sI}", "order_url", record->order_url, "dns_value", record->dns_value,
                               "expires_ms", (json_int_t)record->issued.expires_ms);
    json_object_set_new(object, "error", json_string(record->error.text)); /* left out unless it is UTF-8 */
    bool done = object;
    for (size_t i = 0; done && i < ARRAY_LEN(numbers); i++) {
        int64_t value;
        memcpy(&value, (const char *)&record->schedule + numbers[i].offset, sizeof value);
        done = json_object_set_new(object, numbers[i].key, json_integer(value)) == 0;
    }
    char *text = done ? json_dumps(object, JSON_INDENT(2)) : NULL;
    struct path path;
    done = (text || error_set(error, "out of memory")) && record_path(record, ".json", &path, error) &&
           file_replace(path.text, bytes_of_text(text), 0600, error);
    free(text);
    json_decref(object);
    return done;
}
