#include <stdio.h>

#include "base/text.h"
#include "checks/checks.h"
#include "clock.h"
#include "episode.h"
#include "models/models.h"

/* Longer than any wait of control's: a gang's 9 minutes, and a plan of moves' 10 and a grace. */
enum { PATIENCE_MS = 15 * 60000, LOOK_AGAIN_MS = 2000 };

/* What control assumed after a bind that got no answer lasts 105 s. */
enum { AFTERMATH_MS = 110000 };

bool found(struct finding *ret, const char *invariant, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(ret->text, sizeof ret->text, format, args);
    va_end(args);
    ret->invariant = invariant;
    return true;
}

void settle(bool (*find_fault)(struct finding *ret))
{
    int64_t began = now_ms();
    for (struct finding finding; find_fault(&finding); clock_pass(LOOK_AGAIN_MS)) {
        trace("not yet calm: %s", finding.text);
        if (now_ms() - began > PATIENCE_MS)
            violation(finding.invariant, "%s, 15 minutes into the calm", finding.text);
    }
    int64_t *longest = &episode.totals->longest_settling_ms;
    *longest = max64(*longest, now_ms() - began);
}

static bool find_stranded_claim(struct finding *ret)
{
    const char *key;
    json_t *claim;
    json_object_foreach (api_resources[CLAIMS].objects, key, claim) {
        bool is_used = false;
        for_each_pod (pod)
            is_used |= pod->node && !pod->has_ended && streq(pod->claim, basename(key));
        if (claim_node(claim) && !is_used)
            return found(ret, "stranded", "the claim %s has devices and no pod", key);
    }
    return false;
}

static bool find_marked_node(struct finding *ret)
{
    const char *name;
    json_t *node;
    json_object_foreach (api_resources[NODES].objects, name, node) {
        const char *held = json_text_at(node, "metadata", "annotations", HELD_ROOM_KEY);
        AUTO_FREE char *uid = held ? xstrndup(held, strcspn(held, ",")) : NULL;
        const struct pod_facts *holder = uid ? facts_by_uid(uid) : NULL;
        if (held && (!holder || !facts_waits(holder)))
            return found(ret, "stranded", "%s holds room for a pod that does not wait", name);
        if (!held && json_at(node, "spec", "taints"))
            return found(ret, "stranded", "%s is tainted, and holds no room", name);
        if (json_is_true(json_at(node, "spec", "unschedulable")) ||
            json_at(node, "metadata", "labels", "node.kubernetes.io/composability"))
            return found(ret, "stranded", "%s is still cordoned or labelled for the fabric", name);
    }
    return false;
}

bool find_unfinished(struct finding *ret)
{
    for_each_pod (pod) {
        const json_t *annotations = json_at(pod->object, "metadata", "annotations");
        if (pod->has_ended)
            continue;
        if (pod->is_leaving || (pod->node && !pod->is_running))
            return found(ret, "restless", "%s is starting or stopping", pod->name);
        if (json_at(annotations, "kerf.io/resizing") || json_at(annotations, "kerf.io/resize"))
            return found(ret, "stranded", "the resize of %s has not ended", pod->name);
    }
    const json_t *plan = store_get(CONFIG_MAPS, KERF_NAMESPACE, "kerf-defrag");
    if (strstr(text_or(json_text_at(plan, "data", "status"), ""), "\"moving\""))
        return found(ret, "stranded", "a plan of moves has not ended");
    return find_stranded_claim(ret) || find_marked_node(ret);
}

/* The victims that surely may go. Gangs, claims and disruption budgets have rules of their own. */
static bool is_easy_victim(const struct pod_facts *victim, const void *arg)
{
    const struct pod_facts *pod = arg;
    if (victim->gang || victim->wants_claim || victim->is_guarded)
        return false;
    if (victim->booking.is_loan && !pod->is_borrower)
        return true;
    bool is_one_team = !episode.has[WITH_BUDGETS] || streq(pod->namespace, victim->namespace);
    return is_one_team && pod->may_preempt && victim->priority < pod->priority;
}

static bool is_unbudgeted(const struct pod_facts *victim, UNUSED const void *arg)
{
    return !victim->gang && !victim->wants_claim && !namespace_budget(victim->namespace, "min", 0);
}

static bool is_within_guarantee(const struct pod_facts *pod)
{
    int wanted = pod->n_cards * (pod->memory ? pod->memory : LARGEST_CARD);
    return pod->may_preempt && !pod->is_borrower &&
           namespace_memory(pod->namespace, true) + wanted <=
               namespace_budget(pod->namespace, "min", 0);
}

static bool find_fault_of_member(const struct pod_facts *member, struct finding *ret)
{
    int n_bound = 0, n_waiting = 0;
    for_each_pod (pod) {
        n_bound += facts_are_one_gang(pod, member) && facts_is_settled(pod);
        n_waiting += facts_are_one_gang(pod, member) && facts_waits(pod);
    }
    int needed = n_bound ? 1 : member->gang_minimum;
    if (n_bound && n_bound < member->gang_minimum)
        return found(ret, "partial gang", "%s has %d pods bound, and needs %d", member->gang,
                     n_bound, member->gang_minimum);
    if (facts_waits(member) && n_waiting >= needed && room_for(member, needed, NULL) >= needed)
        return found(ret, "not bound", "%s waits, and its gang fits", member->name);
    return false;
}

static bool find_fault_of_pod(const struct pod_facts *pod, struct finding *ret)
{
    if (pod->gang)
        return find_fault_of_member(pod, ret);
    if (!facts_waits(pod))
        return false;
    if (room_for(pod, 1, NULL) > 0)
        return found(ret, "not bound", "%s waits, and fits", pod->name);
    if (pod->profile) /* nobody is evicted to make a re-cut possible */
        return false;
    if (room_for(pod, 1, is_easy_victim) > 0)
        return found(ret, "not bound", "%s waits, and could preempt", pod->name);
    if (is_within_guarantee(pod) && room_for(pod, 1, is_unbudgeted) > 0)
        return found(ret, "broken guarantee", "%s waits, and could take room back", pod->name);
    return false;
}

static bool find_any(struct finding *ret)
{
    for_each_pod (pod)
        if (find_fault_of_pod(pod, ret))
            return true;
    return find_unfinished(ret);
}

void check_calm(void)
{
    settle(find_any);
    clock_pass(AFTERMATH_MS);
    settle(find_any);
}
