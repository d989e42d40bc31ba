#include "inspect/gauges.h"
#include "inspect/report.h"
#include "model/names.h"
#include "plan/fit.h"

static json_t *used_mib(const json_t *gauge)
{
    return json_at(gauge, "memory") ? json_integer(json_int_at(gauge, "memory") >> 20) : NULL;
}

json_t *holdings_report(const struct pod *pod, const char *uuid, const json_t *gauges)
{
    json_t *list = json_array();
    const struct request *requests = pod->n_units ? pod->units : pod->requests;
    for (size_t g = 0; g < pod->grants.count; g++) {
        const struct grant *grant = &pod->grants.items[g];
        const char *container = "?";
        for (size_t r = 0; r < pod->n_units + pod->n_requests; r++)
            container = requests[r].position == grant->position ? requests[r].container : container;
        if ((uuid && !streq(uuid, grant->uuid)) ||
            (grant->kind == CONTAINER_INIT && pod->started && !pod->n_units))
            continue;
        AUTO_FREE char *key =
            xprintf("%s/%s/%s/%s", grant->uuid, pod->namespace, pod->name, container);
        json_array_append_new(list,
                              json_pack("{ss ss ss ss si si so* sO* sb}", "namespace",
                                        pod->namespace, "pod", pod->name, "container", container,
                                        "device", grant->uuid, "memoryMiB", grant->memory, "cores",
                                        grant->cores, "usedMiB", used_mib(json_at(gauges, key)),
                                        "load", json_at(gauges, key, "load"), "loan", pod->loan));
    }
    return list;
}

struct scope {
    const struct node *node;
    const char *namespace;
    const json_t *gauges;
};

static json_t *holders(struct scope scope, const char *uuid)
{
    json_t *list = json_array();
    for (const struct booking *booking = scope.node->bookings; booking; booking = booking->next) {
        const struct pod *pod = booking->entry->pod;
        AUTO_JSON *own = !scope.namespace || streq(pod->namespace, scope.namespace)
                             ? holdings_report(pod, uuid, scope.gauges)
                             : NULL;
        json_array_extend(list, own);
    }
    return list;
}

static json_t *card_report(struct scope scope, const struct card *card, const char *mode)
{
    const json_t *gauge = json_at(scope.gauges, card->uuid);
    return json_pack("{ss si ss ss ss si sI so* si si sI sO* so}", "id", card->uuid, "index",
                     card->index, "type", card->type, "mode", mode, "state",
                     !card->healthy   ? "unhealthy"
                     : card->cordoned ? "cordoned"
                     : card->idle     ? "idle"
                                      : "ok",
                     "memoryMiB", card->memory, "bookedMiB", (json_int_t)card->used.memory,
                     "usedMiB", used_mib(gauge), "outsideMiB", card->outside, "cores", card->cores,
                     "bookedCores", (json_int_t)card->used.cores, "load", json_at(gauge, "load"),
                     "pods", holders(scope, card->uuid));
}

static json_t *layout_report(struct scope scope, const struct layout *layout)
{
    json_t *slices = json_array();
    int64_t memory = layout->memory, compute = 1, booked = 0, booked_compute = 0;
    for (size_t p = 0; p < layout->n_profiles; p++) {
        memory = max64(memory, layout->profiles[p].memory);
        compute = max64(compute, layout->profiles[p].compute);
    }
    for (int start = 0; start < MAX_CUTS; start++) {
        for (const struct cut *cut = layout->cuts; cut && cut < layout->cuts + layout->n_cuts;
             cut++) {
            if (cut->start != start)
                continue;
            const struct profile *profile = layout_profile(layout, cut->profile);
            AUTO_FREE char *id = cut_id(layout, cut);
            bool busy = cut_is_busy(scope.node, layout, cut);
            booked += !busy ? 0 : profile ? profile->memory : mps_memory(cut->profile);
            booked_compute += busy && profile ? profile->compute : 0;
            json_array_append_new(slices,
                                  json_pack("{ss si sb so}", "profile", cut->profile, "start",
                                            start, "busy", busy, "pods", holders(scope, id)));
        }
    }
    return json_pack("{ss si ss ss ss sI sI si sI so}", "id", layout->uuid, "index", layout->index,
                     "type", layout->type ? layout->type : "", "mode", layout->mps ? "mps" : "mig",
                     "state", layout->healthy ? "ok" : "unhealthy", "memoryMiB", (json_int_t)memory,
                     "bookedMiB", (json_int_t)booked, "cores", 100, "bookedCores",
                     (json_int_t)(booked_compute * 100 / compute), "slices", slices);
}

static json_t *node_report(const struct view *view, struct scope scope)
{
    static const char *const plans[] = {NULL, "being applied", "failed"};
    const struct offer *offer = &scope.node->offer;
    const json_t *object = json_at(view->nodes, scope.node->name);
    json_t *cards = json_array();
    for (size_t i = 0; i < offer->cards.count; i++)
        json_array_append_new(cards, card_report(scope, &offer->cards.items[i], "shared"));
    for (size_t i = 0; offer->cutting && i < offer->cutting->layouts.count; i++)
        json_array_append_new(cards, layout_report(scope, &offer->cutting->layouts.items[i]));
    for (size_t i = 0; i < offer->units.count; i++)
        if (streq(offer->units.items[i].type, INTEL_CARDS))
            json_array_append_new(cards, card_report(scope, &offer->units.items[i], "intel"));
    const char *agent = !offer->served ? (offer->cards.count ? "hami" : "none")
                        : streq(node_obstacle(scope.node, now_ms()), "NodeAgentAway") ? "away"
                                                                                      : "serving";
    return json_pack("{ss ss sb ss* sO* so}", "name", scope.node->name, "agent", agent, "cordoned",
                     json_is_true(json_at(object, "spec", "unschedulable")), "plan",
                     offer->cutting ? plans[offer->cutting->state] : NULL, "fault",
                     json_at(object, "fault"), "cards", cards);
}

static struct node **nodes_in_scope(const struct view *view, const char *name, size_t *count)
{
    size_t all;
    struct node **nodes = view_sorted_nodes(view, &all);
    *count = 0;
    for (size_t i = 0; i < all; i++) {
        const struct offer *offer = &nodes[i]->offer;
        if (name ? streq(nodes[i]->name, name)
                 : offer->served || offer->cards.count || offer->units.count ||
                       json_at(view->nodes, nodes[i]->name, "fault"))
            nodes[(*count)++] = nodes[i];
    }
    return nodes;
}

json_t *status_report(struct view *view, const char *namespace, const char *node)
{
    size_t count;
    AUTO_FREE struct node **asked = nodes_in_scope(view, node, &count);
    AUTO_JSON *gauges = gauges_read(view, asked, count);
    AUTO_FREE struct node **nodes = nodes_in_scope(view, node, &count);
    json_t *list = json_array(), *waiting = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, node_report(view, (struct scope){nodes[i], namespace, gauges}));
    for (const struct entry *entry = view->ledger.unbound; entry; entry = entry->next) {
        const struct pod *pod = entry->pod;
        if ((pod->n_requests || pod->n_units) && (!namespace || streq(pod->namespace, namespace)))
            json_array_append_new(
                waiting, json_pack("{ss ss}", "namespace", pod->namespace, "pod", pod->name));
    }
    return json_pack("{so so}", "nodes", list, "waiting", waiting);
}
