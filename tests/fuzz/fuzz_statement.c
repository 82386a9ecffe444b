/* Any ledger from a peer: statements lie back to back, and without the operator's key none is believed. */
#include <stdlib.h>
#include <unistd.h>

#include "cli/authority.h"
#include "common/trust/ledger.h"

static struct credential *credential;

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED) {
    static const char *const files[] = { "ca.pem",     "ca.key",       "gagent.pem", "hagent.pem",
                                         "dagent.pem", "operator.pem", "acme.pem" };
    char folder[] = "/tmp/cssl-fuzz-XXXXXX";
    struct error error;
    struct path path;
    if (!mkdtemp(folder) || !authority_create(folder, 1, &error))
        abort();
    credential = credential_load(folder, ROLE_DAGENT, NULL, &error);
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        if (path_format(&path, &error, "%s/%s", folder, files[i]))
            unlink(path.text);
    return rmdir(folder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes rest = bytes_of(data, size);
    size_t taken = 0;
    for (struct statement statement; statement_take(&rest, &statement); taken += statement.whole.len)
        if (statement.whole.at != data + taken || statement.whole.len > STATEMENT_MAX)
            abort();
    struct error error;
    struct ledger *ledger = ledger_open(NULL, credential, &error);
    bool accepted = ledger_merge(ledger, credential, bytes_of(data, size), &error);
    if (taken + rest.len != size || accepted != (size == 0) || ledger_revision(ledger) != 0)
        abort();
    ledger_free(ledger);
    return 0;
}
