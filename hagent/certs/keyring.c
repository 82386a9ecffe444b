#include "hagent/certs/keyring.h"

#include <limits.h>
#include <openssl/err.h>
#include <unistd.h>

#include "common/base/hash.h"
#include "common/config/text_file.h"
#include "hagent/certs/private_key.h"

struct ring_key {
    struct idmap_node by_hint; /* only the first key of each hint is in the map */
    struct ring_key *same_hint;
    EVP_PKEY *key;
    const char *file;
    const struct config_text *named_by; /* NULL if a search found it */
    bool configured;                    /* a `key` setting led to it */
    bool used;
};

static bool is_pair(const X509 *leaf, const EVP_PKEY *key) {
    bool same = EVP_PKEY_eq(X509_get0_pubkey(leaf), key) == 1;
    ERR_clear_error();
    return same;
}

static bool read_passphrase(struct loader *loader, const char *path) {
    struct buffer content, text = { .secret = true }, *passphrase = &loader->reader.passphrase;
    bool done = loader_read(loader, path, 4 * KIB, &content) &&
                (text_normalise(buffer_bytes(&content), &text) || loader_out_of_memory(loader));
    struct bytes rest = buffer_bytes(&text), line = text_next_line(&rest);
    passphrase->secret = true;
    if (done && line.len == 0)
        done = error_set(loader->error, "the first line of %s is empty; put the passphrase there", path);
    done = done && (buffer_append(passphrase, line) || loader_out_of_memory(loader));
    buffer_free(&content);
    buffer_free(&text);
    return done;
}

/* As much of a URI as may be printed: it may hold a PIN (RFC 7512, 2.3). */
static struct bytes without_pin(const char *uri) {
    const char *pin = strcasestr(uri, "pin-value");
    return bytes_of(uri, pin && pin > uri ? (size_t)(pin - uri) - 1 : strlen(uri));
}

static struct ring_key *first_with_hint(const struct keyring *ring, uint64_t hint) {
    struct idmap_node *node = idmap_find(&ring->by_hint, hint);
    return node ? CONTAINER_OF(node, struct ring_key, by_hint) : NULL;
}

/* `like` has the file and the origin that the keys share. */
static bool add_keys(struct keyring *ring, struct loader *loader, const struct bundle *bundle,
                     struct ring_key like) {
    for (size_t i = 0; i < bundle->key_count; i++) {
        struct ring_key *key = arena_array(&loader->scratch, 1, sizeof *key);
        if (!key || (like.configured && !ARENA_PUSH(&loader->scratch, ring->keys, ring->count)))
            return loader_out_of_memory(loader);
        *key = like;
        key->key = bundle->keys[i];
        key->by_hint.key = like.file ? private_key_hint(key->key) : 0;
        if (like.configured)
            ring->keys[ring->count - 1] = key;
        struct ring_key *first = first_with_hint(ring, key->by_hint.key);
        if (first) {
            key->same_hint = first->same_hint;
            first->same_hint = key;
        } else if (!idmap_insert(&ring->by_hint, &key->by_hint)) {
            return loader_out_of_memory(loader);
        }
    }
    return true;
}

static bool add_key_file(struct keyring *ring, struct loader *loader, struct ring_key like) {
    struct bundle bundle = { 0 };
    return loader_read_bundle(loader, like.file, SITE_FILE_MAX, BUNDLE_KEYS, &bundle) &&
           add_keys(ring, loader, &bundle, like);
}

static bool add_source(struct keyring *ring, struct loader *loader, const struct config_text *source) {
    struct bundle bundle = { 0 };
    struct search search;
    if (config_is_uri(source->text))
        return (private_key_fetch(loader, source->text, &bundle) ||
                error_prefix(loader->error, "%.*s: ", BYTES_PRINT(without_pin(source->text)))) &&
               add_keys(ring, loader, &bundle, (struct ring_key){ .named_by = source, .configured = true });
    if (!loader_search(loader, source->text, SEARCH_KEYS, &search))
        return false;
    size_t before = ring->count + loader->problem_count;
    for (size_t i = 0; i < search.count; i++) {
        struct ring_key like = { .file = search.paths[i],
                                 .named_by = search.named ? source : NULL,
                                 .configured = true };
        if (!add_key_file(ring, loader, like) && (search.named || !loader_tolerate(loader)))
            return false;
    }
    return ring->count + loader->problem_count > before ||
           error_set(loader->error, "%s holds no private key; name the file with BEGIN PRIVATE KEY",
                     source->text);
}

bool keyring_load(struct keyring *ring, struct loader *loader, const struct config_listener *listener) {
    *ring = (struct keyring){ 0 };
    buffer_free(&loader->reader.passphrase);
    const struct config_text *file = &listener->key_passphrase_file;
    if (file->text && !read_passphrase(loader, file->text) && !loader_fail_at(loader, file->place))
        return false;
    for (size_t i = 0; i < listener->keys.count; i++)
        if (!add_source(ring, loader, &listener->keys.items[i]) &&
            !loader_fail_at(loader, listener->keys.items[i].place))
            return false;
    return true;
}

void keyring_free(struct keyring *ring) {
    idmap_free(&ring->by_hint);
    idmap_free(&ring->searched_folders);
}

static void try_bundle(const X509 *leaf, const struct bundle *bundle, const char *file,
                       struct found_key *found) {
    for (size_t i = 0; !found->key && i < bundle->key_count; i++) {
        if (is_pair(leaf, bundle->keys[i]))
            *found = (struct found_key){ bundle->keys[i], file };
        else if (!found->file)
            found->file = file;
    }
}

static void try_hint(struct keyring *ring, const X509 *leaf, uint64_t hint, bool configured,
                     struct found_key *found) {
    for (struct ring_key *key = first_with_hint(ring, hint); key; key = key->same_hint) {
        bool matters = !found->key || (key->named_by && !key->used);
        if (key->configured != configured || !matters || !is_pair(leaf, key->key))
            continue;
        key->used = true;
        if (!found->key)
            *found = (struct found_key){ key->key, key->file };
    }
}

static void try_ring(struct keyring *ring, const X509 *leaf, struct found_key *found) {
    if (ring->count == 0)
        return;
    try_hint(ring, leaf, private_key_hint(X509_get0_pubkey(leaf)), true, found);
    try_hint(ring, leaf, 0, true, found);
    if (!found->key && !found->file && ring->count == 1)
        found->file = ring->keys[0]->file;
}

static struct bytes without_ending(struct bytes text, const char *ending) {
    size_t len = strlen(ending);
    bool ends_so = text.len > len && bytes_equal(bytes_after(text, text.len - len), bytes_of_text(ending));
    return bytes_first(text, text.len - (ends_so ? len : 0));
}

/* The places where people and ACME clients keep a certificate's key. False past the last. */
static bool place_beside(const char *path, size_t number, char *place, size_t size) {
    const char *name = strrchr(path, '/') + 1, *dot = strrchr(name, '.');
    struct bytes whole = bytes_of_text(path), stem = bytes_of(path, dot ? (size_t)(dot - path) : whole.len);
    struct bytes folder = bytes_of(path, (size_t)(name - path)), none = { 0 };
    const uint8_t *parent_end = memrchr(path, '/', folder.len - 1);
    struct bytes folder_name =
        parent_end ? bytes_of(parent_end + 1, (size_t)(name - (const char *)parent_end) - 2) : none;
    const struct {
        struct bytes start, middle;
        const char *end;
    } places[] = {
        { stem, none, ".key" },
        { whole, none, ".key" },
        { folder, none, "privkey.pem" }, /* certbot */
        { without_ending(stem, "-cert"), none, "-key.pem" },
        { without_ending(stem, "_cert"), none, "_key.pem" },
        { without_ending(without_ending(stem, ".cert"), ".crt"), none, ".key.pem" },
        { stem, none, ".KEY" },
        { folder, none, "key.pem" },
        { folder, without_ending(folder_name, "_ecc"), ".key" }, /* acme.sh */
    };
    if (number >= ARRAY_LEN(places))
        return false;
    (void)snprintf(place, size, "%.*s%.*s%s", BYTES_PRINT(places[number].start),
                   BYTES_PRINT(places[number].middle), places[number].end);
    return true;
}

struct found_key keyring_find_own(const X509 *leaf, const char *path, const struct bundle *own) {
    struct found_key found = { 0 };
    try_bundle(leaf, own, path, &found);
    return found;
}

bool keyring_find(struct keyring *ring, struct loader *loader, const X509 *leaf, const char *path,
                  const struct bundle *own, struct found_key *found) {
    *found = keyring_find_own(leaf, path, own);
    try_ring(ring, leaf, found);
    char place[PATH_MAX];
    for (size_t number = 0; !found->key && place_beside(path, number, place, sizeof place); number++) {
        if (access(place, F_OK) != 0)
            continue;
        struct bundle beside = { 0 };
        const char *file = arena_text(&loader->scratch, bytes_of_text(place));
        if (!file)
            return loader_out_of_memory(loader);
        if (!loader_read_bundle(loader, file, SITE_FILE_MAX, BUNDLE_KEYS, &beside))
            return false;
        try_bundle(leaf, &beside, file, found);
    }
    for (size_t number = 0; !found->key && place_beside(path, number, place, sizeof place); number++)
        if (!watch_file(loader->watch, loader->arena, place))
            return loader_out_of_memory(loader);
    return true;
}

/* What is wrong with the folder's other files is no concern of this certificate's, so it is not reported. */
static bool add_folder(struct keyring *ring, struct loader *loader, struct bytes folder) {
    uint64_t hash = hash_bytes(folder, 0);
    if (idmap_find(&ring->searched_folders, hash))
        return true;
    struct idmap_node *node = arena_array(&loader->scratch, 1, sizeof *node);
    const char *pattern = arena_text(&loader->scratch, folder);
    if (node)
        node->key = hash;
    if (!node || !pattern || !idmap_insert(&ring->searched_folders, node))
        return loader_out_of_memory(loader);
    struct search search;
    bool done = loader_search(loader, pattern, SEARCH_KEYS, &search) || !loader_lacks_memory(loader);
    for (size_t i = 0; done && i < search.count; i++)
        done = add_key_file(ring, loader, (struct ring_key){ .file = search.paths[i] }) ||
               !loader_lacks_memory(loader);
    return done;
}

bool keyring_search_folder(struct keyring *ring, struct loader *loader, const X509 *leaf, const char *path,
                           struct found_key *found) {
    if (!add_folder(ring, loader, bytes_of(path, (size_t)(strrchr(path, '/') - path) + 1)))
        return false;
    try_hint(ring, leaf, private_key_hint(X509_get0_pubkey(leaf)), false, found);
    return true;
}

bool keyring_check_used(const struct keyring *ring, struct loader *loader) {
    for (size_t first = 0, next; first < ring->count; first = next) {
        const struct config_text *source = ring->keys[first]->named_by;
        bool used = !source;
        for (next = first; next < ring->count && ring->keys[next]->named_by == source; next++)
            used = used || ring->keys[next]->used;
        if (used)
            continue;
        error_set(loader->error,
                  "the key in %.*s does not match any certificate of this listener; remove it, or add its "
                  "certificate",
                  BYTES_PRINT(without_pin(source->text)));
        if (!loader_fail_at(loader, source->place))
            return false;
    }
    return true;
}
