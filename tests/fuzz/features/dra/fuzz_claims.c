#include "control/pod_admission.h"
#include "core/feed.h"
#include "features/dra/plan/bind_steps.h"
#include "fuzz.h"
#include "sched/fit.h"

/* An object with a `kind` goes to the sources of that kind, and one with `gone` is removed. */
static void put(struct ledger *ledger, const json_t *object, const struct settings *settings)
{
    const char *kind = text_or(json_text_at(object, "kind"), "");
    const char *name = text_or(json_text_at(object, "metadata", "name"), "");
    const json_t *stored = json_at(object, "gone") ? NULL : object;
    const struct ledger_source *sources[MAX_LEDGER_SOURCES];
    struct error err;
    if (!text_is_name(name))
        return;
    for (size_t i = ledger_sources(ledger, settings, sources); i-- > 0;)
        if (streq(strrchr(sources[i]->path, '/') + 1, kind))
            sources[i]->put(ledger, "ns", name, stored, settings);
    if (streq(kind, "nodes"))
        ledger_read_node(ledger, name, stored, settings, &err);
    if (!streq(kind, "pods"))
        return;
    AUTO_JSON *patch = json_array();
    admit_pod(ledger, object, "ns", settings, patch, &err);
    struct pod *pod = pod_read(object, settings);
    if (pod && stored)
        ledger_put_pod(ledger, MOVE(pod));
    else if (pod)
        ledger_remove_pod(ledger, pod->uid);
    pod_free(pod);
}

static void place(struct ledger *ledger, struct pod_info *info)
{
    AUTO_FREE struct node **nodes = NULL;
    struct cycle cycle = cycle_begin(ledger, info, 0);
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        if (node->exists)
            *APPEND(nodes, cycle.n_nodes) = node;
    cycle.nodes = nodes;
    AUTO(trace) trace = {0};
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    AUTO(decision) decision = sched_run(&snapshot, &cycle, &trace);
    snapshot_commit(&snapshot, FOREVER);
    if (decision.type != DECISION_PLACE || !info->pod->rules ||
        !assumed_is_valid(info->allocations, 0))
        return;
    struct bind_step step = bind_next_step(info);
    if (step.type == STEP_ALLOCATE)
        json_decref(bind_status(info->allocations, step.use));
}

/* A list of DRA's objects, nodes and pods goes into a ledger. Pods are placed as they come. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct settings settings;
    struct error err;
    if (!settings.scheduler_name) {
        settings_init(&settings);
        settings_set(&settings, "dra", "true", &err);
    }
    AUTO_JSON *objects = json_read((const char *)data, size, NULL, &err);
    AUTO(ledger) ledger = {0};
    for_each_json (object, objects) {
        put(&ledger, object, &settings);
        for (struct pod_info *info = ledger.unbound; info; info = info->next)
            if (!info->allocations && !info->pod->fault)
                place(&ledger, info);
    }
    return 0;
}
