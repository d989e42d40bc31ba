/*
 * Follows the ConfigMap. A node's strategy depends on its labels, which are too many to store for
 * thousands of nodes. So after a change of config the Nodes are listed again, and nothing is
 * written for a node until the list or the watch has shown it.
 */
#include "base/log.h"
#include "features/colocation/controller/controller.h"

static const struct field_mask config_mask[] = {
    KEEP_IN("metadata", KEEP("uid"), KEEP("resourceVersion")),
    KEEP("data"),
    KEEP("binaryData"),
    {0}};

struct node_reread {
    struct colocation_controller *controller;
    struct work *work;
};

/* A node with the present epoch was shown by the watch, whose copy is no older than this one. */
static void reread_node(void *arg, json_t *object)
{
    struct colocation_controller *controller = ((struct node_reread *)arg)->controller;
    struct colocation_node *node =
        colocation_node_find(controller, json_text_at(object, "metadata", "name"));
    if (!node || !node->uid || node->config_epoch == controller->config_epoch)
        return;
    colocation_node_configure(controller, node, object);
    colocation_queue_writes(controller, node);
}

static void reread_ended(void *arg, const struct kube_list_end *end)
{
    AUTO_FREE struct node_reread *list = arg;
    work_written(list->work, &end->reply);
}

static void reread(void *arg, struct work *work)
{
    struct colocation_controller *controller = arg;
    struct node_reread *list = NEW(node_reread);
    *list = (struct node_reread){controller, work};
    kube_list(&controller->control->kube, &(struct kube_query){"/api/v1/nodes", NULL, node_mask},
              reread_node, reread_ended, list);
}

static void warn(struct colocation_controller *controller, const char *reason, const char *text)
{
    struct object_ref ref = {
        "ConfigMap", controller->config_namespace, controller->config_name,
        json_text_at(informer_object(controller->config_map), "metadata", "uid")};
    controller->has_unraised_warning = !control_is_leading(controller->control);
    if (!controller->has_unraised_warning)
        event_raise(&controller->control->kube, ref, true, reason, "%s", text);
    else
        log_warn("%s", text);
}

static const char *describe_fallback(const struct colocation_controller *controller,
                                     enum colocation_config_key key)
{
    if (controller->config_text[key])
        return "the last good one stays";
    if (key == CONFIG_COLOCATION)
        return "offers stay as they are";
    if (key == CONFIG_THRESHOLDS)
        return "nodes keep the thresholds that they have";
    return "nodes keep the ratios that they have";
}

static void warn_of_notes(struct colocation_controller *controller, const struct strings *notes)
{
    enum { ENOUGH_FOR_AN_EVENT = 500 };
    for (size_t i = 0; i < notes->count;) {
        AUTO(buf) list = {0};
        while (i < notes->count && list.length < ENOUGH_FOR_AN_EVENT)
            buf_join(&list, "; ", notes->items[i++]);
        AUTO_FREE char *text = xprintf("these settings have no effect: %s", buf_text(&list));
        warn(controller, "SettingsIgnored", text);
    }
}

static void note_unselected(const struct colocation_controller *controller, struct strings *notes)
{
    static const char *const calculations[N_CONFIG_KEYS] = {
        [CONFIG_NORMALIZATION] = "CPUNormalization",
        [CONFIG_AMPLIFICATION] = "ResourceAmplification"};
    for (enum colocation_config_key key = 0; key < N_CONFIG_KEYS; key++)
        if (calculations[key] && json_object_size(controller->config[key].top) &&
            !reclaim_selects(controller->calculations, calculations[key]))
            *APPEND(notes->items, notes->count) =
                xprintf("%s (--noderesource-plugins lacks %s)", colocation_config_key_name(key),
                        calculations[key]);
}

/* Reads one key of the ConfigMap. Returns true if it is valid and has changed. */
static bool update_key(struct colocation_controller *controller, enum colocation_config_key key,
                       struct strings *notes)
{
    const char *text = json_text_at(informer_object(controller->config_map), "data",
                                    colocation_config_key_name(key));
    const char *old = controller->config_text[key];
    AUTO(colocation_layers) layers = {0};
    AUTO(strings) own_notes = {0};
    struct error err;
    if (colocation_layers_read(&layers, key, text, &own_notes, &err) < 0) {
        error_prepend(&err, "%s is invalid, and %s", colocation_config_key_name(key),
                      describe_fallback(controller, key));
        warn(controller, "ColocationCfgUnmarshalFailed", err.text);
        return false;
    }
    for (size_t i = 0; i < own_notes.count; i++)
        strings_add(notes, own_notes.items[i]);
    text = text_or(text, "");
    bool changed = !streq(text, text_or(old, ""));
    set_string(&controller->config_text[key], text);
    colocation_layers_done(&controller->config[key]);
    controller->config[key] = layers;
    layers = (struct colocation_layers){0};
    return changed;
}

static void config_changed(void *arg)
{
    struct colocation_controller *controller = arg;
    AUTO(strings) notes = {0};
    bool changed = false;
    for (enum colocation_config_key key = 0; key < N_CONFIG_KEYS; key++)
        changed |= update_key(controller, key, &notes);
    colocation_config_note_others(informer_object(controller->config_map), &notes);
    note_unselected(controller, &notes);
    warn_of_notes(controller, &notes);
    if (!changed)
        return;
    controller->cluster_lends = colocation_layers_enable(&controller->config[CONFIG_COLOCATION]);
    log_info("lending of processors and memory is %s", controller->cluster_lends ? "on" : "off");
    controller->config_epoch++;
    if (controller->nodes)
        queue_add(controller->reread, "nodes");
}

void colocation_config_resume(void *arg)
{
    struct colocation_controller *controller = arg;
    if (controller->has_unraised_warning && informer_is_synced(controller->config_map))
        config_changed(controller);
}

void colocation_config_start(struct colocation_controller *controller)
{
    AUTO_FREE char *path =
        xprintf("/api/v1/namespaces/%s/configmaps", controller->config_namespace);
    controller->reread = queue_new("applying a new config to", 1, reread, controller);
    controller->config_map =
        informer_start_one(&controller->control->kube, path, controller->config_name, config_mask,
                           config_changed, controller);
}
