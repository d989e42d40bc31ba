/*
 * Resizes running shares, and reclaims idle ones for pods that wait. docs/resize.md is the manual.
 *
 *   model/       the annotations
 *   plan/        resize.c decides a request; idle_pods.c and reclaim.c choose what to reclaim
 *   controller/  resizer.c and reclaimer.c write the decisions to the pods
 *   inspect/     `kerf resize`, and the module's part in `kerf why`
 *
 * The agent's and the limiter's part starts at vendor/nvidia/public/resize_order.h.
 */
#include "features/resize/controller/controller.h"
#include "features/resize/inspect/command.h"
#include "features/resize/inspect/why.h"
#include "features/resize/model/names.h"
#include "features/resize/plan/reclaim.h"

const struct module resize_module = {
    .name = "resize",
    .feature = RESIZE_FEATURE,
    .commands = resize_commands,
    .ledger = &resize_ledger_hooks,
    .sched = &reclaim_plugin,
    .inspect = &resize_inspect,
    .control = &resize_control,
};
