#include "control/hooks.h"
#include "core/feed.h"
#include "features/budget/inspect/inspect.h"
#include "features/budget/model/teams.h"
#include "fuzz.h"
#include "sched/cycle.h"

static void put(struct cluster *cluster, const json_t *object)
{
    const char *namespace = json_text_at(object, "metadata", "namespace");
    const char *name = json_text_at(object, "metadata", "name");
    const struct settings *settings = &cluster->settings;
    struct error err;
    for (size_t i = 0; namespace && name && i < N_SPELLINGS; i++)
        if (streq(json_text_at(object, "kind"), quota_spellings[i].kind) &&
            streq(json_text_at(object, "apiVersion"), quota_spellings[i].api_version))
            budget_ledger_hooks.sources[i].put(&cluster->ledger, namespace, name,
                                               json_at(object, "spec") ? object : NULL, settings);
    AUTO(warnings) warnings = {0};
    warnings_find(&warnings, text_or(json_text_at(object, "kind"), ""), object, settings);
    struct pod *pod =
        streq(json_text_at(object, "kind"), "Pod") ? pod_read(object, settings) : NULL;
    if (pod)
        ledger_put_pod(&cluster->ledger, pod);
    if (streq(json_text_at(object, "kind"), "Node"))
        ledger_read_node(&cluster->ledger, "n", object, settings, &err);
    budgets_of(&cluster->ledger);
}

static void place_all(struct ledger *ledger)
{
    struct node *node = ledger_node(ledger, "n");
    for (struct pod_info *info = ledger->unbound; info; info = info->next) {
        if (info->pod->fault)
            continue;
        struct cycle cycle = cycle_begin(ledger, info, 0);
        cycle.nodes = &node;
        cycle.n_nodes = 1;
        AUTO(snapshot) snapshot = snapshot_begin(ledger);
        AUTO(trace) trace = {0};
        AUTO(decision) decision = sched_run(&snapshot, &cycle, &trace);
        snapshot_commit(&snapshot, 1);
        assert(!decision.node || !cycle.terms.blocked);
    }
}

/* A list of quotas, nodes and pods. Once the pods have gone, no team may have anything booked. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct settings settings;
    struct error err;
    if (!settings.scheduler_name) {
        settings_init(&settings);
        settings_set(&settings, "compositeQuotaNamespaces", "admin", &err);
    }
    struct cluster cluster = {.settings = settings};
    struct ledger *ledger = &cluster.ledger;
    AUTO_JSON *objects = json_read((const char *)data, size, NULL, &err);
    for_each_json (object, objects)
        put(&cluster, object);
    place_all(ledger);
    AUTO_JSON *rows = teams_table.rows(&cluster, NULL);
    AUTO(strings) cells = {0};
    for_each_json (row, rows)
        teams_table.cells(row, &cells);
    while (ledger->pod_infos)
        ledger_remove_pod(ledger, ledger->pod_infos->pod->uid);
    const struct budgets *budgets = budgets_of(ledger);
    for (const struct team *team = budgets ? budgets->teams : NULL; team; team = team->hh.next)
        assert(!charge_units(&team->booked) && !charge_units(&team->staying));
    ledger_done(ledger);
    return 0;
}
