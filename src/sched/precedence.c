#include "sched/precedence.h"

#include "core/reservation.h"
#include "sched/queue.h"
#include "sched/select.h"

/* After so many, the pod is let through. If it took a more urgent pod's place, that may preempt. */
enum { MOST_FITS = 20000 };

static bool comes_first(const struct precedence *precedence, const struct pod_info *other)
{
    const struct pod_info *info = precedence->cycle->info;
    bool age_counts = precedence->by_age && pod_state_is_waiting(info->state);
    return pod_is_ahead_of(other->pod, info->pod) &&
           (age_counts || other->pod->priority > info->pod->priority);
}

static void list_ahead(struct precedence *precedence)
{
    const struct cycle *cycle = precedence->cycle;
    const struct ledger *ledger = cycle->ledger;
    precedence->is_listed = true;
    if (!ledger->has_unschedulable || !pod_needs_devices(cycle->pod))
        return;
    for (struct pod_info *other = ledger->unbound; other; other = other->next)
        if (other->allowed && !pod_awaits_group(other) && other->tried_at < ledger->generation &&
            comes_first(precedence, other) && queue_is_expected_back(other, cycle->now))
            *APPEND(precedence->ahead, precedence->n_ahead) = other;
}

static bool is_new_to(const struct pod_info *info, const struct node *node)
{
    return node->generation > info->tried_at && pod_may_run_on(info, node);
}

bool precedence_may_bar(struct precedence *precedence, const struct node *node)
{
    if (!precedence->is_listed)
        list_ahead(precedence);
    for (size_t i = 0; i < precedence->n_ahead && precedence->fits_made < MOST_FITS; i++)
        if (is_new_to(precedence->ahead[i], node))
            return true;
    return false;
}

static bool fits(struct precedence *precedence, struct pod_info *info, const struct node *node)
{
    struct cpu_memory spare = node_spare(node), needed = info->pod->cpu_memory;
    precedence->fits_made++;
    if (needed.cpu > spare.cpu || needed.memory > spare.memory)
        return false;
    struct cycle cycle = cycle_begin(precedence->cycle->ledger, info, precedence->cycle->now);
    return pod_would_fit(&cycle, node);
}

bool precedence_bars(struct precedence *precedence, struct node *node,
                     const struct device_allocations *devices)
{
    if (!precedence_may_bar(precedence, node))
        return false;
    AUTO_FREE struct pod_info **fitting = NULL;
    size_t n_fitting = 0;
    for (size_t i = 0; i < precedence->n_ahead && precedence->fits_made < MOST_FITS; i++)
        if (is_new_to(precedence->ahead[i], node) && fits(precedence, precedence->ahead[i], node))
            *APPEND(fitting, n_fitting) = precedence->ahead[i];
    if (!n_fitting)
        return false;

    AUTO(device_allocations) copy = {.revocable = devices->revocable};
    device_allocations_add_all(&copy, devices);
    AUTO(snapshot) snapshot = snapshot_begin(precedence->cycle->ledger);
    snapshot_add(&snapshot, precedence->cycle->info, node, &copy);
    for (size_t i = 0; i < n_fitting; i++)
        if (!fits(precedence, fitting[i], node))
            return true;
    return false;
}

void precedence_done(struct precedence *precedence)
{
    free(precedence->ahead);
}
