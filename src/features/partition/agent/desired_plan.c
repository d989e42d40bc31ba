#include "features/partition/agent/desired_plan.h"

#include <assert.h>

#include "base/log.h"
#include "features/partition/model/counts.h"
#include "features/partition/model/names.h"

/* Outlasts control's longest pause after a failure, and the next plan's deadline. */
enum { STREAK_MS = 400000 };

static bool is_in_force(const struct desired_plan *plan)
{
    return plan->id && !streq(plan->id, plan->failed_id);
}

bool desired_plan_is_pending(const struct desired_plan *plan)
{
    return is_in_force(plan) && !streq(plan->id, plan->applied_id);
}

void desired_plan_mark_applied(struct desired_plan *plan)
{
    assert(desired_plan_is_pending(plan));
    log_info("plan %.32s is applied", plan->id);
    set_string(&plan->applied_id, plan->id);
    set_string(&plan->failed_id, NULL);
    plan->n_applied++;
    plan->failures = (struct failure_streak){0};
}

void desired_plan_fail(struct partition_manager *manager, const char *id, const struct error *why)
{
    struct desired_plan *plan = &manager->plan;
    if (!streq(id, plan->id) || streq(id, plan->failed_id))
        return;
    event_raise(&manager->agent->kube, agent_node_ref(manager->agent), true, "PlanFailed",
                "plan %.32s: %s", id, why->text);
    set_string(&plan->failed_id, id);
    if (streq(plan->applied_id, id))
        set_string(&plan->applied_id, NULL);
    plan->n_failed++;
    failure_streak_add(&plan->failures, why, STREAK_MS);
}

void desired_plan_read(struct partition_manager *manager)
{
    const struct agent *agent = manager->agent;
    struct desired_plan *plan = &manager->plan;
    const char *text = agent_node_annotation(agent, NODE_PLAN_PARTITIONS);
    const char *id = NULL;
    if (text)
        id = agent_node_annotation(agent, NODE_PLAN);
    /* An ID that comes with counts by hand is not this plan's. Control has yet to find places. */
    AUTO_FREE char *last_id = NULL;
    if (text && counts_are_by_hand(json_at(agent_node(agent), "metadata", "annotations"))) {
        set_string(&last_id, text_or(plan->id, agent_node_annotation(agent, NODE_PLAN_APPLIED)));
        id = last_id;
    }

    if (!plan->seen_at) { /* go on from what the last agent reported */
        set_string(&plan->applied_id, agent_node_annotation(agent, NODE_PLAN_APPLIED));
        set_string(&plan->failed_id, agent_node_annotation(agent, NODE_PLAN_FAILED));
    } else if (streq(id, plan->id) && streq(text, plan->text)) {
        return;
    }
    set_string(&plan->id, id);
    set_string(&plan->text, text);
    plan->seen_at = now_ms();
    geometries_done(&plan->geometries);
    struct error err;
    if (id && geometries_decode(&plan->geometries, text, &err) < 0) {
        error_prepend(&err, NODE_PLAN_PARTITIONS);
        desired_plan_fail(manager, id, &err);
    }
}

static bool is_for_other_mode(const struct geometry *wanted, enum partition_mode mode)
{
    if (!wanted->n_partitions)
        return false;
    bool has_mps_profiles = mps_memory(wanted->partitions[0].profile) > 0;
    return has_mps_profiles != (mode == MODE_MPS);
}

const struct geometry *desired_plan_for_card(const struct desired_plan *plan,
                                             const struct gpu_state *card)
{
    const struct geometry *wanted = geometries_find(&plan->geometries, card->uuid);
    bool is_leaving_mode = card->mode && card->mode != card->wanted_mode;
    if (!wanted || !is_in_force(plan) || !card->wanted_mode || is_leaving_mode)
        return NULL;
    /* A plan that was applied before the card changed its mode says nothing about the card. */
    if (is_for_other_mode(wanted, card->wanted_mode) && !desired_plan_is_pending(plan))
        return NULL;
    return wanted;
}
