#include "sched/fit.h"

#include <assert.h>

#include "core/reservation.h"
#include "sched/fit_shares.h"
#include "sched/kubelet_filter.h"
#include "sched/node_faults.h"
#include "sched/plugin.h"

static const char *const reason_names[N_DEVICE_REASONS] = {
    [CARD_NOT_HEALTHY] = "CardNotHealth",
    [CARD_CORDONED] = "CardCordoned",
    [CARD_TYPE_MISMATCH] = "CardTypeMismatch",
    [CARD_UUID_MISMATCH] = "CardUuidMismatch",
    [CARD_NOT_SELECTED] = "CardNotSelected",
    [CARD_WRONG_SIZE] = REASON_CARD_SIZE,
    [CARD_HELD] = "CardHeldForLargePod",
    [CARD_NO_SLOT] = "CardTimeSlicingExhausted",
    [CARD_EXCLUSIVE] = "ExclusiveDeviceAllocateConflict",
    [CARD_OVER_LIMIT] = "ResourceQuotaNotFit",
    [CARD_NO_MEMORY] = "CardInsufficientMemory",
    [CARD_NO_CORES] = "CardInsufficientCore",
    [CARD_CORES_EXHAUSTED] = "CardComputeUnitsExhausted",
    [CARD_TOO_FEW] = "AllocatedCardsInsufficientRequest",
    [CARD_OTHER_NUMA] = "NumaNotFit",
    [CARD_UNMATCHED] = "CardBreaksConstraint",
};

static bool is_requested(const struct pod *pod, const char *resource)
{
    for (size_t i = 0; i < pod->n_requests; i++)
        if (streq(pod->requests[i].resource, resource))
            return true;
    return false;
}

bool scalars_fit(const struct pod *pod, const struct node *node, bool only_unbooked,
                 struct unschedulable_reason *why)
{
    for (size_t i = 0; i < pod->scalars.count; i++) {
        const struct scalar_resource *scalar = &pod->scalars.items[i];
        if (only_unbooked && is_requested(pod, scalar->resource))
            continue;
        int64_t left = scalars_count(&node->resources.scalars, scalar->resource);
        for (const struct allocation *each = node->allocations; each; each = each->next)
            if (!each->is_removed)
                left -= scalars_count(&each->info->pod->scalars, scalar->resource);
        if (left < scalar->count) {
            *why = (struct unschedulable_reason){"NodeInsufficientAllocatable", .scalar = scalar};
            return false;
        }
    }
    return true;
}

bool fit_devices(const struct cycle *cycle, const struct node *node, struct device_allocations *ret,
                 double *ret_cost, struct unschedulable_reason *why)
{
    const char *barred = rules_filter(cycle->pod, node);
    if (barred) {
        *why = (struct unschedulable_reason){.of_node = barred};
        return false;
    }
    if (cycle->pod->kind)
        return cycle->pod->kind->fit(cycle, node, ret, ret_cost, why);
    return shares_fit(cycle, node, ret, ret_cost, why);
}

/*
 * kube-scheduler counts as free the CPU and memory of a placeholder, of a pod that waits for its
 * victims, and of a group's member that it has yet to bring.
 */
static bool lacks_kept_cpu_memory(const struct pod *pod, const struct node *node)
{
    return node->keeps_cpu_memory && !pod->is_placeholder &&
           !cpu_memory_holds(node_spare(node), pod->cpu_memory);
}

bool node_is_filtered(const struct cycle *cycle, const struct node *node,
                      struct unschedulable_reason *why)
{
    if (cycle->terms.blocked) {
        *why = (struct unschedulable_reason){.of_node = cycle->terms.blocked};
        return true;
    }
    if (lacks_kept_cpu_memory(cycle->pod, node)) {
        *why = (struct unschedulable_reason){
            .of_node = node->n_placeholders ? REASON_KEPT_FOR_MOVES : REASON_KEPT_FOR_OTHERS};
        return true;
    }
    if (kubelet_would_reject(cycle->pod, node, cycle->now, why))
        return true;
    const struct reservation *held = cycle_reservation(cycle, node);
    if (held && !cpu_memory_holds(reservation_spare(held), cycle->pod->cpu_memory)) {
        *why = (struct unschedulable_reason){.of_node = "NodeHeldForLargePod"};
        return true;
    }
    if (!cycle->has_filters)
        return false;
    for_each_plugin (filter) {
        if (cycle_is_without(cycle, plugin_module))
            continue;
        *why = (struct unschedulable_reason){.of_node = plugin->filter(cycle, node)};
        if (why->of_node)
            return true;
    }
    return false;
}

/* A filter is given as the reason only where the pod would otherwise fit. */
bool fit_and_score(const struct cycle *cycle, const struct node *node,
                   struct device_allocations *ret, double *ret_cost,
                   struct unschedulable_reason *why)
{
    assert(cycle->pod->constraints); /* only an unbound pod has them */
    if (!node) {
        *why = (struct unschedulable_reason){.of_node = node_why_unavailable(node, cycle->now)};
        return false;
    }
    struct unschedulable_reason filtered;
    if (!node_is_filtered(cycle, node, &filtered))
        return fit_devices(cycle, node, ret, ret_cost, why);
    if (fit_devices(cycle, node, NULL, NULL, why))
        *why = filtered;
    return false;
}

bool fit_pod(const struct cycle *cycle, const struct node *node, struct device_allocations *ret,
             struct unschedulable_reason *why)
{
    return fit_and_score(cycle, node, ret, NULL, why);
}

bool assumed_is_valid(const struct allocation *assumed, int64_t now)
{
    const struct pod *pod = assumed->info->pod;
    return !kubelet_rejects_assumed(assumed, now) &&
           (!pod->rules || pod->rules->is_valid(assumed)) &&
           (!pod->kind || pod->kind->is_valid(assumed, now));
}

enum device_reason card_wanted(const char *type, const char *uuid,
                               const struct constraints *constraints)
{
    if (!constraints_accept_type(constraints, type))
        return CARD_TYPE_MISMATCH;
    if ((constraints->uuids.count && !strings_has(&constraints->uuids, uuid)) ||
        strings_has(&constraints->not_uuids, uuid))
        return CARD_UUID_MISMATCH;
    return CARD_FITS;
}

static int compare_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

char *reason_text(const struct unschedulable_reason *reason)
{
    if (reason->of_node)
        return xstrdup(reason->of_node);
    char *items[N_DEVICE_REASONS];
    size_t count = 0;
    for (int i = CARD_FITS + 1; i < N_DEVICE_REASONS; i++)
        if (reason->cards[i])
            items[count++] =
                xprintf("%d/%d %s", reason->cards[i], reason->n_cards, reason_names[i]);
    qsort(items, count, sizeof *items, compare_text);
    struct buf text = {0};
    for (size_t i = 0; i < count; i++) {
        buf_join(&text, ", ", items[i]);
        free(items[i]);
    }
    return buf_take(&text);
}
