/*
 * An eviction needs a waiting pod that may displace the victim. Control cannot know what its watch
 * has yet to show, so the pod need only have waited at some time since the last event that the
 * replica had been given when it first asked.
 */
#include "base/text.h"
#include "checks/checks.h"
#include "episode.h"
#include "models/models.h"

/* The client sends a request again after a 429, for this long at most. */
enum { RESENDING_MS = 25000 };

/* Victims are chosen once, and a failed eviction is tried again with no new look at the teams. */
enum { CHOICE_LASTS_MS = 60000 };

static int64_t above_guarantee_until[N_TEAMS];

void evictions_note_teams(void)
{
    static bool was_above[N_TEAMS];
    for (size_t i = 0; i < N_TEAMS && episode.has[WITH_BUDGETS]; i++) {
        if (was_above[i])
            above_guarantee_until[i] = now_ms();
        was_above[i] = namespace_memory(teams[i], false) > namespace_budget(teams[i], "min", 0);
    }
}

static bool was_above_guarantee(const char *namespace, int64_t since)
{
    evictions_note_teams();
    for (size_t i = 0; i < N_TEAMS; i++)
        if (streq(teams[i], namespace))
            return above_guarantee_until[i] >= since - CHOICE_LASTS_MS;
    return true;
}

/* NULL unless the request is an eviction or a deletion. */
static struct pod_facts *victim_of(const struct exchange *exchange)
{
    const json_t *options = exchange->body;
    if (text_ends(exchange->url, "/eviction"))
        options = json_at(options, "deleteOptions");
    const char *uid = json_text_at(options, "preconditions", "uid");
    return uid ? facts_by_uid(uid) : NULL;
}

void checks_note_fault(const struct exchange *exchange)
{
    struct pod_facts *victim = victim_of(exchange);
    if (victim)
        victim->eviction_met_fault = true;
}

void checks_note_sent(const struct exchange *exchange)
{
    struct pod_facts *victim = victim_of(exchange);
    if (!victim)
        return;
    bool is_repeat =
        victim->eviction_asked_at && now_ms() - victim->eviction_asked_at < RESENDING_MS;
    victim->eviction_known_as_of =
        min64(is_repeat ? victim->eviction_known_as_of : now_ms(), exchange->knew_pods_as_of);
    victim->eviction_asked_at = now_ms();
}

enum cause { NO_CAUSE, ONLY_PRIORITY, MOVE_FOR, TAKE_BACK, PREEMPT, CALL_IN };

static bool goes_with_others(const struct pod_facts *pod)
{
    return pod->gang || pod->wants_claim;
}

static enum cause cause_for(const struct pod_facts *pod, const struct pod_facts *victim,
                            int64_t since)
{
    const json_t *node = store_get(NODES, NULL, victim->node);
    bool is_selected = !node || labels_match(json_at(pod->object, "spec", "nodeSelector"),
                                             json_at(node, "metadata", "labels"));
    if (pod == victim || facts_are_one_gang(pod, victim) || (!is_selected && !victim->gang))
        return NO_CAUSE;
    if (facts_booking(victim).is_loan && !pod->is_borrower)
        return CALL_IN;
    bool is_between_teams = episode.has[WITH_BUDGETS] &&
                            !streq(pod->namespace, victim->namespace) &&
                            !streq(pod->namespace, "kube-system");
    bool is_protected = is_between_teams && !facts_booking(victim).is_loan &&
                        !was_above_guarantee(victim->namespace, since);
    bool outranks = pod->may_preempt && pod->priority > victim->priority;
    if (outranks && !is_protected)
        return PREEMPT;
    if (is_between_teams && !is_protected && pod->may_preempt &&
        namespace_budget(pod->namespace, "min", 0))
        return TAKE_BACK;
    if (victim->is_movable && !goes_with_others(victim) && pod->priority >= victim->priority)
        return MOVE_FOR;
    return outranks ? ONLY_PRIORITY : NO_CAUSE;
}

void check_eviction(struct pod_facts *victim, const struct exchange *exchange)
{
    static const enum deed deeds[] = {[MOVE_FOR] = DID_MOVE,
                                      [TAKE_BACK] = DID_TAKE_BACK,
                                      [PREEMPT] = DID_PREEMPT,
                                      [CALL_IN] = DID_CALL_IN};
    int64_t since = min64(victim->eviction_known_as_of, exchange->knew_pods_as_of);
    victim->was_evicted = true;
    if (victim->has_ended) /* it ended while the request was on its way */
        return;
    if (!victim->node)
        violation("needless eviction", "%s is evicted, and holds nothing", victim->name);
    enum cause best = NO_CAUSE;
    bool may_be_forced = false;
    for (const struct pod_facts *pod = newest_pod; pod; pod = pod->older) {
        if (pod->waited_until < since || pod->created_at > victim->eviction_asked_at)
            continue;
        enum cause cause = cause_for(pod, victim, since);
        best = cause > best ? cause : best;
        may_be_forced |= cause > MOVE_FOR && namespace_budget(pod->namespace, "min", 0) &&
                         now_ms() - pod->created_at >= 1000L * TAKE_BACK_SECONDS;
    }
    if (best == NO_CAUSE)
        violation("needless eviction", "%s is evicted, and no pod that waited may displace it",
                  victim->name);
    if (best == ONLY_PRIORITY)
        violation("broken guarantee", "%s is evicted, though %s is within its guarantee",
                  victim->name, victim->namespace);
    if (streq(exchange->method, "DELETE") && !may_be_forced)
        violation("broken guarantee", "%s is deleted, past its disruption budget, for no team",
                  victim->name);
    did(victim->gang ? DID_EVICT_GANG : deeds[best]);
}
