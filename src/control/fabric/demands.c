#include "control/fabric/composer.h"
#include "plan/spread.h"

static char *make_name(void)
{
    uint16_t bits[8];
    arc4random_buf(bits, sizeof bits);
    return xprintf("gpu-%04x%04x-%04x-4%03x-%04x-%04x%04x%04x", bits[0], bits[1], bits[2],
                   bits[3] & 0xfff, (bits[4] & 0x3fff) | 0x8000, bits[5], bits[6], bits[7]);
}

static json_t *plan_status(struct composer *composer, const json_t *request)
{
    AUTO_FREE struct spread_node *nodes = NULL;
    size_t count = 0;
    for (const struct post *post = composer->posts; post; post = post->hh.next) {
        const struct node *node = ledger_node(&composer->control->ledger, post->name);
        if (post->berth.uid && node)
            *APPEND(nodes, count) =
                (struct spread_node){&post->berth, node_has_agent(&post->berth, node),
                                     wall_ms() < post->recall.stranger_until};
    }
    return spread_plan(&(struct spread){request, composer->requests.objects,
                                        composer->resources.objects, nodes, count, make_name,
                                        composer->statuses});
}

/* The watch will show the change. A repeat before then is harmless, since children have names. */
static void on_child_written(void *work, const struct kube_reply *reply)
{
    if (reply->ok || reply->status == 409)
        work_retry_after(work, 500);
    else
        work_retry(work, reply->why.text);
}

static void delete_object(struct composer *composer, const json_t *object, struct work *work)
{
    AUTO_FREE char *path = object_path(object, "");
    kube_write(&composer->control->kube, "DELETE", path,
               json_pack("{s{sO}}", "preconditions", "uid", json_at(object, "metadata", "uid")),
               on_child_written, work);
}

/* Makes one write that brings the children nearer to the list in the status. */
static bool tend_children(struct composer *composer, const json_t *request,
                          const struct demand *demand, struct work *work)
{
    json_t *listed = json_at(request, "status", "resources"), *item;
    const char *name;
    json_object_foreach (composer->resources.objects, name, item) {
        if (!is_child_of(item, demand->name))
            continue;
        if (json_is_true(json_at(item, "spec", "force_detach")) != demand->force) {
            object_patch(composer, item,
                         json_pack("{s{sb}}", "spec", "force_detach", demand->force), work);
            return true;
        }
        if (!json_at(listed, name) && !is_leaving(item)) {
            delete_object(composer, item, work);
            return true;
        }
    }
    json_object_foreach (listed, name, item) {
        if (json_at(composer->resources.objects, name))
            continue;
        json_t *child = json_pack(
            "{ss ss s{ss s{ss} s[s]} s{ss ss sO sb}}", "apiVersion", CRO_VERSION, "kind",
            "ComposableResource", "metadata", "name", name, "labels", CRO_PARENT, demand->name,
            "finalizers", CRO_FINALIZER, "spec", "type", "gpu", "model", demand->model,
            "target_node", json_at(item, "node_name"), "force_detach", demand->force);
        kube_write(&composer->control->kube, "POST", RESOURCES, child, on_child_written, work);
        return true;
    }
    return false;
}

/* A name that is mistyped only waits: the node must have been there. */
static bool has_lost_its_node(const struct composer *composer, const json_t *request,
                              const struct demand *demand)
{
    json_t *listed = json_at(request, "status", "resources");
    const json_t *first = json_object_iter_value(json_object_iter(listed));
    const struct post *post = post_find(composer, demand->target);
    return *demand->target && !is_leaving(request) && !(post && post->berth.uid) &&
           streq(json_text_at(first, "node_name"), demand->target);
}

static void serve(struct composer *composer, const json_t *request, const struct demand *demand,
                  struct work *work)
{
    if (!is_leaving(request) && object_set_finalizer(composer, request, true, work))
        return;
    if (has_lost_its_node(composer, request, demand)) {
        object_event(composer, request, true, "NodeGone", "its node is gone, so it is deleted");
        delete_object(composer, request, work);
        return;
    }
    /* The names are stored before the children are made, so that none is ever made twice. */
    json_t *status = plan_status(composer, request);
    bool short_of_nodes = streq(json_text_at(status, "state"), "NodeAllocating");
    bool finished = streq(json_text_at(status, "state"), "Deleting");
    if (object_set_status(composer, request, status, short_of_nodes, work) ||
        tend_children(composer, request, demand, work) ||
        (finished && object_set_finalizer(composer, request, false, work)))
        return;
    if (short_of_nodes)
        work_retry_after(work, 5000);
    else
        work_done(work);
}

void demand_run(void *arg, struct work *work)
{
    struct composer *composer = arg;
    const json_t *request = json_at(composer->requests.objects, work_key(work));
    if (!is_demand(request) || !composer_may_act(composer) ||
        (is_leaving(request) && !has_finalizer(request))) {
        work_done(work);
        return;
    }
    struct demand demand;
    demand_read(&demand, request);
    const char *type = json_text_at(request, "spec", "resource", "type");
    const char *served = json_text_at(request, "status", "scalarResource", "type");
    if (!composer->fabric.next)
        object_decline(composer, request, composer->fabric.why_none.text, work);
    else if (!streq(type, "gpu") && !streq(served, "gpu") && !json_at(request, "status", "wanted"))
        object_decline(composer, request, demand.problem.text, work);
    else if (watch_is_absent(composer->resources.watch))
        object_decline(composer, request, "the CRD of ComposableResource is not installed", work);
    else
        serve(composer, request, &demand, work);
}
