/*
 * Hands the pods that still wait to the modules that can make room, as one batch, so that a plan
 * can serve many. The modules are asked in the order of the cycle's steps, and each sees only the
 * pods that no earlier one took, so two never act for the same pod.
 */
#include "control/hooks.h"
#include "net/loop.h"
#include "sched/plugin.h"
#include "sched/queue.h"

enum { AGAIN_MS = 5000 };

/* A plan holds the loop for a time that grows with pods times nodes, so a batch has only so many.
 */
enum { MOST_PODS_TIMES_NODES = 200000, LEAST_PODS = 100 };

/* Moves the pods that are not NULL to the front, in order, and returns their number. */
static size_t close_gaps(struct pod_info **waiting, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (waiting[i])
            waiting[kept++] = waiting[i];
    return kept;
}

/* Leaves the pods that no module took at the front of `waiting`, and returns their number. */
static size_t ask_provisioners(struct control *control, struct pod_info **waiting, size_t count)
{
    struct sched_step steps[MAX_SCHED_STEPS];
    size_t n_steps = sched_steps(NULL, steps);
    for (size_t i = 0; i < n_steps; i++) {
        const struct module *module = steps[i].module;
        if (!module) /* preemption, which the cycle has tried already */
            continue;
        void *state = control->module_states[module_index(module)];
        if (!state || !module->control->provision)
            continue;
        module->control->provision(state, waiting, count);
        count = close_gaps(waiting, count);
    }
    return count;
}

static void run_batch(void *arg)
{
    struct control *control = arg;
    int64_t now = now_ms();
    size_t count;
    control->batch_opened = 0;
    AUTO_FREE struct pod_info **waiting = queue_list_waiting(&control->ledger, now, &count);
    if (!count)
        return;
    timer_set(control->batch, AGAIN_MS);
    if (!control_may_act(control))
        return;
    requeue_from_batch(control, waiting, count);
    int64_t most = MOST_PODS_TIMES_NODES / max64(HASH_COUNT(control->ledger.nodes), 1);
    count = queue_limit_batch(waiting, close_gaps(waiting, count), (size_t)max64(most, LEAST_PODS));

    for (size_t i = 0; i < count; i++)
        sched_choose_for_batch(&control->ledger, waiting[i], now);

    AUTO_FREE struct pod_info **left = xcalloc(count, sizeof(struct pod_info *));
    memcpy(left, waiting, count * sizeof(struct pod_info *));
    size_t n_left = ask_provisioners(control, left, count), next_left = 0;
    for (size_t i = 0; i < count; i++) {
        struct pod_info *info = waiting[i];
        bool is_left = next_left < n_left && left[next_left] == info;
        if (is_left)
            next_left++;
        if (is_left && !info->no_provisioner &&
            (pod_wants_devices_on_demand(info->pod) || info->has_put_off_evicting))
            requeue_anyway(control, info); /* now it may preempt */
        info->no_provisioner = is_left;
        info->left_over_at = is_left ? now : 0;
    }
}

void batch_open(struct control *control, bool newcomer)
{
    const struct settings *settings = &control->settings;
    if (!control->batch)
        control->batch = timer_new(run_batch, control);
    if (control->batch_opened && !newcomer)
        return;
    if (!control->batch_opened)
        control->batch_opened = now_ms();
    int64_t left = control->batch_opened + (int64_t)(settings->batch_timeout * 1000) - now_ms();
    timer_set(control->batch, max64(0, min64((int64_t)(settings->batch_idle * 1000), left)));
}
