#include "common/config/route_index.h"

#include "common/config/parse_state.h"

enum { SEGMENT_KEY_MAX = 200 }; /* a name index takes no long keys; the whole path is compared afterwards */

struct path_entry {
    const struct config_route *route;
    struct bytes exact;
    unsigned depth;
    struct path_entry *next, *next_guard;
};

struct path_node {
    struct name_index children; /* by a segment of the loose reading */
    struct path_entry *entries;
    struct path_entry *guards; /* at a root: every entry of the tree that guards a path */
};

static struct path_node *find_or_add_node(struct name_index *index, struct arena *arena, struct bytes key) {
    struct path_node *node =
        (struct path_node *)name_index_first(index, bytes_after(key, bytes_start_with(key, "*.")));
    if (node)
        return node;
    const char *name = arena_text(arena, key);
    node = arena_array(arena, 1, sizeof *node);
    return name && node && name_index_add(index, arena, name, node) ? node : NULL;
}

static bool add_entry(struct path_node *root, struct arena *arena, const struct config_route *route,
                      const struct request_path *path) {
    struct path_node *node = root;
    for (struct bytes rest = path->loose, segment; node && (segment = path_next_segment(&rest)).len > 0;)
        node = find_or_add_node(&node->children, arena, bytes_first(segment, SEGMENT_KEY_MAX));
    struct path_entry *entry = node ? arena_array(arena, 1, sizeof *entry) : NULL;
    const char *exact = entry ? arena_text(arena, path->exact) : NULL;
    if (!exact)
        return false;
    *entry =
        (struct path_entry){ route, bytes_of(exact, path->exact.len), path->is_path, node->entries, NULL };
    if (entry->exact.len > 0 && exact[entry->exact.len - 1] == '/')
        entry->exact.len--;
    for (struct bytes rest = entry->exact; path_next_segment(&rest).len > 0;)
        entry->depth++;
    node->entries = entry;
    if (path->is_path && (route_restricts(route) || route->rules.max_request_rate > 0)) {
        entry->next_guard = root->guards;
        root->guards = entry;
    }
    return true;
}

static bool add_paths(struct path_node *root, struct arena *arena, const struct config_route *route) {
    bool done =
        root && (route->paths.count > 0 || add_entry(root, arena, route, &(struct request_path){ 0 }));
    for (size_t i = 0; done && i < route->paths.count; i++) {
        struct request_path path;
        done = path_read(bytes_of_text(route->paths.items[i].text), &path) &&
               add_entry(root, arena, route, &path);
        path_free(&path);
    }
    return done;
}

static bool add_policy(struct route_index *index, struct arena *arena, const struct config_route *route) {
    struct name_index *policies = route->needs_certificate ? &index->path_policies : &index->policies;
    const struct config_texts *lists[] = { &route->sni, &route->host };
    for (size_t list = 0; list < ARRAY_LEN(lists); list++)
        for (size_t i = 0; i < lists[list]->count; i++)
            if (!name_index_add(policies, arena, lists[list]->items[i].text, route))
                return false;
    if (route->sni.count + route->host.count > 0)
        return true;
    const struct config_route **slot =
        ARENA_PUSH(arena, index->nameless_path_policies, index->nameless_path_policy_count);
    if (slot)
        *slot = route;
    return slot;
}

static bool add_route(struct route_index *index, struct arena *arena, const struct config_route *route) {
    if (route->client.auth != CLIENT_AUTH_UNSET && !add_policy(index, arena, route))
        return false;
    if (!route_affects_requests(route))
        return true;
    index->has_paths |= route->paths.count > 0;
    index->has_sni |= route->sni.count > 0;
    index->has_guards |= route_restricts(route) || RULE_WRITTEN(&route->rules, max_request_rate);
    index->has_path_guards |= route_restricts(route) && route->paths.count > 0;
    const struct config_texts *names = route->host.count > 0 ? &route->host : &route->sni;
    for (size_t i = 0; i < names->count; i++)
        if (!add_paths(find_or_add_node(route->host.count > 0 ? &index->by_host : &index->by_sni, arena,
                                        bytes_of_text(names->items[i].text)),
                       arena, route))
            return false;
    if (names->count > 0)
        return true;
    if (!index->nameless)
        index->nameless = arena_array(arena, 1, sizeof *index->nameless);
    return add_paths(index->nameless, arena, route);
}

bool routing_build_index(struct parse_state *state) {
    struct config *config = state->config;
    struct route_index *index = arena_array(state->arena, 1, sizeof *index);
    bool done = index;
    for (size_t i = 0; done && i < config->listener_count; i++)
        done =
            name_index_add(&index->listeners, state->arena, config->listeners[i].name, &config->listeners[i]);
    for (size_t i = 0; done && i < config->route_count; i++)
        done = add_route(index, state->arena, &config->routes[i]);
    config->index = index;
    return done || error_set(state->error, "out of memory");
}

static bool names_match(const struct config_texts *patterns, struct bytes name) {
    name = name_without_final_dot(name);
    for (size_t i = 0; i < patterns->count; i++) {
        const char *text = patterns->items[i].text;
        struct bytes pattern = bytes_of(text, strlen(text));
        bool wildcard = text[0] == '*' && name.len >= pattern.len - 1;
        if (wildcard ? name_equal(bytes_after(pattern, 1), bytes_after(name, name.len - (pattern.len - 1)))
                     : name_equal(pattern, name))
            return true;
    }
    return patterns->count == 0;
}

static bool alpn_matches(const struct config_texts *protocols, struct bytes protocol) {
    for (size_t i = 0; i < protocols->count; i++)
        if (bytes_equal(bytes_of_text(protocols->items[i].text), protocol))
            return true;
    return protocols->count == 0;
}

/* Each name that the route lists must be there, with one of the values listed for it. */
static bool headers_match(const struct config_fields *wanted, const struct route_query *query) {
    for (size_t i = 0; i < wanted->count; i++) {
        bool found = false;
        for (size_t j = 0; !found && query->has_field && j < wanted->count; j++)
            found = name_equal(wanted->items[i].name, wanted->items[j].name) &&
                    query->has_field(query->fields, &wanted->items[j]);
        if (!found)
            return false;
    }
    return true;
}

struct walk {
    const struct route_search *search;
    enum route_scope scope;
    route_visitor *visit;
    void *context;
    size_t precision;
    bool found_destination;
};

/* Tests the conditions that the index does not hold. */
static void offer(struct walk *walk, const struct path_entry *entry, bool exact) {
    const struct config_route *route = entry->route;
    const struct route_query *query = walk->search->query;
    if ((!exact && walk->scope != ROUTES_ANY_READING) ||
        !route_covers_listener(route, walk->search->listener) || !alpn_matches(&route->alpn, query->alpn) ||
        (route->host.count > 0 && !names_match(&route->sni, query->sni)) ||
        !headers_match(&route->headers, query))
        return;
    walk->found_destination |= route_has_destination(route);
    walk->visit(walk->context,
                &(struct route_candidate){ route, walk->precision, entry->depth, entry->exact, exact });
}

static void descend(struct walk *walk, const struct path_node *node, struct bytes loose) {
    const struct request_path *path = walk->search->path;
    while (node) {
        for (const struct path_entry *entry = node->entries; entry; entry = entry->next)
            offer(walk, entry, entry->depth <= 1 || path_has_prefix(path->exact, entry->exact));
        if (node->children.count == 0)
            return;
        node = name_index_first(&node->children, bytes_first(path_next_segment(&loose), SEGMENT_KEY_MAX));
    }
}

static void walk_tree(struct walk *walk, const struct path_node *root) {
    const struct request_path *path = walk->search->path;
    struct bytes loose = path->loose;
    descend(walk, root, loose);
    if (walk->scope != ROUTES_ANY_READING)
        return;
    if (path->may_name_host && path_next_segment(&loose).len > 0)
        descend(walk, root, loose);
    for (const struct path_entry *entry = root->guards; path->unpredictable && entry;
         entry = entry->next_guard)
        offer(walk, entry, false);
}

static void walk_names(struct walk *walk, const struct name_index *trees, struct bytes name) {
    walk->found_destination = false;
    for (bool exact = true; trees->count > 0 && name.len > 0; name = name_parent(name), exact = false) {
        const struct path_node *root = name_index_first(trees, name);
        walk->precision = exact ? SIZE_MAX : name_without_final_dot(name).len;
        if (root)
            walk_tree(walk, root);
        if (walk->found_destination && walk->scope == ROUTES_CONTENDING)
            return;
    }
}

void route_index_visit(const struct route_search *search, enum route_scope scope, route_visitor *visit,
                       void *context) {
    struct walk walk = { .search = search, .scope = scope, .visit = visit, .context = context };
    walk_names(&walk, &search->index->by_host, search->query->host);
    walk_names(&walk, &search->index->by_sni, search->query->sni);
    walk.precision = 0;
    if (search->index->nameless)
        walk_tree(&walk, search->index->nameless);
}

const struct config_route *route_index_policy(const struct name_index *policies,
                                              const struct config_listener *listener, struct bytes name) {
    for (; policies->count > 0 && name.len > 0; name = name_parent(name))
        for (const struct name_entry *entry = name_index_find(policies, name); entry; entry = entry->next)
            if (route_covers_listener(entry->thing, listener))
                return entry->thing;
    return NULL;
}

bool route_outranks(const struct route_candidate *a, const struct route_candidate *b) {
    if (a->precision != b->precision)
        return a->precision > b->precision;
    if (a->depth != b->depth)
        return a->depth > b->depth;
    if (a->route->header_names != b->route->header_names)
        return a->route->header_names > b->route->header_names;
    return a->route < b->route;
}
