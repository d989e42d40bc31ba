#include "agent/slices/slices.h"
#include "base/metrics.h"
#include "model/names.h"

#define NODE_STATUS_COUNTS "nos.nebuly.com/status-gpu-" /* and INDEX-PROFILE-used or -free */

static int count_like(const struct layout *layout, const struct cut *like)
{
    int count = 0;
    for_each_cut(cut, layout) count +=
        streq(cut->profile, like->profile) && cut->used == like->used;
    return count;
}

static json_t *describe(const struct slices *slices)
{
    const struct gpus *gpus = &slices->agent->gpus;
    struct layout items[MAX_CARDS]; /* they borrow all that they point to */
    struct layouts layouts = {items, 0};
    json_t *annotations = json_object();
    bool changing = false;
    for (const struct gpu *gpu = gpus->items; gpu < gpus->items + gpus->count; gpu++) {
        const struct stock *stock = stock_find(slices, gpu->facts.uuid);
        if (!stock || !stock_layout(stock) || gpus_find(gpus, stock->uuid) != gpu)
            continue;
        struct layout *layout = &items[layouts.count++];
        *layout = *stock_layout(stock);
        layout->index = (int32_t)(gpu - gpus->items);
        layout->type = (char *)gpu->facts.name;
        layout->healthy = stock_is_healthy(slices, stock) && stock->held == stock->wanted;
        changing |= stock->changing && stock_is_healthy(slices, stock);
        for_each_cut(cut, layout)
        {
            AUTO_FREE char *key = xprintf(NODE_STATUS_COUNTS "%d-%s-%s", layout->index,
                                          cut->profile, cut->used ? "used" : "free");
            json_object_set_new(annotations, key, json_sprintf("%d", count_like(layout, cut)));
        }
    }
    AUTO_FREE char *text = layouts.count ? layouts_encode(&layouts) : NULL;
    json_object_update_new(annotations, json_pack("{ss? ss?}", NODE_SLICES, text, NODE_PLAN_APPLIED,
                                                  text ? slices->applied_id : NULL));
    if (!changing) /* control plans again on hearing of a failure, from the slices as they are then
                    */
        json_object_set_new(annotations, NODE_PLAN_FAILED,
                            json_pack("s?", text ? slices->failed_id : NULL));
    return annotations;
}

void report_update(struct slices *slices)
{
    if (!slices->annotations && !modes_are_settled(slices))
        return;
    AUTO_JSON *annotations = describe(slices);
    if (!json_equal(annotations, slices->annotations)) {
        json_decref(slices->annotations);
        slices->annotations = MOVE(annotations);
        inventory_publish(slices->agent);
    }
    if (!slices->introduced && streq(slices_annotation(slices, NODE_SLICES),
                                     json_text_at(slices->annotations, NODE_SLICES))) {
        slices->introduced = true;
        agent_update_lease(slices->agent);
    }
}

/* On a node that kerf does not cut, nos's annotations may be nos's own. */
void report_annotate(void *state, json_t *annotations)
{
    const struct slices *slices = state;
    if (!slices->annotations ||
        !(json_text_at(slices->annotations, NODE_SLICES) || slices_annotation(slices, NODE_SLICES)))
        return;
    const char *key;
    json_t *value;
    json_object_foreach (json_at(slices->agent->node.object, "metadata", "annotations"), key, value)
        if (text_starts(key, NODE_STATUS_COUNTS))
            json_object_set_new(annotations, key, json_null());
    json_object_update(annotations, slices->annotations);
}

void report_metrics(void *state, struct buf *out)
{
    const struct slices *slices = state;
    metric_family(out, "kerf_slices", "gauge", "MIG and MPS slices, by card, profile and state.");
    for_each_stock(stock, slices)
    {
        const struct layout *layout = stock_layout(stock);
        for_each_cut(cut, layout)
        {
            const struct cut *first = layout->cuts;
            while (!streq(first->profile, cut->profile) || first->used != cut->used)
                first++;
            if (first == cut && (cut->used || stock_is_healthy(slices, stock)))
                metric_sample(out, "kerf_slices",
                              LABELS("node", slices->agent->options.node, "device_uuid",
                                     stock->uuid, "profile", cut->profile, "state",
                                     cut->used ? "used" : "free"),
                              count_like(layout, cut));
        }
    }
    metric_single(out, "kerf_plans_applied_total", "Plans for slices that this agent applied.",
                  (double)slices->n_applied);
    metric_single(out, "kerf_plans_refused_total", "Plans for slices that it refused or undid.",
                  (double)slices->n_failed);
}
