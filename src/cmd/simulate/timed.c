#include <assert.h>
#include <time.h>

#include "cmd/simulate/timed_internal.h"
#include "sched/plugin.h"
#include "sched/reserve.h"

/* Reservations are reviewed this often, and whenever one is due to be made or to end. */
enum { ROUND_SECONDS = 30 };

/* Control searches for one pod a second, and pauses for this long after a plan or a sweep. */
enum { MOVE_ROUND_SECONDS = 10 };

static void timed_state_done(struct timed_state *state)
{
    for (size_t i = 0; i < state->timeline->count; i++)
        free(state->pods[i].placement);
    pod_mover_done(&state->mover);
    simulated_cluster_done(&state->cluster);
    free(state->pods);
    free(state->running.items);
    free(state->retries.items);
    free(state->lines);
    free(state->busy_lines);
    free(state->freed);
    free(state->past_stays);
}

/* Whether a large pod or a member of a gang has come to the end of the set wait since the last
 * call. */
static bool has_become_due(struct timed_state *state)
{
    double wait = state->replay->policy.settings->hold_room_after;
    bool found = false;
    for (; state->n_due < state->n_arrived; state->n_due++) {
        if ((double)(state->now - state->timeline->pods[state->n_due].times.arrival) < wait)
            break;
        const struct pod_progress *progress = &state->pods[state->n_due];
        found |=
            progress->stay.start == FOREVER &&
            (progress->info->group || pod_is_large(&state->cluster.ledger, progress->info->pod));
    }
    return found;
}

static void hold_room(struct timed_state *state)
{
    if (!state->replay->policy.holds_room ||
        (!has_become_due(state) && state->now < min64(state->next_round, state->next_deadline)))
        return;
    struct reserve_round round = {&state->cluster.ledger, state->replay->policy.settings,
                                  .now = state->cluster.now, .wall_now = end_of_second(state->now)};
    reserve_review(&round);
    timed_settle(state);
    for (struct pod_info *info; state->n_busy_lines && (info = reserve_next(&round));)
        reserve_for(&round, info, NULL);
    for_each_plugin (hold_room)
        plugin->hold_room(&round);
    timed_settle(state);
    state->next_round = state->now + ROUND_SECONDS;
    state->next_deadline = reserve_next_deadline(&round);
    if (state->next_deadline != FOREVER)
        state->next_deadline /= 1000;
}

/* The line whose first pod has waited longest, of those that are due in this sweep; or NULL. */
static struct waiting_line *next_to_search(const struct timed_state *state)
{
    struct waiting_line *next = NULL;
    for (size_t i = 0; i < state->n_busy_lines; i++) {
        struct waiting_line *line = &state->lines[state->busy_lines[i]];
        int64_t waited = state->now - state->timeline->pods[line->first].times.arrival;
        if (!line->is_searched && line->requests->n_requests && waited >= MOVE_AFTER_SECONDS &&
            (!next || line->first < next->first))
            next = line;
    }
    return next;
}

static bool try_moves_for(struct timed_state *state, struct waiting_line *line)
{
    size_t n_moves = mover_make_room(&state->mover, state->pods[line->first].info, state->now);
    if (!n_moves)
        return false;
    if (state->now >= state->timeline->from) {
        state->moved.moves += (double)n_moves;
        state->moved.served++;
    }
    timed_start_first(state, line);
    state->last_event = state->now;
    timed_settle(state);
    return true;
}

/* One round of a sweep, which searches once for each line. */
static void move_pods(struct timed_state *state)
{
    enum { LONGEST_PAUSE = 3600 + 600 }; /* a pod that was moved is left alone for an hour */
    bool is_quiet = !state->n_busy_lines || state->now - state->last_event > LONGEST_PAUSE;
    state->next_move_round = is_quiet ? FOREVER : state->now + MOVE_ROUND_SECONDS;
    for (int i = 0; i < MOVE_ROUND_SECONDS && mover_allowance(&state->mover, state->now); i++) {
        struct waiting_line *line = next_to_search(state);
        if (!line)
            break;
        line->is_searched = true;
        if (try_moves_for(state, line) || i + 1 == MOVE_ROUND_SECONDS)
            return;
    }
    for (size_t i = 0; i < state->n_busy_lines; i++)
        state->lines[state->busy_lines[i]].is_searched = false;
}

/* Call it after a pod has come or gone. */
static void schedule_moves(struct timed_state *state)
{
    state->last_event = state->now;
    if (state->replay->moves.movable_percent && state->n_busy_lines)
        state->next_move_round = min64(state->next_move_round, state->now + MOVE_ROUND_SECONDS);
}

/* Call it after any change. A tick looks at every waiting pod, so they come a round apart. */
static void schedule_tick(struct timed_state *state)
{
    if (state->replay->workload->quotas && state->n_busy_lines)
        state->next_tick =
            min64(state->next_tick, max64(state->now, state->last_tick + ROUND_SECONDS));
}

/* A pod that has waited long for its guarantee gains rights. */
static void tick(struct timed_state *state)
{
    int64_t next = FOREVER;
    for_each_plugin (keep_time)
        next = min64(next, plugin->keep_time(&state->cluster.ledger, 1000 * state->now));
    state->last_tick = state->now;
    state->next_tick = FOREVER;
    if (next != FOREVER)
        state->next_tick = (next + 999) / 1000;
}

static int64_t next_departure(const struct timed_state *state)
{
    if (!state->running.count)
        return FOREVER;
    return state->running.items[0].key;
}

static int64_t next_arrival(const struct timed_state *state)
{
    if (state->n_arrived == state->timeline->count)
        return FOREVER;
    return state->timeline->pods[state->n_arrived].times.arrival;
}

static void run_events(struct timed_state *state)
{
    const struct timeline *timeline = state->timeline;
    const struct replay *replay = state->replay;
    struct ledger *ledger = &state->cluster.ledger;
    int64_t stop = timeline->is_endless ? timeline->to : FOREVER;
    for (;;) {
        int64_t next =
            min64(min64(next_arrival(state), next_departure(state)), state->next_move_round);
        next = min64(next, state->next_tick);
        if (next == FOREVER && ledger->reservations) { /* for pods that will never leave */
            ledger_unreserve(ledger, ledger->reservations);
            timed_settle(state);
            continue;
        }
        if (next == FOREVER || min64(next, state->next_deadline) >= stop)
            return;
        state->now = min64(next, state->next_deadline);
        state->cluster.now = end_of_second(state->now);
        uint64_t changes = ledger->generation + (uint64_t)state->n_queued;
        hold_room(state);
        if (next_departure(state) == state->now) {
            timed_depart(state);
            schedule_moves(state);
        } else if (next_arrival(state) == state->now) {
            if (replay->progress && state->n_arrived % 256 == 0)
                replay->progress(replay->arg, (double)state->n_arrived / (double)timeline->count);
            timed_arrive(state);
            schedule_moves(state);
        } else if (state->next_move_round == state->now) {
            move_pods(state);
        } else if (state->next_tick == state->now) {
            tick(state);
        }
        timed_settle(state);
        if (changes != ledger->generation + (uint64_t)state->n_queued)
            schedule_tick(state);
    }
}

void timed_run(const struct replay *replay, const struct timeline *timeline,
               struct timed_outcome *ret)
{
    const struct workload *workload = replay->workload;
    assert(workload->signatures && timeline->from < timeline->to);
    clock_t start = clock();
    AUTO(timed_state)
    state = {
        .replay = replay,
        .timeline = timeline,
        .pods = xcalloc(timeline->count, sizeof(struct pod_progress)),
        .running.items = xcalloc(timeline->count, sizeof(struct heap_item)),
        .retries.items = xcalloc(workload->n_signatures, sizeof(struct heap_item)),
        .lines = xcalloc(workload->n_signatures, sizeof(struct waiting_line)),
        .busy_lines = xcalloc(workload->n_signatures, sizeof(uint32_t)),
        .freed = xcalloc(timeline->count + workload->n_nodes, sizeof(uint32_t)),
        .next_deadline = FOREVER,
        .last_tick = -ROUND_SECONDS,
        .next_tick = FOREVER,
        .next_move_round = FOREVER,
    };
    for (size_t i = 0; i < timeline->count; i++) {
        struct job_times times = timeline->pods[i].times;
        state.pods[i].stay =
            (struct pod_stay){times.arrival, times.arrival, FOREVER, .duration = times.duration};
    }
    cluster_start(&state.cluster, workload, replay->policy, timeline->seed);
    state.mover = mover_start(&state.cluster, replay->moves, timeline->count, true);
    run_events(&state);
    *ret = (struct timed_outcome){.moved = state.moved};
    timed_measure(&state, ret);
    if (replay->placements)
        timed_write_placements(&state, replay->placements);
    ret->cpu_seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
}
