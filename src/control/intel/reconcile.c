/* Each run makes one write at most; the watch brings the next run. */
#include "control/intel/keep.h"
#include "control/intel/operator.h"
#include "control/intel/status.h"

enum { REFUSED_MS = 30000 };

struct run {
    struct intel *intel;
    const struct rack *rack;
    struct work *work;
    const char *name;
    json_t *resource, *daemonset;
};

static struct subject subject_of(const struct run *run, const char *kind)
{
    return (struct subject){kind, NULL, run->name, json_text_at(run->resource, "metadata", "uid")};
}

static void tell(const struct run *run, bool warning, const char *reason, const char *message)
{
    AUTO_FREE char *kind = xprintf(INTEL_API "/%s", run->rack->kind->resource_kind);
    event_raise(&run->intel->control->kube, subject_of(run, kind), warning, reason, "%s", message);
}

static json_t *in_namespace(const struct run *run, const struct shelf *shelf, const char *name)
{
    AUTO_FREE char *key = xprintf("%s/%s", run->intel->namespace, name ? name : "");
    return json_object_get(shelf->objects, key);
}

static char *daemonset_path(const struct run *run, const json_t *daemonset)
{
    return xprintf("/apis/apps/v1/namespaces/%s/daemonsets%s%s", run->intel->namespace,
                   daemonset ? "/" : "",
                   daemonset ? json_text_at(daemonset, "metadata", "name") : "");
}

/* An object that is gone needs no write. */
static void done_unless_failed(void *work, const struct kube_reply *reply)
{
    if (reply->status == 404)
        work_done(work);
    else
        work_written(work, reply);
}

/* Finds the resource's DaemonSet. False if that has ended the run. */
static bool find_daemonset(struct run *run)
{
    const char *key, *uid = json_text_at(run->resource, "metadata", "uid");
    json_t *object;
    json_object_foreach (run->intel->daemonsets.objects, key, object) {
        const json_t *owner = controller_of(object);
        if (!streq(json_text_at(owner, "apiVersion"), INTEL_API) ||
            !streq(json_text_at(owner, "kind"), run->rack->kind->resource_kind) ||
            !streq(json_text_at(owner, "name"), run->name) ||
            json_at(object, "metadata", "deletionTimestamp"))
            continue;
        bool current = uid && streq(json_text_at(owner, "uid"), uid);
        if (!streq(json_text_at(object, "metadata", "namespace"), run->intel->namespace)) {
            /* One with kerf's annotation is from before the namespace was changed. */
            if (!current || json_at(object, "metadata", "annotations", "kerf.io/applied"))
                continue;
            AUTO_FREE char *message = xprintf(
                "left to the operator that made DaemonSet %s; kerf takes over once that is deleted",
                key);
            tell(run, true, "ManagedElsewhere", message);
            work_done(run->work);
            return false;
        }
        if (current && !run->daemonset) {
            run->daemonset = object;
            continue;
        }
        /* The garbage collector would too, but it is slow to learn of a new CRD. */
        AUTO_FREE char *path = daemonset_path(run, object);
        kube_write(&run->intel->control->kube, "DELETE", path,
                   json_pack("{s{ss*}}", "preconditions", "resourceVersion",
                             json_text_at(object, "metadata", "resourceVersion")),
                   done_unless_failed, run->work);
        return false;
    }
    return true;
}

struct attempt {
    struct intel *intel;
    struct work *work;
    json_t *failure; /* the record to keep if it is refused */
};

/* A refusal is kept for the status, and the same write is not tried again for a while. */
static void on_daemonset_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct attempt *attempt = arg;
    AUTO_JSON *failure = attempt->failure;
    if (reply->status / 100 != 4 || reply->status == 409 || reply->status == 429) {
        work_written(attempt->work, reply);
        return;
    }
    struct error why = reply->why;
    text_make_printable(why.text);
    json_object_update_new(
        failure, json_pack("{ss sI}", "why", why.text, "until", (json_int_t)now_ms() + REFUSED_MS));
    json_object_set(attempt->intel->failures, work_key(attempt->work), failure);
    work_retry_after(attempt->work, 0);
}

/* False if the DaemonSet needs no write now. Then `ret_refusal` may say why it is not in step. */
static bool write_daemonset(const struct run *run, json_t *wanted, const char **ret_refusal)
{
    struct intel *intel = run->intel;
    if (!run->daemonset &&
        in_namespace(run, &intel->daemonsets, json_text_at(wanted, "metadata", "name"))) {
        *ret_refusal = "another DaemonSet has the name that it needs";
        return false;
    }
    AUTO_JSON *body = run->daemonset ? keep_patch(run->daemonset, wanted) : json_incref(wanted);
    const json_t *failure = json_at(intel->failures, work_key(run->work));
    if (json_equal(json_at(failure, "body"), body) && now_ms() < json_int_at(failure, "until")) {
        *ret_refusal = json_text_at(failure, "why");
        queue_add_after(intel->queue, work_key(run->work),
                        json_int_at(failure, "until") - now_ms());
        return false;
    }
    json_object_del(intel->failures, work_key(run->work));
    if (run->daemonset && !json_array_size(body))
        return false;
    AUTO_FREE char *path = daemonset_path(run, run->daemonset);
    struct attempt *attempt = NEW(attempt);
    *attempt = (struct attempt){intel, run->work, json_pack("{sO}", "body", body)};
    kube_write(&intel->control->kube, run->daemonset ? "PATCH" : "POST", path, json_incref(body),
               on_daemonset_written, attempt);
    return true;
}

static void find_nodes(const struct run *run, struct strings *nodes)
{
    const char *key, *uid = json_text_at(run->daemonset, "metadata", "uid");
    json_t *pod;
    AUTO_JSON *seen = json_object();
    json_object_foreach (run->intel->pods.objects, key, pod) {
        const char *node = spec_text(json_at(pod, "spec"), "nodeName");
        if (uid && node && streq(json_text_at(controller_of(pod), "uid"), uid))
            json_object_set(seen, node, json_true());
    }
    json_object_foreach (seen, key, pod)
        strings_add(nodes, key);
    strings_sort(nodes);
}

/*
 * Raises an event for each condition whose reason is new. False if none is. What was last told is
 * remembered, since Intel's own CRD, where that is installed, does not store conditions.
 */
static bool tell_changes(const struct run *run, json_t *status)
{
    const json_t *told = json_at(run->intel->told, work_key(run->work));
    bool any = false;
    for_each_json (condition, json_at(status, "conditions")) {
        const json_t *old = status_condition(told ? told : json_at(run->resource, "status"),
                                             json_text_at(condition, "type"));
        const char *reason = json_text_at(condition, "reason");
        if (streq(reason, json_text_at(old, "reason")))
            continue;
        any = true;
        if (!streq(reason, "AsExpected"))
            tell(run, !streq(reason, "AllNodesReady") && !streq(reason, "Progressing"), reason,
                 json_text_at(condition, "message"));
    }
    json_object_set_new(run->intel->told, work_key(run->work),
                        json_pack("{sO}", "conditions", json_at(status, "conditions")));
    return any;
}

static bool equal_without_conditions(const json_t *status, const json_t *stored)
{
    AUTO_JSON *bare = json_deep_copy(status);
    json_object_del(bare, "conditions");
    return json_equal(bare, stored);
}

static void write_status(const struct run *run, struct situation situation)
{
    AUTO(strings) nodes = {0};
    find_nodes(run, &nodes);
    AUTO_FREE char *overlap = rack_overlap(run->rack, run->resource);
    situation.nodes = &nodes;
    situation.overlap = overlap;
    AUTO_JSON *status = status_make(&situation, timestamp_now().text);
    const json_t *stored = json_at(run->resource, "status");
    bool news = tell_changes(run, status);
    if (json_equal(status, stored) || (!news && equal_without_conditions(status, stored))) {
        work_done(run->work);
        return;
    }
    AUTO_FREE char *path =
        xprintf("/apis/" INTEL_API "/%sdeviceplugins/%s/status", run->rack->kind->name, run->name);
    kube_write(&run->intel->control->kube, "PATCH", path,
               json_pack("[{ss ss sO}]", "op", "add", "path", "/status", "value", status),
               done_unless_failed, run->work);
}

static void bring_in_step(const struct run *run)
{
    const struct intel_kind *kind = run->rack->kind;
    const json_t *spec = json_at(run->resource, "spec");
    const char *config = kind->init.config ? spec_text(spec, "provisioningConfig") : NULL;
    AUTO_FREE char *account = daemonset_account(kind, spec);
    struct surroundings around = run->intel->around;
    around.config = in_namespace(run, &run->intel->configs, config);
    around.has_account = in_namespace(run, &run->intel->accounts, account);
    if (config && !around.config)
        around.config_print = json_text_at(run->daemonset, "spec", "template", "metadata",
                                           "annotations", PROVISIONING_PRINT);
    AUTO_JSON *wanted = daemonset_make(kind, run->resource, &around);
    struct situation situation = {kind, run->resource, run->daemonset,
                                  .trouble_reason = "DaemonSetRefused"};
    if (write_daemonset(run, wanted, &situation.trouble))
        return;
    bool lacks_config = config && !around.config;
    AUTO_FREE char *missing = NULL;
    if (!situation.trouble && (lacks_config || (account && !around.has_account))) {
        situation.trouble_reason = lacks_config ? "ConfigMapMissing" : "ServiceAccountMissing";
        missing = xprintf("%s %.253s is not in namespace %s",
                          lacks_config ? "ConfigMap" : "ServiceAccount",
                          lacks_config ? config : account, run->intel->namespace);
        situation.trouble = missing;
    }
    write_status(run, situation);
}

static bool knows_enough(const struct intel *intel, const struct rack *rack)
{
    const struct shelf *shelves[] = {&rack->shelf, &intel->daemonsets, &intel->pods,
                                     &intel->configs, &intel->accounts};
    for (size_t i = 0; i < LENGTH(shelves); i++)
        if (!shelves[i]->watch || !watch_is_synced(shelves[i]->watch))
            return false;
    return true;
}

void reconcile(void *arg, struct work *work)
{
    struct intel *intel = arg;
    const char *key = work_key(work), *name = strchr(key, '/') + 1;
    AUTO_FREE char *kind = xstrndup(key, (size_t)(name - key - 1));
    const struct rack *rack = intel_rack(intel, kind);
    struct run run = {intel, rack, work, name,
                      .resource = json_object_get(rack->shelf.objects, name)};
    if (!run.resource) {
        json_object_del(intel->failures, key);
        json_object_del(intel->told, key);
    }
    /* Whichever is missing has all keys queued when it comes. */
    if (!sync_may_act(intel->control) || !knows_enough(intel, rack) ||
        json_at(run.resource, "metadata", "deletionTimestamp")) {
        work_done(work);
    } else if (find_daemonset(&run)) {
        if (run.resource)
            bring_in_step(&run);
        else
            work_done(work);
    }
}
