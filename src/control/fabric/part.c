#include "base/log.h"
#include "base/metrics.h"
#include "control/fabric/composer.h"

enum { NODES_AT_ONCE = 32, OBJECTS_AT_ONCE = 8 };

static struct {
    const char *provider, *endpoint, *secret_dir, *pool_label, *timeout, *idle, *check;
    struct strings pool;
} options = {"", "", "", "", "300", "600", "30", {0}};

static const struct flag flags[] = {
    {"fabric-provider", "NAME", "redfish or sunfish [$CDI_PROVIDER_TYPE]", &options.provider, NULL},
    {"fabric-endpoint", "URL", "of the fabric manager [$SUNFISH_ENDPOINT]", &options.endpoint,
     NULL},
    {"fabric-secret-dir", "DIR", "Redfish's username, password and ca.crt", &options.secret_dir,
     NULL},
    {"fabric-timeout", "SECONDS", "the deadline of each step", &options.timeout, NULL},
    {"fabric-check", "SECONDS", "between checks of attached cards", &options.check, NULL},
    {"fabric-pool", "MODEL,MIB,MOST", "cards to attach for waiting pods", NULL, &options.pool},
    {"fabric-pool-idle", "SECONDS", "before such a card goes back", &options.idle, NULL},
    {"fabric-pool-nodes", "KEY=VALUE", "the label of the nodes that get them", &options.pool_label,
     NULL},
    {0},
};

bool composer_may_act(const struct composer *composer)
{
    return sync_may_act(composer->control) && watch_is_synced(composer->requests.watch) &&
           watch_is_synced(composer->resources.watch);
}

static bool may_write(const void *control)
{
    return sync_may_act(control);
}

static void wake_object(struct composer *composer, const char *key, const json_t *object)
{
    if (is_demand(object))
        queue_add(composer->demand_queue, key);
    else
        queue_add_after(composer->claim_queue, key, json_at(object, "status") ? STATUS_MS : 0);
}

static void resume(void *arg)
{
    struct composer *composer = arg;
    const struct shelf *shelves[] = {&composer->requests, &composer->resources};
    const char *key;
    json_t *object;
    for (size_t i = 0; i < LENGTH(shelves); i++)
        json_object_foreach (shelves[i]->objects, key, object)
            wake_object(composer, key, object);
    for (const struct post *post = composer->posts; post; post = post->hh.next)
        queue_add(composer->post_queue, post->name);
}

/* Drops the statuses of objects that are gone, and wakes the parents of children that are. */
static void forget(struct composer *composer)
{
    const struct shelf *shelves[] = {&composer->requests, &composer->resources};
    AUTO_JSON *old = composer->statuses;
    const char *key;
    json_t *object;
    composer->statuses = json_object();
    for (size_t i = 0; i < LENGTH(shelves); i++) {
        json_object_foreach (shelves[i]->objects, key, object) {
            const char *uid = json_text_at(object, "metadata", "uid");
            if (json_at(old, uid))
                json_object_set(composer->statuses, uid, json_at(old, uid));
            if (is_demand(object))
                queue_add(composer->demand_queue, key);
        }
    }
}

static void object_changed(struct composer *composer, const struct shelf *shelf, const char *key)
{
    if (!key) {
        resume(composer);
        return;
    }
    const json_t *object = json_at(shelf->objects, key);
    const char *parent = json_text_at(object, "metadata", "labels", CRO_PARENT);
    if (object)
        wake_object(composer, key, object);
    else
        forget(composer);
    if (parent && shelf == &composer->resources)
        queue_add(composer->demand_queue, parent);
    wake_posts_of(composer, key);
}

static void request_changed(void *composer, const char *key)
{
    object_changed(composer, &((struct composer *)composer)->requests, key);
}

static void resource_changed(void *composer, const char *key)
{
    object_changed(composer, &((struct composer *)composer)->resources, key);
}

static void node_changed(void *arg, const char *name, const json_t *object)
{
    struct composer *composer = arg;
    if (composer->fabric.next)
        post_put(composer, name, object);
}

/* An object that breaks a rule already can still be edited in other ways, and deleted. */
static int validate(void *arg, struct review *review, struct error *err)
{
    const struct composer *composer = arg;
    if (!streq(review->kind, "ComposabilityRequest") || !is_demand(review->object) ||
        is_leaving(review->object) || streq(getenv("ENABLE_WEBHOOKS"), "false") ||
        json_equal(json_at(review->object, "spec"), json_at(review->old, "spec")))
        return 0;
    return demand_check(review->object, composer->requests.objects, err);
}

static void write_metrics(void *arg, struct buf *out)
{
    const struct composer *composer = arg;
    if (!composer->fabric.next)
        return;
    metric_single(out, "kerf_fabric_requests_total", "Requests sent to the fabric.",
                  (double)composer->fabric.calls);
    metric_single(out, "kerf_fabric_failures_total", "Exchanges with the fabric that failed.",
                  (double)composer->fabric.failures);
    metric_family(out, "kerf_fabric_cards", "gauge", "Cards that nodes have from the fabric.");
    for (const struct post *post = composer->posts; post; post = post->hh.next) {
        double counts[2] = {0};
        for_each_guest (guest, &post->berth.journal.guests)
            counts[text_starts(guest->owner, POOL_OWNER)] += guest->shown;
        for (size_t i = 0; post->berth.journal.guests.count && i < LENGTH(counts); i++)
            metric_sample(out, "kerf_fabric_cards",
                          LABELS("node", post->name, "for", i ? "pool" : "request"), counts[i]);
    }
    metric_family(out, "kerf_fabric_step_seconds", "gauge", "The age of a node's present step.");
    for (const struct post *post = composer->posts; post; post = post->hh.next) {
        const struct change_record *change = &post->berth.journal.change;
        if (change->step)
            metric_sample(out, "kerf_fabric_step_seconds",
                          LABELS("node", post->name, "step", step_names[change->step]),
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

static int read_options(struct composer *composer, struct error *err)
{
    if (fabric_open(&composer->fabric, options.provider, options.endpoint, options.secret_dir,
                    err) ||
        read_seconds("fabric-timeout", options.timeout, &composer->patience, err) ||
        read_seconds("fabric-check", options.check, &composer->check_period, err) ||
        read_seconds("fabric-pool-idle", options.idle, &composer->idle_time, err))
        return -1;
    composer->pool_label = options.pool_label;
    if (*options.pool_label && strchr(options.pool_label, '=') <= options.pool_label)
        return error_set(err, "--fabric-pool-nodes: expected KEY=VALUE");
    for (size_t i = 0; i < options.pool.count; i++)
        if (pool_add(&composer->pool, options.pool.items[i], err) < 0)
            return error_wrap(err, "--fabric-pool");
    if (composer->pool.count && !composer->fabric.next)
        return error_set(err, "--fabric-pool: %s", composer->fabric.why_none.text);
    return 0;
}

static void *start(struct control *control, struct error *err)
{
    static struct composer self;
    self.control = control;
    if (read_options(&self, err) < 0)
        return NULL;
    self.fabric.may_write = may_write;
    self.fabric.arg = control;
    log_info("fabric: %s", self.fabric.next ? self.fabric.origin : self.fabric.why_none.text);
    self.statuses = json_object();
    self.post_queue = queue_new("changing the cards of", NODES_AT_ONCE, post_run, &self);
    self.claim_queue = queue_new("serving", OBJECTS_AT_ONCE, claim_run, &self);
    /* One at a time, so that each knows which node the last one chose. */
    self.demand_queue = queue_new("serving the request", 1, demand_run, &self);
    shelf_start(&self.requests, &control->kube, &(struct kube_query){REQUESTS, NULL, claim_shape},
                request_changed, &self);
    shelf_start(&self.resources, &control->kube, &(struct kube_query){RESOURCES, NULL, claim_shape},
                resource_changed, &self);
    return &self;
}

const struct control_part fabric_part = {.name = "fabric",
                                         .flags = flags,
                                         .start = start,
                                         .resume = resume,
                                         .node_changed = node_changed,
                                         .validate = validate,
                                         .serve_waiting = pool_serve,
                                         .metrics = write_metrics};
