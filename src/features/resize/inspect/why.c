#include "features/resize/inspect/why.h"

#include <inttypes.h>

#include "features/resize/model/names.h"
#include "features/resize/plan/reclaim.h"
#include "net/loop.h"
#include "vendor/nvidia/public/names.h"

/* Control withdraws a notice that no longer holds, so each is taken at its word. */
static void prepare_cycle(struct cluster *cluster)
{
    struct strings due = {0};
    for (const struct pod_info *info = cluster->ledger.pod_infos; info; info = info->hh.next) {
        const struct reclaim_notice *notice = pod_reclaim_notice(info->pod);
        if (notice && notice->action == RECLAIM_EVICT && notice->due <= wall_ms() / 1000)
            strings_add(&due, info->pod->uid);
    }
    reclaim_set_due(&cluster->ledger, &due, wall_ms());
}

static void explain_pod(UNUSED struct cluster *cluster, const json_t *pod, json_t *report)
{
    const json_t *annotations = json_at(pod, "metadata", "annotations");
    json_t *warnings = json_at(report, "warnings");
    if (json_at(annotations, POD_RESIZING))
        json_array_append_new(warnings, json_string("a resize waits for the node's agent, and the "
                                                    "pod holds the larger size meanwhile"));
    struct reclaim_notice notice;
    if (reclaim_notice_parse(text_or(json_text_at(annotations, POD_RECLAIM_NOTICE), ""), &notice))
        json_array_append_new(
            warnings, json_sprintf("it is idle while another pod waits, and will be %s in %" PRId64
                                   " s unless it uses its card",
                                   notice.action == RECLAIM_EVICT ? "evicted" : "shrunk",
                                   max64(notice.due - wall_ms() / 1000, 0)));
}

const struct inspect_hooks resize_inspect = {.prepare_cycle = prepare_cycle,
                                             .explain_pod = explain_pod};
