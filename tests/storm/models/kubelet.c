#include "base/text.h"
#include "clock.h"
#include "episode.h"
#include "models/models.h"

enum { TICK_MS = 100 };

/* Takes `status`. */
static void set_status(const struct pod_facts *pod, json_t *status)
{
    bool is_ready = streq(json_text_at(status, "phase"), "Running");
    trace("%s is %s", pod->name, json_text_at(status, "phase"));
    json_object_set_new(status, "conditions", conditions_with(pod->object, "Ready", is_ready));
    api_write("PATCH", json_pack("{so}", "status", status), POD_URL "/status", pod->namespace,
              pod->name);
}

/* NULL if kubelet admits the pod. */
static const char *why_rejected(const struct model_node *node, const struct pod_facts *pod)
{
    int cpu = pod->cpu;
    for_each_pod (other)
        cpu += other->is_running && streq(other->node, pod->node) ? other->cpu : 0;
    if (cpu > node->cpu)
        return "OutOfcpu";
    bool works = node_runs_agent(node);
    for (int i = 0; i < pod->booking.count; i++)
        works &= node_has_device(node, pod->booking.shares[i].uuid);
    return works || pod->wants_claim ? NULL : "UnexpectedAdmissionError";
}

/* A pod that kubelet rejects has failed for good. */
static void admit(struct model_node *node, struct pod_facts *pod)
{
    const char *reason = why_rejected(node, pod);
    if (reason)
        node->troubled_until = max64(node->troubled_until, now_ms());
    else if (pod->booking.count && !pod->profile)
        pod->on_node.limit = pod->booking.shares[0].memory;
    set_status(pod, json_pack("{ss so ss*}", "phase", reason ? "Failed" : "Running", "startTime",
                              api_time(), "reason", reason));
}

static void stop(struct pod_facts *pod)
{
    int64_t grace_ms = 1000 * json_int_at(pod->object, "metadata", "deletionGracePeriodSeconds");
    if (!pod->on_node.stop_at)
        pod->on_node.stop_at = now_ms() + between(0, chance(80) ? 2000 : grace_ms);
    if (now_ms() < pod->on_node.stop_at)
        return;
    if (!pod->has_ended)
        set_status(pod, json_pack("{ss}", "phase", "Failed"));
    else
        api_write("DELETE", json_pack("{si}", "gracePeriodSeconds", 0), POD_URL, pod->namespace,
                  pod->name);
}

/* An order is `ID REQUEST FROM TO`. The agent changes the limit first, and then says so. */
static void answer_order(struct model_node *node, struct pod_facts *pod)
{
    const char *order = json_text_at(pod->object, "metadata", "annotations", "kerf.io/resizing");
    int64_t id = strtoll(text_or(order, "0"), NULL, 10);
    if (!order || id == pod->on_node.answered_order || !node_runs_agent(node) || !chance(20))
        return;
    bool is_refused = chance(25);
    if (!is_refused) {
        pod->on_node.limit = booking_from_text(strrchr(order, ' ') + 1).shares[0].memory;
        did(DID_RESIZE);
    }
    if (pod->on_node.limit > pod->booking.shares[0].memory)
        violation("overbooked", "%s is told to grow beyond its booking", pod->name);
    pod->on_node.answered_order = id;
    json_object_set_new(node->resize_answers, pod->uid,
                        json_pack("{sI ss*}", "id", (json_int_t)id, "refused",
                                  is_refused ? "it uses more than that" : NULL));
}

static void keep_pod(struct pod_facts *pod)
{
    struct model_node *node = model_node_named(pod->node);
    if (node_has(node, NODE_IS_DOWN) || node_has(node, NODE_IS_DELETED))
        return;
    if (!pod->on_node.admit_at)
        pod->on_node.admit_at = now_ms() + between(0, 1500);
    if (pod->has_ended || !json_at(pod->object, "metadata", "annotations", "kerf.io/resizing"))
        json_object_del(node->resize_answers, pod->uid);
    if (pod->is_leaving)
        stop(pod);
    else if (pod->is_running && pod->on_node.must_succeed)
        set_status(pod, json_pack("{ss}", "phase", "Succeeded"));
    else if (pod->is_running)
        answer_order(node, pod);
    else if (!pod->has_ended && now_ms() >= pod->on_node.admit_at)
        admit(node, pod);
}

static void keep_pods(void)
{
    for_each_pod (pod)
        if (pod->node)
            keep_pod(pod);
}

void kubelets_start(void)
{
    every(TICK_MS, keep_pods);
}
