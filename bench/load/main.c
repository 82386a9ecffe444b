/* Options, commands and reports. It says "ready", and then answers each line "LEAD_IN_MS WINDOW_MS" on its
 * input with one slice of load and a line of JSON. Connections stay open between slices. */
#include <getopt.h>
#include <inttypes.h>
#include <openssl/err.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/load/load.h"

struct workload workload = { .path = "/",
                             .protocol = &http1,
                             .client = &libssl_client,
                             .group = "X25519",
                             .connections = 1,
                             .streams = 1 };

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("cssl-load: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    ERR_print_errors_fp(stderr);
    _exit(1);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(MAX(count, 1), size);
    if (!memory)
        die("out of memory");
    return memory;
}

static _Noreturn void usage(void) {
    die("usage: cssl-load --port N --expect FILE [--path PATH] [--upload FILE] [--connections N]\n"
        "  [--concurrency N] [--handshakes full|resumed | --h2-streams N] [--rate N] [--patience MS]\n"
        "  [--client libssl|light] [--group NAME]");
}

static struct bytes read_file(const char *path) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status) != 0)
        die("cannot open %s", path);
    uint8_t *content = allocate((size_t)status.st_size, 1);
    size_t len = fread(content, 1, (size_t)status.st_size, file);
    fclose(file);
    return bytes_of(content, len);
}

static unsigned read_number(const char *text, unsigned most) {
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    if (*end || number == 0 || number > most)
        usage();
    return (unsigned)number;
}

static void read_option(int option, const char *value) {
    enum { MOST = 1000000 };
    switch (option) {
    case 'p':
        workload.port = (uint16_t)read_number(value, UINT16_MAX);
        break;
    case 'P':
        workload.path = value;
        break;
    case 'e':
        workload.expected = read_file(value);
        break;
    case 'u':
        workload.upload = read_file(value);
        break;
    case 'c':
        workload.connections = read_number(value, MOST);
        break;
    case 'C':
        workload.concurrency = read_number(value, MOST);
        break;
    case 'h':
        if (strcmp(value, "full") != 0 && strcmp(value, "resumed") != 0)
            usage();
        workload.handshakes = value[0] == 'f' ? HANDSHAKES_FULL : HANDSHAKES_RESUMED;
        break;
    case 'l':
        if (strcmp(value, "light") != 0 && strcmp(value, "libssl") != 0)
            usage();
        workload.client = strcmp(value, "light") == 0 ? &light_client : &libssl_client;
        break;
    case 'g':
        workload.group = value;
        break;
    case '2':
        workload.protocol = &http2;
        workload.streams = read_number(value, 100);
        break;
    case 'r':
        workload.rate = read_number(value, MOST);
        break;
    case 't':
        workload.patience_ms = read_number(value, MOST);
        break;
    default:
        usage();
    }
}

static void read_options(int argc, char **argv) {
    static const struct option options[] = {
        { "port", required_argument, NULL, 'p' },
        { "path", required_argument, NULL, 'P' },
        { "expect", required_argument, NULL, 'e' },
        { "upload", required_argument, NULL, 'u' },
        { "connections", required_argument, NULL, 'c' },
        { "concurrency", required_argument, NULL, 'C' },
        { "handshakes", required_argument, NULL, 'h' },
        { "h2-streams", required_argument, NULL, '2' },
        { "rate", required_argument, NULL, 'r' },
        { "patience", required_argument, NULL, 't' },
        { "client", required_argument, NULL, 'l' },
        { "group", required_argument, NULL, 'g' },
        { 0 },
    };
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;)
        read_option(option, optarg);
    if (optind != argc || !workload.port || !workload.expected.at)
        usage();
    if (workload.protocol == &http2 && (workload.upload.at || workload.handshakes != HANDSHAKES_ONCE))
        die("HTTP/2 is only for GET requests on kept connections");
    if (workload.patience_ms && workload.handshakes == HANDSHAKES_ONCE)
        die("--patience needs --handshakes");
    if (workload.client == &light_client && (workload.handshakes == HANDSHAKES_ONCE || workload.upload.at ||
                                             strcmp(workload.group, "X25519") != 0))
        die("the light client is only for --handshakes, with GET requests and X25519");
    if (!workload.concurrency)
        workload.concurrency = workload.connections * workload.streams;
}

static void report(struct tally tally) {
    printf("{\"completed\": %" PRIu64 ", \"in_window\": %" PRIu64 ", \"failed\": %" PRIu64
           ", \"latencies_us\": [",
           tally.completed, tally.in_window, tally.failed);
    for (size_t i = 0; i < tally.latency_count; i++)
        printf("%s%" PRIu32, i ? "," : "", tally.latencies_us[i]);
    puts("]}");
    free(tally.latencies_us);
}

int main(int argc, char **argv) {
    read_options(argc, argv);
    signal(SIGPIPE, SIG_IGN);
    setvbuf(stdout, NULL, _IOLBF, 0);
    schedule_prepare();
    puts("ready");
    for (char line[64], *rest; fgets(line, sizeof line, stdin);) {
        uint64_t lead_in_ms = strtoul(line, &rest, 10), window_ms = strtoul(rest, NULL, 10);
        report(schedule_run(lead_in_ms * 1000, window_ms * 1000));
    }
    return 0;
}
