/*
 * Random histories of arrivals, ends and evictions. Each victim is made again, as by its Job, and a
 * waiting pod is tried again only when the queue would wake it. The test keeps its own sums.
 *
 * KERF_HISTORIES gives their number, and KERF_SEED the first seed.
 */
#include <stdio.h>

#include "features/budget/plan/entitlement.h"
#include "sched/queue.h"
#include "teams.h"

USE_MODULES(&nvidia_module, &budget_module)

enum {
    N_TEAMS = 4, /* the last has no quota */
    N_CARDS = 4, /* two on each node */
    MOST_JOBS = 14,
    MOST_MEMBERS = 3,
    PER_CARD = 64, /* a team's amounts are in GB, or in these parts of a card */
    BUSY_ROUNDS = 10,
    MOST_QUIET_ROUNDS = 300,
    ROUND_MS = 100000,
};

struct member {
    enum { ABSENT, WAITING, PROMISED, RUNNING, STOPPING } state;
    char name[24];
    int card, born;
};

/* A pod alone, or a gang that needs all its members. */
struct job {
    int team, gigabytes, priority, size;
    bool is_protected, has_ended;
    int covered_since; /* the round from which it has waited within its guarantee, or -1 */
    struct member members[MOST_MEMBERS];
    struct pod_info *infos[MOST_MEMBERS];
    struct pod_group group;
};

struct history {
    uint64_t seed, first_seed;
    struct ledger ledger;
    int card_size[N_CARDS];
    struct {
        bool by_cards;
        int min, max;
    } teams[N_TEAMS];
    struct job jobs[MOST_JOBS];
    int n_jobs, round, clock;
    bool has_changed;
};

static struct {
    int taken_back, by_priority, by_force, of_gangs;
} seen;

#define CHECK(history, condition)                                                           \
    do {                                                                                    \
        if (!(condition))                                                                   \
            fail_msg("seed %d, round %d: %s", (int)(history)->first_seed, (history)->round, \
                     #condition);                                                           \
    } while (0)

#define for_each_job(job, history) \
    for (struct job * (job) = (history)->jobs; (job) < (history)->jobs + (history)->n_jobs; (job)++)

static int roll(struct history *history, int bound)
{
    return (int)test_random(&history->seed, (unsigned)bound);
}

static int charge_on(const struct history *history, const struct job *job, int card_size)
{
    int gigabytes = job->gigabytes ? job->gigabytes : card_size;
    if (history->teams[job->team].by_cards)
        return gigabytes * PER_CARD / card_size;
    return gigabytes;
}

/* `states` has a bit for each state that counts. */
static int sum_of(struct history *history, int team, unsigned states)
{
    int sum = 0;
    for_each_job (job, history)
        for (int m = 0; job->team == team && m < job->size; m++)
            if (states >> job->members[m].state & 1)
                sum += charge_on(history, job, history->card_size[job->members[m].card]);
    return sum;
}
#define BOOKED (1U << PROMISED | 1U << RUNNING | 1U << STOPPING)

static int gigabytes_of(const struct history *history, const struct job *job, int card)
{
    return job->gigabytes ? job->gigabytes : history->card_size[card];
}

/* Of the pods in these states. With `but_unlisted`, those of the team that has no quota are left
 * out. */
static int gigabytes_on(struct history *history, int card, unsigned states, bool but_unlisted)
{
    int sum = 0;
    for_each_job (job, history)
        for (int m = 0; m < job->size && !(but_unlisted && job->team == N_TEAMS - 1); m++)
            if (states >> job->members[m].state & 1 && job->members[m].card == card)
                sum += gigabytes_of(history, job, card);
    return sum;
}

static int count_in(const struct job *job, unsigned state)
{
    int count = 0;
    for (int m = 0; m < job->size; m++)
        count += job->members[m].state == state;
    return count;
}

static void set_state(struct history *history, struct job *job, int m, unsigned state)
{
    struct member *member = &job->members[m];
    char card[] = {(char)('m' + member->card / 2), (char)('0' + member->card % 2), 0};
    struct pod_spec spec = {member->name,
                            .gigabytes = job->gigabytes,
                            .priority = job->priority,
                            .born = member->born,
                            .is_leaving = state == STOPPING,
                            .labels = job->is_protected ? "'app':'x'" : NULL};
    member->state = state;
    history->has_changed = true;
    if (state >= RUNNING) {
        spec.card = card;
        spec.gigabytes = gigabytes_of(history, job, member->card);
    }
    if (state == ABSENT)
        ledger_remove_pod(&history->ledger, member->name);
    else if (state != PROMISED)
        job->infos[m] = put_pod_spec(&history->ledger, spec);
}

static void submit(struct history *history, struct job *job)
{
    job->covered_since = -1;
    job->group = (struct pod_group){job->infos, (size_t)job->size, .n_needed = (size_t)job->size};
    for (int m = 0; m < job->size; m++) {
        job->members[m].born = ++history->clock;
        snprintf(job->members[m].name, sizeof job->members[m].name, "%c-%d", 'a' + job->team,
                 history->clock);
        set_state(history, job, m, WAITING);
        if (job->size > 1)
            job->infos[m]->group = &job->group;
    }
}

static void add_job(struct history *history)
{
    static const int sizes[] = {0, 0, 4, 8, 8, 12, 16};
    struct job *job = &history->jobs[history->n_jobs++];
    job->team = roll(history, N_TEAMS);
    job->gigabytes = sizes[roll(history, LENGTH(sizes))];
    job->priority = roll(history, 3);
    job->size = roll(history, 5) ? 1 : 2 + roll(history, MOST_MEMBERS - 1);
    job->is_protected = !roll(history, 6);
    submit(history, job);
}

static void set_quota(struct history *history, int team)
{
    bool by_cards = history->teams[team].by_cards;
    int step = by_cards ? PER_CARD / 4 : 8, min = step * roll(history, 7);
    int max = roll(history, 3) ? 100000 : min + step * roll(history, 4);
    const char *resource = by_cards ? "nvidia.com/gpu" : "nos.nebuly.com/gpu-memory";
    double scale = by_cards ? PER_CARD : 1;
    AUTO_FREE char *spec = xprintf("'min':{'%s':'%f'},'max':{'%s':'%f'}", resource, min / scale,
                                   resource, max / scale);
    history->teams[team].min = min;
    history->teams[team].max = max;
    put_quota(&history->ledger, (char[]){(char)('a' + team), 0}, spec);
}

static void start(struct history *history)
{
    for (int node = 0; node < N_CARDS / 2; node++) {
        int size = 16 << roll(history, 2);
        history->card_size[2L * node] = history->card_size[2L * node + 1] = size;
        put_cards(&history->ledger, (char[]){(char)('m' + node), 0}, 2, size);
    }
    for (int team = 0; team < N_TEAMS; team++) {
        put_pdb(&history->ledger, (char[]){(char)('a' + team), 0}, 0);
        history->teams[team].by_cards = team < N_TEAMS - 1 && !roll(history, 3);
        history->teams[team].max = INT32_MAX;
        if (team < N_TEAMS - 1)
            set_quota(history, team);
    }
}

static bool is_chosen(const struct job *job, int m)
{
    return job->members[m].state == RUNNING && job->infos[m]->n_preemptors;
}

/* The victims of a job that has just been promised its room. */
static void evict(struct history *history, const struct job *winner)
{
    bool is_overdue =
        winner->covered_since >= 0 && (history->round - winner->covered_since) * ROUND_MS >= 600000;
    bool is_entitled = sum_of(history, winner->team, BOOKED) <= history->teams[winner->team].min;
    int before[N_TEAMS];
    for (int team = 0; team < N_TEAMS; team++)
        before[team] = sum_of(history, team, 1U << RUNNING);
    for_each_job (job, history) {
        int n_chosen = 0;
        for (int m = 0; m < job->size; m++)
            n_chosen += is_chosen(job, m);
        if (!n_chosen)
            continue;
        CHECK(history, n_chosen == job->size);
        CHECK(history, !job->is_protected || is_overdue);
        CHECK(history, job->priority < winner->priority ||
                           (job->team != winner->team && history->teams[winner->team].min));
        for (int m = 0; m < job->size; m++)
            set_state(history, job, m, STOPPING);
        seen.taken_back += job->priority >= winner->priority && is_entitled;
        seen.by_priority += job->team == winner->team;
        seen.by_force += job->is_protected;
        seen.of_gangs += job->size > 1;
    }
    for (int team = 0; team < N_TEAMS; team++) {
        int after = sum_of(history, team, 1U << RUNNING), min = history->teams[team].min;
        if (team != winner->team && after < before[team])
            CHECK(history, after >= min || (is_overdue && before[team] > min));
    }
}

static bool is_requeued(struct history *history, struct pod_info *info)
{
    AUTO(requeue_scan) scan = requeue_scan_begin(&history->ledger, info->tried_at, INT32_MAX, 0);
    return queue_may_have_room(&scan, info);
}

static void try_job(struct history *history, struct job *job, bool only_if_requeued)
{
    struct ledger *ledger = &history->ledger;
    if (count_in(job, WAITING) < job->size)
        return;
    struct pod_info *in_order[MOST_MEMBERS];
    memcpy(in_order, job->infos, sizeof in_order);
    if (job->size > 1)
        group_outcome(ledger, &(struct pod_group){in_order, .n_members = (size_t)job->size,
                                                  .n_needed = (size_t)job->size});
    else if (!only_if_requeued || is_requeued(history, job->infos[0]))
        run_cycle(ledger, job->infos[0], NULL);
    if (!job->infos[0]->allocations)
        return;
    for (int m = 0; m < job->size; m++) {
        const char *uuid = job->infos[m]->allocations->assumed.items->uuid;
        job->members[m].card = 2 * (uuid[0] - 'm') + uuid[1] - '0';
        set_state(history, job, m, PROMISED);
    }
    CHECK(history, sum_of(history, job->team, BOOKED) <= history->teams[job->team].max);
    evict(history, job);
}

/* A job for which others were evicted runs as soon as they have gone. */
static void bind_if_free(struct history *history, struct job *job)
{
    for (int m = 0; m < job->size; m++)
        if (job->members[m].state != PROMISED || victims_remain(&history->ledger, job->infos[m]))
            return;
    for (int m = 0; m < job->size; m++) {
        int card = job->members[m].card;
        set_state(history, job, m, RUNNING);
        CHECK(history,
              gigabytes_on(history, card, 1U << RUNNING, false) <= history->card_size[card]);
    }
    job->group.is_met = true;
}

static void finish_stopping(struct history *history, struct job *job)
{
    history->has_changed = true;
    if (roll(history, 3) == 0)
        return;
    for (int m = 0; m < job->size; m++)
        set_state(history, job, m, ABSENT);
    if (!job->has_ended)
        submit(history, job);
}

static bool is_covered_on(struct history *history, const struct job *job, int card)
{
    int size = history->card_size[card];
    return job->gigabytes <= size && job->team < N_TEAMS - 1 &&
           sum_of(history, job->team, BOOKED & ~(count_in(job, PROMISED) ? 1U << PROMISED : 0)) +
                   job->size * charge_on(history, job, size) <=
               history->teams[job->team].min;
}

static void ignore(UNUSED void *arg, UNUSED struct pod_info *info)
{
}

static void note_waiting(struct history *history)
{
    budgets_note_waiting(&history->ledger, (int64_t)history->round * ROUND_MS, ignore, NULL);
    for_each_job (job, history) {
        bool is_covered =
            is_covered_on(history, job, 0) || is_covered_on(history, job, N_CARDS - 1);
        if (!is_covered)
            job->covered_since = -1;
        else if (job->covered_since < 0)
            job->covered_since = history->round;
    }
}

static void run_round(struct history *history)
{
    int first = roll(history, MOST_JOBS);
    for (int i = 0; i < history->n_jobs; i++) {
        struct job *job = &history->jobs[(first + i) % history->n_jobs];
        if (count_in(job, STOPPING))
            finish_stopping(history, job);
        try_job(history, job, true);
        bind_if_free(history, job);
    }
    note_waiting(history);
    history->round++;
}

static void disturb(struct history *history)
{
    for (int n = roll(history, 4); n > 0 && history->n_jobs < MOST_JOBS; n--)
        add_job(history);
    struct job *job = &history->jobs[roll(history, MOST_JOBS)];
    if (job->size && count_in(job, RUNNING) && roll(history, 2)) {
        job->has_ended = true;
        for (int m = 0; m < job->size; m++)
            set_state(history, job, m, STOPPING);
    }
    if (!roll(history, 10))
        set_quota(history, roll(history, N_TEAMS - 1));
}

/* Nobody is left waiting who was promised room, could run, or could take its guarantee back. */
static void check_at_rest(struct history *history)
{
    history->has_changed = false;
    for_each_job (job, history) {
        CHECK(history, !count_in(job, PROMISED));
        try_job(history, job, false);
        CHECK(history, !history->has_changed);
        for (int card = 0; card < N_CARDS && job->size == 1 && count_in(job, WAITING); card++)
            CHECK(history,
                  !is_covered_on(history, job, card) ||
                      gigabytes_on(history, card, BOOKED, true) + gigabytes_of(history, job, card) >
                          history->card_size[card]);
    }
}

static void run_history(uint64_t seed)
{
    struct history history = {seed, .first_seed = seed};
    start(&history);
    while (history.round < BUSY_ROUNDS) {
        disturb(&history);
        run_round(&history);
    }
    for (int n_calm = 0; n_calm * ROUND_MS <= 700000; n_calm++) {
        CHECK(&history, history.round < BUSY_ROUNDS + MOST_QUIET_ROUNDS);
        history.has_changed = false;
        run_round(&history);
        if (history.has_changed)
            n_calm = -1;
    }
    check_at_rest(&history);
    ledger_done(&history.ledger);
}

static int64_t number_from(const char *variable, int64_t usual)
{
    int64_t number;
    if (!text_to_int(text_or(getenv(variable), ""), 1, INT32_MAX, &number))
        return usual;
    return number;
}

TEST(guarantees_hold_and_evictions_come_to_an_end)
{
    int64_t count = number_from("KERF_HISTORIES", 2000), first = number_from("KERF_SEED", 1);
    for (int64_t i = 0; i < count; i++)
        run_history((uint64_t)(first + i));
    print_message("%d taken back, %d by priority in a team, %d by force, %d gangs\n",
                  seen.taken_back, seen.by_priority, seen.by_force, seen.of_gangs);
    assert_true(seen.taken_back >= count / 10 && seen.by_priority >= count / 10);
    assert_true(seen.by_force >= count / 100 && seen.of_gangs >= count / 100);
}

RUN_TESTS(T(guarantees_hold_and_evictions_come_to_an_end))
