/* Looks for what commonly keeps kerf from working. It changes nothing. */
#include <stdarg.h>
#include <time.h>

#include "inspect/report.h"
#include "kube/lease.h"
#include "model/names.h"
#include "plan/fit.h"

enum { MOST_NAMED = 5 };

struct exam {
    struct view *view;
    const char *check;
    json_t *findings;
    size_t before; /* the number of findings before this check */
};

static void note(const struct exam *exam, const char *result, const char *remedy,
                 const char *format, ...) PRINTF(4, 5);
static void note(const struct exam *exam, const char *result, const char *remedy,
                 const char *format, ...)
{
    va_list args;
    va_start(args, format);
    json_array_append_new(exam->findings,
                          json_pack("{ss ss so? ss*}", "check", exam->check, "result", result,
                                    "text", json_vsprintf(format, args), "remedy", remedy));
    va_end(args);
}

/* One finding for all the nodes that `suffers` picks. */
static void note_nodes(const struct exam *exam,
                       bool (*suffers)(const struct view *, const struct node *), const char *what,
                       const char *remedy)
{
    size_t count, found = 0;
    AUTO_FREE struct node **nodes = view_sorted_nodes(exam->view, &count);
    AUTO(buf) names = {0};
    for (size_t i = 0; i < count; i++)
        if (suffers(exam->view, nodes[i]) && found++ < MOST_NAMED)
            buf_join(&names, ", ", nodes[i]->name);
    if (found > MOST_NAMED)
        buf_printf(&names, " and %zu more", found - MOST_NAMED);
    if (found)
        note(exam, "problem", remedy, "%s: %s", names.data, what);
}

static void check_control(const struct exam *exam)
{
    struct view *view = exam->view;
    AUTO_FREE char *remedy =
        xprintf("See: kubectl -n %s logs deployment/kerf-control --all-containers", view->home);
    AUTO_FREE char *leases = lease_collection(view->home),
                   *path = xprintf("%s/" SCHEDULER_LEASE, leases);
    struct error err;
    int status;
    AUTO_JSON *object = view_call(view, "GET", path, NULL, &status, &err);
    struct lease_state lease = lease_read(object);
    if (!json_int_at(view->control, "status", "readyReplicas"))
        note(exam, "problem", remedy, "no replica is ready");
    else if (!object && status != 404)
        note(exam, "unknown", NULL, "%s", err.text);
    else if (!lease.holder ||
             (time(NULL) - timestamp_parse(json_text_at(object, "spec", "renewTime"))) * 1000 >
                 lease.duration_ms)
        note(exam, "problem", remedy,
             "no kube-scheduler holds the Lease " SCHEDULER_LEASE ", so no GPU pod is placed");
}

/* Why a container does not start, or NULL. Its last words are in its termination message. */
static const char *failure_of(const json_t *status)
{
    const char *waiting = json_text_at(status, "state", "waiting", "reason"),
               *said = json_text_at(status, "lastState", "terminated", "message");
    if (!waiting && json_int_at(status, "state", "terminated", "exitCode"))
        waiting = "Error";
    if (!waiting || !(strstr(waiting, "Err") || strstr(waiting, "BackOff")))
        return NULL;
    said = said ? said : json_text_at(status, "state", "terminated", "message");
    return said ? said : waiting;
}

static void check_pod(void *arg, json_t *pod)
{
    const struct exam *exam = arg;
    const json_t *labels = json_at(pod, "metadata", "labels");
    const char *name = json_text_at(pod, "metadata", "name");
    if (!name || !streq(json_text_at(labels, "app.kubernetes.io/name"), "kerf") ||
        streq(json_text_at(labels, "app.kubernetes.io/component"), "settings-check"))
        return;
    for (int init = 0; init < 2; init++) {
        for_each_json (
            status, json_at(pod, "status", init ? "initContainerStatuses" : "containerStatuses")) {
            const char *why = failure_of(status);
            if (!why || json_array_size(exam->findings) - exam->before >= MOST_NAMED)
                continue;
            AUTO_FREE char *copy = xstrdup(why);
            const char *all = text_trim(copy), *last_line = strrchr(all, '\n');
            note(exam, "problem", "Read that pod's log. After a bad upgrade, run `helm rollback`",
                 "%s does not start: %.300s", name, last_line ? last_line + 1 : all);
        }
    }
}

/* While a rollout is stuck the old pods go on serving, so no other check would notice. */
static void check_pods(const struct exam *exam)
{
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods", exam->view->home);
    if (!view_list(exam->view, (struct kube_query){path, NULL, NULL}, check_pod, (void *)exam))
        note(exam, "unknown", NULL, "kerf's pods could not be listed");
}

/* A dry run goes through admission as a real pod would. */
static void check_webhook(const struct exam *exam)
{
    struct view *view = exam->view;
    struct error err;
    int status;
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods?dryRun=All", view->home);
    json_t *pod = json_pack("{s{ss} s{ss s[{ss ss s{s{ss}}}]}}", "metadata", "generateName",
                            "kerf-doctor-", "spec", "serviceAccountName", "kerf-control",
                            "containers", "name", "probe", "image", "none", "resources", "limits",
                            view->settings.resources[RESOURCE_COUNT], "1");
    AUTO_JSON *admitted = view_call(view, "POST", path, pod, &status, &err);
    if (!admitted && strstr(err.text, "failed calling webhook"))
        note(exam, "problem",
             "A control pod must be ready, and the API server must reach its port 9443: open any "
             "firewall or NetworkPolicy between them",
             "GPU pods are refused: %s", err.text);
    else if (!admitted)
        note(exam, "unknown", NULL, "a trial pod was refused: %s", err.text);
    else if (view->settings.take_default_scheduler &&
             !streq(json_text_at(admitted, "spec", "schedulerName"), view->settings.scheduler_name))
        note(exam, "problem",
             "Restore the MutatingWebhookConfiguration kerf with `helm upgrade`, and remove HAMi's "
             "webhook if it is still there",
             "a GPU pod was admitted for %s, and would get no booking",
             json_text_at(admitted, "spec", "schedulerName"));
}

static void check_rights(const struct exam *exam)
{
    static const struct {
        const char *account, *verb, *group, *resource, *subresource;
        bool at_home;
    } rights[] = {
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
        AUTO_FREE char *user =
            xprintf("system:serviceaccount:%s:kerf-%s", exam->view->home, rights[i].account);
        AUTO_JSON *review = view_call(
            exam->view, "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            json_pack("{s{ss s[ss] s{ss ss ss ss ss}}}", "spec", "user", user, "groups",
                      "system:authenticated", "system:serviceaccounts", "resourceAttributes",
                      "verb", rights[i].verb, "group", rights[i].group, "resource",
                      rights[i].resource, "subresource", rights[i].subresource, "namespace",
                      rights[i].at_home ? exam->view->home : ""),
            NULL, &err);
        if (!review) {
            note(exam, "unknown", NULL, "%s", err.text);
            return;
        }
        if (!json_is_true(json_at(review, "status", "allowed")))
            note(exam, "problem", "Restore kerf's roles with `helm upgrade`",
                 "kerf-%s may not %s %s%s%s", rights[i].account, rights[i].verb, rights[i].resource,
                 *rights[i].subresource ? "/" : "", rights[i].subresource);
    }
}

static bool has_agent_pod(const struct view *view, const struct node *node)
{
    return json_at(view->agents, node->name);
}

static bool is_abandoned(const struct view *view, const struct node *node)
{
    return node->offer.served && !has_agent_pod(view, node);
}

static bool is_paused(const struct view *view, const struct node *node)
{
    return has_agent_pod(view, node) &&
           driver_upgrade_label(json_at(view->nodes, node->name, "metadata", "labels"));
}

static bool is_stale(const struct view *view, const struct node *node)
{
    return has_agent_pod(view, node) && !is_paused(view, node) &&
           (node->agent_unready || (node->offer.served && node->agent_until <= now_ms()));
}

static bool is_outdated(const struct view *view, const struct node *node)
{
    const char *version =
        json_text_at(view->control, "metadata", "labels", "app.kubernetes.io/version");
    return version && has_agent_pod(view, node) && node->offer.served &&
           !streq(json_text_at(view->nodes, node->name, "metadata", "annotations", NODE_AGENT),
                  version);
}

static bool is_garbled(const struct view *view, const struct node *node)
{
    return json_at(view->nodes, node->name, "fault");
}

/* Node feature discovery and the GPU Operator label the nodes that have NVIDIA's cards. */
static bool has_cards(const struct view *view, const struct node *node)
{
    const json_t *labels = json_at(view->nodes, node->name, "metadata", "labels");
    return streq(json_text_at(labels, "nvidia.com/gpu.present"), "true") ||
           json_at(labels, "feature.node.kubernetes.io/pci-10de.present") ||
           json_at(labels, "feature.node.kubernetes.io/pci-0302_10de.present") ||
           json_at(labels, NODE_PARTITIONING);
}

static bool is_unserved(const struct view *view, const struct node *node)
{
    return (has_cards(view, node) || node->offer.cards.count) && !node->offer.served &&
           !has_agent_pod(view, node) && !node->offer.device_ids && !node->offer.tallies.count;
}

static void check_agents(const struct exam *exam)
{
    if (!json_object_size(exam->view->agents))
        note(exam, "problem",
             "Read the events of the DaemonSet kerf-agent. Its namespace must allow privileged "
             "pods, "
             "and agent.nodeSelector must match a node",
             "no node has an agent");
    note_nodes(exam, is_abandoned, "kerf served it, and has no agent there now",
               "Check agent.nodeSelector and agent.tolerations. If it has left kerf, remove its "
               "annotation " NODE_AGENT);
    note_nodes(
        exam, is_stale,
        "the agent is not ready or has stopped renewing its Lease, so no GPU pod is placed there",
        "Read that agent's log, and its pod's and the node's events");
    note_nodes(exam, is_unserved,
               "it has NVIDIA's cards, and neither an agent nor another plugin offers them",
               "Check agent.nodeSelector and agent.tolerations");
    note_nodes(exam, is_outdated, "the agent's version is not control's",
               "Let the rollout of the DaemonSet kerf-agent finish");
    note_nodes(exam, is_garbled, "an annotation is malformed", "`kerf status` shows which");
}

static bool lacks_driver(const struct view *view, const struct node *node)
{
    return has_cards(view, node) && has_agent_pod(view, node) && !node->agent_unready &&
           !node->offer.served && !is_paused(view, node);
}

static void check_driver(const struct exam *exam)
{
    static const char remedy[] = "Install NVIDIA's driver, and set driverRoot to where it is: "
                                 "/run/nvidia/driver with the GPU Operator";
    bool any = false, any_ready = false;
    for (const struct node *node = exam->view->ledger.nodes; node; node = node->hh.next) {
        any |= node->offer.cards.count || node->offer.cutting || node->offer.units.count;
        any_ready |= has_agent_pod(exam->view, node) && !node->agent_unready;
    }
    note_nodes(exam, lacks_driver, "it has NVIDIA's cards, and the agent finds no driver", remedy);
    note_nodes(exam, is_paused, "the agent has let go of the driver for an upgrade",
               "Once the new driver is loaded, remove the label " NODE_DRIVER_UPGRADE
               "; the GPU Operator restores its own");
    if (!any_ready)
        note(exam, "unknown", NULL, "no agent is ready to look for it");
    else if (!any && json_array_size(exam->findings) == exam->before)
        note(exam, "problem", remedy, "no agent has found a card");
}

static void check_runtime(const struct exam *exam)
{
    const char *wanted = exam->view->settings.runtime_class;
    AUTO_FREE char *path =
        xprintf("/apis/node.k8s.io/v1/runtimeclasses/%s", *wanted ? wanted : "nvidia");
    struct error err;
    int status;
    AUTO_JSON *class = view_call(exam->view, "GET", path, NULL, &status, &err);
    if (!class && status != 404)
        note(exam, "unknown", NULL, "%s", err.text);
    else if (*wanted && !class)
        note(exam, "problem",
             "Install NVIDIA's container toolkit and create that RuntimeClass, or change "
             "runtimeClassName",
             "there is no RuntimeClass %s, so every GPU pod is refused", wanted);
    else if (!*wanted && class)
        note(exam, "unknown",
             "Unless it is the nodes' default runtime, or CDI is used, set runtimeClassName=nvidia",
             "there is a RuntimeClass nvidia, and GPU pods are not given it");
}

static bool has_rival(const struct view *view, const struct node *node)
{
    static const char *const rivals[] = {"nvidia-device-plugin", "nvidia-gpu-device-plugin",
                                         "hami-device-plugin"};
    for (const struct booking *booking = node->bookings; booking && has_agent_pod(view, node);
         booking = booking->next)
        for (size_t i = 0; i < LENGTH(rivals); i++)
            if (booking->entry->pod->is_daemon && strstr(booking->entry->pod->name, rivals[i]))
                return true;
    return false;
}

static bool counts_differ(const struct view *view, const struct node *node)
{
    return node->offer.served && has_agent_pod(view, node) && !has_rival(view, node) &&
           node->offer.device_ids &&
           node->offer.device_ids != cards_healthy_slots(&node->offer.cards);
}

static void check_plugins(const struct exam *exam)
{
    static const char remedy[] = "Keep the other plugin off these nodes; with the GPU Operator, "
                                 "set devicePlugin.enabled=false";
    note_nodes(
        exam, has_rival,
        "a second device plugin runs beside the agent, and kubelet believes whichever came last",
        remedy);
    note_nodes(exam, counts_differ,
               "kubelet counts other devices than the agent offers; if that lasts over 10 s, a "
               "second plugin has registered",
               remedy);
}

json_t *doctor_report(struct view *view)
{
    static const struct {
        const char *name, *all_well;
        void (*run)(const struct exam *exam);
    } checks[] = {
        {"control", "it is ready, and its kube-scheduler leads", check_control},
        {"webhook", "it takes GPU pods", check_webhook},
        {"rights", "control and the agent have those that sharing needs", check_rights},
        {"agents", "all are serving", check_agents},
        {"driver", "the agents find cards", check_driver},
        {"runtime", "no RuntimeClass is missing", check_runtime},
        {"plugins", "no other serves the same resource", check_plugins},
        {"pods", "none of kerf's own fails to start", check_pods},
    };
    struct exam exam = {view, "control", json_array(), 0};
    if (strings_has(&view->unread, "deployments"))
        note(&exam, "unknown", NULL,
             "nothing can be checked without the right to list Deployments");
    else if (!view->home)
        note(&exam, "problem", "Install the chart", "no Deployment kerf-control was found");
    for (size_t i = 0; view->home && i < LENGTH(checks); i++) {
        exam.check = checks[i].name;
        exam.before = json_array_size(exam.findings);
        checks[i].run(&exam);
        if (json_array_size(exam.findings) == exam.before)
            note(&exam, "ok", NULL, "%s", checks[i].all_well);
    }
    return exam.findings;
}
