#include <math.h>

#include "control/extender.h"
#include "plan/preempt.h"

/*
 * A pod with soft preferences is offered every node on which it fits, and the scheduler chooses.
 * Its bind nearly always follows at once, so the next pod waits briefly for that. Only if it does
 * not come is room held on each of those nodes, and then not for long.
 */
enum { CHOICE_WAIT_MS = 100, CHOICE_HOLD_MS = 5000 };

void close_choice(struct control *control, const char *uid)
{
    if (!streq(uid, control->choice.uid))
        return;
    set_string(&control->choice.uid, NULL);
    set_string(&control->choice.names, NULL);
}

static void hold_choice(struct control *control)
{
    struct ledger *ledger = &control->ledger;
    struct entry *entry = ledger_entry(ledger, control->choice.uid);
    AUTO(offered) offered = offered_read(&control->index, ledger, control->choice.names);
    for (size_t i = 0; entry && !entry->pod->node && !entry->pod->fault && i < offered.count; i++) {
        struct placing placing = placing_of(ledger, entry, now_ms());
        AUTO(grants) grants = {0};
        struct refusal why;
        double cost;
        if (place_on(&placing, offered.nodes[i], &grants, &cost, &why))
            ledger_hold(ledger, entry, offered.nodes[i], &grants, now_ms() + CHOICE_HOLD_MS);
    }
    close_choice(control, control->choice.uid);
}

/* The call's pod in the ledger. Without one the call has been answered. */
static struct entry *meet(struct call *call)
{
    struct control *control = call->control;
    struct pod *pod = pod_read(json_at(call->body, "Pod"), &control->settings);
    struct entry *entry = NULL;
    if (!pod || pod->node) {
        call_fail(call, "expected an unbound Pod");
    } else if (pod->fault) {
        event_raise(&control->kube, pod_subject(pod), true, "FilteringFailed", "%s", pod->fault);
        call_fail(call, pod->fault);
    } else if ((entry = ledger_meet_pod(&control->ledger, MOVE(pod), now_ms() + HOLD_MS))
                   ->pod->node) {
        call_fail(call, "the pod is bound already");
        entry = NULL;
    }
    pod_free(pod);
    return entry;
}

static void refuse(struct call *call, struct entry *entry, const struct placing *placing,
                   const struct offered *offered)
{
    struct control *control = call->control;
    json_t *reasons = json_object();
    for (size_t i = 0; i < offered->count; i++) {
        struct refusal why;
        fit_pod(placing, offered->nodes[i], NULL, &why);
        AUTO_FREE char *text = refusal_text(&why);
        json_object_set_new(reasons, offered->names[i], json_string(text));
    }
    AUTO(preemption) plan = {0};
    bool may_evict = !entry->bookings;
    for (size_t i = 0; i < offered->count; i++)
        may_evict &= !awaits_recut(entry, offered->nodes[i]);
    if (may_evict &&
        preempt_plan(&control->ledger, placing, offered->nodes, offered->count, &plan)) {
        ledger_hold(&control->ledger, entry, plan.node, &plan.grants, now_ms() + HOLD_MS);
        entry->victims = plan.victims;
        plan.victims = (struct strings){0};
        evict_for(control, entry);
    } else {
        AUTO_FREE char *shortage = place_shortage(placing, offered->nodes, offered->count);
        event_raise(&control->kube, pod_subject(entry->pod), true, "FilteringFailed", "%s",
                    shortage);
    }
    waiting_note(control, !entry->refused);
    ledger_refuse(&control->ledger, entry, offered->nodes, offered->count);
    control->counts.unplaced++;
    /* "Unresolvable" keeps the scheduler's own preemption, which knows no shares, off these nodes.
     */
    call_reply(call, json_pack("{s[] sO so}", "NodeNames", "FailedNodes", reasons,
                               "FailedAndUnresolvableNodes", reasons));
}

/* Drops the pod's holds, but for one that stands: a bind of it that got no answer may yet land. */
static struct booking *keep_hold(struct ledger *ledger, struct entry *entry, const char *names)
{
    struct booking *hold = entry->bookings && !entry->bookings->sibling ? entry->bookings : NULL;
    AUTO_FREE char *own = hold ? xprintf(",%s,", hold->node->name) : NULL;
    if (!own || !(text_starts(names, own + 1) || strstr(names, own)) ||
        !hold_stands(hold, now_ms()) || victims_remain(ledger, entry))
        hold = NULL;
    ledger_release(ledger, entry, hold);
    strings_done(&entry->victims);
    return hold;
}

static json_t *names_that_fit(const struct placing *placing, const struct offered *offered)
{
    json_t *names = json_array();
    struct refusal why;
    for (size_t i = 0; i < offered->count; i++)
        if (fit_pod(placing, offered->nodes[i], NULL, &why))
            json_array_append_new(names, json_string(offered->names[i]));
    return names;
}

static void open_choice(struct control *control, const struct entry *entry, const json_t *names)
{
    struct buf joined = {0};
    for_each_json (name, names)
        buf_printf(&joined, "%s,", json_string_value(name));
    control->choice = (struct choice){xstrdup(entry->pod->uid), buf_take(&joined), now_ms()};
}

/* Its victims have gone, and the agent has yet to say that their slices are free. */
static bool awaits_freed_slices(const struct ledger *ledger, const struct entry *entry)
{
    return entry->pod->n_units && entry->victims.count && !victims_remain(ledger, entry) &&
           !hold_stands(entry->bookings, now_ms());
}

static void place(struct call *call, struct entry *entry, const char *names)
{
    struct control *control = call->control;
    struct ledger *ledger = &control->ledger;
    bool awaits = awaits_freed_slices(ledger, entry);
    struct booking *hold = awaits ? NULL : keep_hold(ledger, entry, names);
    AUTO(offered) offered = offered_read(&control->index, ledger, names);
    struct placing placing = placing_of(ledger, entry, now_ms());
    if (awaits) {
        refuse(call, entry, &placing, &offered);
        return;
    }
    AUTO_JSON *answer =
        !hold && entry->pod->has_preferences ? names_that_fit(&placing, &offered) : NULL;
    if (json_array_size(answer) > 1) {
        open_choice(control, entry, answer);
    } else {
        AUTO(grants) grants = {0};
        struct node *node =
            hold ? hold->node : place_pod(&placing, offered.nodes, offered.count, &grants);
        struct placing loan = placing;
        if (!node && placing_borrow(&loan))
            node = place_pod(&loan, offered.nodes, offered.count, &grants);
        if (!node) {
            refuse(call, entry, &placing, &offered);
            return;
        }
        hold = hold ? hold : ledger_hold(ledger, entry, node, &grants, 0);
        hold->expires = max64(hold->expires, now_ms() + HOLD_MS);
        json_decref(answer);
        answer = json_pack("[s]", node->name);
    }
    entry->refused = false;
    control->counts.placed++;
    call_reply(call, json_pack("{sO}", "NodeNames", answer));
}

void serve_filter(struct call *call)
{
    struct control *control = call->control;
    const char *names = json_text_at(call->body, "NodeNames");
    if (!names) {
        call_fail(call, "expected NodeNames; set nodeCacheCapable: true");
        return;
    }
    close_choice(control, json_text_at(call->body, "Pod", "metadata", "uid"));
    if (control->choice.uid && now_ms() - control->choice.since < CHOICE_WAIT_MS) {
        call_postpone(call);
        return;
    }
    if (control->choice.uid)
        hold_choice(control);
    struct entry *entry = meet(call);
    if (entry)
        place(call, entry, names);
}

struct ranked {
    double cost;
    size_t index;
};

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    return a->cost != b->cost ? (a->cost < b->cost ? -1 : 1) : a->index < b->index ? -1 : 1;
}

/* Scores have only eleven steps. The best nodes get the finest: each step is twice as wide. */
void serve_prioritize(struct call *call)
{
    struct ledger *ledger = &call->control->ledger;
    struct entry *entry = meet(call);
    if (!entry)
        return;
    AUTO(offered)
    offered = offered_read(&call->control->index, ledger, json_text_at(call->body, "NodeNames"));
    AUTO_FREE struct ranked *ranked = xcalloc(offered.count, sizeof *ranked);
    struct placing placing = placing_of(ledger, entry, now_ms());
    for (size_t i = 0; i < offered.count; i++) {
        struct refusal why;
        ranked[i].index = i;
        if (!place_on(&placing, offered.nodes[i], NULL, &ranked[i].cost, &why))
            ranked[i].cost = INFINITY;
    }
    qsort(ranked, offered.count, sizeof *ranked, compare_ranked);
    json_t *scores = json_array();
    int score = 10;
    for (size_t rank = 0; rank < offered.count && score > 0; rank++) {
        json_array_append_new(scores, json_pack("{ss si}", "Host",
                                                offered.names[ranked[rank].index], "Score", score));
        score -= (rank & (rank + 1)) == 0;
    }
    call_reply(call, scores);
}

/* Adds the victims that the pod's shares need on this node. False if they cannot be made to fit. */
static bool complete_victims(const struct ledger *ledger, const struct placing *placing,
                             struct node *node, json_t *victims)
{
    AUTO(strings) given = {0};
    AUTO(preemption) plan = {0};
    for_each_json (victim, victims)
        if (json_text_at(victim, "UID"))
            strings_add(&given, json_text_at(victim, "UID"));
    if (!node || !preempt_on(ledger, placing, node, &given, &plan))
        return false;
    for (size_t i = 0; i < plan.victims.count; i++)
        if (!strings_has(&given, plan.victims.items[i]))
            json_array_append_new(victims, json_pack("{ss}", "UID", plan.victims.items[i]));
    return true;
}

/* Whether the pod needs anything on the node that only kerf counts by name. */
static bool pod_books(const struct entry *entry, const struct node *node)
{
    return entry->pod->n_requests || (entry->pod->n_units && node && node->offer.units.count);
}

/* Not so if it was woken and filter was not called: then it lacks something that no cut gives. */
static bool awaits_any_recut(const struct ledger *ledger, const struct entry *entry)
{
    if (!entry->refused || entry->woken_at)
        return false;
    for (const struct node *node = ledger->nodes; node; node = node->hh.next)
        if (awaits_recut(entry, node) && entry_may_run_on(entry, node))
            return true;
    return false;
}

/* The scheduler asks this before it preempts for processors or memory. */
void serve_preempt(struct call *call)
{
    struct ledger *ledger = &call->control->ledger;
    struct entry *entry = meet(call);
    if (!entry)
        return;
    struct placing placing = placing_of(ledger, entry, now_ms());
    json_t *useful = json_object(), *candidate;
    const char *name;
    /* If we are making room for it ourselves, nobody else need go. */
    json_t *candidates = entry->victims.count || awaits_any_recut(ledger, entry)
                             ? NULL
                             : json_at(call->body, "NodeNameToMetaVictims");
    json_object_foreach (candidates, name, candidate)
        if (!pod_books(entry, ledger_node(ledger, name)) ||
            complete_victims(ledger, &placing, ledger_node(ledger, name),
                             json_at(candidate, "Pods")))
            json_object_set(useful, name, candidate);
    call_reply(call, json_pack("{so}", "NodeNameToMetaVictims", useful));
}
