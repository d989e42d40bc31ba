#include "inspect/follow.h"

#include "inspect/waiting.h"

bool cluster_may_watch(struct cluster *cluster, const char *path)
{
    const char *group = "";
    if (text_starts(path, "/apis/"))
        group = path + strlen("/apis/");
    struct error ignored; /* if the question fails, the watch will say what is wrong */
    AUTO_JSON *access = cluster_call(
        cluster, "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        json_pack("{s{s{ss ss# ss}}}", "spec", "resourceAttributes", "verb", "watch", "group",
                  group, (int)strcspn(group, "/"), "resource", basename(path)),
        NULL, &ignored);
    return !json_is_false(json_at(access, "status", "allowed"));
}

struct followed_source {
    struct cluster *cluster;
    const struct ledger_source *source;
};

static void source_changed(void *arg, const char *key, json_t *object)
{
    const struct followed_source *followed = arg;
    struct cluster *cluster = followed->cluster;
    const char *name = basename(key);
    AUTO_FREE char *namespace = xstrndup(key, (size_t)max64(name - key - 1, 0));
    followed->source->put(&cluster->ledger, namespace, name, object, &cluster->settings);
    cluster->n_changes++;
}

void cluster_follow_source(struct cluster *cluster, const struct ledger_source *source)
{
    if (!cluster_may_watch(cluster, source->path)) {
        if (!strings_has(&cluster->unread, basename(source->path)))
            strings_add(&cluster->unread, basename(source->path));
        return;
    }
    struct followed_source *followed = NEW(followed_source); /* lasts as long as its informer */
    *followed = (struct followed_source){cluster, source};
    informer_start(&cluster->kube,
                   &(struct informer_spec){.query = {source->path, NULL, source->mask},
                                           .changed = source_changed,
                                           .arg = followed});
}

static const struct field_mask waiting_mask[] = {
    KEEP_IN("metadata", KEEP("uid"), KEEP("resourceVersion")),
    KEEP_IN("spec", KEEP("nodeSelector"), KEEP("tolerations"),
            KEEP_IN("affinity", KEEP("nodeAffinity"))),
    {0},
};

static void waiting_changed(void *arg, const char *uid, json_t *pod)
{
    struct cluster *cluster = arg;
    const struct pod_info *info = ledger_pod(&cluster->ledger, uid);
    if (!json_at(pod, "spec"))
        json_object_del(cluster->waiting_specs, uid);
    else
        json_object_set(cluster->waiting_specs, uid, json_at(pod, "spec"));
    if (info && pod_is_listed_as_waiting(info->pod, NULL))
        cluster->n_changes++;
}

void cluster_follow_waiting(struct cluster *cluster)
{
    cluster->waiting_specs = json_object();
    informer_start(&cluster->kube, &(struct informer_spec){
                                       .query = {"/api/v1/pods", "spec.nodeName=", waiting_mask},
                                       .keys_by_uid = true,
                                       .changed = waiting_changed,
                                       .arg = cluster});
}
