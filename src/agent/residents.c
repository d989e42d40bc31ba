#include "agent/checkpoint.h"
#include "agent/parts.h"
#include "agent/store.h"
#include "base/log.h"
#include "model/names.h"
#include "net/loop.h"

enum { TIDY_MS = 30000 };

static struct resident *find(const struct agent *agent, const char *uid)
{
    struct resident *resident = NULL;
    if (uid)
        HASH_FIND_STR(agent->residents, uid, resident);
    return resident;
}

const struct pod *residents_find(const struct agent *agent, const char *uid)
{
    const struct resident *resident = find(agent, uid);
    return resident ? resident->pod : NULL;
}

static void drop(struct agent *agent, struct resident *resident)
{
    if (!resident)
        return;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only the head has no predecessor
    HASH_DEL(agent->residents, resident);
    pod_free(resident->pod);
    free(resident);
}

/*
 * NVIDIA's own plugin names a card "UUID" or "UUID::N", and books nothing. A pod that got one
 * before kerf came may use all of it at any time.
 */
void residents_find_foreign(struct agent *agent)
{
    AUTO(admission) admission = {0};
    struct error err;
    if (checkpoint_read(&admission, agent->plugin_dir, agent->settings.resources[RESOURCE_COUNT],
                        &err) < 0) {
        log_warn("%s", err.text);
        return;
    }
    strings_done(&agent->foreign);
    for (size_t s = 0; s < admission.n_served; s++) {
        const struct served *served = &admission.served[s];
        bool alive = !watch_is_synced(agent->pod_watch) || find(agent, served->uid);
        for (size_t i = 0; alive && !served->stamp && i < served->ids.count; i++) {
            AUTO_FREE char *uuid =
                xstrndup(served->ids.items[i], strcspn(served->ids.items[i], ":"));
            strings_add(&agent->foreign, uuid);
        }
    }
    inventory_publish(agent);
}

static void tell_parts(const struct agent *agent, const char *uid, const json_t *object)
{
    for_each_agent_part (agent, pod_changed)
        part->pod_changed(state, uid, object);
}

static void remove_pod(void *arg, json_t *object)
{
    struct agent *agent = arg;
    const char *uid = json_text_at(object, "metadata", "uid");
    drop(agent, find(agent, uid));
    if (agent->foreign.count)
        residents_find_foreign(agent);
    if (uid)
        tell_parts(agent, uid, NULL);
}

static void put_pod(void *arg, json_t *object)
{
    struct agent *agent = arg;
    struct pod *pod = pod_read(object, &agent->settings);
    if (!pod)
        return;
    drop(agent, find(agent, pod->uid));
    struct resident *resident = NEW(resident);
    *resident = (struct resident){.pod = pod, .epoch = agent->pod_epoch};
    HASH_ADD_KEYPTR(hh, agent->residents, pod->uid, strlen(pod->uid), resident);
    tell_parts(agent, pod->uid, object);
}

static void listing(void *arg)
{
    struct agent *agent = arg;
    agent->pod_epoch++;
}

static void listed(void *arg)
{
    struct agent *agent = arg;
    struct resident *resident, *next;
    HASH_ITER (hh, agent->residents, resident, next) {
        if (resident->epoch == agent->pod_epoch)
            continue;
        AUTO_FREE char *uid = xstrdup(resident->pod->uid);
        drop(agent, resident);
        tell_parts(agent, uid, NULL);
    }
    residents_find_foreign(agent);
    tell_parts(agent, NULL, NULL);
}

static bool is_resident(void *agent, const char *uid)
{
    return find(agent, uid);
}

static void tidy(void *arg)
{
    struct agent *agent = arg;
    if (watch_is_synced(agent->pod_watch))
        store_tidy(agent->options.state_dir, is_resident, agent);
    timer_set(agent->tidy, TIDY_MS);
}

void residents_start(struct agent *agent)
{
    static const struct watch_handler handler = {put_pod, remove_pod, listing, listed};
    AUTO_FREE char *fields = xprintf("spec.nodeName=%s," LIVE_PODS, agent->options.node);
    struct kube_query query = {"/api/v1/pods", fields, pod_shape};
    agent->pod_watch = watch_start(&agent->kube, &query, &handler, agent);
    residents_find_foreign(agent);
    agent->tidy = timer_new(tidy, agent);
    timer_set(agent->tidy, TIDY_MS);
}
