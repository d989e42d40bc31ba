#include "features/dra/model/pod_claims.h"

#include "core/selector.h"
#include "features/dra/model/settings.h"

static void pod_claims_done(void *arg)
{
    struct pod_claims *claims = arg;
    for_each_use (use, claims) {
        free(use->entry);
        free(use->claim_name);
        free(use->template_name);
        free(use->container);
    }
    free(claims->uses);
    free(claims->wanted);
    free(claims->why_blocked);
}

static const struct state_type pod_claims_type = {.size = sizeof(struct pod_claims),
                                                  .done = pod_claims_done};

struct pod_claims *pod_claims_of(const struct pod *pod)
{
    return states_find(&pod->states, &pod_claims_type);
}

static bool has_own_requests(const struct pod *pod, size_t position)
{
    for (size_t i = 0; i < pod->n_requests; i++)
        if (pod->requests[i].position == position)
            return true;
    return false;
}

static void read_containers(struct claim_use *use, const struct pod *pod, const json_t *spec)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        for_each_json (item, json_at(walk.container, "resources", "claims")) {
            if (!streq(json_text_at(item, "name"), use->entry))
                continue;
            use->is_beside_limits |= has_own_requests(pod, walk.position);
            if (!use->container && text_is_name(walk.name))
                use->container = xstrdup(walk.name);
        }
    }
}

/* Returns false if the pod's status says that the entry needs no claim. */
static bool read_claim_name(const json_t *entry, const json_t *object, const char **ret)
{
    *ret = json_text_at(entry, "resourceClaimName");
    for_each_json (status, json_at(object, "status", "resourceClaimStatuses")) {
        if (!*ret && streq(json_text_at(status, "name"), json_text_at(entry, "name"))) {
            *ret = json_text_at(status, "resourceClaimName");
            return *ret;
        }
    }
    return true;
}

void pod_claims_read(struct pod *pod, const json_t *object, const struct settings *settings)
{
    const json_t *spec = json_at(object, "spec"), *entries = json_at(spec, "resourceClaims");
    if (!json_array_size(entries) || !dra_is_on(settings))
        return;
    struct pod_claims *claims = states_need(&pod->states, &pod_claims_type);
    claims->own_kind = pod->kind;
    claims->has_allocator = !scheduler_leaves_claims(json_text_at(spec, "schedulerName"), settings);
    if (pod->node && !pod->labels) /* for disruption budgets */
        pod->labels = labels_join(json_at(object, "metadata", "labels"));
    if (json_array_size(entries) > MAX_POD_CLAIMS && !pod->fault && !claims->has_allocator)
        pod->fault = xprintf("it has more than %d ResourceClaims", MAX_POD_CLAIMS);
    for_each_json (entry, entries) {
        const char *name;
        if (claims->n_uses == MAX_POD_CLAIMS || !read_claim_name(entry, object, &name))
            continue;
        struct claim_use *use = APPEND(claims->uses, claims->n_uses);
        use->entry = xstrdup(text_or(json_text_at(entry, "name"), ""));
        use->has_template = !json_text_at(entry, "resourceClaimName");
        if (name && text_is_name(name))
            use->claim_name = xstrdup(name);
        else
            set_string(&use->template_name, json_text_at(entry, "resourceClaimTemplateName"));
        read_containers(use, pod, spec);
    }
}

void pod_claims_add(struct pod *pod, const char *claim_name)
{
    struct pod_claims *claims = states_need(&pod->states, &pod_claims_type);
    *APPEND(claims->uses, claims->n_uses) =
        (struct claim_use){.entry = xstrdup(claim_name), .claim_name = xstrdup(claim_name)};
}
