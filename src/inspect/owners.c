#include "inspect/owners.h"

#include <strings.h>
#include <time.h>

enum { MOST_EXPLAINED = 3, RECENT_SECONDS = 1200 }; /* a controller tries again within 1,000 s */

static const struct owner_kind kinds[] = {
    {"Job", "apis/batch/v1", "jobs", "job", NULL, NULL},
    {"ReplicaSet", "apis/apps/v1", "replicasets", "replicaset", "rs", NULL},
    {"CronJob", "apis/batch/v1", "cronjobs", "cronjob", "cj", &kinds[0]},
    {"Deployment", "apis/apps/v1", "deployments", "deployment", "deploy", &kinds[1]},
    {"StatefulSet", "apis/apps/v1", "statefulsets", "statefulset", "sts", NULL},
    {"DaemonSet", "apis/apps/v1", "daemonsets", "daemonset", "ds", NULL},
    {"ReplicationController", "api/v1", "replicationcontrollers", "replicationcontroller", "rc",
     NULL},
};

static const struct field_mask owned_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("uid"), KEEP("ownerReferences"),
            KEEP("deletionTimestamp")),
    KEEP_IN("spec", KEEP("nodeName")),
    KEEP_IN("status", KEEP("phase")),
    {0},
};

static const struct field_mask event_mask[] = {
    KEEP_IN("involvedObject", KEEP("uid")), KEEP("message"), KEEP("lastTimestamp"), {0}};

const struct owner_kind *owner_kind_named(const char *word)
{
    AUTO_FREE char *name = xstrndup(word, strcspn(word, "."));
    const char *group = word + strlen(name);
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        const struct owner_kind *kind = &kinds[i];
        AUTO_FREE char *api = xprintf("apis/%s/v1", *group ? group + 1 : "");
        bool is_named = !strcasecmp(name, kind->plural) || !strcasecmp(name, kind->singular) ||
                        streq(name, kind->short_name);
        if (is_named && (!*group || streq(api, kind->api)))
            return kind;
    }
    return NULL;
}

struct owner_search {
    json_t *owners; /* names by UID: the owner, and those that it makes pods by */
    json_t *pods;
    int64_t last_made; /* when one of them last made a pod, in seconds */
    int64_t last_failed;
    json_t *failure;
};

static const char *owner_among(const json_t *owners, const json_t *object)
{
    for_each_json (reference, json_at(object, "metadata", "ownerReferences")) {
        const char *name = json_text_at(owners, text_or(json_text_at(reference, "uid"), ""));
        if (name)
            return name;
    }
    return NULL;
}

static void put_owner(void *arg, json_t *object)
{
    struct owner_search *search = arg;
    if (owner_among(search->owners, object))
        json_object_set(search->owners, json_text_at(object, "metadata", "uid"),
                        json_at(object, "metadata", "name"));
}

static void put_pod(void *arg, json_t *pod)
{
    struct owner_search *search = arg;
    const char *owner = owner_among(search->owners, pod);
    const char *phase = text_or(json_text_at(pod, "status", "phase"), "Pending");
    if (json_at(pod, "metadata", "deletionTimestamp"))
        phase = "Terminating";
    if (owner)
        json_array_append_new(search->pods, json_pack("{ss ss* ss ss}", "pod",
                                                      json_text_at(pod, "metadata", "name"), "node",
                                                      json_text_at(pod, "spec", "nodeName"),
                                                      "phase", phase, "owner", owner));
}

static int64_t time_if_own(const struct owner_search *search, const json_t *event)
{
    if (!json_at(search->owners, text_or(json_text_at(event, "involvedObject", "uid"), "")))
        return 0;
    return timestamp_parse(json_text_at(event, "lastTimestamp"));
}

static void put_success(void *arg, json_t *event)
{
    struct owner_search *search = arg;
    search->last_made = max64(search->last_made, time_if_own(search, event));
}

static void put_failure(void *arg, json_t *event)
{
    struct owner_search *search = arg;
    if (time_if_own(search, event) <= search->last_failed)
        return;
    search->last_failed = time_if_own(search, event);
    json_decref(search->failure);
    search->failure = json_incref(json_at(event, "message"));
}

/* A pod that admission refuses, as for a quota, never exists. Only its owner's events tell. */
static json_t *find_problems(struct cluster *cluster, const char *namespace, const json_t *owner,
                             struct owner_search *search)
{
    json_t *problems = json_array();
    if (json_is_true(json_at(owner, "spec", "suspend")))
        json_array_append_new(problems, json_string("it is suspended"));
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/events", namespace);
    cluster_list(cluster, (struct kube_query){path, "reason=FailedCreate", event_mask}, put_failure,
                 search);
    AUTO_JSON *failure = search->failure;
    if (!json_is_string(failure) || time(NULL) - search->last_failed > RECENT_SECONDS)
        return problems;
    cluster_list(cluster, (struct kube_query){path, "reason=SuccessfulCreate", event_mask},
                 put_success, search);
    if (search->last_failed >= search->last_made)
        json_array_append(problems, failure);
    return problems;
}

static int list_owned(struct cluster *cluster, const char *api, const char *namespace,
                      const char *plural, json_item_fn *put, struct owner_search *search,
                      struct error *err)
{
    AUTO_FREE char *path = xprintf("/%s/namespaces/%s/%s", api, namespace, plural);
    if (!cluster_list(cluster, (struct kube_query){path, NULL, owned_mask}, put, search))
        return error_set(err, "the %s of the namespace %.63s could not be listed", plural,
                         namespace);
    return 0;
}

json_t *owner_read(struct cluster *cluster, const struct owner_kind *kind, const char *namespace,
                   const char *name, struct error *err)
{
    AUTO_FREE char *path =
        xprintf("/%s/namespaces/%s/%s/%s", kind->api, namespace, kind->plural, name);
    AUTO_JSON *owner = cluster_call(cluster, "GET", path, NULL, NULL, err);
    if (!owner) {
        error_prepend(err, "in the namespace %.63s", namespace);
        return NULL;
    }
    AUTO_JSON *owners = json_object(), *pods = json_array();
    json_object_set_new(owners, json_text_at(owner, "metadata", "uid"), json_string(name));
    struct owner_search search = {owners, .pods = pods};
    const struct owner_kind *through = kind->through;
    if ((through && list_owned(cluster, through->api, namespace, through->plural, put_owner,
                               &search, err) < 0) ||
        list_owned(cluster, "api/v1", namespace, "pods", put_pod, &search, err) < 0)
        return NULL;
    return json_pack("{ss ss ss sO so}", "namespace", namespace, "kind", kind->kind, "name", name,
                     "pods", pods, "problems", find_problems(cluster, namespace, owner, &search));
}

static bool is_waiting(const json_t *pod)
{
    return !json_at(pod, "node") && streq(json_text_at(pod, "phase"), "Pending");
}

/* Pods of one ReplicaSet or Job are alike, so one that waits stands for the others. */
static void choose_pods(const json_t *pods, struct strings *out)
{
    AUTO(strings) owners = {0};
    const json_t *other = json_array_get(pods, 0);
    for_each_json (pod, pods) {
        if (!streq(json_text_at(other, "phase"), "Running"))
            other = pod;
        if (!is_waiting(pod) || strings_has(&owners, json_text_at(pod, "owner")) ||
            out->count == MOST_EXPLAINED)
            continue;
        strings_add(&owners, json_text_at(pod, "owner"));
        strings_add(out, json_text_at(pod, "pod"));
    }
    if (!out->count && other)
        strings_add(out, json_text_at(other, "pod"));
}

void owner_summarize(json_t *report, struct strings *ret_pods)
{
    const json_t *pods = json_at(report, "pods");
    AUTO_JSON *counts = json_object();
    for_each_json (pod, pods) {
        const char *state = is_waiting(pod) ? "waiting" : json_text_at(pod, "phase");
        json_object_set_new(counts, state, json_integer(json_int_at(counts, state) + 1));
    }
    AUTO(buf) text = {0};
    const char *state;
    json_t *count;
    json_object_foreach (counts, state, count)
        buf_printf(&text, "%s%d %s", text.length ? ", " : ": ", (int)json_integer_value(count),
                   state);
    size_t n_pods = json_array_size(pods);
    json_object_set_new(
        report, "summary",
        json_sprintf("has %zu pod%s%s", n_pods, n_pods == 1 ? "" : "s", buf_text(&text)));
    choose_pods(pods, ret_pods);
}
