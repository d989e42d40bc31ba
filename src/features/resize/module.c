/*
 * Resizes running shares, and reclaims idle ones for pods that wait. docs/resize.md is the manual.
 *
 *   model/       the annotations
 *   plan/        resize.c decides a request; idle_pods.c and reclaim.c choose what to reclaim
 *   controller/  resizer.c and reclaimer.c write the decisions to the pods
 *   inspect/     `kerf resize`
 *
 * The agent's and the limiter's part starts at vendor/nvidia/public/resize_order.h.
 */
#include "features/resize/controller/controller.h"
#include "features/resize/inspect/command.h"
#include "features/resize/model/names.h"
#include "features/resize/plan/reclaim.h"
#include "inspect/hooks.h"
#include "net/loop.h"

/* Control withdraws a notice that no longer holds, so `kerf why` takes each at its word. */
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

const struct module resize_module = {
    .name = "resize",
    .feature = RESIZE_FEATURE,
    .commands = resize_commands,
    .ledger = &resize_ledger_hooks,
    .sched = &reclaim_plugin,
    .inspect = &(const struct inspect_hooks){.prepare_cycle = prepare_cycle},
    .control = &resize_control,
};
