/* Runs the scheduler's own steps for one pod, on the view's ledger, and says how each ends. */
#include <stdarg.h>
#include <time.h>

#include "inspect/gauges.h"
#include "inspect/report.h"
#include "model/names.h"
#include "plan/eligible.h"
#include "plan/partition.h"
#include "plan/pool.h"
#include "plan/preempt.h"

struct inquiry {
    struct view *view;
    struct entry *entry;
    struct placing placing;
    struct node **nodes; /* those that it may run on */
    size_t n_nodes;
    json_t *steps;
};

static void answer(const struct inquiry *inquiry, const char *step, bool helps, const char *format,
                   ...) PRINTF(4, 5);
static void answer(const struct inquiry *inquiry, const char *step, bool helps, const char *format,
                   ...)
{
    va_list args;
    va_start(args, format);
    json_array_append_new(inquiry->steps, json_pack("{ss sb so?}", "step", step, "helps", helps,
                                                    "text", json_vsprintf(format, args)));
    va_end(args);
}

static void find_nodes(struct inquiry *inquiry, const json_t *spec)
{
    size_t count;
    AUTO_JSON *reasons = json_object();
    inquiry->nodes = view_sorted_nodes(inquiry->view, &count);
    for (size_t i = 0; i < count; i++) {
        struct node *node = inquiry->nodes[i];
        const char *why = why_not_eligible(inquiry->entry->pod, spec, node,
                                           json_at(inquiry->view->nodes, node->name));
        if (why)
            json_object_set_new(reasons, why, json_integer(json_int_at(reasons, why) + 1));
        else
            inquiry->nodes[inquiry->n_nodes++] = node;
    }
    AUTO(buf) text = {0};
    const char *why;
    json_t *number;
    json_object_foreach (reasons, why, number)
        buf_printf(&text, "; %d %s", (int)json_integer_value(number), why);
    answer(inquiry, "nodes", inquiry->n_nodes, "it may run on %zu of %zu%s", inquiry->n_nodes,
           count, buf_text(&text));
    ledger_refuse(&inquiry->view->ledger, inquiry->entry, inquiry->nodes, inquiry->n_nodes);
}

static bool try_share(const struct inquiry *inquiry)
{
    const struct node *node = place_pod(&inquiry->placing, inquiry->nodes, inquiry->n_nodes, NULL);
    AUTO_FREE char *shortage =
        node ? NULL : place_shortage(&inquiry->placing, inquiry->nodes, inquiry->n_nodes);
    if (node)
        answer(inquiry, "share", true, "%s has room for it now", node->name);
    else
        answer(inquiry, "share", false, "%s", shortage);
    return node;
}

static void try_borrow(const struct inquiry *inquiry)
{
    const struct pod *pod = inquiry->entry->pod;
    struct placing loan = inquiry->placing;
    loan.borrow = true;
    const struct node *node =
        pod->n_requests ? place_pod(&loan, inquiry->nodes, inquiry->n_nodes, NULL) : NULL;
    if (!pod->n_requests)
        answer(inquiry, "borrow", false, "only shares of NVIDIA's cards are lent");
    else if (!node)
        answer(inquiry, "borrow", false, "no card has both idle compute and enough free memory");
    else
        answer(inquiry, "borrow", pod->classes.labelled_qos == QOS_BE,
               "%s has idle compute to lend to a pod labelled " LABEL_QOS "=BE", node->name);
}

static void try_preempt(const struct inquiry *inquiry)
{
    AUTO(preemption) plan = {0};
    if (!preempt_plan(&inquiry->view->ledger, &inquiry->placing, inquiry->nodes, inquiry->n_nodes,
                      &plan)) {
        answer(inquiry, "preempt", false,
               "no loan or pod of lower priority that may be evicted would make room");
        return;
    }
    AUTO(buf) names = {0};
    for (size_t i = 0; i < plan.victims.count; i++) {
        const struct pod *victim = ledger_entry(&inquiry->view->ledger, plan.victims.items[i])->pod;
        buf_printf(&names, "%s%s/%s", i ? ", " : "", victim->namespace, victim->name);
    }
    answer(inquiry, "preempt", true, "it fits on %s without %s", plan.node->name, buf_text(&names));
}

static bool is_off(const struct inquiry *inquiry, const char *step, const char *feature)
{
    AUTO(strings) without = {0};
    view_control_flag(inquiry->view, "without", &without);
    if (strings_has(&without, feature))
        answer(inquiry, step, false, "the feature %s is switched off", feature);
    return strings_has(&without, feature);
}

static void try_recut(const struct inquiry *inquiry)
{
    struct entry *waiting = inquiry->entry;
    if (!waiting->pod->n_units || !resource_profile(waiting->pod->units->resource)) {
        answer(inquiry, "re-cut", false, "it asks for no MIG or MPS slice");
        return;
    }
    if (is_off(inquiry, "re-cut", "slices"))
        return;
    const struct node *found = NULL;
    size_t n_cut = 0;
    for (size_t i = 0; i < inquiry->n_nodes && waiting; i++) {
        struct node *node = inquiry->nodes[i];
        if (!node->offer.cutting || node_obstacle(node, now_ms()))
            continue;
        AUTO(draft) draft;
        draft_start(&draft, node, node->offer.cutting->state == PLAN_PENDING);
        partition_plan(&draft, 1, &waiting, 1);
        found = waiting ? NULL : node;
        n_cut++;
    }
    if (found)
        answer(inquiry, "re-cut", true, "idle space on %s can be cut for it%s", found->name,
               found->offer.cutting->state == PLAN_FAILED
                   ? ", but that node's last plan failed: see its events"
                   : "");
    else if (n_cut)
        answer(inquiry, "re-cut", false,
               "too little space is idle on the %zu node%s that can be cut", n_cut,
               n_cut == 1 ? "" : "s");
    else
        answer(inquiry, "re-cut", false,
               "none of its nodes has the label " NODE_PARTITIONING " and a serving agent");
}

static void plan_pool(const struct inquiry *inquiry, const struct pool *pool, const char *label)
{
    static const struct recall nothing_known;
    struct view *view = inquiry->view;
    size_t count;
    AUTO_FREE struct node **nodes = view_sorted_nodes(view, &count);
    AUTO_FREE struct berth *berths = xcalloc(count, sizeof *berths);
    AUTO_FREE struct pool_share *shares = xcalloc(count, sizeof *shares);
    for (size_t i = 0; i < count; i++) {
        berth_read(&berths[i], json_at(view->nodes, nodes[i]->name), &view->settings, label);
        shares[i] = (struct pool_share){&berths[i], &berths[i].journal, .recall = &nothing_known};
    }
    struct entry *waiting = inquiry->entry;
    pool_plan(&(struct pool_round){pool, &view->ledger, &view->settings, shares, count,
                                   time(NULL) * 1000, now_ms()},
              &waiting, 1);
    if (waiting)
        answer(inquiry, "attach", false,
               "the pool is at its maximum, or has no card with which it would fit on one of its "
               "nodes");
    for (size_t i = 0; i < count; i++) {
        if (shares[i].pods.count)
            answer(inquiry, "attach", true,
                   "it would fit on %s with cards from the pool; that node's events tell how far "
                   "they are",
                   nodes[i]->name);
        strings_done(&shares[i].pods);
        berth_done(&berths[i]);
    }
}

static void try_attach(const struct inquiry *inquiry)
{
    AUTO(strings) models = {0};
    AUTO(strings) label = {0};
    AUTO(pool) pool = {0};
    struct error ignored; /* control would not have started */
    view_control_flag(inquiry->view, "fabric-pool", &models);
    view_control_flag(inquiry->view, "fabric-pool-nodes", &label);
    for (size_t i = 0; i < models.count; i++)
        pool_add(&pool, models.items[i], &ignored);
    if (is_off(inquiry, "attach", "fabric"))
        return;
    if (!pool.count)
        answer(inquiry, "attach", false, "there is no pool of cards (fabric.pool.cards)");
    else if (!inquiry->entry->pod->n_requests)
        answer(inquiry, "attach", false, "the pool serves only shares and whole cards");
    else
        plan_pool(inquiry, &pool, label.count ? label.items[0] : "");
}

/* Why the steps do not apply to an unbound pod, or NULL. The caller frees it. */
static char *obstacle(const struct view *view, const struct pod *pod, const json_t *spec)
{
    const char *scheduler = json_text_at(spec, "schedulerName");
    if (pod->fault)
        return xprintf("cannot be placed: %s", pod->fault);
    if (json_array_size(json_at(spec, "schedulingGates")))
        return xstrdup("waits for its scheduling gates to be removed");
    if (streq(scheduler, view->settings.scheduler_name))
        return NULL;
    return xprintf(
        "waits for %s, not for kerf%s", scheduler ? scheduler : "its scheduler",
        pod->n_requests
            ? ". The webhook did not take it, so it will get no booking; see `kerf doctor`"
            : "");
}

static void explain_waiting(struct view *view, struct entry *entry, const json_t *object,
                            json_t *report)
{
    AUTO_FREE char *why = obstacle(view, entry->pod, json_at(object, "spec"));
    json_object_set_new(report, "summary", json_string(why ? why : "is waiting"));
    for_each_json (condition, json_at(object, "status", "conditions"))
        if (streq(json_text_at(condition, "type"), "PodScheduled"))
            json_object_set(report, "scheduler", json_at(condition, "message"));
    if (why)
        return;
    struct inquiry inquiry = {view, entry, placing_of(&view->ledger, entry, now_ms()),
                              .steps = json_array()};
    json_object_set_new(report, "steps", inquiry.steps);
    json_t *unread = json_array();
    for (size_t i = 0; i < view->unread.count; i++)
        json_array_append_new(unread, json_string(view->unread.items[i]));
    json_object_set_new(report, "unread", unread);
    find_nodes(&inquiry, json_at(object, "spec"));
    if (inquiry.n_nodes && !try_share(&inquiry)) {
        try_borrow(&inquiry);
        try_preempt(&inquiry);
        try_recut(&inquiry);
        try_attach(&inquiry);
    }
    free(inquiry.nodes);
}

json_t *why_report(struct view *view, const json_t *object)
{
    struct pod *pod = pod_read(object, &view->settings);
    if (!pod)
        return NULL;
    const char *phase = json_text_at(object, "status", "phase"),
               *message = json_text_at(object, "status", "message");
    json_t *report =
        json_pack("{ss ss ss*}", "namespace", pod->namespace, "pod", pod->name, "node", pod->node);
    if (!pod->node) {
        explain_waiting(view, ledger_put_pod(&view->ledger, pod), object, report);
        return report;
    }
    struct node *node = ledger_node(&view->ledger, pod->node);
    bool ended = streq(phase, "Succeeded") || streq(phase, "Failed");
    AUTO_JSON *gauges = node && !ended ? gauges_read(view, &node, 1) : NULL;
    message = pod->fault ? pod->fault : message;
    json_object_set_new(report, "summary",
                        json_sprintf("is %s on %s, and holds%s%s%s", phase ? phase : "bound",
                                     pod->node, ended || !pod->grants.count ? " nothing" : "",
                                     message ? ": " : "", message ? message : ""));
    json_object_set_new(report, "holds", ended ? json_array() : holdings_report(pod, NULL, gauges));
    pod_free(pod);
    return report;
}
