#include "agent/sharing.h"

#include <assert.h>

#include "agent/backend.h"
#include "agent/gates.h"
#include "agent/kubelet_health.h"
#include "agent/lease.h"
#include "agent/local_pods.h"
#include "agent/plugin_conflict.h"
#include "agent/room.h"
#include "api/deviceplugin/target.h"
#include "core/late_booking.h"

/* Only a device plugin needs a gate, because only its calls do not name their container. */
static int prepare_with_gate(void *arg, const struct prepare_request *container,
                             struct container_edits *edits, struct error *err)
{
    struct agent *agent = arg;
    AUTO(device_allocations) claimed = {0};
    room_list_claimed(agent, false, &claimed);
    struct prepare_request beside_claims = *container;
    beside_claims.claimed = &claimed;
    if (agent->backend->prepare(agent, &beside_claims, edits, err) < 0)
        return -1;
    room_note_prepared(agent, container->pod);
    return gates_add(container->pod, container->request->container, edits, err);
}

static bool fits_beside_claims(const struct agent *agent, struct prepare_request container,
                               bool only_lasting)
{
    AUTO(device_allocations) claimed = {0};
    struct error ignored; /* `prepare` will say it */
    room_list_claimed(agent, only_lasting, &claimed);
    container.claimed = &claimed;
    return prepare_check_shares(&container, &agent->cards, &ignored) == 0;
}

static bool awaits_unprepare(void *arg, const struct prepare_request *container)
{
    const struct agent *agent = arg;
    return agent->claims && !fits_beside_claims(agent, *container, false) &&
           fits_beside_claims(agent, *container, true);
}

static void link_changed(void *agent)
{
    agent_update_lease(agent);
}

void sharing_start(struct agent *agent)
{
    assert(agent->in_charge && !agent->plugin);
    struct resource_handler handler = {.resource = agent_share_resource(agent),
                                       .kubelet = &agent->kubelet,
                                       .has_shares = true,
                                       .prepare = prepare_with_gate,
                                       .must_wait = awaits_unprepare,
                                       .link_changed = link_changed,
                                       .arg = agent};
    agent->plugin = device_plugin_start(agent->plugin_dir, agent->backend->socket_name, &handler);
    gates_start(agent);
    kubelet_health_start(agent);
    plugin_conflict_start(agent);
}

bool sharing_awaits_admission(const struct agent *agent)
{
    AUTO(checkpoint) checkpoint = {0};
    struct error ignored; /* kubelet_health.c reports it */
    checkpoint_read(&checkpoint, agent->plugin_dir, ONE_RESOURCE(agent_share_resource(agent)),
                    &ignored);
    for_each_local_pod (pod, agent) {
        bool is_new = pod_has_shares(pod) && pod->allocated.count && !pod->admitted;
        if ((is_new || pod_awaits_late_booking(pod)) && target_next_request(&checkpoint, pod))
            return true;
    }
    return false;
}
