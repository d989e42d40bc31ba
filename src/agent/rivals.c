/*
 * Kubelet believes whichever plugin registered a resource last, and tells the other nothing. One
 * that came after us would hand out whole cards with no limit, so we report it and register again.
 */
#include <sys/stat.h>

#include "agent/agent.h"
#include "agent/checkpoint.h"
#include "base/file.h"
#include "net/loop.h"

enum { LOOK_MS = 500, SETTLE_LOOKS = 4 };

static void report(struct agent *agent, const char *sign)
{
    agent->rivals.clashes++;
    event_raise(&agent->kube, agent_subject(agent), true, "SecondPlugin",
                "another device plugin serves %s: %s. kerf takes the resource back, but a pod that "
                "started meanwhile has no limits. Keep that plugin off this node",
                agent->desk.resource, sign);
}

static void socket_taken(void *agent)
{
    report(agent, "it listens on nvidia-gpu.sock");
}

/* Ours end in a slot's number. NVIDIA's are "UUID" and "UUID::N". */
static bool is_our_id(const char *id)
{
    const char *dash = strrchr(id, '-');
    int64_t slot;
    return streq(id, NO_DEVICE) ||
           (dash && strlen(dash) <= 4 && text_to_int(dash + 1, 0, 999, &slot));
}

static bool checkpoint_has_changed(struct agent *agent)
{
    AUTO_FREE char *path = path_join(agent->plugin_dir, CHECKPOINT_FILE);
    struct stat file = {0};
    stat(path, &file);
    int64_t before = agent->rivals.written;
    agent->rivals.written = file.st_mtim.tv_sec * INT64_C(1000000000) + file.st_mtim.tv_nsec;
    return agent->rivals.written != before;
}

/* A plugin with a socket of another name shows only in the devices that kubelet lists. */
static void look(void *arg)
{
    struct agent *agent = arg;
    struct rivals *rivals = &agent->rivals;
    timer_set(rivals->timer, LOOK_MS);
    /* Until kubelet has taken our list in, it shows that of our predecessor. */
    if (!plugin_is_linked(agent->plugin) || agent->stopping_since)
        rivals->looks = 0;
    if (++rivals->looks <= SETTLE_LOOKS || !checkpoint_has_changed(agent))
        return;
    residents_find_foreign(agent);
    AUTO(admission) kubelet = {0};
    struct error ignored;
    checkpoint_read(&kubelet, agent->plugin_dir, agent->desk.resource, &ignored);
    for (size_t i = 0; i < kubelet.registered.count; i++) {
        if (is_our_id(kubelet.registered.items[i]))
            continue;
        AUTO_FREE char *sign =
            xprintf("kubelet lists its device %.80s", kubelet.registered.items[i]);
        if (plugin_register_again(agent->plugin))
            report(agent, sign);
        rivals->looks = 0;
        return;
    }
}

void rivals_start(struct agent *agent)
{
    plugin_on_socket_taken(agent->plugin, socket_taken, agent);
    agent->rivals.timer = timer_new(look, agent);
    look(agent);
}
