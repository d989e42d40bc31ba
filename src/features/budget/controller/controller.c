#include "features/budget/controller/controller.h"

#include "base/hash.h"
#include "core/pod_group.h"
#include "features/budget/controller/metrics.h"
#include "features/budget/controller/output.h"
#include "features/budget/plan/entitlement.h"
#include "net/loop.h"
#include "sched/fit.h"

enum { TICK_MS = 1000 };

#define FAULT_EVENT "QuotaNotHonoured"
#define HINT_EVENT "QuotaPartlyIgnored"

struct budget_controller {
    struct control *control;
    struct budget_output *output;
    struct timer *tick;
    int64_t ticked_at;
};

static void join_all(struct buf *out, const struct strings *texts)
{
    for (size_t i = 0; i < texts->count; i++)
        buf_join(out, "; ", texts->items[i]);
}

static void report_quota(struct kube *kube, struct team *team)
{
    const struct elastic_quota *quota = &team->quota;
    uint64_t hash = hash_strings(quota->fingerprint, &team->conflicts);
    if (team->output.events == hash || !event_has_room(kube, true, FAULT_EVENT) ||
        !event_has_room(kube, false, HINT_EVENT))
        return;
    team->output.events = hash;
    struct object_ref ref = {quota->spelling->full_kind, quota->namespace, quota->name, quota->uid};
    AUTO(buf) faults = {0};
    AUTO(buf) hints = {0};
    join_all(&faults, &team->conflicts);
    join_all(&faults, &quota->warnings.faults);
    join_all(&hints, &quota->warnings.hints);
    if (faults.length)
        event_raise(kube, ref, true, FAULT_EVENT, "%s", buf_text(&faults));
    if (hints.length)
        event_raise(kube, ref, false, HINT_EVENT, "%s", buf_text(&hints));
}

/* A pod that waits for victims which are slow to stop must plan again, to hurry them. */
static void on_overdue(void *arg, struct pod_info *info)
{
    struct control *control = arg;
    if (!victims_remain(&control->ledger, info) || pod_awaits_group(info))
        return;
    ledger_release(&control->ledger, info, NULL);
    requeue_anyway(control, info);
}

/* Only the leader counts, so that the sum over the replicas is right. */
static void tick(void *arg)
{
    struct budget_controller *controller = arg;
    struct control *control = controller->control;
    int64_t now = now_ms();
    double seconds = (double)(now - controller->ticked_at) / 1000;
    controller->ticked_at = now;
    timer_set(controller->tick, TICK_MS);
    if (!control_may_act(control))
        return;
    const struct budgets *budgets = budgets_of(&control->ledger);
    for (struct team *team = budgets ? budgets->teams : NULL; team; team = team->hh.next) {
        team->output.mib_seconds += seconds * (double)team->booked.of[UNIT_MEMORY];
        team->output.core_seconds += seconds * (double)team->booked.of[UNIT_CORES];
        report_quota(&control->kube, team);
    }
    budgets_note_waiting(&control->ledger, now, on_overdue, control);
    output_poll(controller->output);
}

static void *start(struct control *control, UNUSED struct error *err)
{
    struct budget_controller *controller = NEW(budget_controller);
    *controller = (struct budget_controller){control, output_new(control),
                                             timer_new(tick, controller), now_ms()};
    timer_set(controller->tick, TICK_MS);
    return controller;
}

static void resume(void *state)
{
    const struct budget_controller *controller = state;
    output_reset(controller->output);
}

static void victim_evicted(void *state, const struct pod_info *info, const struct pod_info *victim)
{
    const struct budget_controller *controller = state;
    const struct budgets *budgets = budgets_of(&controller->control->ledger);
    const char *name = info->pod->namespace;
    if (budgets) {
        const struct team *team = budgets_team(budgets, info->pod->namespace);
        struct team *loser = budgets_team(budgets, victim->pod->namespace);
        if (team)
            name = team->name;
        if (loser)
            loser->output.taken_back++;
    }
    event_raise(&controller->control->kube, pod_ref(victim->pod), false, "TakenBack",
                "%s because it ran on borrowed room, which the team %s has taken back",
                info->evicts_by_force ? "deleted" : "evicted", name);
}

static void check_pod_labels(struct warnings *warnings, const json_t *labels)
{
    if (json_at(labels, KOORDINATOR_PREFIX "name"))
        warning_add(&warnings->hints, "the label " KOORDINATOR_PREFIX "name is not honoured: a "
                                      "pod's budget is that of its namespace");
    if (streq(json_text_at(labels, KOORDINATOR_PREFIX "preemptible"), "false"))
        warning_add(&warnings->faults, "the label " KOORDINATOR_PREFIX "preemptible is not "
                                       "honoured: only its team's min protects a pod");
}

static void check_quota(struct warnings *warnings, const struct quota_spelling *spelling,
                        const json_t *object, const struct settings *settings)
{
    AUTO(elastic_quota) quota = {0};
    elastic_quota_read(&quota, spelling, text_or(json_text_at(object, "metadata", "namespace"), ""),
                       text_or(json_text_at(object, "metadata", "name"), ""), object, settings);
    for (size_t i = 0; i < quota.warnings.faults.count; i++)
        warning_add(&warnings->faults, "%s", quota.warnings.faults.items[i]);
    for (size_t i = 0; i < quota.warnings.hints.count; i++)
        warning_add(&warnings->hints, "%s", quota.warnings.hints.items[i]);
}

static void find_warnings(struct warnings *warnings, const char *kind, const json_t *object,
                          const struct settings *settings)
{
    if (streq(kind, "Pod")) {
        check_pod_labels(warnings, json_at(object, "metadata", "labels"));
        return;
    }
    for (size_t i = 0; i < N_SPELLINGS; i++)
        if (streq(kind, quota_spellings[i].kind) &&
            streq(json_text_at(object, "apiVersion"), quota_spellings[i].api_version))
            check_quota(warnings, &quota_spellings[i], object, settings);
}

const struct control_hooks budget_control = {
    .start = start,
    .resume = resume,
    .victim_evicted = victim_evicted,
    .find_warnings = find_warnings,
    .ledger_metrics = budget_metrics,
};
