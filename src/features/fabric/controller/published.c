/* Follows the ResourceSlices and the claims of NVIDIA's DRA driver, and keeps them by node. */
#include "features/fabric/controller/controller.h"

struct published_node {
    char *name;
    struct published_cards published;
    UT_hash_handle hh;
};

static struct published_node *find(const struct fabric_controller *controller, const char *name)
{
    struct published_node *node;
    HASH_FIND_STR(controller->published_nodes, name, node);
    return node;
}

static void put(const struct published_feed *feed, const char *name, const char *key,
                const json_t *object)
{
    struct fabric_controller *controller = feed->controller;
    struct published_node *node = find(controller, name);
    if (!node) {
        node = NEW(published_node);
        node->name = xstrdup(name);
        HASH_ADD_KEYPTR(hh, controller->published_nodes, node->name, strlen(name), node);
    }
    feed->source->put(&node->published, key, object);
    const struct fabric_node_state *state = fabric_find_node(controller, name);
    if (state && state->fabric_node.record.cards.count)
        queue_add(controller->node_queue, name);
    if (node->published.cards.count || node->published.users.count)
        return;
    HASH_DEL(controller->published_nodes, node);
    published_cards_done(&node->published);
    free(node->name);
    free(node);
}

static void changed(void *arg, const char *key, json_t *object)
{
    struct published_feed *feed = arg;
    const char *was = json_text_at(feed->homes, key), *is = feed->source->node_of(object);
    if (was && !streq(was, is))
        put(feed, was, key, NULL);
    if (!is) {
        json_object_del(feed->homes, key);
        return;
    }
    put(feed, is, key, object);
    json_object_set_new(feed->homes, key, json_string(is));
}

static void published_synced(void *arg)
{
    const struct published_feed *feed = arg;
    fabric_queue_all(feed->controller);
}

void fabric_follow_published(struct fabric_controller *controller)
{
    for (size_t i = 0; i < N_PUBLISHED_SOURCES; i++) {
        const struct published_source *source = &published_sources[i];
        struct published_feed *feed = &controller->published_feeds[i];
        *feed = (struct published_feed){controller, source, .homes = json_object()};
        feed->informer = informer_start(
            &controller->control->kube,
            &(struct informer_spec){.query = {source->path, source->fields, source->mask},
                                    .changed = changed,
                                    .synced = published_synced,
                                    .arg = feed});
    }
}

bool fabric_knows_published(const struct fabric_controller *controller)
{
    for (size_t i = 0; controller->uses_dra && i < N_PUBLISHED_SOURCES; i++)
        if (!informer_is_synced(controller->published_feeds[i].informer))
            return false;
    return true;
}

const struct published_cards *fabric_published(const struct fabric_node_state *state)
{
    static const struct published_cards none;
    if (!state->controller->uses_dra)
        return NULL;
    const struct published_node *node = find(state->controller, state->name);
    return node ? &node->published : &none;
}
