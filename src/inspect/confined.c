#include "inspect/confined.h"

#include <assert.h>

#include "core/pod_group.h"
#include "inspect/cards.h"
#include "inspect/hooks.h"
#include "inspect/waiting.h"
#include "inspect/why.h"

void confinement_begin(const struct confinement *scope)
{
    assert(scope->namespace);
    for_each_module (module)
        if (module->inspect && module->inspect->confine)
            module->inspect->confine(scope->ledger, scope->namespace);
}

static bool has_bookings_of(const struct node *node, const char *namespace)
{
    for (const struct allocation *each = node->allocations; each; each = each->next)
        if (each->info->pod->allocated.count && streq(each->info->pod->namespace, namespace))
            return true;
    return false;
}

static void add_booked(struct device_amounts *sum, const json_t *pods)
{
    for_each_json (share, pods)
        device_amounts_add(sum, (struct device_amounts){1, json_int_at(share, "memoryMiB"),
                                                        json_int_at(share, "cores")});
}

/* `card` lists only the namespace's pods already. NULL if it has none. */
static json_t *confine_card(const json_t *card)
{
    static const char *const kept[] = {"id",        "index",       "type",  "mode", "state",
                                       "memoryMiB", "reservedMiB", "cores", "pods"};
    AUTO_JSON *own = json_object(), *partitions = json_array();
    struct device_amounts booked = {0};
    for (size_t i = 0; i < LENGTH(kept); i++)
        json_object_set(own, kept[i], json_at(card, kept[i]));
    if (streq(json_text_at(card, "state"), "idle")) /* that is about all the card's pods */
        json_object_set_new(own, "state", json_string("ok"));
    add_booked(&booked, json_at(card, "pods"));
    for_each_json (partition, json_at(card, "slices")) {
        if (json_array_size(json_at(partition, "pods")))
            json_array_append(partitions, partition);
        add_booked(&booked, json_at(partition, "pods"));
    }
    if (!booked.slots)
        return NULL;
    if (json_at(card, "slices"))
        json_object_set(own, "slices", partitions);
    json_object_set_new(own, "bookedMiB", json_integer(booked.memory));
    json_object_set_new(own, "bookedCores", json_integer(booked.cores));
    return json_incref(own);
}

static json_t *confined_node(const struct node *node, const char *namespace)
{
    AUTO_JSON *whole = json_object();
    add_cards_report(whole, (struct report_scope){node, namespace, NULL});
    json_t *cards = json_array();
    for_each_json (card, json_at(whole, "cards"))
        json_array_append_new(cards, confine_card(card));
    return json_pack("{ss ss so}", "name", node->name, "agent", agent_state(node), "cards", cards);
}

json_t *confined_status(const struct confinement *scope, const char *node)
{
    AUTO_JSON *specs = waiting_specs_read(scope->kube, scope->namespace);
    AUTO(node_list) all = ledger_sorted_nodes(scope->ledger);
    json_t *nodes = json_array();
    for (size_t i = 0; i < all.count; i++)
        if ((!node || streq(node, all.items[i]->name)) &&
            has_bookings_of(all.items[i], scope->namespace))
            json_array_append_new(nodes, confined_node(all.items[i], scope->namespace));
    json_t *report =
        json_pack("{ss ss* so so}", "confinedTo", scope->namespace, "node", node, "nodes", nodes,
                  "waiting", waiting_report(scope->ledger, scope->namespace, specs));
    for_each_status_table (table) {
        json_object_set_new(report, table->key, json_array());
        if (table->confined_rows)
            json_object_set_new(report, table->key, table->confined_rows(scope));
    }
    return report;
}

/* A cycle starts from a pod with no place, and a group's cycle from members with none. */
static void release_assumed(struct ledger *ledger, const struct pod_info *info)
{
    for (struct pod_info *each = ledger->unbound; each; each = each->next)
        if (each->allocations && (each == info || pods_are_grouped(each, info)))
            ledger_release(ledger, each, NULL);
}

static void explain_waiting(const struct confinement *scope, struct pod_info *info,
                            const json_t *object, json_t *report)
{
    AUTO_FREE char *cause = why_no_cycle(info->pod, object, scope->settings);
    why_add_summary(report, info, object, cause);
    if (cause)
        return;
    release_assumed(scope->ledger, info);
    why_add_steps(report, scope->ledger, info, object, scope->namespace);
    for_each_module (module)
        if (module->inspect && module->inspect->explain_confined)
            module->inspect->explain_confined(scope, object, report);
    why_conclude(report, scope->ledger, object);
    json_object_set_new(report, "unread", json_array());
}

json_t *confined_why(const struct confinement *scope, const json_t *object, struct error *err)
{
    struct pod *pod = pod_read(object, scope->settings);
    if (!pod || !streq(pod->namespace, scope->namespace)) {
        pod_free(pod);
        error_write(err, "the API server sent no Pod of this namespace");
        return NULL;
    }
    json_t *report = why_begin(pod, object, scope->settings);
    json_object_set_new(report, "confinedTo", json_string(scope->namespace));
    if (pod->node) {
        why_add_bound(report, scope->ledger, pod, object, NULL);
        pod_free(pod);
    } else {
        explain_waiting(scope, ledger_put_pod(scope->ledger, pod), object, report);
    }
    for_each_module (module)
        if (module->inspect && module->inspect->explain_pod_confined)
            module->inspect->explain_pod_confined(scope, object, report);
    return report;
}

/* A team's stored name is "NAMESPACE/NAME" of its quota, which may lie in another namespace. */
static void confine_team_rows(json_t *rows, const char *namespace)
{
    AUTO_FREE char *own = xprintf("%s/", namespace);
    for_each_json (row, rows) {
        const char *name = text_or(json_text_at(row, "name"), ""), *slash = strrchr(name, '/');
        if (slash && !text_starts(name, own))
            json_object_set_new(row, "name", json_string(slash + 1));
    }
}

json_t *confined_usage(const struct confinement *scope, struct usage_query query, struct error *err)
{
    query.namespace = scope->namespace;
    const struct usage_source source = {scope->kube, scope->ledger, scope->settings,
                                        scope->own_namespace};
    json_t *report = usage_report_awaited(&source, &query, err);
    json_object_set_new(report, "confinedTo", json_string(scope->namespace));
    if (streq(query.by, "team"))
        confine_team_rows(json_at(report, "rows"), scope->namespace);
    /* A warning is about a store that all namespaces share, and may quote from it. */
    if (json_array_size(json_at(report, "warnings")))
        json_object_set_new(
            report, "warnings",
            json_pack("[s]", "some totals could not be read; an administrator can see which"));
    return report;
}
