/* Binds pods that belong together all at once, or not at all. model/gang.h is the place to start.
 */
#include "features/gang/controller/controller.h"
#include "features/gang/inspect/inspect.h"
#include "features/gang/model/names.h"
#include "features/gang/plan/holding.h"
#include "sched/plugin.h"

/* A loan that was called in would take the whole gang with it. */
static void pre_filter(struct cycle *cycle)
{
    if (cycle->info->group)
        cycle->terms.flags |= TERM_ONLY_FIRM;
}

static void hold_room(const struct reserve_round *round)
{
    struct gang *gang = holding_review(round);
    if (gang)
        holding_begin(round, gang, NULL);
}

const struct module gang_module = {
    .name = "gang",
    .feature = GANG_FEATURE,
    .ledger = &gang_ledger_hooks,
    .sched = &(const struct sched_plugin){.pre_filter = pre_filter, .hold_room = hold_room},
    .inspect = &gang_inspect,
    .control = &gang_control,
};
