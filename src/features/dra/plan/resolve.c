#include "features/dra/plan/resolve.h"

#include "base/hash.h"
#include "base/intern.h"
#include "core/names.h"
#include "core/pod_group.h"
#include "features/dra/model/node_state.h"
#include "features/dra/plan/rules.h"
#include "features/dra/plan/variants.h"
#include "vendor/nvidia/public/names.h"

/* Takes off the pod what its claims gave it. That lies at the end of each list. */
static void strip(struct pod *pod, struct pod_claims *claims)
{
    while (pod->n_requests && use_at(claims, pod->requests[pod->n_requests - 1].position)) {
        struct request *request = &pod->requests[--pod->n_requests];
        if (request->resource)
            scalars_add(&pod->scalars, request->resource, -request->count);
        intern_free(request->container);
        free(request->resource);
    }
    struct device_allocations *allocated = &pod->allocated;
    while (allocated->count && use_at(claims, allocated->items[allocated->count - 1].position))
        free(allocated->items[--allocated->count].uuid);
    allocated->revocable &= allocated->count > 0;
    pod->kind = claims->own_kind;
    pod->rules = NULL;
    claims->rules = claim_rules;
    claims->n_wanted = claims->n_variants = 0;
    claims->is_blocked_briefly = claims->has_unread_devices = false;
    free(MOVE(claims->why_blocked));
}

/* A claim lasts as long as its pod, so the pod's init containers are counted as lasting too. */
static struct request *add_request(struct pod *pod, const struct claim_use *use, uint16_t position,
                                   const char *profile, int32_t count)
{
    for (size_t i = 0; i < pod->n_requests; i++)
        if (pod->requests[i].kind == CONTAINER_INIT)
            pod->requests[i].kind = CONTAINER_SIDECAR;
    for (size_t i = 0; i < pod->allocated.count; i++)
        if (pod->allocated.items[i].kind == CONTAINER_INIT)
            pod->allocated.items[i].kind = CONTAINER_SIDECAR;
    struct request *request = APPEND(pod->requests, pod->n_requests);
    *request = (struct request){
        .container = xstrdup(text_or(use->container, "-")), .position = position, .count = count};
    if (profile) {
        request->resource = xprintf(MIG_PREFIX "%s", profile);
        scalars_add(&pod->scalars, request->resource, count);
    }
    return request;
}

/* Whether an earlier entry of the pod names the same claim. */
static bool is_repeated(const struct pod_claims *claims, const struct claim_use *use)
{
    for (const struct claim_use *earlier = claims->uses; earlier && earlier < use; earlier++)
        if (use->claim && earlier->claim == use->claim)
            return true;
    return false;
}

/* A bound pod */

static void add_held_device(struct pod *pod, struct pod_claims *claims, const struct claim_use *use,
                            size_t index, const struct node *node)
{
    const struct claim_booking *booking = &use->claim->booking;
    const struct booked_device *booked = &booking->devices[index];
    const struct dra_facts *facts = node ? node_facts(node) : NULL;
    AUTO_FREE char *id = booked->id ? xstrdup(booked->id) : dra_device_id(facts, booked->name);
    struct dra_device partition = {0};
    bool is_read = id && (!booked->is_mig || dra_device_of_partition(facts, id, &partition));
    claims->has_unread_devices |= !is_read || !booked->id;
    if (!id)
        return;
    struct device_allocation device = {id, booked->memory, booking->is_loan ? 0 : booked->cores,
                                       (uint16_t)(use_position(claims, use) + index),
                                       CONTAINER_APP};
    const struct device *card = booked->id || !node ? NULL : devices_find(node_cards(node), id);
    if (card)
        device.memory = device_share_memory(card, booked->memory, 100);
    if (partition.profile && !booked->id)
        device.memory = partition.profile->memory;
    struct request *request = add_request(pod, use, device.position,
                                          partition.profile ? partition.profile->name : NULL, 1);
    request->memory = booked->is_mig ? 0 : device.memory;
    request->cores = booked->cores;
    device_allocations_add(&pod->allocated, device);
    pod->allocated.revocable |= booking->is_loan;
    if (!pod->kind)
        pod->kind = booked->is_mig ? mig_device_kind() : share_kind();
}

static void resolve_bound(const struct ledger *ledger, const struct pod_info *info, struct pod *pod,
                          struct pod_claims *claims)
{
    for_each_use (use, claims) {
        const struct claim *claim = use->claim;
        if (!claim || !claim->booking.node || is_repeated(claims, use))
            continue;
        pod->rules = &claims->rules;
        size_t count = (size_t)min64((int64_t)claim->booking.count, MAX_CLAIM_REQUESTS);
        for (size_t i = 0; claim->holder == info && i < count; i++)
            if (!claim->booking.devices[i].admin_access)
                add_held_device(pod, claims, use, i, ledger_node(ledger, pod->node));
    }
}

/* An unbound pod */

/* Once a claim is allocated its holder has the devices, so the pod is no longer assumed on them. */
static void drop_allocated_devices(const struct pod_info *info, const struct pod_claims *claims)
{
    for (struct allocation *each = info->allocations; each; each = each->sibling) {
        struct device_allocations *assumed = &each->assumed;
        size_t kept = 0;
        for (size_t i = 0; i < assumed->count; i++) {
            const struct claim_use *use = use_at(claims, assumed->items[i].position);
            if (use && (use >= claims->uses + claims->n_uses || (use->claim && use->claim->holder)))
                free(assumed->items[i].uuid);
            else
                assumed->items[kept++] = assumed->items[i];
        }
        assumed->count = kept;
    }
}

/* A pod that follows another can be bound only just after it. */
static int check_carrier(const struct pod_info *info, const struct pod_info *carrier,
                         struct error *err)
{
    bool is_delayed = carrier->victims.count || pod_awaits_group(carrier);
    if (is_delayed && !pods_are_grouped(info, carrier))
        return error_set(err, "is to be allocated for the pod %s, which must be bound first",
                         carrier->pod->name);
    return 0;
}

/* Errors go on from "its ResourceClaim NAME". */
static int find_role(const struct pod_info *info, struct pod_claims *claims, struct claim_use *use,
                     struct error *err)
{
    const struct claim *claim = use->claim;
    unsigned owners = claim_owners(claims->state, claim);
    if (!claim || !claim->uid) {
        claims->is_blocked_briefly = use->has_template;
        return error_set(err, use->has_template ? "has yet to be made from its template"
                                                : "does not exist");
    }
    if ((owners & OWNER_OTHER) && !claims->has_allocator)
        return error_set(err, "asks for another driver's devices, so make the pod again with "
                              "a schedulerName that ends in " CLAIMS_PROFILE);
    if (owners == OWNER_OTHER)
        return 0;
    if (claim->is_deleted)
        return error_set(err, "is being deleted");
    if (claim->fault)
        return error_set(err, "cannot be read: %s", claim->fault);
    if (use->is_beside_limits && (owners & OWNER_KERF))
        return error_set(err, "goes to a container that also asks for a card in its limits");
    if (claim->holder) {
        use->role = ROLE_JOINS;
        return 0;
    }
    const struct pod_info *carrier = claim_carrier(claim);
    claims->rules.has_variants |= !use->has_template; /* another pod may come to carry it */
    use->role = !carrier || carrier == info ? ROLE_CARRIES : ROLE_FOLLOWS;
    if (use->role == ROLE_FOLLOWS)
        return check_carrier(info, carrier, err);
    return 0;
}

static bool lacks_template(const struct ledger *ledger, const struct pod *pod,
                           const struct claim_use *use)
{
    if (use->claim || !use->template_name)
        return false;
    AUTO_FREE char *key = xprintf("%s/%s", pod->namespace, use->template_name);
    return !templates_find(ledger, key);
}

static int find_roles(const struct ledger *ledger, const struct pod_info *info,
                      const struct pod *pod, struct error *err)
{
    struct pod_claims *claims = pod_claims_of(pod);
    for_each_use (use, claims)
        use->role = ROLE_NONE;
    for_each_use (use, claims) {
        struct error why;
        if (lacks_template(ledger, pod, use))
            return error_set(err, "its ResourceClaimTemplate %.253s does not exist",
                             use->template_name);
        if (!is_repeated(claims, use) && find_role(info, claims, use, &why) < 0)
            return error_set(err, "its ResourceClaim %.253s %s",
                             use->claim ? claim_name(use->claim) : use->entry, why.text);
    }
    return 0;
}

static void add_wanted(struct pod *pod, const struct wanted_devices *wanted)
{
    if (wanted->option->admin_access)
        return;
    struct request *request =
        add_request(pod, wanted->use, wanted->position, wanted->profile, wanted->count);
    pod->kind = wanted->is_mig ? mig_device_kind() : share_kind();
    if (wanted->is_mig)
        return;
    request->memory = wanted->option->match.amounts.memory;
    request->percent = request->memory ? 0 : 100;
    request->cores = wanted->option->match.amounts.cores;
}

static void resolve_unbound(struct ledger *ledger, struct pod_info *info, struct pod *pod,
                            struct pod_claims *claims)
{
    struct error err;
    drop_allocated_devices(info, claims);
    if (find_roles(ledger, info, pod, &err) < 0 ||
        variants_choose(ledger, claims, *claims_variant_of(info), &err) < 0 ||
        rules_describe(pod, claims, &err) < 0) {
        claims->n_wanted = 0;
        claims->why_blocked = xstrdup(err.text);
        claims->rules.key = hash_text(0, err.text);
        pod->rules = &claims->rules;
        return;
    }
    for (size_t i = 0; i < claims->n_wanted; i++)
        add_wanted(pod, &claims->wanted[i]);
    for_each_use (use, claims)
        if (use->role != ROLE_NONE)
            pod->rules = &claims->rules;
}

static size_t choose(struct ledger *ledger, struct pod_info *info, size_t variant);

static void resolve(struct ledger *ledger, struct pod_info *info, struct pod *pod,
                    struct pod_claims *claims)
{
    strip(pod, claims);
    claims->rules.choose = choose;
    claims->state = dra_state_of(ledger);
    if (pod->node)
        resolve_bound(ledger, info, pod, claims);
    else
        resolve_unbound(ledger, info, pod, claims);
}

static size_t choose(struct ledger *ledger, struct pod_info *info, size_t variant)
{
    struct pod_claims *claims = pod_claims_of(info->pod);
    *claims_variant_of(info) = variant;
    resolve(ledger, info, info->pod, claims);
    return claims->n_variants;
}

void claims_resolve_pod(struct ledger *ledger, struct pod_info *info, struct pod *pod)
{
    struct pod_claims *claims = pod_claims_of(pod);
    if (!claims)
        return;
    claims_link(ledger, info, pod);
    if (!info->allocations)
        *claims_variant_of(info) = 0;
    resolve(ledger, info, pod, claims);
}
