/*
 * Asks a node autoscaler for nodes, for pods that nothing else can serve.
 *
 * An autoscaler cannot tell that a pod waits for a share. So control packs such pods onto imagined
 * nodes of the groups that the administrator has named, and keeps one stand-in pod for each of
 * those nodes. A stand-in never runs. It is unschedulable, and fits only on a node of its group on
 * which no pod holds a card, so the autoscaler adds one.
 *
 *   model/       the node groups, and the stand-in's stored form
 *   plan/        which pods need a node, and how many nodes of which group; no I/O
 *   controller/  makes and deletes the stand-ins, and labels pods on the nodes that are in use
 *   inspect/     the step `scale-up` of `kerf why`
 *
 * docs/autoscaling.md is the manual.
 */
#include "features/autoscale/controller/controller.h"
#include "features/autoscale/inspect/why.h"
#include "features/autoscale/model/settings.h"
#include "features/autoscale/model/stand_in.h"

const struct module autoscale_module = {
    .name = "autoscale",
    .is_chosen = autoscale_is_on,
    .settings = &autoscale_settings_table,
    .ledger = &stand_in_ledger_hooks,
    .inspect = &autoscale_inspect,
    .control = &autoscale_control,
};
