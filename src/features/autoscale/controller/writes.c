#include "features/autoscale/controller/scaler.h"
#include "net/loop.h"

enum { MOST_WRITES = 64 }; /* of labels, in one round */

/* A stand-in that is still there so long after its deletion was sent is deleted again. */
enum { DELETION_MS = 5000 };

/* When that was sent. */
static const struct state_type being_deleted = {.size = sizeof(int64_t)};

static void on_written(void *arg, const struct kube_reply *reply)
{
    struct scaler *scaler = arg;
    scaler->n_writing--;
    bool is_overtaken = reply->status == 404 || reply->status == 409; /* the ledger was behind */
    if (reply->ok || is_overtaken)
        return;
    scaler->n_failed++;
    struct object_ref ref = {"ConfigMap", scaler->control->options.namespace, AUTOSCALE_CONFIG_MAP,
                             json_text_at(informer_object(scaler->config_map), "metadata", "uid")};
    event_raise(&scaler->control->kube, ref, true, "ScaleUpFailed", "asking for nodes: %s",
                reply->why.text);
}

static void on_created(void *arg, const struct kube_reply *reply)
{
    struct scaler *scaler = arg;
    scaler->n_created += reply->ok;
    if (reply->ok) /* the next round marks it as unschedulable */
        timer_set_by(scaler->round, 100);
    on_written(scaler, reply);
}

static void on_withdrawn(void *arg, const struct kube_reply *reply)
{
    struct scaler *scaler = arg;
    scaler->n_withdrawing--;
    on_written(scaler, reply);
}

static void write_pod(struct scaler *scaler, const char *method, const struct pod *pod,
                      const char *subresource, json_t *body, kube_done_fn *done)
{
    AUTO_FREE char *path = pod_path(pod_ref(pod), subresource);
    scaler->n_writing++;
    kube_write(&scaler->control->kube, method, path, body, done, scaler);
}

static void delete_stand_in(struct scaler *scaler, struct pod_info *info, kube_done_fn *done)
{
    *(int64_t *)states_need(&info->states, &being_deleted) = now_ms();
    write_pod(scaler, "DELETE", info->pod, "",
              json_pack("{s{ss}}", "preconditions", "uid", info->pod->uid), done);
}

static bool is_being_deleted(const struct pod_info *info)
{
    const int64_t *since = states_find(&info->states, &being_deleted);
    return since && now_ms() - *since < DELETION_MS;
}

static void create_stand_in(struct scaler *scaler, const struct planned_node *node)
{
    struct control *control = scaler->control;
    struct stand_in_spec spec = {
        node->group, node->number, node->cpu_memory, scaler->config.image,
        json_text_at(informer_object(scaler->config_map), "metadata", "uid")};
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods", control->options.namespace);
    scaler->n_writing++;
    kube_write(&control->kube, "POST", path, stand_in_object(&spec, &control->settings), on_created,
               scaler);
}

static const struct planned_node *planned_for(const struct scale_plan *plan,
                                              const struct node_stand_in *stand_in)
{
    for (size_t i = 0; i < plan->n_nodes; i++)
        if (streq(plan->nodes[i].group->name, stand_in->group) &&
            plan->nodes[i].number == (size_t)stand_in->number)
            return &plan->nodes[i];
    return NULL;
}

/* One that asks for more than is needed stays, since an autoscaler ignores very new pods. */
static bool is_outdated(const struct pod *pod, const struct node_stand_in *stand_in,
                        const struct planned_node *node)
{
    return stand_in->fingerprint != node->group->fingerprint ||
           !cpu_memory_holds(pod->cpu_memory, node->cpu_memory);
}

size_t stand_ins_follow_plan(struct scaler *scaler)
{
    const struct control *control = scaler->control;
    const struct scale_plan *plan = &scaler->plan;
    bool may_create = now_ms() >= scaler->paused_until, exists[MOST_PLANNED_NODES] = {0};
    size_t n_deleted = 0;
    for (struct pod_info *info = control->ledger.unbound; info; info = info->next) {
        const struct node_stand_in *stand_in = stand_in_of(info->pod, control->options.namespace);
        if (!stand_in)
            continue;
        const struct planned_node *node = planned_for(plan, stand_in);
        if (node)
            exists[node - plan->nodes] = true;
        if (is_being_deleted(info))
            continue;
        if (!node || (may_create && is_outdated(info->pod, stand_in, node))) {
            delete_stand_in(scaler, info, on_written);
            n_deleted++;
        } else if (!info->pod->unschedulable) {
            write_pod(scaler, "PATCH", info->pod, "/status", stand_in_status(), on_written);
        }
    }
    for (size_t i = 0; may_create && i < plan->n_nodes; i++)
        if (!exists[i])
            create_stand_in(scaler, &plan->nodes[i]);
    return n_deleted;
}

bool stand_ins_withdraw_one(struct scaler *scaler, const struct node_group *group)
{
    const struct control *control = scaler->control;
    struct pod_info *last = NULL;
    int64_t last_number = -1;
    for (struct pod_info *info = control->ledger.unbound; info; info = info->next) {
        const struct node_stand_in *stand_in = stand_in_of(info->pod, control->options.namespace);
        if (stand_in && streq(stand_in->group, group->name) && stand_in->number > last_number &&
            !is_being_deleted(info)) {
            last = info;
            last_number = stand_in->number;
        }
    }
    if (!last)
        return false;
    scaler->n_withdrawing++;
    delete_stand_in(scaler, last, on_withdrawn);
    return true;
}

/* A pod to label, or NULL if the node needs none. One is enough to keep stand-ins off the node. */
static const struct pod *find_unmarked(const struct node *node)
{
    const struct pod *found = NULL;
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        const struct pod *pod = each->info->pod;
        if (!pod_occupies_node(pod) || pod->leaving || pod->is_claim)
            continue;
        if (pod_is_marked_as_occupant(pod))
            return NULL;
        found = pod;
    }
    return found;
}

void occupants_mark(struct scaler *scaler)
{
    for (const struct node *node = scaler->control->ledger.nodes;
         node && scaler->n_writing < MOST_WRITES; node = node->hh.next) {
        const struct pod *pod = find_unmarked(node);
        if (pod && node_group_of(&scaler->config, node))
            write_pod(scaler, "PATCH", pod, "",
                      json_pack("{s{ss s{ss}}}", "metadata", "uid", pod->uid, "labels",
                                POD_OCCUPIES_NODE, "true"),
                      on_written);
    }
}
