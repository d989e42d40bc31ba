/*
 * Follows the ConfigMap. A node's strategy depends on its labels, which are too many to keep for
 * thousands of nodes. So a new config has the Nodes listed again, and a site waits for its turn.
 */
#include "base/log.h"
#include "control/lend/lend.h"

static const struct json_shape config_shape[] = {
    SHAPE("metadata", KEEP("uid"), KEEP("resourceVersion")), KEEP("data"), {0}};

struct rereading {
    struct lend *lend;
    struct work *work;
};

/* A site that is current has been shown by the watch since, which is no older than this list. */
static void reread_node(void *arg, json_t *object)
{
    struct lend *lend = ((struct rereading *)arg)->lend;
    struct site *site = sites_find(lend, json_text_at(object, "metadata", "name"));
    if (!site || !site->uid || site->config_epoch == lend->config_epoch)
        return;
    site_configure(lend, site, object);
    lend_consider(lend, site);
}

static void reread_ended(void *arg, const struct kube_list_end *end)
{
    AUTO_FREE struct rereading *rereading = arg;
    work_written(rereading->work, &end->reply);
}

static void reread(void *arg, struct work *work)
{
    struct lend *lend = arg;
    struct rereading *rereading = NEW(rereading);
    *rereading = (struct rereading){lend, work};
    kube_list(&lend->control->kube, &(struct kube_query){"/api/v1/nodes", NULL, node_shape},
              reread_node, reread_ended, rereading);
}

static void warn(struct lend *lend, const char *reason, const char *text)
{
    struct subject subject = {"ConfigMap", lend->config_namespace, lend->config_name,
                              json_text_at(lend->config_map.object, "metadata", "uid")};
    if (sync_is_leading(lend->control))
        event_raise(&lend->control->kube, subject, true, reason, "%s", text);
    else
        log_warn("%s", text);
}

/* True if the key now says something else. */
static bool take_key(struct lend *lend, enum config_key key, struct strings *notes)
{
    const char *text = json_text_at(lend->config_map.object, "data", config_key_name(key));
    const char *old = lend->config_text[key];
    AUTO(layers) layers = {0};
    AUTO(strings) own_notes = {0};
    struct error err;
    if (layers_read(&layers, key, text, &own_notes, &err) < 0) {
        error_prepend(&err, "%s is invalid, and %s", config_key_name(key),
                      old                        ? "the last good one stays"
                      : key == CONFIG_COLOCATION ? "offers stay as they are"
                                                 : "nodes keep the thresholds that they have");
        warn(lend, "ColocationCfgUnmarshalFailed", err.text);
        return false;
    }
    for (size_t i = 0; i < own_notes.count; i++)
        strings_add(notes, own_notes.items[i]);
    text = text ? text : "";
    bool changed = !streq(text, old ? old : "");
    set_string(&lend->config_text[key], text);
    struct layers last = lend->config[key];
    lend->config[key] = layers;
    layers = last;
    return changed;
}

static void config_changed(void *arg)
{
    struct lend *lend = arg;
    AUTO(strings) notes = {0};
    bool changed = false;
    for (enum config_key key = 0; key < N_CONFIG_KEYS; key++)
        changed |= take_key(lend, key, &notes);
    config_note_others(json_at(lend->config_map.object, "data"), &notes);
    AUTO(buf) warning = {0};
    for (size_t i = 0; i < notes.count; i++)
        buf_printf(&warning, "%s%s", i ? "; " : "these settings have no effect: ", notes.items[i]);
    if (notes.count)
        warn(lend, "SettingsIgnored", warning.data);
    if (!changed)
        return;
    lend->cluster_lends = layers_enable(&lend->config[CONFIG_COLOCATION]);
    log_info("lending of processors and memory is %s", lend->cluster_lends ? "on" : "off");
    lend->config_epoch++;
    if (lend->sites)
        queue_add(lend->reread, "nodes");
}

void lend_config_start(struct lend *lend)
{
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/configmaps", lend->config_namespace);
    lend->reread = queue_new("applying a new config to", 1, reread, lend);
    mirror_start(&lend->config_map, &lend->control->kube, path, lend->config_name, config_shape,
                 config_changed, lend);
}
