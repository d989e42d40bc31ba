#include "agent/slices/slices.h"
#include "base/log.h"
#include "model/names.h"

/* Control plans no further for a node until its plan has been applied or has failed. */
enum { PLAN_DEADLINE_MS = 60000 };

static bool is_in_force(const struct slices *slices)
{
    return slices->plan_id && !streq(slices->plan_id, slices->failed_id);
}

static bool is_pending(const struct slices *slices)
{
    return is_in_force(slices) && !streq(slices->plan_id, slices->applied_id);
}

void apply_fail(struct slices *slices, const char *plan_id, const struct error *why)
{
    if (!streq(plan_id, slices->plan_id) || streq(plan_id, slices->failed_id))
        return;
    event_raise(&slices->agent->kube, agent_subject(slices->agent), true, "PlanFailed",
                "plan %.32s: %s", plan_id, why->text);
    set_string(&slices->failed_id, plan_id);
    if (streq(slices->applied_id, plan_id))
        set_string(&slices->applied_id, NULL);
    slices->n_failed++;
}

static void read_plan(struct slices *slices)
{
    const char *text = slices_annotation(slices, NODE_PLAN_SLICES);
    const char *id = text ? slices_annotation(slices, NODE_PLAN) : NULL;
    if (!slices->plan_seen_at) {
        set_string(&slices->applied_id, slices_annotation(slices, NODE_PLAN_APPLIED));
        set_string(&slices->failed_id, slices_annotation(slices, NODE_PLAN_FAILED));
    } else if (streq(id, slices->plan_id) && streq(text, slices->plan_text)) {
        return;
    }
    set_string(&slices->plan_id, id);
    set_string(&slices->plan_text, text);
    slices->plan_seen_at = now_ms();
    layouts_done(&slices->plan);
    struct error err;
    if (id && layouts_decode(&slices->plan, text, &err) < 0) {
        error_prepend(&err, NODE_PLAN_SLICES);
        apply_fail(slices, id, &err);
    }
}

/* A plan that was applied before the card changed its mode says nothing about it. */
static const struct layout *planned(const struct slices *slices, const struct stock *stock)
{
    const struct layout *wanted = layouts_find(&slices->plan, stock->uuid);
    if (!wanted || !is_in_force(slices) || !stock->wanted ||
        (stock->held && stock->held != stock->wanted))
        return NULL;
    bool outdated =
        wanted->n_cuts && (mps_memory(wanted->cuts->profile) > 0) != (stock->wanted == MODE_MPS);
    return outdated && !is_pending(slices) ? NULL : wanted;
}

static struct verdict judge(const struct slices *slices, const struct stock *stock)
{
    const struct layout *layout = stock_layout(stock), *wanted = planned(slices, stock);
    if (layout && wanted) /* nothing on an unhealthy card can be made anew */
        return verdict_of(layout, wanted,
                          stock_is_healthy(slices, stock) ? stock->taken : UINT64_MAX);
    bool leaves = stock->held != stock->wanted && now_ms() >= stock->wanted_since + CLOSING_MS;
    struct verdict verdict = {0};
    for_each_cut(cut, layout) /* an instance with nothing in it only takes up room */
        if (leaves || (!layout->mps && !stock->now.instances[cut->start].uuids.count))
            verdict.doomed |= start_bit(cut) & ~stock->taken;
    return verdict;
}

/* An applied plan waits for a card that is out of order, but control waits for a pending one. */
static int check_card(const struct slices *slices, const struct stock *stock, struct error *err)
{
    const struct layout *layout = stock_layout(stock), *wanted = planned(slices, stock);
    struct verdict verdict = judge(slices, stock);
    if (!wanted || stock->changing || (layout && !verdict.doomed && !verdict.creates))
        return 0;
    if (!layout || !stock_is_healthy(slices, stock))
        return is_pending(slices) && (layout || wanted->n_cuts) &&
                       (stock->held || slices->introduced)
                   ? error_set(err, "%s",
                               *stock->trouble.text ? stock->trouble.text
                                                    : "it is unhealthy or still shared")
                   : 0;
    for_each_cut(cut, layout) if (verdict.doomed & stock->taken & start_bit(cut)) return error_set(
        err, "the %s at %d would be destroyed, but it is %s", cut->profile, cut->start,
        cut->used ? "in use" : "booked");
    return verdict_check(layout, wanted, err);
}

static bool may_change(const struct slices *slices, const struct stock *stock)
{
    return modes_are_settled(slices) && !slices->agent->stopping_since &&
           (stock->held != stock->wanted || stock_is_healthy(slices, stock));
}

void apply_withdraw(struct slices *slices)
{
    read_plan(slices);
    for_each_stock(stock, slices)
    {
        struct error err;
        if (modes_are_settled(slices) && check_card(slices, stock, &err) < 0) {
            error_prepend(&err, "card %s", stock->uuid);
            apply_fail(slices, slices->plan_id, &err);
        }
    }
    for_each_stock(stock, slices)
    {
        uint64_t doomed = may_change(slices, stock) ? judge(slices, stock).doomed : 0;
        for_each_cut(cut, stock->changing ? NULL : stock_layout(stock))
        {
            enum stage *stage = &stock->seats[cut->start].stage;
            if (!(doomed & start_bit(cut)))
                *stage = STAGE_OFFERED;
            else if (*stage == STAGE_OFFERED)
                *stage = STAGE_WITHDRAWN;
        }
    }
}

static void change_mps(struct stock *stock, uint64_t doomed, const struct layout *wanted)
{
    struct layout *old = stock_layout(stock);
    struct layouts layouts = {0};
    struct layout *layout = layouts_add(&layouts, *old);
    for_each_cut(cut, old)
    {
        if (!(doomed & start_bit(cut))) {
            layout_add_cut(layout, *cut);
            continue;
        }
        free(stock->seats[cut->start].holder);
        stock->seats[cut->start] = (struct seat){0};
    }
    for_each_cut(cut, wanted) if (!layout_cut(layout, cut->profile, cut->start))
        layout_add_cut(layout, (struct cut){.profile = cut->profile, .start = cut->start});
    layouts_done(&stock->now.layouts);
    stock->now.layouts = layouts;
}

/* True once the card is as the plan wants it, and kubelet knows. */
static bool advance_card(struct slices *slices, struct stock *stock)
{
    const struct layout *wanted = planned(slices, stock), *layout = stock_layout(stock);
    struct verdict verdict = judge(slices, stock);
    bool cleared = true, listed = true;
    for_each_cut(cut, layout)
    {
        cleared &=
            !(verdict.doomed & start_bit(cut)) || stock->seats[cut->start].stage == STAGE_CLEARED;
        listed &= cut->listed || !(layout->mps || cut->uuid) || !stock_is_healthy(slices, stock);
    }
    if (!verdict.doomed && !verdict.creates)
        return !wanted || (listed && !stock->changing && (layout || !wanted->n_cuts));
    if (now_ms() < stock->change_at) {
        slices_wake(slices, stock->change_at - now_ms());
    } else if (cleared && may_change(slices, stock) && stock->held == MODE_MPS) {
        change_mps(stock, verdict.doomed, wanted);
        slices_wake(slices, 0);
    } else if (cleared && may_change(slices, stock) && !stock->errand) {
        errand_change(slices, stock, verdict.doomed, wanted);
    }
    return !wanted;
}

void apply_advance(struct slices *slices)
{
    bool matches = modes_are_settled(slices);
    claims_vet(slices);
    for_each_stock(stock, slices) matches &= advance_card(slices, stock);
    if (!is_pending(slices))
        return;
    int64_t left = slices->plan_seen_at + PLAN_DEADLINE_MS - now_ms();
    if (matches) {
        log_info("plan %.32s is applied", slices->plan_id);
        set_string(&slices->applied_id, slices->plan_id);
        set_string(&slices->failed_id, NULL);
        slices->n_applied++;
    } else if (left <= 0) {
        struct error why;
        error_write(&why, "kubelet or the API server has not followed it in %d s",
                    PLAN_DEADLINE_MS / 1000);
        apply_fail(slices, slices->plan_id, &why);
        slices_wake(slices, 0);
    } else {
        slices_wake(slices, left);
    }
}
