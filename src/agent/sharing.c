#include "agent/inject.h"

static int grant(void *arg, const struct admission *admission, const struct caller *caller,
                 UNUSED const Dp__Ids *ids, Dp__Edits *edits, struct error *err)
{
    struct agent *agent = arg;
    if (admit_check(admission, caller->pod, &agent->cards, err) < 0)
        return -1;
    return inject_grant(agent, caller->pod, caller->request, edits, err);
}

static void link_changed(void *agent)
{
    agent_update_lease(agent);
}

void sharing_start(struct agent *agent)
{
    agent->desk = (struct desk){.kubelet = &agent->kubelet,
                                .resource = agent->settings.resources[RESOURCE_COUNT],
                                .grant = grant,
                                .link_changed = link_changed,
                                .arg = agent};
    agent->plugin = plugin_start(agent->plugin_dir, "nvidia-gpu.sock", agent->desk.resource,
                                 &checking_desk_kind, &agent->desk);
}
