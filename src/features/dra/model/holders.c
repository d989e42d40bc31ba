/* Ties claims to the pods that use them, and keeps each allocated claim with a holder. */
#include <utlist.h>

#include "features/dra/model/claims_internal.h"

/* A pod's side of those ties, which outlasts each version of the pod. */
struct claim_user {
    struct claim_link {
        char *entry;
        struct claim *claim;
    } * links;
    size_t n_links, variant;
    uint64_t changed_at;
    bool has_ended;  /* its Pod has gone */
    bool is_leaving; /* claims_keep_pod() is deciding on it */
};

static void claim_user_done(void *arg)
{
    struct claim_user *user = arg;
    for (size_t i = 0; i < user->n_links; i++)
        free(user->links[i].entry);
    free(user->links);
}

static const struct state_type claim_user_type = {.size = sizeof(struct claim_user),
                                                  .done = claim_user_done};

static struct claim_user *user_of(const struct pod_info *info)
{
    return states_find(&info->states, &claim_user_type);
}

size_t *claims_variant_of(struct pod_info *info)
{
    return &user_of(info)->variant;
}

bool user_is_real(const struct pod_info *info)
{
    return !info->pod->is_claim && !user_of(info)->has_ended;
}

static bool is_linked(const struct claim_user *user, const struct claim *claim)
{
    for (size_t i = 0; i < user->n_links; i++)
        if (user->links[i].claim == claim)
            return true;
    return false;
}

/* kube-scheduler's copy of a pod can be too old to name a claim that the watch has shown. */
static struct claim *last_claim_of(const struct claim_user *user, const char *entry)
{
    for (size_t i = user->n_links; i-- > 0;)
        if (streq(user->links[i].entry, entry))
            return user->links[i].claim;
    return NULL;
}

void claims_link(struct ledger *ledger, struct pod_info *info, const struct pod *pod)
{
    struct claim_user *user = states_need(&info->states, &claim_user_type);
    struct pod_claims *claims = pod_claims_of(pod);
    for_each_use (use, claims) {
        if (use->claim)
            continue;
        if (!use->claim_name) {
            use->claim = last_claim_of(user, use->entry);
            continue;
        }
        AUTO_FREE char *key = xprintf("%s/%s", pod->namespace, use->claim_name);
        use->claim = claims_need(ledger, key);
        if (is_linked(user, use->claim))
            continue;
        *APPEND(user->links, user->n_links) = (struct claim_link){xstrdup(use->entry), use->claim};
        *APPEND(use->claim->users, use->claim->n_users) = info;
        if (!pod->node)
            ledger_note_gain(ledger, &user->changed_at);
    }
    claims->changed_at = user->changed_at;
}

void claims_wake_user(struct ledger *ledger, struct pod_info *info)
{
    if (!info->allocations)
        ledger_note_gain(ledger, &user_of(info)->changed_at);
    ledger_refresh_pod(ledger, info);
}

static bool carries(const struct pod_info *info, const struct claim *claim)
{
    const struct allocation *allocation = info->pod ? pod_counted_allocation(info) : NULL;
    for (size_t i = 0; allocation && i < allocation->assumed.count; i++) {
        const struct claim_use *use =
            use_at(pod_claims_of(info->pod), allocation->assumed.items[i].position);
        if (use && use->claim == claim)
            return true;
    }
    return false;
}

struct pod_info *claim_carrier(const struct claim *claim)
{
    for (size_t i = 0; i < claim->n_users; i++)
        if (carries(claim->users[i], claim))
            return claim->users[i];
    return NULL;
}

static bool counts_without_pod(const struct dra_state *state, const struct claim *claim)
{
    return claim->booking.node &&
           (claim->booking.is_by_kerf || (claim_owners(state, claim) & OWNER_OTHER));
}

/* Higher for a pod that is likely to use the claim for longer; 0 if it cannot hold it. */
static int64_t standing_of(const struct pod_info *info, const struct claim *claim)
{
    const struct pod *pod = info->pod;
    if (!pod->node || !streq(pod->node, claim->booking.node))
        return 0;
    if (pod->is_claim)
        return counts_without_pod(pod_claims_of(pod)->state, claim) && streq(pod->uid, claim->uid);
    if (user_of(info)->has_ended)
        return info == claim->holder ? 2 : 0;
    return ((int64_t)(pod->leaving ? 1 : 2) << 33) + pod->priority;
}

static struct pod_info *pick_holder(const struct claim *claim)
{
    struct pod_info *best = NULL;
    int64_t highest = 0;
    for (size_t i = 0; i < claim->n_users; i++) {
        int64_t standing = standing_of(claim->users[i], claim);
        if (standing > highest ||
            (standing && standing == highest && claim->users[i] == claim->holder)) {
            best = claim->users[i];
            highest = standing;
        }
    }
    return best;
}

/* A budget ranks it as it would the pod that it was allocated for. */
static void put_pod_for(struct ledger *ledger, const struct claim *claim)
{
    struct pod *pod = NEW(pod);
    *pod = (struct pod){.uid = xstrdup(claim->uid),
                        .namespace = xstrndup(claim->key, strcspn(claim->key, "/")),
                        .name = xprintf("resourceclaim/%s", claim_name(claim)),
                        .node = xstrdup(claim->booking.node),
                        .labels = xstrdup(""),
                        .is_claim = true};
    const struct pod_info *first = claim->n_users ? claim->users[0] : NULL;
    if (first) {
        pod->priority = first->pod->priority;
        pod->since = first->pod->since;
    }
    pod_claims_add(pod, claim_name(claim));
    ledger_put_pod(ledger, pod);
}

static void list_if_unused(struct dra_state *state, struct claim *claim)
{
    bool is_unused = (claim->booking.node || claim->last_booking.node) && !claim_is_in_use(claim);
    bool is_listed = claim->prev;
    if (is_unused && !is_listed) {
        DL_APPEND(state->unused, claim);
        claim->idle_since = 0;
    } else if (is_listed && !is_unused) {
        DL_DELETE(state->unused, claim);
        claim->prev = claim->next = NULL;
    }
}

static void remove_if_only_kept(struct ledger *ledger, struct pod_info *info)
{
    if (!user_is_real(info) && !user_of(info)->is_leaving)
        ledger_remove_pod(ledger, info->pod->uid);
}

/* The devices go to the new holder before they leave the old, so that they never seem free. */
void claim_settle(struct ledger *ledger, struct claim *claim, bool has_changed)
{
    struct pod_info *old = claim->holder;
    claim->holder = pick_holder(claim);
    if (!claim->holder && counts_without_pod(dra_state_of(ledger), claim))
        put_pod_for(ledger, claim); /* which settles the claim again */
    else if (claim->holder && (has_changed || claim->holder != old))
        ledger_refresh_pod(ledger, claim->holder);
    list_if_unused(dra_state_of(ledger), claim);
    if (!has_changed && claim->holder == old)
        return;
    for (size_t i = 0; i < claim->n_users; i++) {
        struct pod_info *user = claim->users[i];
        if (!user->pod->node)
            claims_wake_user(ledger, user);
        else if (user != claim->holder && (has_changed || user == old))
            ledger_refresh_pod(ledger, user);
    }
    if (old && old != claim->holder)
        remove_if_only_kept(ledger, old);
}

static void settle_claims_of(struct ledger *ledger, const struct claim_user *user)
{
    for (size_t i = 0; i < user->n_links; i++)
        claim_settle(ledger, user->links[i].claim, false);
}

void claims_pod_put(struct ledger *ledger, struct pod_info *info)
{
    if (user_of(info) && info->pod->node)
        settle_claims_of(ledger, user_of(info));
}

static bool is_needed(const struct pod_info *info)
{
    const struct claim_user *user = user_of(info);
    for (size_t i = 0; i < user->n_links; i++)
        if (user->links[i].claim->holder == info || user->links[i].claim->writer == info)
            return true;
    return false;
}

/* The rest of what an ended pod had is free. Resolving it gives it its claims' devices again. */
static void keep_only_claims(struct ledger *ledger, struct pod_info *info)
{
    struct pod *pod = info->pod;
    device_allocations_done(&pod->allocated);
    pod->device_ids = 0;
    pod->cpu_memory = (struct cpu_memory){0};
    ledger_put_pod(ledger, pod);
}

bool claims_keep_pod(struct ledger *ledger, struct pod_info *info)
{
    struct claim_user *user = user_of(info);
    if (!user)
        return false;
    if (user_is_real(info)) {
        user->has_ended = user->is_leaving = true;
        settle_claims_of(ledger, user);
        info->pod->leaving = info->is_hurried = true;
        if (is_needed(info))
            keep_only_claims(ledger, info);
        user->is_leaving = false;
    }
    return is_needed(info);
}

void claim_end_call(struct ledger *ledger, struct claim *claim)
{
    struct pod_info *writer = MOVE(claim->writer);
    if (writer)
        remove_if_only_kept(ledger, writer);
    claim->is_busy = false;
    claims_drop_if_unused(ledger, claim);
}

void claims_pod_removed(struct ledger *ledger, struct pod_info *info)
{
    const struct claim_user *user = user_of(info);
    for (size_t i = 0; user && i < user->n_links; i++) {
        struct claim *claim = user->links[i].claim;
        size_t at = 0;
        while (claim->users[at] != info)
            at++;
        claim->users[at] = claim->users[--claim->n_users];
        if (claim->holder == info) /* only when the ledger ends */
            claim->holder = NULL;
        claims_drop_if_unused(ledger, claim);
    }
}

void claims_node_put(struct ledger *ledger, struct node *node)
{
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        const struct pod_claims *claims = pod_claims_of(each->info->pod);
        if (claims && claims->has_unread_devices)
            ledger_refresh_pod(ledger, each->info);
    }
}
