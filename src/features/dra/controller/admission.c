#include "core/names.h"
#include "features/dra/controller/controller.h"
#include "features/dra/model/opaque.h"
#include "features/dra/model/settings.h"

/* Pods */

/* Whose devices an item of a pod's spec.resourceClaims asks for. */
static unsigned owners_of_entry(const struct ledger *ledger, const char *namespace,
                                const json_t *entry)
{
    const struct dra_state *state = dra_state_of(ledger);
    const char *template = json_text_at(entry, "resourceClaimTemplateName");
    AUTO_FREE char *key =
        xprintf("%s/%s", namespace,
                text_or(template, text_or(json_text_at(entry, "resourceClaimName"), "")));
    if (!template)
        return claim_owners(state, claims_find(ledger, key));
    const struct claim_spec *spec = templates_find(ledger, key);
    if (!spec)
        return OWNER_UNKNOWN;
    return claim_spec_owners(&state->classes, spec);
}

static unsigned owners_of_pod(const struct ledger *ledger, const char *namespace, const json_t *pod)
{
    unsigned owners = 0;
    for_each_json (entry, json_at(pod, "spec", "resourceClaims"))
        owners |= owners_of_entry(ledger, namespace, entry);
    return owners;
}

/* A manifest's claim and its pod come within milliseconds, and may reach different replicas. */
bool claims_await_objects(const void *state, const struct admission_request *admission)
{
    const struct control *control = ((const struct claim_allocator *)state)->control;
    const json_t *spec = json_at(admission->object, "spec");
    return streq(admission->kind, "Pod") && !admission->old &&
           admission_is_ours(spec, &control->settings) &&
           (owners_of_pod(&control->ledger, admission->namespace, admission->object) &
            OWNER_UNKNOWN);
}

/* A claim that does not exist yet may be anybody's, and only the second profile serves all. */
int claims_complete_pod(struct pod_admission *admission, UNUSED struct error *err)
{
    if (!dra_is_on(admission->settings))
        return 0;
    unsigned owners = owners_of_pod(admission->ledger, admission->namespace, admission->pod);
    admission->books_claims = owners & (OWNER_KERF | OWNER_UNKNOWN | OWNER_ANY);
    admission->has_card_claims = owners & OWNER_KERF;
    admission->books_all_claims = owners == OWNER_KERF;
    return 0;
}

static bool has_own_claim(const struct pod_admission *admission, const json_t *container)
{
    for_each_json (item, json_at(container, "resources", "claims"))
        for_each_json (entry, json_at(admission->pod, "spec", "resourceClaims"))
            if (streq(json_text_at(entry, "name"), json_text_at(item, "name")) &&
                (owners_of_entry(admission->ledger, admission->namespace, entry) & OWNER_KERF))
                return true;
    return false;
}

/* A pod that names its node meets no scheduler, so it can only join a claim that others have. */
static int check_node_name(const struct pod_admission *admission, struct error *err)
{
    const json_t *spec = json_at(admission->pod, "spec");
    if (!admission->has_card_claims || !*text_or(json_text_at(spec, "nodeName"), ""))
        return 0;
    for_each_json (entry, json_at(spec, "resourceClaims"))
        if (json_at(entry, "resourceClaimTemplateName") &&
            (owners_of_entry(admission->ledger, admission->namespace, entry) & OWNER_KERF))
            return error_set(err,
                             "nodeName: nothing would allocate the claim %.63s; use a nodeSelector "
                             "on kubernetes.io/hostname",
                             text_or(json_text_at(entry, "name"), ""));
    return 0;
}

int claims_check_pod(const struct pod_admission *admission, struct error *err)
{
    if (check_node_name(admission, err) < 0)
        return -1;
    for (struct container_walk walk = {.spec = json_at(admission->pod, "spec")};
         admission->books_claims && container_next(&walk);)
        for (size_t i = 0; i < admission->requests.count; i++)
            if (admission->requests.items[i].position == walk.position &&
                has_own_claim(admission, walk.container))
                return error_set(err,
                                 "container %.63s has a card by a ResourceClaim and another in its "
                                 "limits: ask for both in the same way",
                                 walk.name);
    return 0;
}

static bool is_used_by_container(const json_t *spec, const char *entry)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        for_each_json (item, json_at(walk.container, "resources", "claims"))
            if (streq(json_text_at(item, "name"), entry))
                return true;
    return false;
}

static void warn_of_pod(const struct control *control, struct admission_request *admission)
{
    const json_t *spec = json_at(admission->object, "spec");
    bool is_ours = admission_is_ours(spec, &control->settings);
    for_each_json (entry, json_at(spec, "resourceClaims")) {
        unsigned owners = owners_of_entry(&control->ledger, admission->namespace, entry);
        const char *name = text_or(json_text_at(entry, "name"), "");
        if (is_ours && (owners & OWNER_UNKNOWN))
            warning_add(&admission->warnings,
                        "resourceClaims %.63s: its claim, template or class does not exist yet, so "
                        "the pod can use only a card that no claim has. Make those first",
                        name);
        else if (!is_ours && (owners & OWNER_KERF))
            warning_add(&admission->warnings,
                        "resourceClaims %.63s: only kerf's scheduler allocates it. Leave out "
                        "schedulerName",
                        name);
        else if ((owners & OWNER_KERF) && !is_used_by_container(spec, name))
            warning_add(&admission->warnings,
                        "resourceClaims %.63s: it is booked, but no container gets it. Name it in "
                        "a container's resources.claims",
                        name);
    }
}

/* Claims and their templates */

static json_t *devices_of(const char *kind, const json_t *object)
{
    if (streq(kind, "ResourceClaim"))
        return json_at(object, "spec", "devices");
    if (streq(kind, "ResourceClaimTemplate"))
        return json_at(object, "spec", "spec", "devices");
    return NULL;
}

static bool has_copies(const json_t *devices)
{
    for_each_json (config, json_at(devices, "config"))
        if (capacity_is_copy(config))
            return true;
    return false;
}

#define for_each_option(option, spec)                                                     \
    for (size_t option##_at = 0; option##_at < (spec)->n_requests; option##_at++)         \
        for (const struct claim_option *(option) = (spec)->requests[option##_at].options; \
             (option) && (option) < (spec)->requests[option##_at].options +               \
                                        (spec)->requests[option##_at].n_options;          \
             (option)++)

/* An API server that drops the amounts would take such an update for no change, and accept it. */
static int check_same_amounts(const json_t *devices, const json_t *old, const char *request,
                              struct error *err)
{
    const json_t *asked = json_at(claim_find_request(devices, request), "capacity", "requests");
    if (!json_object_size(asked) || capacity_of_request(old, request))
        return 0;
    return error_set(err,
                     "request %.130s: it was stored with no capacity, and a spec cannot change. "
                     "Delete the object and make it again",
                     request);
}

/* An update is given the copies again only if it had them. */
static int keep_amounts(const struct dra_state *dra, const struct claim_spec *spec, json_t *devices,
                        const json_t *old, struct error *err)
{
    bool needs_copies = !old || has_copies(old);
    for_each_option (option, spec) {
        if (option_match(&dra->classes, option)->owner == OWNER_OTHER)
            continue;
        if (old && check_same_amounts(devices, old, option->name, err) < 0)
            return -1;
        if (needs_copies)
            capacity_write_copy(devices, option->name);
    }
    if (json_array_size(json_at(devices, "config")) > MAX_CLAIM_CONFIGS)
        return error_set(err,
                         "kerf keeps each request's capacity in an item of config, which can have "
                         "%d. Use fewer alternatives, or several claims",
                         MAX_CLAIM_CONFIGS);
    return 0;
}

int claims_mutate(void *state, struct admission_request *admission, struct error *err)
{
    struct control *control = ((struct claim_allocator *)state)->control;
    struct dra_state *dra = dra_state_of(&control->ledger);
    json_t *devices = devices_of(admission->kind, admission->object);
    if (streq(admission->kind, "Pod") && !admission->old)
        warn_of_pod(control, admission);
    if (!devices)
        return 0;
    struct claim_spec *spec = claim_spec_take(&dra->specs, devices);
    int result = keep_amounts(dra, spec, devices, devices_of(admission->kind, admission->old), err);
    claim_spec_release(&dra->specs, spec);
    return result;
}

/* A number with no unit is MiB in nvidia.com/gpumem, and bytes here. */
static void warn_of_amounts(const struct claim_option *option, struct strings *warnings)
{
    struct error ignored;
    int64_t bytes;
    const json_t *memory = json_at(option->capacity, "memory");
    if (memory && capacity_read_amount(memory, 1, &bytes, &ignored) == 0 && bytes < 1 << 20)
        warning_add(
            warnings,
            "request %.130s: its memory is %d bytes, so it gets 1 MiB. Give a unit, as in 3000Mi",
            option->name, (int)bytes);
}

int claims_validate(void *state, struct admission_request *admission, UNUSED struct error *err)
{
    struct dra_state *dra = dra_state_of(&((struct claim_allocator *)state)->control->ledger);
    const json_t *devices = devices_of(admission->kind, admission->object);
    if (!devices)
        return 0;
    struct claim_spec *spec = claim_spec_take(&dra->specs, devices);
    struct error ignored; /* it is the spec's fault */
    if (claim_spec_owners(&dra->classes, spec) & OWNER_KERF) {
        opaque_check(json_at(devices, "config"), &admission->warnings, &ignored);
        if (spec->fault)
            warning_add(&admission->warnings, "its pods will wait: %s", spec->fault);
    }
    for_each_option (option, spec) {
        if (option->match.owner == OWNER_KERF)
            warn_of_amounts(option, &admission->warnings);
        const char *why = text_or(option->match.fault, option->match.why_none);
        if (why && option->match.owner == OWNER_KERF)
            warning_add(&admission->warnings, "request %.130s gets no device: %s", option->name,
                        why);
    }
    claim_spec_release(&dra->specs, spec);
    return 0;
}
