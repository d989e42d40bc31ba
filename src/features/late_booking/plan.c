#include "features/late_booking/plan.h"

#include <assert.h>

#include "control/hooks.h"
#include "core/late_booking.h"
#include "sched/explain.h"

/* The ledger keeps no constraints for a bound pod, so an open one keeps its object. */
struct unbound_object {
    json_t *pod; /* without its nodeName */
};

static void unbound_object_done(void *arg)
{
    struct unbound_object *object = arg;
    json_decref(object->pod);
}

static const struct state_type unbound_object_type = {.size = sizeof(struct unbound_object),
                                                      .done = unbound_object_done};

static void read_pod(struct pod *pod, const json_t *object, UNUSED const struct settings *settings)
{
    if (!pod_awaits_late_booking(pod) ||
        json_at(object, "metadata", "annotations", POD_BOOKING_REFUSED))
        return;
    struct unbound_object *kept = states_need(&pod->states, &unbound_object_type);
    kept->pod = json_deep_copy(object);
    json_object_del(json_at(kept->pod, "spec"), "nodeName");
}

const struct ledger_hooks late_booking_ledger_hooks = {
    .allocation_keys = (const char *const[]){POD_BOOKING_REFUSED, NULL},
    .read_pod = read_pod,
};

bool late_booking_is_open(const struct pod *pod)
{
    return states_find(&pod->states, &unbound_object_type);
}

/* The webhook does not check a pod of another scheduler, which may never come to kerf's nodes. */
static int check_as_new(const struct ledger *ledger, const struct pod *pod, json_t *object,
                        const struct settings *settings, struct error *err)
{
    AUTO_JSON *patch = json_array();
    const struct pod_admission admission = {ledger,
                                            settings,
                                            pod->namespace,
                                            object,
                                            patch,
                                            .kind = pod->kind,
                                            .requests = {pod->requests, pod->n_requests}};
    for_each_stateless_hook (check_pod)
        if (hooks->check_pod(&admission, err) < 0)
            return -1;
    return 0;
}

/*
 * A copy of the node in which only the cards can keep a pod off. The pod is there already, so the
 * rest is for kubelet to judge, and an agent that is handing over still answers for it.
 */
static struct node with_only_cards(const struct node *node)
{
    struct node copy = *node;
    copy.agent_until = FOREVER;
    copy.agent_unready = copy.keeps_cpu_memory = copy.kubelet_may_reject = false;
    copy.device_ids_used = 0;
    copy.resources.device_ids = INT32_MAX;
    return copy;
}

static int pick_cards(struct ledger *ledger, struct pod *unbound, const struct node *real,
                      int64_t now, struct device_allocations *ret, struct error *err)
{
    scalar_resources_done(&unbound->scalars);
    unbound->cpu_memory = (struct cpu_memory){0};
    struct pod_info info = {.pod = unbound};
    struct node copy = with_only_cards(real), *node = &copy;
    struct cycle cycle = cycle_begin(ledger, &info, now);
    cycle.nodes = &node;
    cycle.n_nodes = 1;
    struct unschedulable_reason why;
    if (fit_pod(&cycle, node, ret, &why))
        return 0;
    AUTO_FREE char *lack = explain_unschedulable(&cycle);
    return error_set(err, "kerf's scheduler did not place it, and %s has no free card for it: %s",
                     node->name, lack);
}

int late_booking_plan(struct ledger *ledger, const struct pod *pod, const struct settings *settings,
                      int64_t now, struct device_allocations *ret, struct error *err)
{
    const struct unbound_object *kept = states_find(&pod->states, &unbound_object_type);
    assert(kept);
    if (check_as_new(ledger, pod, kept->pod, settings, err) < 0)
        return -1;
    struct pod *unbound = pod_read(kept->pod, settings);
    int result;
    if (unbound->fault)
        result = error_set(err, "%s", unbound->fault);
    else
        result = pick_cards(ledger, unbound, ledger_node(ledger, pod->node), now, ret, err);
    pod_free(unbound);
    return result;
}
