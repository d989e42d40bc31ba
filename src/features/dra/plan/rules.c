#include "features/dra/plan/rules.h"

#include "base/hash.h"
#include "features/dra/model/node_state.h"
#include "features/dra/plan/variants.h"

#define for_each_constraint(each, wanted)                                                          \
    for (const struct claim_constraint *(each) = (wanted)->spec->constraints;                      \
         (each) && (each) < (wanted)->spec->constraints + (wanted)->spec->n_constraints; (each)++) \
        if (constraint_covers(each, (wanted)->option))

/* NULL for a container's own request. */
static const struct wanted_devices *wanted_at(const struct pod_claims *claims, uint16_t position)
{
    for (size_t i = 0; i < claims->n_wanted; i++)
        if (claims->wanted[i].position == position)
            return &claims->wanted[i];
    return NULL;
}

static struct cel_value attribute_of(const struct dra_device *device,
                                     const struct claim_constraint *constraint)
{
    struct cel_device seen = dra_device_for_cel(device);
    return seen.attribute(seen.arg, constraint->domain, constraint->name);
}

/* Kubelet takes a claim that it has not unprepared yet to have its old devices still. */
static bool differs_from_last(const struct wanted_devices *wanted, const struct node *node,
                              const struct device *device)
{
    const struct claim_booking *last = &wanted->use->claim->last_booking;
    if (!streq(last->node, node->name))
        return false;
    for (size_t i = 0; i < last->count; i++)
        if (streq(last->devices[i].request, wanted->option->name) &&
            streq(last->devices[i].id, device->uuid))
            return false;
    return true;
}

bool wanted_accepts(const struct pod_claims *claims, const struct wanted_devices *wanted,
                    const struct node *node, const struct device *device)
{
    const struct dra_state *state = claims->state;
    if (differs_from_last(wanted, node, device))
        return false;
    if (!wanted->is_mig && !option_selects_card(wanted->option, node_facts(node), device))
        return false;
    if (!wanted->is_mig && !state->taints.first && !wanted->spec->n_constraints)
        return true;
    struct dra_device described;
    struct error ignored;
    if (!node_describe_device(node, device, wanted->is_mig, &described) ||
        (wanted->is_mig && option_evaluate(wanted->option, described, &ignored) != CEL_TRUE))
        return false;
    for_each_constraint (constraint, wanted) {
        enum cel_type type = attribute_of(&described, constraint).type;
        if (type == CEL_ABSENT || type == CEL_UNKNOWN)
            return false;
    }
    return taints_are_tolerated(&state->taints, &state->classes, wanted->option, node->name,
                                &described);
}

static bool accepts(const struct pod *pod, const struct node *node, const struct request *request,
                    const struct device *device)
{
    const struct pod_claims *claims = pod_claims_of(pod);
    const struct wanted_devices *wanted = wanted_at(claims, request->position);
    return !wanted || wanted_accepts(claims, wanted, node, device);
}

static bool go_together(const struct pod *pod, const struct node *node,
                        const struct request *const requests[2],
                        const struct device *const devices[2])
{
    const struct pod_claims *claims = pod_claims_of(pod);
    const struct wanted_devices *wanted[2];
    struct dra_device described[2];
    for (int i = 0; i < 2; i++) {
        wanted[i] = wanted_at(claims, requests[i]->position);
        if (!wanted[i] || !node_describe_device(node, devices[i], wanted[i]->is_mig, &described[i]))
            return true;
    }
    for_each_constraint (constraint, wanted[0]) {
        if (wanted[0]->use != wanted[1]->use || !constraint_covers(constraint, wanted[1]->option))
            continue;
        struct cel_value a = attribute_of(&described[0], constraint);
        struct cel_value b = attribute_of(&described[1], constraint);
        bool is_equal = a.type == b.type && a.number == b.number && streq(a.text, b.text);
        if (is_equal == constraint->is_distinct)
            return false;
    }
    return true;
}

const char *use_node(const struct claim_use *use)
{
    if (use->role == ROLE_JOINS)
        return use->claim->booking.node;
    const struct pod_info *carrier = use->role == ROLE_FOLLOWS ? claim_carrier(use->claim) : NULL;
    if (!carrier)
        return NULL;
    return pod_counted_allocation(carrier)->node->name;
}

/* The API server checks nothing about room, and another allocator knows nothing of shares. */
static bool has_room(const struct pod_info *holder, const struct node *node)
{
    const struct pod *pod = holder->pod;
    if (pod_claims_of(pod)->has_unread_devices && !pod->allocated.count)
        return false;
    for (size_t i = 0; i < pod->allocated.count; i++) {
        const struct device *device = devices_find(resources_devices(&node->resources, pod->kind),
                                                   pod->allocated.items[i].uuid);
        if (!device || !device->healthy || device->cordoned || device->used.slots > device->slots ||
            device->used.cores > device->cores || device_free_memory(device, device->used) < 0)
            return false;
    }
    return true;
}

static const char *filter_by_use(const struct claim_use *use, const struct node *node)
{
    if (use->role != ROLE_JOINS && use->role != ROLE_FOLLOWS)
        return NULL;
    if (!streq(use_node(use), node->name))
        return REASON_OTHER_NODE;
    if (use->role == ROLE_FOLLOWS)
        return NULL;
    /* If new pods could join a claim whose pods are being evicted, it would never be free. */
    const struct pod_info *holder = use->claim->holder;
    if (!holder || use->claim->is_being_cleared || holder->n_preemptors || holder->evicted)
        return REASON_GIVEN_UP;
    if (!claim_is_in_use(use->claim) && !has_room(holder, node))
        return REASON_NO_ROOM;
    return NULL;
}

static const char *filter_by_wanted(const struct pod_claims *claims,
                                    const struct wanted_devices *wanted, const struct node *node)
{
    if (wanted->is_mig && !(node->resources.has_devices_on_demand && node_facts(node)))
        return "NodeHasNoMIGCards";
    if (!wanted->option->admin_access) {
        bool is_all = wanted->option->count == COUNT_ALL;
        if (is_all && count_selected_cards(wanted->option, node) != wanted->count)
            return REASON_OTHER_COUNT;
        return NULL;
    }
    int32_t n_accepted = 0;
    for (size_t i = 0; i < node_cards(node)->count; i++)
        n_accepted += wanted_accepts(claims, wanted, node, &node_cards(node)->items[i]);
    return n_accepted < max64(wanted->count, 1) ? REASON_OTHER_COUNT : NULL;
}

static const char *filter(const struct pod *pod, const struct node *node)
{
    const struct pod_claims *claims = pod_claims_of(pod);
    const char *reason = NULL;
    if (claims->why_blocked) /* the cycle's terms say so */
        return NULL;
    bool needs_driver = claims->n_wanted;
    for_each_use (use, claims)
        needs_driver |= use->role == ROLE_JOINS || use->role == ROLE_FOLLOWS;
    if (!needs_driver) /* kube-scheduler may give it another driver's devices */
        return NULL;
    /* An agent that holds a Lease and publishes no facts has yet to be started with DRA on. */
    if (!node->resources.managed || (node->agent_until != FOREVER && !node_facts(node)))
        return REASON_NO_DRIVER;
    if (node_lacks_cdi(node))
        return REASON_NO_CDI;
    for_each_use (use, claims)
        reason = text_or(reason, filter_by_use(use, node));
    for (size_t i = 0; !reason && i < claims->n_wanted; i++)
        reason = filter_by_wanted(claims, &claims->wanted[i], node);
    return reason;
}

static bool is_as_requested(const struct allocation *assumed, const struct request *request,
                            const struct device_allocation *item)
{
    const struct pod *pod = assumed->info->pod;
    const struct device *device =
        devices_find(resources_devices(&assumed->node->resources, pod->kind), item->uuid);
    if (!device || !accepts(pod, assumed->node, request, device))
        return false;
    if (request->resource)
        return streq(request->resource, device->type);
    return item->memory == device_request_memory(device, request) &&
           (assumed->assumed.revocable || item->cores == request->cores);
}

static bool is_valid(const struct allocation *assumed)
{
    const struct pod *pod = assumed->info->pod;
    const struct pod_claims *claims = pod_claims_of(pod);
    if (claims->why_blocked || filter(pod, assumed->node))
        return false;
    size_t n_matched = 0, n_of_claims = 0;
    for (size_t i = 0; i < assumed->assumed.count; i++)
        n_of_claims += use_at(claims, assumed->assumed.items[i].position) != NULL;
    for (const struct request *request = pod->requests;
         request && request < pod->requests + pod->n_requests; request++) {
        if (!use_at(claims, request->position))
            continue;
        int32_t count = 0;
        for (size_t i = 0; i < assumed->assumed.count; i++)
            count += assumed->assumed.items[i].position == request->position &&
                     is_as_requested(assumed, request, &assumed->assumed.items[i]);
        if (count != request->count)
            return false;
        n_matched += (size_t)count;
    }
    return n_matched == n_of_claims;
}

static bool depends_on(const struct pod *pod, const struct pod_info *other)
{
    for_each_use (use, pod_claims_of(pod))
        if (use->role == ROLE_JOINS && use->claim->holder == other)
            return true;
    return false;
}

static struct pod_info **list_sharers(const struct pod_info *info,
                                      const struct device_allocation *device, size_t *ret_count)
{
    struct pod_info **sharers = NULL;
    *ret_count = 0;
    const struct pod_claims *claims = pod_claims_of(info->pod);
    for_each_use (use, claims) {
        if (device && use != use_at(claims, device->position))
            continue;
        for (size_t i = 0; use->claim && use->claim->holder == info && i < use->claim->n_users;
             i++) {
            struct pod_info *user = use->claim->users[i];
            if (user != info && user->pod->node)
                *APPEND(sharers, *ret_count) = user;
        }
    }
    return sharers;
}

const struct pod_rules claim_rules = {.filter = filter,
                                      .accepts = accepts,
                                      .go_together = go_together,
                                      .is_valid = is_valid,
                                      .depends_on = depends_on,
                                      .list_sharers = list_sharers};

/* Whether two MIG slices differ in the attribute only if their cards do, though of one model. */
static bool is_about_parent(const struct claim_constraint *constraint)
{
    bool reads_identity = false;
    attribute_of(&(struct dra_device){.is_mig = true, .reads_identity = &reads_identity},
                 constraint);
    return reads_identity && !streq(constraint->name, "uuid");
}

/* The planner of re-cuts can keep all of a pod's slices on one card, and knows no other tie. */
static int describe_constraint(const struct pod *pod, struct pod_claims *claims,
                               const struct wanted_devices *wanted,
                               const struct claim_constraint *constraint, struct error *err)
{
    if (wanted->option->admin_access)
        return error_set(err, "kerf keeps no constraint on a request with adminAccess");
    claims->rules.ties_devices = claims->rules.tells_cards_apart = true;
    if (!wanted->is_mig || !is_about_parent(constraint))
        return 0;
    bool covers_all = !pod->n_requests;
    for (size_t i = 0; i < claims->n_wanted; i++)
        covers_all &= claims->wanted[i].use == wanted->use &&
                      constraint_covers(constraint, claims->wanted[i].option);
    if (constraint->is_distinct || !covers_all)
        return error_set(err,
                         "kerf can tie MIG slices by %s only with a matchAttribute that covers "
                         "all of the pod's slices",
                         constraint->name);
    claims->rules.needs_one_card = true;
    return 0;
}

int rules_describe(const struct pod *pod, struct pod_claims *claims, struct error *err)
{
    const struct dra_state *state = claims->state;
    struct pod_rules *rules = &claims->rules;
    rules->key = HASH_ALL(0, state->classes.changes, state->taints.changes);
    rules->tells_cards_apart = state->taints.first;
    for_each_use (use, claims) {
        rules->key = hash_text(hash_number(rules->key, use->role), use_node(use));
        /* What such a pod may do depends on the other pods that use its claim. */
        bool has_history = use->role == ROLE_CARRIES && use->claim->last_booking.node;
        if (has_history ||
            (use->role != ROLE_NONE && (use->role != ROLE_CARRIES || use->claim->n_users > 1)))
            rules->key = hash_number(hash_text(rules->key, use->claim->uid), has_history);
        if (use->role == ROLE_CARRIES)
            rules->key = HASH_ALL(rules->key, use->claim->spec->fingerprint, use->has_template);
        rules->tells_cards_apart |=
            has_history || use->role == ROLE_JOINS || use->role == ROLE_FOLLOWS;
    }
    for (const struct wanted_devices *wanted = claims->wanted;
         wanted && wanted < claims->wanted + claims->n_wanted; wanted++) {
        rules->key = hash_text(rules->key, wanted->option->name);
        rules->tells_cards_apart |= wanted->option->match.reads_identity;
        for_each_constraint (constraint, wanted) {
            if (describe_constraint(pod, claims, wanted, constraint, err) < 0)
                return error_wrap(err, "its ResourceClaim %s", claim_name(wanted->use->claim));
        }
    }
    return 0;
}
