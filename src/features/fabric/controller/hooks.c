/* Starts the controller, and connects it to control's hooks and to the informers. */
#include "base/log.h"
#include "base/metrics.h"
#include "control/warnings.h"
#include "features/fabric/controller/controller.h"

enum { NODES_AT_ONCE = 32, OBJECTS_AT_ONCE = 8 };

static struct {
    const char *inventory_label, *timeout, *idle, *check, *resource_type;
    struct strings inventory;
} options = {"", "300", "600", "30", "", {0}};
static struct fabric_options client_options;

const struct flag fabric_control_flags[] = {
    {"fabric-provider", "NAME", "redfish, sunfish, fti_cdi or nec [$CDI_PROVIDER_TYPE]",
     &client_options.provider, NULL},
    {"fabric-endpoint", "URL", "or $FTI_CDI_ENDPOINT, or $NEC_CDIM_IP [$SUNFISH_ENDPOINT]",
     &client_options.endpoint, NULL},
    {"fabric-secret-dir", "DIR", "Redfish's or FTI's credentials, and ca.crt",
     &client_options.secret_dir, NULL},
    {"fabric-fti-api", "NAME", "CM or FM [$FTI_CDI_API_TYPE]", &client_options.fti_api, NULL},
    {"fabric-fti-tenant", "ID", "[$FTI_CDI_TENANT_ID]", &client_options.tenant_uuid, NULL},
    {"fabric-fti-cluster", "ID", "[$FTI_CDI_CLUSTER_ID]", &client_options.cluster_uuid, NULL},
    {"fabric-fti-secret", "NAMESPACE/NAME", "without a folder; the operator's by default",
     &client_options.fti_secret, NULL},
    {"fabric-nec-layout-port", "PORT", "[$LAYOUT_APPLY_PORT]", &client_options.apply_port, NULL},
    {"fabric-nec-configuration-port", "PORT", "[$CONFIGURATION_MANAGER_PORT]",
     &client_options.manager_port, NULL},
    {"fabric-resource-type", "TYPE",
     "DEVICE_PLUGIN or DRA, on nodes with no agent [$DEVICE_RESOURCE_TYPE]", &options.resource_type,
     NULL},
    {"fabric-timeout", "SECONDS", "the deadline of each step", &options.timeout, NULL},
    {"fabric-check", "SECONDS", "between checks of attached cards", &options.check, NULL},
    {"fabric-pool", "MODEL,MIB,MOST", "cards to attach for waiting pods", NULL, &options.inventory},
    {"fabric-pool-idle", "SECONDS", "before such a card goes back", &options.idle, NULL},
    {"fabric-pool-nodes", "KEY=VALUE", "the label of the nodes that get them",
     &options.inventory_label, NULL},
    {0},
};

bool fabric_controller_may_act(const struct fabric_controller *controller)
{
    return control_may_act(controller->control) &&
           informer_is_synced(controller->request_informer) &&
           informer_is_synced(controller->resource_informer) && fabric_knows_published(controller);
}

static uint64_t acting_term(const void *control)
{
    return control_may_act(control) ? lead_term(control) : 0;
}

static void queue_object(struct fabric_controller *controller, const char *key,
                         const json_t *object)
{
    if (cro_is_parent(object))
        queue_add(controller->parent_queue, key);
    else if (json_at(object, "status"))
        queue_add_after(controller->request_queue, key, STATUS_MS);
    else
        queue_add_after(controller->request_queue, key, 0);
}

void fabric_queue_all(struct fabric_controller *controller)
{
    json_t *stores[] = {informer_store(controller->request_informer),
                        informer_store(controller->resource_informer)};
    const char *key;
    json_t *object;
    for (size_t i = 0; i < LENGTH(stores); i++)
        json_object_foreach (stores[i], key, object)
            queue_object(controller, key, object);
    for (const struct fabric_node_state *state = controller->nodes; state; state = state->hh.next)
        queue_add(controller->node_queue, state->name);
}

static void resume(void *controller)
{
    fabric_queue_all(controller);
}

/*
 * After an object has gone: drops the statuses of objects that no longer exist, and queues every
 * parent request, because the object may have been its child.
 */
static void forget(struct fabric_controller *controller)
{
    json_t *stores[] = {informer_store(controller->request_informer),
                        informer_store(controller->resource_informer)};
    AUTO_JSON *old = controller->statuses;
    const char *key;
    json_t *object;
    controller->statuses = json_object();
    for (size_t i = 0; i < LENGTH(stores); i++) {
        json_object_foreach (stores[i], key, object) {
            const char *uid = json_text_at(object, "metadata", "uid");
            if (json_at(old, uid))
                json_object_set(controller->statuses, uid, json_at(old, uid));
            if (cro_is_parent(object))
                queue_add(controller->parent_queue, key);
        }
    }
}

static void object_changed(void *arg, const char *key, json_t *object)
{
    struct fabric_controller *controller = arg;
    if (object)
        queue_object(controller, key, object);
    else
        forget(controller);
    fabric_queue_nodes_of(controller, key);
}

static void resource_changed(void *arg, const char *key, json_t *object)
{
    struct fabric_controller *controller = arg;
    const char *parent_name = json_text_at(object, "metadata", "labels", CRO_PARENT);
    object_changed(controller, key, object);
    if (parent_name)
        queue_add(controller->parent_queue, parent_name);
}

static void node_changed(void *arg, const char *name, const json_t *object)
{
    struct fabric_controller *controller = arg;
    if (controller->fabric.next)
        fabric_put_node(controller, name, object);
}

/*
 * Only a changed spec is checked, so a request that already conflicts can still be edited in other
 * ways, and deleted.
 */
static int validate(void *arg, struct admission_request *admission, struct error *err)
{
    const struct fabric_controller *controller = arg;
    if (!streq(admission->kind, "ComposabilityRequest") || !cro_is_parent(admission->object) ||
        cro_is_deleted(admission->object) ||
        json_equal(json_at(admission->object, "spec"), json_at(admission->old, "spec")))
        return 0;
    struct parent_request parent;
    parent_request_read(&parent, admission->object);
    if (controller->fabric.next && *parent.problem.text)
        warning_add(&admission->warnings, "kerf will not serve this request: %s",
                    parent.problem.text);
    if (streq(getenv("ENABLE_WEBHOOKS"), "false"))
        return 0;
    return parent_request_check(admission->object, informer_store(controller->request_informer),
                                err);
}

static void write_metrics(void *arg, struct buf *out)
{
    const struct fabric_controller *controller = arg;
    if (!controller->fabric.next)
        return;
    metric_single(out, "kerf_fabric_requests_total", "Requests sent to the fabric.",
                  (double)controller->fabric.calls);
    metric_single(out, "kerf_fabric_failures_total", "Exchanges with the fabric that failed.",
                  (double)controller->fabric.failures);
    metric_family(out, "kerf_fabric_cards", "gauge", "Cards that nodes have from the fabric.");
    for (const struct fabric_node_state *state = controller->nodes; state; state = state->hh.next) {
        double for_requests = 0, for_inventory = 0;
        if (!state->fabric_node.record.cards.count)
            continue;
        for_each_attached_card (card, &state->fabric_node.record.cards) {
            if (card->shown && text_starts(card->requester, INVENTORY_REQUESTER))
                for_inventory++;
            else if (card->shown)
                for_requests++;
        }
        metric_sample(out, "kerf_fabric_cards", LABELS("node", state->name, "for", "request"),
                      for_requests);
        metric_sample(out, "kerf_fabric_cards", LABELS("node", state->name, "for", "pool"),
                      for_inventory);
    }
    metric_family(out, "kerf_fabric_step_seconds", "gauge", "The age of a node's present step.");
    for (const struct fabric_node_state *state = controller->nodes; state; state = state->hh.next) {
        const struct fabric_change *change = &state->fabric_node.record.change;
        if (change->step)
            metric_sample(out, "kerf_fabric_step_seconds",
                          LABELS("node", state->name, "step", fabric_step_names[change->step]),
                          (double)(wall_ms() - change->since) / 1000);
    }
}

static int read_seconds(const char *flag, const char *text, int64_t *ret, struct error *err)
{
    if (!text_to_int(text, 1, 31536000, ret))
        return error_set(err, "--%s: must be between 1 and 31536000 seconds", flag);
    *ret *= 1000;
    return 0;
}

static int read_resource_type(struct fabric_controller *controller, struct error *err)
{
    const char *type = options.resource_type;
    if (!*type && controller->fabric.next)
        type = text_or(getenv("DEVICE_RESOURCE_TYPE"), "");
    if (*type && !streq(type, "DEVICE_PLUGIN") && !streq(type, "DRA"))
        return error_set(err, "the fabric's resource type \"%.40s\": expected DEVICE_PLUGIN or DRA",
                         type);
    controller->uses_dra = controller->fabric.next && streq(type, "DRA");
    return 0;
}

static int read_options(struct fabric_controller *controller, struct error *err)
{
    if (fabric_client_open(&controller->fabric, &client_options, err) ||
        read_resource_type(controller, err) ||
        read_seconds("fabric-timeout", options.timeout, &controller->step_timeout, err) ||
        read_seconds("fabric-check", options.check, &controller->check_period, err) ||
        read_seconds("fabric-pool-idle", options.idle, &controller->idle_time, err))
        return -1;
    if (controller->fabric.provider.asks_once &&
        controller->step_timeout < controller->fabric.provider.call_ms)
        log_warn("--fabric-timeout is under the %lld s that a call may take: after a lost reply, a "
                 "card that comes later could stay on its node unrecorded",
                 (long long)controller->fabric.provider.call_ms / 1000);
    controller->inventory_label = options.inventory_label;
    if (*options.inventory_label && strchr(options.inventory_label, '=') <= options.inventory_label)
        return error_set(err, "--fabric-pool-nodes: expected KEY=VALUE");
    for (size_t i = 0; i < options.inventory.count; i++)
        if (fabric_inventory_add(controller->inventory, options.inventory.items[i], err) < 0)
            return error_wrap(err, "--fabric-pool");
    if (controller->inventory->count && !controller->fabric.next)
        return error_set(err, "--fabric-pool: %s", controller->fabric.why_none.text);
    return 0;
}

static void *start(struct control *control, struct error *err)
{
    static struct fabric_controller self;
    self.control = control;
    struct fabric_context *context = fabric_context_of(&control->ledger);
    context->try_batch = fabric_try_batch;
    context->controller = &self;
    self.inventory = &context->inventory;
    if (read_options(&self, err) < 0)
        return NULL;
    self.fabric.kube = &control->kube;
    self.fabric.term = acting_term;
    self.fabric.term_arg = control;
    log_info("fabric: %s",
             self.fabric.next ? self.fabric.origins[FABRIC_MANAGER] : self.fabric.why_none.text);
    self.statuses = json_object();
    self.node_queue = queue_new("changing the cards of", NODES_AT_ONCE, fabric_sync_node, &self);
    self.request_queue = queue_new("serving", OBJECTS_AT_ONCE, fabric_sync_request, &self);
    /* Parent requests run one at a time, so that each knows which node the last has chosen. */
    self.parent_queue = queue_new("serving the request", 1, fabric_sync_parent, &self);
    struct informer_spec spec = {.query = {CRO_REQUESTS_PATH, NULL, cro_mask},
                                 .is_store = true,
                                 .changed = object_changed,
                                 .synced = resume,
                                 .arg = &self};
    self.request_informer = informer_start(&control->kube, &spec);
    spec.query = (struct kube_query){CRO_RESOURCES_PATH, NULL, cro_mask};
    spec.changed = resource_changed;
    self.resource_informer = informer_start(&control->kube, &spec);
    if (self.uses_dra) {
        fabric_follow_published(&self);
        fabric_follow_taints(&self);
    }
    return &self;
}

const struct control_hooks fabric_control = {.start = start,
                                             .resume = resume,
                                             .node_changed = node_changed,
                                             .validate = validate,
                                             .provision = fabric_provision,
                                             .metrics = write_metrics};
