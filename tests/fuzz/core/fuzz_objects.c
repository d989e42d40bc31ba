#include "api/deviceplugin/checkpoint.h"
#include "control/pod_admission.h"
#include "control/reapply.h"
#include "control/warnings.h"
#include "core/feed.h"
#include "fuzz.h"
#include "kube/lease.h"
#include "sched/cycle.h"
#include "sched/preempt.h"

static void put(struct ledger *ledger, const json_t *object)
{
    const struct settings *settings = fuzz_settings();
    struct error err;
    AUTO_JSON *patch = json_array();
    admit_pod(ledger, object, "ns", settings, patch, &err);
    AUTO(warnings) warnings = {0};
    warnings_find(&warnings, "Pod", object, settings);
    warnings_find(&warnings, "ResourceQuota", object, settings);
    warnings_find(&warnings, "Node", object, settings);
    AUTO_JSON *updated = json_deep_copy(object);
    AUTO_JSON *changes = reapply_changes(updated, object);
    reapply_restore(updated, object, changes, "ns", settings);
    lease_read(object);
    const struct ledger_source *sources[MAX_LEDGER_SOURCES];
    const char *name = json_text_at(object, "metadata", "name");
    for (size_t i = ledger_sources(ledger, settings, sources); name && i-- > 0;)
        sources[i]->put(ledger, "ns", name, object, settings);
    struct pod *pod = pod_read(object, settings);
    AUTO(node_resources) resources = {0};
    if (pod)
        ledger_put_pod(ledger, pod);
    else if (node_resources_read(&resources, object, settings, &err) == 0 &&
             resources_cards(&resources)->count)
        ledger_put_node(ledger, "n", &resources);
}

/* A list of Kubernetes objects of any kinds goes into a ledger, whose pods are then placed. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO(checkpoint) checkpoint = {0};
    checkpoint_parse(&checkpoint, (const char *)data, size, ONE_RESOURCE("r"), &err);

    AUTO(ledger) ledger = {0};
    AUTO_JSON *objects = json_read((const char *)data, size, NULL, &err);
    for_each_json (object, objects)
        put(&ledger, object);
    struct node *node = ledger_node(&ledger, "n");
    for (struct pod_info *info = ledger.unbound; info; info = info->next) {
        if (info->pod->fault)
            continue;
        struct cycle cycle = cycle_begin(&ledger, info, 0);
        cycle.nodes = &node;
        cycle.n_nodes = 1;
        AUTO(snapshot) snapshot = snapshot_begin(&ledger);
        AUTO(trace) trace = {0};
        AUTO(decision) decision = sched_run(&snapshot, &cycle, &trace);
        snapshot_commit(&snapshot, 1);
        if (decision.type == DECISION_PLACE && !info->allocations)
            abort();
    }
    return 0;
}
