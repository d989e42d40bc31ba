#include "cmd/simulate/moves.h"

#include <inttypes.h>

#include "base/hash.h"
#include "sched/plugin.h"

enum { HOUR = 3600 };

static const struct sched_plugin *moving_plugin(void)
{
    for_each_plugin (plan_moves)
        return plugin;
    return NULL;
}

bool can_move_pods(void)
{
    return moving_plugin();
}

struct pod_mover mover_start(struct simulated_cluster *cluster, struct move_options options,
                             size_t n_pods, bool is_timed)
{
    struct pod_mover mover = {cluster, options, .is_timed = is_timed};
    if (options.movable_percent)
        mover.pods = xcalloc(n_pods, sizeof *mover.pods);
    return mover;
}

void pod_mover_done(struct pod_mover *mover)
{
    free(mover->pods);
    free(mover->times);
}

void mover_add_pod(struct pod_mover *mover, size_t number, const char *name, uint32_t copy)
{
    if (!mover->pods)
        return;
    bool opts_in = (int64_t)(hash_number(0, number) % 100) < mover->options.movable_percent;
    mover->pods[number] = (struct movable_job){name, copy, opts_in ? 0 : FOREVER};
}

size_t mover_allowance(struct pod_mover *mover, int64_t now)
{
    if (!mover->pods)
        return 0;
    if (!mover->is_timed)
        return MOVES_FOR_ONE_POD;
    while (mover->n_old < mover->n_times && mover->times[mover->n_old] <= now - HOUR)
        mover->n_old++;
    return (size_t)min64(MOVES_FOR_ONE_POD,
                         mover->options.per_hour - (int64_t)(mover->n_times - mover->n_old));
}

static struct movable_job *job_of(const struct pod_mover *mover, const struct pod_info *info)
{
    return &mover->pods[simulated_pod_number(info)];
}

static bool may_move(void *arg, const struct pod_info *info)
{
    const struct pod_mover *mover = arg;
    return job_of(mover, info)->fixed_until <= mover->now;
}

static void assume(struct pod_mover *mover, struct pod_move *move)
{
    struct simulated_cluster *cluster = mover->cluster;
    ledger_assume(&cluster->ledger, move->info, move->node, &move->devices, FOREVER);
    cluster->spare[cluster_index_of(cluster, move->node)] = node_spare(move->node);
    struct movable_job *job = job_of(mover, move->info);
    if (mover->is_timed)
        job->fixed_until = max64(job->fixed_until, mover->now + HOUR);
}

/* The row is: second, pod, node and cards before, node and cards after, waiting pod. */
static void move_pod(struct pod_mover *mover, struct pod_move *move, const struct pod_info *waiting)
{
    struct buf *rows = mover->options.rows;
    const struct movable_job *job = job_of(mover, move->info);
    if (rows && mover->is_timed)
        buf_printf(rows, "%" PRId64, mover->now);
    if (rows) {
        buf_add(rows, ",", 1);
        write_placement(rows, job->name, job->copy, move->info->allocations);
    }
    ledger_release(&mover->cluster->ledger, move->info, NULL);
    assume(mover, move);
    *APPEND(mover->times, mover->n_times) = mover->now;
    if (rows) {
        write_place(rows, move->info->allocations);
        buf_add(rows, ",", 1);
        write_pod_name(rows, job_of(mover, waiting)->name, job_of(mover, waiting)->copy);
        buf_add(rows, "\n", 1);
    }
}

size_t mover_make_room(struct pod_mover *mover, struct pod_info *waiting, int64_t now)
{
    mover->now = now;
    const struct move_query query = {.ledger = &mover->cluster->ledger,
                                     .settings = mover->cluster->policy.settings,
                                     .waiting = waiting,
                                     .most_moves = mover_allowance(mover, now),
                                     .may_move = may_move,
                                     .arg = mover};
    if (!query.most_moves)
        return 0;
    size_t count;
    AUTO_FREE struct pod_move *moves = moving_plugin()->plan_moves(&query, &count);
    if (!moves)
        return 0;
    for (size_t i = 1; i < count; i++)
        move_pod(mover, &moves[i], waiting);
    assume(mover, moves); /* on the node that all the others have left */
    return count - 1;
}
