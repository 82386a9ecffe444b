#include "cli/acme/http.h"

#include <strings.h>

#include "cli/acme/answers.h"
#include "common/config/text_file.h"

enum { CONNECT_TIMEOUT_S = 15, REQUEST_TIMEOUT_S = 60, RESPONSE_MAX = 256 * 1024 };

struct transfer {
    struct job *job;
    struct buffer body;
    size_t received; /* of head and body */
    const char *location, *nonce, *retry_after;
};

static size_t on_body(char *data, size_t size UNUSED, size_t len, void *context) {
    struct transfer *transfer = context;
    transfer->received += len;
    return transfer->received <= RESPONSE_MAX && buffer_append(&transfer->body, bytes_of(data, len)) ? len
                                                                                                     : 0;
}

static bool keep_field(struct transfer *transfer, struct bytes line, const char *start, const char **value) {
    if (line.len < strlen(start) || strncasecmp((const char *)line.at, start, strlen(start)) != 0)
        return true;
    while (line.at[line.len - 1] == '\r' || line.at[line.len - 1] == '\n')
        line.len--;
    *value = arena_text(&transfer->job->arena, text_trim(bytes_after(line, strlen(start))));
    return *value;
}

static size_t on_field(char *data, size_t size UNUSED, size_t len, void *context) {
    struct transfer *transfer = context;
    struct bytes line = bytes_of(data, len);
    transfer->received += len;
    bool kept = transfer->received <= RESPONSE_MAX &&
                keep_field(transfer, line, "location:", &transfer->location) &&
                keep_field(transfer, line, "replay-nonce:", &transfer->nonce) &&
                keep_field(transfer, line, "retry-after:", &transfer->retry_after);
    return kept ? len : 0;
}

static int on_progress(void *context, curl_off_t to_receive UNUSED, curl_off_t received UNUSED,
                       curl_off_t to_send UNUSED, curl_off_t sent UNUSED) {
    return ((const struct job *)context)->jobs->stopping;
}

static CURLcode allow_protocols(CURL *curl, bool plain_too) {
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    return curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, plain_too ? "http,https" : "https");
#else
    return curl_easy_setopt(curl, CURLOPT_PROTOCOLS,
                            (long)(CURLPROTO_HTTPS | (plain_too ? CURLPROTO_HTTP : 0)));
#endif
}

static bool configure(CURL *curl, const struct http_request *request, struct transfer *transfer,
                      struct curl_slist *fields) {
    const char *ca = request->to_responder ? NULL : transfer->job->config->acme.ca.text;
#define SET(option, value) (curl_easy_setopt(curl, CURLOPT_##option, value) == CURLE_OK)
    curl_easy_reset(curl); /* which keeps the connection */
    return SET(URL, request->url) && allow_protocols(curl, request->to_responder) == CURLE_OK &&
           SET(USERAGENT, "C-SSL/" CSSL_VERSION " libcurl/" LIBCURL_VERSION) && SET(HTTPHEADER, fields) &&
           SET(NOSIGNAL, 1L) && SET(CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S) &&
           SET(TIMEOUT, (long)REQUEST_TIMEOUT_S) && SET(NOBODY, (long)request->head) &&
           SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, transfer) && SET(HEADERFUNCTION, on_field) &&
           SET(HEADERDATA, transfer) && SET(XFERINFOFUNCTION, on_progress) &&
           SET(XFERINFODATA, transfer->job) && SET(NOPROGRESS, 0L) &&
           (!ca || (SET(CAINFO, ca) && SET(CAPATH, (char *)NULL))) &&
           (!request->content_type ||
            (SET(POSTFIELDS, request->body.at) && SET(POSTFIELDSIZE, (long)request->body.len)));
#undef SET
}

/* Errors reach the metrics, and some CAs put a customer's secret into the path of their URLs. */
static struct bytes origin_of(const char *url) {
    const char *slashes = strstr(url, "//"), *host = slashes ? slashes + 2 : url;
    return bytes_of(url, (size_t)(host - url) + strcspn(host, "/?"));
}

static bool explain(struct job *job, const struct http_request *request, CURLcode code) {
    const char *cure = "check the URL, and that this machine can reach it";
    if (code == CURLE_PEER_FAILED_VERIFICATION && !request->to_responder)
        cure = "for a private CA, name its root with --acme-ca, or with ca under [acme]; else install "
               "ca-certificates";
    else if (code == CURLE_SSL_CACERT_BADFILE)
        cure = "check that the file of --acme-ca, or of ca under [acme], holds a certificate in PEM and can "
               "be read";
    const char *cause = code == CURLE_WRITE_ERROR ? "the response is over 256 KiB" : curl_easy_strerror(code);
    error_set(&job->error, "cannot reach %.*s: %s; %s", BYTES_PRINT(origin_of(request->url)), cause, cure);
    return job_fail_temporarily(job);
}

static bool add_field(struct curl_slist **fields, const char *line) {
    struct curl_slist *longer = line ? curl_slist_append(*fields, line) : NULL;
    *fields = longer ? longer : *fields;
    return longer;
}

bool http_fetch(struct job *job, const struct http_request *request, struct http_response *response) {
    struct transfer transfer = { .job = job, .location = "", .nonce = "", .retry_after = "" };
    struct curl_slist *fields = NULL;
    job->curl = job->curl ? job->curl : curl_easy_init();
    bool prepared =
        job->curl && add_field(&fields, "Accept-Language: en") && add_field(&fields, "Expect:") &&
        (!request->content_type ||
         add_field(&fields, arena_printf(&job->arena, "Content-Type: %s", request->content_type))) &&
        configure(job->curl, request, &transfer, fields);
    CURLcode code = prepared ? curl_easy_perform(job->curl) : CURLE_OUT_OF_MEMORY;
    curl_slist_free_all(fields);
    *response = (struct http_response){
        .body = bytes_of(arena_text(&job->arena, buffer_bytes(&transfer.body)), buffer_len(&transfer.body)),
        .location = transfer.location,
        .nonce = transfer.nonce,
    };
    buffer_free(&transfer.body);
    if (code != CURLE_OK)
        return explain(job, request, code);
    curl_easy_getinfo(job->curl, CURLINFO_RESPONSE_CODE, &response->status);
    response->retry_after_ms = answer_retry_after_ms(transfer.retry_after, wall_clock_ms());
    return response->body.at || job_out_of_memory(job);
}
