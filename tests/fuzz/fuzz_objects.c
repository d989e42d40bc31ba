#include "agent/checkpoint.h"
#include "fuzz.h"
#include "kube/lease.h"
#include "plan/preempt.h"
#include "plan/review.h"

static void put(struct ledger *ledger, const json_t *object)
{
    const struct settings *settings = fuzz_settings();
    struct error err;
    AUTO_JSON *patch = json_array();
    review_pod(object, "ns", settings, (struct load){UNLIMITED, 9000, 90}, patch, &err);
    lease_read(object);
    for (int kind = 0; kind < N_RULE_KINDS; kind++) {
        struct rule *rule = rule_read(kind, object, settings);
        if (rule)
            ledger_put_rule(ledger, "ns", kind, rule->name, rule);
    }
    struct pod *pod = pod_read(object, settings);
    AUTO(offer) offer = {0};
    if (pod)
        ledger_put_pod(ledger, pod);
    else if (offer_read(&offer, object, settings, &err) == 0 && offer.cards.count)
        ledger_put_node(ledger, "n", &offer);
}

/* A list of Kubernetes objects of any kinds goes into a ledger, whose pods are then placed. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO(admission) admission = {0};
    checkpoint_parse(&admission, (const char *)data, size, "r", &err);

    AUTO(ledger) ledger = {0};
    AUTO_JSON *objects = json_read((const char *)data, size, NULL, &err);
    for_each_json (object, objects)
        put(&ledger, object);
    struct node *node = ledger_node(&ledger, "n");
    for (struct entry *entry = ledger.unbound; entry; entry = entry->next) {
        if (entry->pod->fault)
            continue;
        struct placing placing = placing_of(&ledger, entry, 0);
        AUTO(grants) grants = {0};
        AUTO(preemption) plan = {0};
        if (place_pod(&placing, &node, 1, &grants))
            ledger_hold(&ledger, entry, node, &grants, 1);
        else if (!preempt_plan(&ledger, &placing, &node, 1, &plan))
            free(place_shortage(&placing, &node, 1));
    }
    return 0;
}
