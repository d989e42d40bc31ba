#include "kube/absence.h"

#include <assert.h>

#include "base/text.h"

#define GROUPS "/apis/"

bool kind_is_optional(const char *path)
{
    if (!text_starts(path, GROUPS))
        return false;
    path += strlen(GROUPS);
    AUTO_FREE char *group = xstrndup(path, strcspn(path, "/"));
    bool is_built_in =
        !strchr(group, '.') || (text_ends(group, ".k8s.io") && !text_ends(group, ".sigs.k8s.io"));
    bool is_newer_than_its_version = text_ends(path, "/devicetaintrules");
    return !is_built_in || is_newer_than_its_version || !text_starts(path + strlen(group), "/v1/");
}

struct absence_check {
    struct kube *kube;
    char *plural;
    absence_fn *done;
    void *arg;
};

static void finish(struct absence_check *check, const char *doubt)
{
    check->done(check->arg, doubt);
    free(check->plural);
    free(check);
}

static void on_known_group(void *check, const struct kube_reply *reply)
{
    if (reply->ok)
        finish(check, NULL);
    else
        finish(check, reply->why.text);
}

static const struct field_mask discovery_mask[] = {KEEP_IN("resources", KEEP("name")), {0}};

static void on_discovery(void *arg, const struct kube_reply *reply)
{
    struct absence_check *check = arg;
    if (reply->status == 404) {
        /* The API group is absent, unless a group that every cluster has is "not found" too. */
        kube_write(check->kube, "GET", GROUPS "apps/v1", NULL, on_known_group, check);
        return;
    }
    struct error err = reply->why;
    AUTO_JSON *group = NULL;
    if (reply->ok)
        group = json_read(buf_text(reply->body), reply->body->length, discovery_mask, &err);
    if (!group) {
        finish(check, err.text);
        return;
    }
    const char *doubt = NULL;
    for_each_json (resource, json_at(group, "resources"))
        if (streq(json_text_at(resource, "name"), check->plural))
            doubt = "HTTP 404, though the API server serves this kind";
    finish(check, doubt);
}

void absence_confirm(struct kube *kube, const char *path, absence_fn *done, void *arg)
{
    assert(kind_is_optional(path));
    struct absence_check *check = NEW(absence_check);
    *check = (struct absence_check){kube, xstrdup(strrchr(path, '/') + 1), done, arg};
    size_t length = strlen(GROUPS);
    length += strcspn(path + length, "/") + 1;
    length += strcspn(path + length, "/");
    AUTO_FREE char *group_version = xstrndup(path, length);
    kube_write(kube, "GET", group_version, NULL, on_discovery, check);
}
