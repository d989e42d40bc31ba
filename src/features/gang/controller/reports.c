/* What control tells of gangs: events, the status of PodGroups, and metrics. */
#include "base/hash.h"
#include "base/metrics.h"
#include "features/gang/controller/controller.h"
#include "features/gang/model/status.h"
#include "kube/queue.h"
#include "net/loop.h"

enum {
    MOST_MEMBERS_TOLD = 4,
    SETTLE_MS = 2000, /* a gang's pods are given this long to be made */
    REPORT_MS = 10000,
    STATUS_MS = 500,
};

static void raise_on_pod_group(struct control *control, const struct gang *gang, bool warning,
                               const char *reason, const char *text)
{
    if (!gang->object)
        return;
    AUTO_FREE char *kind = xprintf("%s/PodGroup", gang->spelling->api);
    struct object_ref ref = {kind, gang->namespace, gang->name,
                             json_text_at(gang->object, "metadata", "uid")};
    event_raise(&control->kube, ref, warning, reason, "%s", text);
}

void gang_raise(struct control *control, const struct gang *gang, bool warning, const char *reason,
                const char *text)
{
    if (!control_is_leading(control))
        return;
    raise_on_pod_group(control, gang, warning, reason, text);
    int left = MOST_MEMBERS_TOLD;
    for_each_member (info, gang)
        if (member_waits(info) && left-- > 0)
            event_raise(&control->kube, pod_ref(info->pod), warning, reason, "gang %s: %s",
                        gang->name, text);
}

/* The pods that have ended are not in the ledger, but they count for their gangs. */
static void ended_changed(void *arg, const char *uid, json_t *object)
{
    struct gang_controller *controller = arg;
    struct ledger *ledger = &controller->control->ledger;
    struct gang *gang = ledger_gang(ledger, text_or(json_text_at(controller->ended_keys, uid), ""));
    if (gang)
        gang_remove_ended(ledger, gang, uid);
    json_object_del(controller->ended_keys, uid);
    if (object && (gang = gang_put_ended(ledger, object, &controller->control->settings)))
        json_object_set_new(controller->ended_keys, uid, json_string(gang->key));
}

static void each_ended_key(void *arg, informer_key_fn *visit, void *context)
{
    const struct gang_controller *controller = arg;
    const char *uid;
    json_t *key;
    json_object_foreach (controller->ended_keys, uid, key)
        visit(context, uid);
}

static void follow_ended_pods(struct gang_controller *controller)
{
    const struct informer_spec spec = {.query = {"/api/v1/pods", ENDED_PODS, ended_pod_mask},
                                       .keys_by_uid = true,
                                       .changed = ended_changed,
                                       .each_key = each_ended_key,
                                       .arg = controller};
    controller->ended_keys = json_object();
    controller->ended = informer_start(&controller->control->kube, &spec);
}

struct status_write {
    struct control *control;
    struct work *work;
    char *path; /* of the PodGroup */
    json_t *patch;
};

/* After a conflict the watch brings the newer version, and with it a new try. */
static void on_status_written(void *work, const struct kube_reply *reply)
{
    if (reply->status == 404 || reply->status == 409)
        work_done(work);
    else
        work_written(work, reply);
}

/* Koordinator's and Volcano's own CRDs have no status subresource. */
static void on_subresource_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct status_write *write = arg;
    AUTO_FREE char *path = write->path;
    AUTO_JSON *patch = write->patch;
    if (reply->status == 404)
        kube_write(&write->control->kube, "PATCH", path, json_incref(patch), on_status_written,
                   write->work);
    else
        on_status_written(write->work, reply);
}

static void write_status(void *arg, struct work *work)
{
    struct control *control = arg;
    const struct gang *gang = ledger_gang(&control->ledger, work_key(work));
    json_t *changes = NULL;
    if (gang && control_may_act(control))
        changes = gang_status_changes(gang);
    if (!changes) {
        work_done(work);
        return;
    }
    struct status_write *write = NEW(status_write);
    *write = (struct status_write){control, work,
                                   xprintf("/apis/%s/namespaces/%s/podgroups/%s",
                                           gang->spelling->api, gang->namespace, gang->name),
                                   json_pack("{s{sO*} so}", "metadata", "resourceVersion",
                                             json_at(gang->object, "metadata", "resourceVersion"),
                                             "status", changes)};
    AUTO_FREE char *path = xprintf("%s/status", write->path);
    kube_write(&control->kube, "PATCH", path, json_incref(write->patch), on_subresource_written,
               write);
}

/* The webhook warns of these too, but it may have been down. */
static void report_pod_group(struct control *control, struct gang *gang)
{
    AUTO(strings) faults = {0};
    if (gang->fault)
        strings_add(&faults, gang->fault);
    pod_group_list_ignored(&faults, gang->object);
    uint64_t hash = hash_strings(0, &faults);
    for (size_t i = 0; hash != gang->reported && i < faults.count; i++)
        raise_on_pod_group(control, gang, true,
                           i || !gang->fault ? "IgnoredField" : "InvalidPodGroup", faults.items[i]);
    gang->reported = hash;
}

static void report_waiting(struct control *control, struct gang *gang)
{
    if (gang->group.is_met || !gang->counts.waiting || now_ms() < gang->next_report ||
        wall_ms() - gang->latest_since < SETTLE_MS)
        return;
    AUTO_FREE char *text = gang_describe(gang);
    if (!text)
        return;
    gang->next_report = now_ms() + REPORT_MS;
    gang_raise(control, gang, gang->phase == GANG_WAITING, "GangWaiting", text);
}

void gang_report_all(struct gang_controller *controller)
{
    struct control *control = controller->control;
    if (!controller->ended && ledger_gangs(&control->ledger))
        follow_ended_pods(controller);
    if (!informer_is_synced(controller->ended))
        return;
    for_each_gang (gang, &control->ledger) {
        if (gang->is_stale && gang->object) {
            report_pod_group(control, gang);
            queue_add_after(controller->statuses, gang->key, STATUS_MS);
        }
        gang->is_stale = false;
        report_waiting(control, gang);
    }
}

void gang_reports_start(struct gang_controller *controller)
{
    controller->statuses =
        queue_new("writing the status of gang", 2, write_status, controller->control);
}

void gang_write_metrics(void *arg, struct buf *out)
{
    static const char *const states[] = {"incomplete", "waiting", "assembling", "running"};
    const struct gang_controller *controller = arg;
    double counts[LENGTH(states)] = {0};
    int64_t longest_wait = 0;
    for_each_gang (gang, &controller->control->ledger) {
        for (size_t i = 0; i < LENGTH(states); i++)
            counts[i] += streq(gang_state(gang), states[i]);
        if (gang_is_complete(gang) || (gang->is_short && gang->counts.waiting))
            longest_wait = max64(longest_wait, wall_ms() - gang->latest_since);
    }
    metric_family(out, "kerf_gangs", "gauge", "Gangs that have pods, by their state.");
    for (size_t i = 0; i < LENGTH(states); i++)
        metric_sample(out, "kerf_gangs", LABELS("state", states[i]), counts[i]);
    metric_single(out, "kerf_gang_parked_pods",
                  "Members whose bind waits for the rest of their gang.",
                  (double)controller->n_parked);
    metric_single(out, "kerf_gang_longest_wait_seconds",
                  "The longest that a gang has now waited since it has had all its pods.",
                  (double)longest_wait / 1000);
    metric_single(out, "kerf_gang_starts_total", "Gangs that were bound.",
                  (double)controller->n_starts);
    metric_single(out, "kerf_gang_releases_total", "Tries at binding a gang that were given up.",
                  (double)controller->n_releases);
}
