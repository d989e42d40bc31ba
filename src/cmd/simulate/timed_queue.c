/* The pods of a timed run: they arrive, wait in lines, start, and end or are evicted. */
#include "cmd/simulate/timed_internal.h"
#include "core/pod_group.h"
#include "core/reservation.h"
#include "sched/plugin.h"

static uint32_t signature_of(const struct timed_state *state, uint32_t pod)
{
    return state->replay->workload->signatures[state->timeline->pods[pod].job];
}

static void note_started(struct timed_state *state, struct pod_info *info)
{
    size_t pod = simulated_pod_number(info);
    struct pod_progress *progress = &state->pods[pod];
    ledger_unreserve(&state->cluster.ledger, info->reservation);
    progress->stay.start = state->now;
    progress->stay.allocated = cards_allocated(info->allocations);
    if (progress->stay.duration != FOREVER)
        heap_push(&state->running, state->now + progress->stay.duration, (uint32_t)pod);
    if (state->replay->placements) {
        AUTO(buf) row = {0};
        write_placement(&row, requests_of(state, pod)->name, state->timeline->pods[pod].copy,
                        info->allocations);
        progress->placement = xstrdup(row.data);
    }
}

/* The pod keeps what is left of its duration. timed_settle() makes it anew. */
static void note_evicted(struct timed_state *state, uint32_t pod)
{
    struct pod_progress *progress = &state->pods[pod];
    struct pod_stay past = progress->stay;
    int64_t left = past.duration;
    past.duration = state->now - past.start;
    if (left != FOREVER)
        left -= past.duration;
    *APPEND(state->past_stays, state->n_past_stays) = (struct past_stay){pod, past};
    heap_remove(&state->running, pod);
    free(progress->placement);
    *progress = (struct pod_progress){.stay = {state->now, state->now, FOREVER, .duration = left}};
}

/* For a pod that has been placed, with its gang. */
static void note_placed(struct timed_state *state, uint32_t pod)
{
    const struct simulated_cluster *cluster = &state->cluster;
    while (state->n_past_stays < cluster->n_victims)
        note_evicted(state, cluster->victims[state->n_past_stays].origin.number);
    size_t count;
    AUTO_FREE struct pod_info **unit = cluster_list_unit(state->pods[pod].info, &count);
    for (size_t i = 0; i < count; i++)
        note_started(state, unit[i]);
}

void timed_start_first(struct timed_state *state, struct waiting_line *line)
{
    note_placed(state, line->first);
    line->first = state->pods[line->first].next;
    line->length--;
}

static bool try_place(struct timed_state *state, uint32_t pod, const uint32_t *nodes, size_t count)
{
    size_t job = state->timeline->pods[pod].job;
    return cluster_place(&state->cluster, state->pods[pod].info, job, nodes, count);
}

static void start_or_wait(struct timed_state *state, uint32_t pod)
{
    struct simulated_cluster *cluster = &state->cluster;
    struct waiting_line *line = &state->lines[signature_of(state, pod)];
    state->pods[pod].turn = state->n_queued++;
    if (line->length) {
        state->pods[line->last].next = pod;
        line->last = pod;
        line->length++;
    } else if (try_place(state, pod, cluster->all, cluster->n_nodes)) {
        note_placed(state, pod);
        return;
    } else {
        *line = (struct waiting_line){requests_of(state, pod), pod, pod, .length = 1,
                                      .tried_at = cluster->ledger.generation};
        state->busy_lines[state->n_busy_lines++] = signature_of(state, pod);
    }
    if (cluster->workload->quotas) /* their plugin follows only what a waiting pod could use */
        ledger_mark_unschedulable(&cluster->ledger, state->pods[pod].info, cluster->nodes,
                                  cluster->n_nodes);
}

/* A gang joins its line with its last member. */
static void add_pod(struct timed_state *state, struct pod_origin origin)
{
    int64_t latest = end_of_second(state->now);
    origin.since = state->last_since = min64(max64(state->last_since + 1, latest - 999), latest);
    struct pod_info *info = state->pods[origin.number].info =
        cluster_add_pod(&state->cluster, origin);
    if (simulated_pod_lacks_members(info))
        return;
    for (size_t i = 0; info->group && i < info->group->n_members; i++)
        state->pods[simulated_pod_number(info->group->members[i])].stay.completed = state->now;
    start_or_wait(state, origin.number);
}

void timed_arrive(struct timed_state *state)
{
    uint32_t pod = state->n_arrived++;
    const struct timed_pod *source = &state->timeline->pods[pod];
    const struct workload_job *job = &state->replay->workload->jobs[source->job];
    mover_add_pod(&state->mover, pod, job->pod->name, source->copy);
    add_pod(state,
            (struct pod_origin){source->job, source->copy, pod, .n_members = job->n_members});
}

static int lowest_index_first(const void *a, const void *b)
{
    return compare64(*(const uint32_t *)a, *(const uint32_t *)b);
}

/* Lists the freed nodes once each, in the cluster's order, so that ties fall as on an arrival. */
static void remove_finished(struct timed_state *state)
{
    size_t count = 0;
    while (state->running.count && state->running.items[0].key == state->now) {
        struct pod_info *info = MOVE(state->pods[heap_pop(&state->running)].info);
        state->freed[count++] = cluster_index_of(&state->cluster, info->allocations->node);
        cluster_remove_pod(&state->cluster, info);
    }
    state->generation_seen = state->cluster.ledger.generation;
    qsort(state->freed, count, sizeof *state->freed, lowest_index_first);
    state->n_freed = 0;
    for (size_t i = 0; i < count; i++)
        if (!state->n_freed || state->freed[state->n_freed - 1] != state->freed[i])
            state->freed[state->n_freed++] = state->freed[i];
}

/* A cheap test that spares most lines a scheduling cycle. With quotas, room can also be taken. */
static bool may_fit_freed(const struct timed_state *state, const struct pod *pod)
{
    bool needs_free_room = pod->n_requests && !state->replay->workload->quotas;
    for (size_t i = 0; i < state->n_freed; i++) {
        uint32_t index = state->freed[i];
        if (cluster_has_spare(&state->cluster, index, pod) &&
            (!needs_free_room || state->cluster.nodes[index]->most_free >= pod->requests->memory))
            return true;
    }
    return false;
}

/* Whether the line's first pod may now have room on other nodes than those in `freed`. */
static bool looks_everywhere(const struct timed_state *state, const struct waiting_line *line)
{
    const struct pod_info *info = state->pods[line->first].info;
    if (!workload_has_team_rules(state->replay->workload))
        return false;
    for_each_plugin (eased_at)
        if (plugin->eased_at(&state->cluster.ledger, info->pod) > line->tried_at)
            return true;
    bool is_list_stale = state->generation_seen != state->cluster.ledger.generation;
    return info->group || is_list_stale;
}

static void push_retry(struct timed_state *state, const struct waiting_line *line)
{
    if (line->length && (looks_everywhere(state, line) || may_fit_freed(state, line->requests)))
        heap_push(&state->retries, state->pods[line->first].turn, line->first);
}

static bool retry_first(struct timed_state *state, struct waiting_line *line)
{
    const struct simulated_cluster *cluster = &state->cluster;
    bool is_placed = false;
    if (looks_everywhere(state, line))
        is_placed = try_place(state, line->first, cluster->all, cluster->n_nodes);
    else if (may_fit_freed(state, line->requests))
        is_placed = try_place(state, line->first, state->freed, state->n_freed);
    if (!is_placed)
        line->tried_at = cluster->ledger.generation;
    return is_placed;
}

/* A line whose first pod fails is not tried again until the ledger next gains room. */
static void retry_waiting(struct timed_state *state)
{
    for (size_t i = 0; i < state->n_busy_lines; i++)
        push_retry(state, &state->lines[state->busy_lines[i]]);
    while (state->retries.count) {
        struct waiting_line *line = &state->lines[signature_of(state, heap_pop(&state->retries))];
        if (retry_first(state, line)) {
            timed_start_first(state, line);
            push_retry(state, line);
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < state->n_busy_lines; i++)
        if (state->lines[state->busy_lines[i]].length)
            state->busy_lines[kept++] = state->busy_lines[i];
    state->n_busy_lines = kept;
}

void timed_depart(struct timed_state *state)
{
    remove_finished(state);
    retry_waiting(state);
}

/* Room is released when a reservation ends or a victim goes, and each try may release more. */
static void retry_on_released(struct timed_state *state)
{
    const struct simulated_cluster *cluster = &state->cluster;
    while (state->generation_seen != cluster->ledger.generation) {
        state->n_freed = 0;
        for (uint32_t i = 0; i < cluster->n_nodes; i++)
            if (cluster->nodes[i]->generation > state->generation_seen)
                state->freed[state->n_freed++] = i;
        state->generation_seen = cluster->ledger.generation;
        retry_waiting(state);
    }
}

void timed_settle(struct timed_state *state)
{
    retry_on_released(state);
    while (state->n_returned < state->cluster.n_victims) {
        add_pod(state, state->cluster.victims[state->n_returned++].origin);
        retry_on_released(state);
    }
}
