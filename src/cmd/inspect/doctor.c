/* `kerf doctor`: looks for what commonly keeps kerf from working. It changes nothing. */
#include <time.h>

#include "cmd/inspect/inputs.h"
#include "cmd/inspect/placement.h"
#include "cmd/inspect/report.h"
#include "cmd/inspect/troubles.h"
#include "core/names.h"
#include "kube/lease.h"
#include "sched/fit.h"
#include "sched/node_faults.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/nodes.h"
#include "vendor/nvidia/public/settings.h"

static bool is_lease_held(const json_t *object)
{
    struct lease_state lease = lease_read(object);
    int64_t age = time(NULL) - timestamp_parse(json_text_at(object, "spec", "renewTime"));
    return lease.holder && age * 1000 <= lease.duration_ms;
}

static void check_control(const struct check *check)
{
    struct cluster *cluster = check->cluster;
    AUTO_FREE char *remedy = xprintf(
        "See: kubectl -n %s logs deployment/kerf-control --all-containers", cluster->own_namespace);
    AUTO_FREE char *leases = lease_collection(cluster->own_namespace),
                   *path = xprintf("%s/" SCHEDULER_LEASE, leases);
    struct error err;
    int status;
    AUTO_JSON *object = cluster_call(cluster, "GET", path, NULL, &status, &err);
    if (!json_int_at(cluster->control, "status", "readyReplicas"))
        check_note(check, "problem", remedy, "no replica is ready");
    else if (!object && status != 404)
        check_note(check, "unknown", NULL, "%s", err.text);
    else if (!is_lease_held(object))
        check_note(check, "problem", remedy,
                   "no kube-scheduler holds the Lease " SCHEDULER_LEASE
                   ", so no GPU pod is placed");
}

/* Why a container does not start, or NULL. Its termination message says most. */
static const char *failure_of(const json_t *status)
{
    const char *waiting = json_text_at(status, "state", "waiting", "reason"),
               *message = json_text_at(status, "lastState", "terminated", "message");
    if (!waiting && json_int_at(status, "state", "terminated", "exitCode"))
        waiting = "Error";
    if (!waiting || !(strstr(waiting, "Err") || strstr(waiting, "BackOff")))
        return NULL;
    message = text_or(message, json_text_at(status, "state", "terminated", "message"));
    return text_or(message, waiting);
}

static void check_containers(const struct check *check, const char *pod, const json_t *statuses)
{
    for_each_json (status, statuses) {
        const char *why = failure_of(status);
        if (!why || check_count(check) >= MOST_NAMED)
            continue;
        AUTO_FREE char *copy = xstrdup(why);
        check_note(check, "problem",
                   "Read that pod's log. After a bad upgrade, run `helm rollback`",
                   "%s does not start: %.300s", pod, last_line(copy));
    }
}

static void check_pod(void *arg, json_t *pod)
{
    const struct check *check = arg;
    const json_t *labels = json_at(pod, "metadata", "labels");
    const char *name = json_text_at(pod, "metadata", "name");
    if (!name || !streq(json_text_at(labels, "app.kubernetes.io/name"), "kerf") ||
        streq(json_text_at(labels, "app.kubernetes.io/component"), "settings-check"))
        return;
    check_containers(check, name, json_at(pod, "status", "containerStatuses"));
    check_containers(check, name, json_at(pod, "status", "initContainerStatuses"));
}

/* While a rollout is stuck the old pods go on serving, so no other check would notice. */
static void check_pods(const struct check *check)
{
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods", check->cluster->own_namespace);
    if (!cluster_list(check->cluster, (struct kube_query){path, NULL, NULL}, check_pod,
                      (void *)check))
        check_note(check, "unknown", NULL, "kerf's pods could not be listed");
}

static json_t *pod_with_one_card(const struct settings *settings)
{
    json_t *limits = json_pack("{ss}", nvidia_settings(settings)->resources[RESOURCE_COUNT], "1");
    json_t *container =
        json_pack("{ss ss s{so}}", "name", "probe", "image", "none", "resources", "limits", limits);
    json_t *spec =
        json_pack("{ss s[o]}", "serviceAccountName", "kerf-control", "containers", container);
    return json_pack("{s{ss} so}", "metadata", "generateName", "kerf-doctor-", "spec", spec);
}

/* A dry run goes through admission as a real pod would. */
static void check_webhook(const struct check *check)
{
    struct cluster *cluster = check->cluster;
    struct error err;
    int status;
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods?dryRun=All", cluster->own_namespace);
    json_t *pod = pod_with_one_card(&cluster->settings);
    AUTO_JSON *admitted = cluster_call(cluster, "POST", path, pod, &status, &err);
    if (!admitted && strstr(err.text, "failed calling webhook"))
        check_note(
            check, "problem",
            "A control pod must be ready, and the API server must reach its port 9443: open any "
            "firewall or NetworkPolicy between them",
            "GPU pods are refused: %s", err.text);
    else if (!admitted)
        check_note(check, "unknown", NULL, "a trial pod was refused: %s", err.text);
    else if (cluster->settings.take_default_scheduler &&
             !streq(json_text_at(admitted, "spec", "schedulerName"),
                    cluster->settings.scheduler_name))
        check_note(
            check, "problem",
            "Restore the MutatingWebhookConfiguration kerf with `helm upgrade`, and remove HAMi's "
            "webhook if it is still there",
            "a GPU pod was admitted for %s, and would not be placed by kerf",
            json_text_at(admitted, "spec", "schedulerName"));
}

struct needed_right {
    const char *account, *verb, *group, *resource, *subresource;
    bool in_own_namespace;
};

/* A SubjectAccessReview, which asks whether the service account has the right. */
static json_t *access_review(const struct needed_right *right, const char *own_namespace)
{
    AUTO_FREE char *user =
        xprintf("system:serviceaccount:%s:kerf-%s", own_namespace, right->account);
    json_t *groups = json_pack("[ss]", "system:authenticated", "system:serviceaccounts");
    json_t *attributes = json_pack("{ss ss ss ss ss}", "verb", right->verb, "group", right->group,
                                   "resource", right->resource, "subresource", right->subresource,
                                   "namespace", right->in_own_namespace ? own_namespace : "");
    return json_pack("{s{ss so so}}", "spec", "user", user, "groups", groups, "resourceAttributes",
                     attributes);
}

static void check_rights(const struct check *check)
{
    static const struct needed_right rights[] = {
        {"control", "watch", "", "nodes", "", false},
        {"control", "watch", "", "pods", "", false},
        {"control", "patch", "", "pods", "", false},
        {"control", "create", "", "pods", "binding", false},
        {"control", "create", "", "pods", "eviction", false},
        {"control", "watch", "", "resourcequotas", "", false},
        {"control", "watch", "policy", "poddisruptionbudgets", "", false},
        {"control", "watch", "coordination.k8s.io", "leases", "", true},
        {"agent", "watch", "", "nodes", "", false},
        {"agent", "patch", "", "nodes", "", false},
        {"agent", "watch", "", "pods", "", false},
        {"agent", "get", "", "nodes", "pods", false},
        {"agent", "patch", "coordination.k8s.io", "leases", "", true},
    };
    for (size_t i = 0; i < LENGTH(rights); i++) {
        struct error err;
        AUTO_JSON *review = cluster_call(
            check->cluster, "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            access_review(&rights[i], check->cluster->own_namespace), NULL, &err);
        if (!review) {
            check_note(check, "unknown", NULL, "%s", err.text);
            return;
        }
        if (!json_is_true(json_at(review, "status", "allowed")))
            check_note(check, "problem", "Restore kerf's roles with `helm upgrade`",
                       "kerf-%s may not %s %s%s%s", rights[i].account, rights[i].verb,
                       rights[i].resource, *rights[i].subresource ? "/" : "",
                       rights[i].subresource);
    }
}

static bool has_agent_pod(const struct cluster *cluster, const struct node *node)
{
    return json_at(cluster->agents, node->name);
}

static bool has_lost_agent(const struct cluster *cluster, const struct node *node)
{
    return node->resources.managed && !has_agent_pod(cluster, node);
}

static bool awaits_driver_upgrade(const struct cluster *cluster, const struct node *node)
{
    return has_agent_pod(cluster, node) &&
           driver_upgrade_label(json_at(cluster->nodes, node->name, "metadata", "labels"));
}

static bool is_stale(const struct cluster *cluster, const struct node *node)
{
    return has_agent_pod(cluster, node) && !awaits_driver_upgrade(cluster, node) &&
           !troubles_withhold(cluster, node) &&
           (node->agent_unready || (node->resources.managed && node->agent_until <= now_ms()));
}

static bool is_outdated(const struct cluster *cluster, const struct node *node)
{
    const char *version =
        json_text_at(cluster->control, "metadata", "labels", "app.kubernetes.io/version");
    return version && has_agent_pod(cluster, node) && node->resources.managed &&
           !streq(json_text_at(cluster->nodes, node->name, "metadata", "annotations", NODE_AGENT),
                  version);
}

static bool has_bad_annotation(const struct cluster *cluster, const struct node *node)
{
    return json_at(cluster->nodes, node->name, "fault");
}

/* Node feature discovery and the GPU Operator label the nodes that have NVIDIA's cards. */
static bool has_cards(const struct cluster *cluster, const struct node *node)
{
    const json_t *labels = json_at(cluster->nodes, node->name, "metadata", "labels");
    return streq(json_text_at(labels, "nvidia.com/gpu.present"), "true") ||
           json_at(labels, "feature.node.kubernetes.io/pci-10de.present") ||
           json_at(labels, "feature.node.kubernetes.io/pci-0302_10de.present") ||
           json_at(labels, NODE_PARTITIONING);
}

static bool lacks_device_plugin(const struct cluster *cluster, const struct node *node)
{
    return (has_cards(cluster, node) || node_cards(node)->count) && !node->resources.managed &&
           !has_agent_pod(cluster, node) && !node->resources.device_ids &&
           !node->resources.scalars.count;
}

static void check_agents(const struct check *check)
{
    if (!json_object_size(check->cluster->agents))
        check_note(check, "problem",
                   "Read the events of the DaemonSet kerf-agent. Its namespace must allow "
                   "privileged pods, and agent.nodeSelector must match a node",
                   "no node has an agent");
    check_note_nodes(
        check, has_lost_agent, "kerf served it, and has no agent there now",
        "Check agent.nodeSelector and agent.tolerations. If it has left kerf, remove its "
        "annotation " NODE_AGENT ", and unless HAMi serves it " NODE_CARDS " too");
    check_note_nodes(
        check, is_stale,
        "the agent is not ready or has stopped renewing its Lease, so no GPU pod is placed there",
        "Read that agent's log, and its pod's and the node's events");
    check_note_nodes(check, lacks_device_plugin,
                     "it has NVIDIA's cards, and neither an agent nor another plugin offers them",
                     "Check agent.nodeSelector and agent.tolerations");
    check_note_nodes(check, is_outdated, "the agent's version is not control's",
                     "Let the rollout of the DaemonSet kerf-agent finish");
    check_note_nodes(check, has_bad_annotation, "an annotation is malformed",
                     "`kerf status` shows which");
}

static bool lacks_driver(const struct cluster *cluster, const struct node *node)
{
    return has_cards(cluster, node) && has_agent_pod(cluster, node) && !node->agent_unready &&
           !node->resources.managed && !awaits_driver_upgrade(cluster, node) &&
           !troubles_withhold(cluster, node);
}

static void check_driver(const struct check *check)
{
    static const char remedy[] = "Install NVIDIA's driver, and set driverRoot to where it is: "
                                 "/run/nvidia/driver with the GPU Operator";
    bool any_devices = false, any_ready = false;
    for (const struct node *node = check->cluster->ledger.nodes; node; node = node->hh.next) {
        any_devices |=
            resources_have_devices(&node->resources) || node->resources.has_devices_on_demand;
        any_ready |= has_agent_pod(check->cluster, node) && !node->agent_unready;
    }
    check_note_nodes(check, lacks_driver, "it has NVIDIA's cards, and the agent finds no driver",
                     remedy);
    check_note_nodes(check, awaits_driver_upgrade,
                     "the agent has let go of the driver for an upgrade",
                     "Once the new driver is loaded, remove the label " NODE_DRIVER_UPGRADE
                     "; the GPU Operator restores its own");
    if (!any_ready)
        check_note(check, "unknown", NULL, "no agent is ready to look for it");
    else if (!any_devices && !check_count(check))
        check_note(check, "problem", remedy, "no agent has found a card");
}

static void check_runtime(const struct check *check)
{
    const char *wanted = check->cluster->settings.runtime_class;
    AUTO_FREE char *path =
        xprintf("/apis/node.k8s.io/v1/runtimeclasses/%s", *wanted ? wanted : "nvidia");
    struct error err;
    int status;
    AUTO_JSON *runtime_class = cluster_call(check->cluster, "GET", path, NULL, &status, &err);
    if (!runtime_class && status != 404)
        check_note(check, "unknown", NULL, "%s", err.text);
    else if (*wanted && !runtime_class)
        check_note(check, "problem",
                   "Install NVIDIA's container toolkit and create that RuntimeClass, or change "
                   "runtimeClassName",
                   "there is no RuntimeClass %s, so every GPU pod is refused", wanted);
    else if (!*wanted && runtime_class)
        check_note(
            check, "unknown",
            "Unless it is the nodes' default runtime, or CDI is used, set runtimeClassName=nvidia",
            "there is a RuntimeClass nvidia, and GPU pods are not given it");
}

static bool has_second_plugin(const struct cluster *cluster, const struct node *node)
{
    static const char *const other_plugins[] = {"nvidia-device-plugin", "nvidia-gpu-device-plugin",
                                                "hami-device-plugin"};
    if (!has_agent_pod(cluster, node))
        return false;
    for (const struct allocation *allocation = node->allocations; allocation;
         allocation = allocation->next)
        for (size_t i = 0; i < LENGTH(other_plugins); i++)
            if (allocation->info->pod->is_daemon &&
                strstr(allocation->info->pod->name, other_plugins[i]))
                return true;
    return false;
}

static bool counts_differ(const struct cluster *cluster, const struct node *node)
{
    return node->resources.managed && has_agent_pod(cluster, node) &&
           !has_second_plugin(cluster, node) && node->resources.device_ids &&
           node->resources.device_ids != devices_healthy_slots(node_cards(node));
}

static bool lists_old_cards(const struct cluster *cluster, const struct node *node)
{
    return !has_agent_pod(cluster, node) && cards_are_leftover(&node->resources);
}

static void check_plugins(const struct check *check)
{
    static const char remedy[] = "Keep the other plugin off these nodes; with the GPU Operator, "
                                 "set devicePlugin.enabled=false";
    check_note_nodes(
        check, has_second_plugin,
        "a second device plugin runs beside the agent, and kubelet believes whichever came last",
        remedy);
    check_note_nodes(
        check, counts_differ,
        "kubelet counts other devices than the agent offers; if that lasts over 10 s, a "
        "second plugin has registered",
        remedy);
    check_note_nodes(check, lists_old_cards,
                     "its plugin sells whole cards, and an annotation still offers shares of them, "
                     "so no GPU pod is placed there",
                     "Remove the node's annotation " NODE_CARDS);
}

static void run_check(struct check *check, const struct doctor_check *row)
{
    check->name = row->name;
    check->first_finding = json_array_size(check->findings);
    troubles_note(check);
    if (row->run)
        row->run(check);
    if (!check_count(check))
        check_note(check, "ok", NULL, "%s", row->all_well);
}

static void run_module_check(struct check *check, const struct module *module)
{
    if (module_is_unchosen(module, &check->cluster->settings))
        return;
    struct doctor_check own = *module->inspect->check;
    if (module->inspect->finding_if_off && module_is_off(module, &check->cluster->ledger.without))
        own = (struct doctor_check){own.name, .all_well = module->inspect->finding_if_off};
    run_check(check, &own);
}

json_t *doctor_report(struct cluster *cluster)
{
    static const struct doctor_check checks[] = {
        {"control", "it is ready, and its kube-scheduler leads", check_control},
        {"webhook", "it takes GPU pods", check_webhook},
        {"rights", "control and the agent have those that sharing needs", check_rights},
        {"agents", "all are running", check_agents},
        {"driver", "the agents find cards", check_driver},
        {"cards", "no pod is on one that has failed", NULL},
        {"limits", "the agents find them all at work", NULL},
        {"placement", "no node rejects pods, and no card is overbooked", placement_check},
        {"inputs", "kerf honours all that pods, quotas and nodes ask of it", inputs_check},
        {"runtime", "no RuntimeClass is missing", check_runtime},
        {"plugins", "no other serves the same resource", check_plugins},
    };
    static const struct doctor_check own_pods = {"pods", "none of kerf's own fails to start",
                                                 check_pods};
    struct check check = {cluster, "control", json_array(), 0};
    if (strings_has(&cluster->unread, "deployments"))
        check_note(&check, "unknown", NULL,
                   "nothing can be checked without the right to list Deployments");
    else if (!cluster->own_namespace)
        check_note(&check, "problem", "Install the chart", "no Deployment kerf-control was found");
    if (!cluster->own_namespace)
        return check.findings;
    for (size_t i = 0; i < LENGTH(checks); i++)
        run_check(&check, &checks[i]);
    for_each_module (module)
        if (module->inspect && module->inspect->check)
            run_module_check(&check, module);
    run_check(&check, &own_pods);
    return check.findings;
}
