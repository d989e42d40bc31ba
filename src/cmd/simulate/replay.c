#include "cmd/simulate/replay.h"

#include <time.h>

#include "cmd/simulate/dice.h"

static double demand_of(const struct workload *workload, uint32_t first)
{
    double demand = 0;
    for_each_job_of_unit (job, workload, first)
        demand += workload_demand(workload, workload->jobs[job].pod);
    return demand;
}

static int add_copies(struct arrivals *units, const struct workload *workload, double wanted,
                      struct dice *dice, struct error *err)
{
    if (!workload->n_jobs || units->demand <= 0)
        return error_set(err, "--inflate: no pod asks for a card");
    AUTO_FREE uint32_t *copies = xcalloc(workload->n_jobs, sizeof *copies);
    for (size_t n_pods = workload->n_jobs;;) {
        uint32_t job = workload_unit(workload, roll(dice, workload_count_units(workload)));
        if (units->demand + demand_of(workload, job) > wanted)
            return 0;
        n_pods += (size_t)max64(workload->jobs[job].n_members, 1);
        if (n_pods > MAX_JOBS)
            return error_set(err, "--inflate: that takes more than %d pods", MAX_JOBS);
        *APPEND(units->items, units->count) = (struct arrival){job, ++copies[job]};
        units->demand += demand_of(workload, job);
    }
}

/* Lists the first job of each unit. */
static int choose_units(struct arrivals *units, const struct workload *workload, double inflate,
                        struct error *err)
{
    struct dice dice = {hash_number(0, units->seed), 0};
    for (size_t i = 0; i < workload_count_units(workload); i++) {
        struct arrival *last = APPEND(units->items, units->count);
        struct arrival *other = last;
        if (units->seed) /* the inside-out form of Fisher and Yates's shuffle */
            other = &units->items[roll(&dice, i + 1)];
        *last = *other;
        *other = (struct arrival){workload_unit(workload, i), 0};
        units->demand += demand_of(workload, other->job);
    }
    double wanted = inflate * (double)workload->n_cards;
    if (inflate <= 0)
        return 0;
    if (units->demand <= wanted)
        return add_copies(units, workload, wanted, &dice, err);
    while (units->count && units->demand > wanted)
        units->demand -= demand_of(workload, units->items[--units->count].job);
    return 0;
}

int arrivals_make(struct arrivals *arrivals, const struct workload *workload, uint64_t seed,
                  double inflate, struct error *err)
{
    AUTO(arrivals) units = {.seed = seed};
    if (choose_units(&units, workload, inflate, err) < 0)
        return -1;
    *arrivals = (struct arrivals){.demand = units.demand, .seed = seed};
    for (size_t i = 0; i < units.count; i++)
        for_each_job_of_unit (job, workload, units.items[i].job)
            *APPEND(arrivals->items, arrivals->count) = (struct arrival){job, units.items[i].copy};
    return 0;
}

void arrivals_done(struct arrivals *arrivals)
{
    free(arrivals->items);
    *arrivals = (struct arrivals){0};
}

/* NULL for a pod that is left out. */
static const struct allocation *allocation_of(const struct simulated_cluster *cluster,
                                              size_t number)
{
    AUTO_FREE char *uid = xprintf("%zu", number);
    const struct pod_info *info = ledger_pod(&cluster->ledger, uid);
    if (!info)
        return NULL;
    return info->allocations;
}

/* The rows are written at the end, since a pod may have been moved after it was placed. */
static void write_placements(const struct replay *replay, const struct simulated_cluster *cluster)
{
    for (size_t i = 0; i < replay->arrivals->count; i++) {
        struct arrival arrival = replay->arrivals->items[i];
        write_placement(replay->placements, replay->workload->jobs[arrival.job].pod->name,
                        arrival.copy, allocation_of(cluster, i));
        buf_add(replay->placements, "\n", 1);
    }
}

static void measure_teams(const struct replay *replay, const struct simulated_cluster *cluster)
{
    const struct workload *workload = replay->workload;
    for (size_t i = 0; i < replay->arrivals->count; i++) {
        uint32_t index = replay->arrivals->items[i].job;
        const struct workload_job *job = &workload->jobs[index];
        const struct allocation *allocation = allocation_of(cluster, i);
        struct team_figures figures = {.demand = workload_demand(workload, job->pod),
                                       .allocated = allocation ? cards_allocated(allocation) : 0,
                                       .waits = {.pods = 1, .never_ran = !allocation}};
        team_outcome_add_pod(replay->teams, workload, index, figures);
        if (job->first_member != index)
            figures.waits = (struct wait_figures){0};
        if (job->n_members)
            team_outcome_add_gang(replay->teams, figures);
    }
    for (size_t i = 0; i < cluster->n_victims; i++) {
        const struct simulated_victim *victim = &cluster->victims[i];
        struct team_figures figures = {.taken_back = 1};
        team_outcome_add_pod(replay->teams, workload, victim->origin.job, figures);
        if (victim->origin.n_members && victim->is_first)
            team_outcome_add_gang(replay->teams, figures);
    }
}

struct replay_state {
    const struct replay *replay;
    struct pod_mover *mover;
    struct replay_outcome *outcome;
    double allocated;  /* in cards */
    int64_t n_made;    /* pods; it stands for the clock */
    size_t n_returned; /* of the cluster's victims */
};

static bool place_by_moves(struct replay_state *state, struct pod_info *info)
{
    size_t n_moves = mover_make_room(state->mover, info, 0);
    state->outcome->moved.moves += (double)n_moves;
    state->outcome->moved.served += n_moves > 0;
    return n_moves;
}

/* Adds a pod. Once its gang is complete, or if it has none, that is placed or left out. */
static void add_pod(struct replay_state *state, struct pod_origin origin)
{
    const struct workload *workload = state->replay->workload;
    struct simulated_cluster *cluster = state->mover->cluster;
    if (workload_has_team_rules(workload))
        origin.since = ++state->n_made;
    struct pod_info *info = cluster_add_pod(cluster, origin);
    mover_add_pod(state->mover, origin.number, workload->jobs[origin.job].pod->name, origin.copy);
    if (simulated_pod_lacks_members(info))
        return;
    bool is_placed = cluster_place(cluster, info, origin.job, cluster->all, cluster->n_nodes) ||
                     place_by_moves(state, info);
    size_t count;
    AUTO_FREE struct pod_info **unit = cluster_list_unit(info, &count);
    for (size_t i = 0; i < count; i++) {
        state->outcome->figures.placed += is_placed;
        if (is_placed)
            state->allocated += cards_allocated(unit[i]->allocations);
        else
            cluster_remove_pod(cluster, unit[i]);
    }
}

/* No pod waits here, so each victim gets one more try at once. */
static void place_arrival(struct replay_state *state, uint32_t number)
{
    const struct simulated_cluster *cluster = state->mover->cluster;
    struct arrival arrival = state->replay->arrivals->items[number];
    add_pod(state,
            (struct pod_origin){arrival.job, arrival.copy, number,
                                .n_members = cluster->workload->jobs[arrival.job].n_members});
    while (state->n_returned < cluster->n_victims) {
        struct simulated_victim victim = cluster->victims[state->n_returned++];
        state->outcome->figures.placed--;
        state->allocated -= victim.allocated;
        add_pod(state, victim.origin);
    }
}

void replay_run(const struct replay *replay, struct replay_outcome *ret)
{
    const struct workload *workload = replay->workload;
    const struct arrivals *arrivals = replay->arrivals;
    clock_t start = clock();
    size_t step = 1;
    struct simulated_cluster cluster;
    cluster_start(&cluster, workload, replay->policy, arrivals->seed);
    AUTO(pod_mover) mover = mover_start(&cluster, replay->moves, arrivals->count, false);

    *ret = (struct replay_outcome){.figures.arrived = (double)arrivals->count};
    struct replay_state state = {replay, &mover, .outcome = ret};
    for (uint32_t i = 0; i < arrivals->count; i++) {
        const struct workload_job *job = &workload->jobs[arrivals->items[i].job];
        ret->figures.demand += workload_demand(workload, job->pod);
        /* The steps of the curve that this pod's demand passes show the state before it. */
        for (; step < CURVE_STEPS &&
               arrivals->demand * (double)step / CURVE_STEPS < ret->figures.demand;
             step++)
            ret->curve[step] = state.allocated;
        place_arrival(&state, i);
        if (replay->progress && i % 256 == 0)
            replay->progress(replay->arg, (double)i / (double)arrivals->count);
    }
    while (step <= CURVE_STEPS)
        ret->curve[step++] = state.allocated;
    if (workload->teams.count || workload->n_gangs)
        measure_teams(replay, &cluster);
    for (size_t i = 0; i < cluster.n_nodes; i++)
        figures_count(&ret->figures, node_cards(cluster.nodes[i]));
    if (replay->placements)
        write_placements(replay, &cluster);
    simulated_cluster_done(&cluster);
    ret->cpu_seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
}
