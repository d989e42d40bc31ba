/*
 * The lines are a list of modes, the agent's status of modes, its slices, its shared cards, and
 * control's copy of the counts. Each further one is a count by hand: "0-1g.5gb=2".
 */
#include "features/partition/partitioned_cards.h"
#include "features/partition/plan/by_hand.h"
#include "features/partition/plan/modes_asked.h"
#include "fuzz.h"
#include "inspect/cards.h"

static json_t *read_annotations(char *rest)
{
    static const char *const keys[] = {NODE_MODES_ASKED, NODE_MODE_STATUS, NODE_PARTITIONS,
                                       NODE_CARDS, NODE_PLAN_OWN_COUNTS};
    json_t *annotations = json_pack("{ss ss}", NODE_AGENT, "1", NODE_PLAN_PARTITIONS, "[]");
    for (size_t i = 0; rest && i < LENGTH(keys); i++)
        json_object_set_new(annotations, keys[i], json_string(strsep(&rest, "\n")));
    for (char *line; (line = strsep(&rest, "\n"));) {
        AUTO_FREE char *key = xprintf(NODE_PLAN_COUNTS "%s", strsep(&line, "="));
        json_object_set_new(annotations, key, json_string(text_or(line, "")));
    }
    return annotations;
}

static void check_by_hand(struct node *node)
{
    AUTO(geometry_plan) plan;
    geometry_plan_start(&plan, node, false);
    struct error err;
    if (!node_has_plan_by_hand(node) || geometry_plan_by_hand(&plan, &err) != BY_HAND_PLANNED)
        return;
    AUTO_FREE char *encoded = geometries_encode(&plan.geometries);
    AUTO(geometries) again = {0};
    if (geometries_decode(&again, encoded, &err) < 0)
        abort(); /* a plan that no agent could read */
}

static void plan_modes(struct ledger *ledger, struct node *node)
{
    struct pod_info *waiting[] = {put_waiting(ledger, fuzz_settings(), "gpu", 2, 2, "1"),
                                  put_waiting(ledger, fuzz_settings(), "mig-1g.5gb", 2, 1, "1"),
                                  put_waiting(ledger, fuzz_settings(), "gpu-10gb", 1, 0, "1")};
    AUTO(geometry_plan) plan;
    geometry_plan_start(&plan, node, false);
    AUTO(mode_plans) modes = mode_plans_start(&plan, 1);
    mode_plans_serve(&modes, ledger, waiting, LENGTH(waiting), 0);
    AUTO_FREE char *asked = modes_to_ask(node, modes.items);
    node_expect_modes(ledger, node, asked);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, strnlen((const char *)data, size));
    AUTO_JSON *object = json_pack("{s{so}}", "metadata", "annotations", read_annotations(text));
    AUTO(ledger) ledger = {0};
    AUTO(node_resources) resources = {0};
    struct error err;
    node_resources_read(&resources, object, fuzz_settings(), &err);
    ledger_put_node(&ledger, "a", &resources);
    struct node *node = ledger_node(&ledger, "a");
    if (!node_partitions(node))
        return 0;
    AUTO_JSON *report = json_object();
    add_cards_report(report, (struct report_scope){.node = node});
    check_by_hand(node);
    plan_modes(&ledger, node);
    return 0;
}
