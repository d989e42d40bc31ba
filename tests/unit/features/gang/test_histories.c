/* Gangs and team budgets together, over random histories. KERF_THOROUGH runs thousands, and
 * HISTORY=N tells the story of one. */
#include "model_cluster.h"

enum { QUIET_MS = 600000, MOST_QUIET_TRIES = 8 };

static uint64_t history;
static struct {
    int gangs_run, evictions, takebacks, gang_victims, torn_binds;
} seen;

#define require(condition, what)                                \
    do {                                                        \
        if (!(condition))                                       \
            fail_msg("history %" PRIu64 ": %s", history, what); \
    } while (0)

static int count_in(struct model_cluster *cluster, const struct model_job *job, unsigned state)
{
    int count = 0;
    for_each_pod (pod, cluster)
        count += pod->job == job && pod->state == state;
    return count;
}

/* MiB that a team has, without its pods that are leaving. */
static int team_memory(struct model_cluster *cluster, int team)
{
    int memory = 0;
    for_each_pod (pod, cluster) {
        const struct pod_info *info = info_of(cluster, pod);
        if (pod->job->team == team && pod->state <= BOUND && info->allocations)
            memory += pod->memory;
    }
    return memory;
}

static void on_eviction(struct model_cluster *cluster, struct model_job *evictor,
                        struct model_pod *victim)
{
    int team = victim->job->team;
    seen.evictions++;
    seen.gang_victims += victim->job->is_gang;
    if (team == evictor->team)
        return;
    seen.takebacks += victim->job->priority >= evictor->priority;
    require(team_memory(cluster, team) >= cluster->guarantee[team] * CARD,
            "a team is taken below its guarantee");
}

static void check_step(struct model_cluster *cluster)
{
    int booked[MOST_NODES][10] = {0};
    for_each_pod (pod, cluster) {
        if ((pod->state != BOUND && pod->state != LEAVING) || !*pod->booking)
            continue;
        int *card = &booked[pod->booking[4] - '0'][pod->booking[5] - '0'];
        *card += pod->memory;
        require(*card <= CARD, "a card is overbooked");
    }
    for (struct model_job *job = cluster->jobs; job < cluster->jobs + cluster->n_jobs; job++) {
        if (count_in(cluster, job, BOUND) < job->size)
            continue;
        seen.gangs_run += job->is_gang && !job->has_run;
        job->has_run = true;
        job->has_evicted = false;
    }
}

static unsigned roll(struct model_cluster *cluster, unsigned bound)
{
    return test_random(&cluster->seed, bound);
}

static void add_job(struct model_cluster *cluster)
{
    if (cluster->n_jobs == MOST_JOBS)
        return;
    struct model_job *job = &cluster->jobs[cluster->n_jobs++];
    *job = (struct model_job){.team = (int)roll(cluster, N_TEAMS), .size = 1, .nodes = ~0U};
    job->priority = (int)roll(cluster, 3);
    job->cpu = (int)roll(cluster, 3);
    job->memory = CARD >> roll(cluster, 3);
    job->is_gang = roll(cluster, 3);
    if (job->is_gang) {
        job->size = 2 + (int)roll(cluster, 4);
        job->has_head = !roll(cluster, 4);
        job->is_spread = !roll(cluster, 5);
    }
    if (!roll(cluster, 4))
        job->nodes = roll(cluster, 1 << MOST_NODES);
}

/* The pods of several jobs come interleaved. */
static void create_pods(struct model_cluster *cluster)
{
    for (struct model_job *job = cluster->jobs; job < cluster->jobs + cluster->n_jobs; job++)
        if (!job->is_over && job->n_made < job->size && roll(cluster, 2))
            create_pod(cluster, job, !job->n_made++ && job->has_head);
}

static void end_job(struct model_cluster *cluster, struct model_job *job)
{
    job->is_over = true;
    job->has_evicted = false;
    for_each_pod (pod, cluster) {
        if (pod->job == job && pod->state == BOUND)
            stop_pod(cluster, pod);
        else if (pod->job == job && pod->state < BOUND)
            remove_pod(cluster, pod);
    }
}

static bool is_binding_gang(struct model_cluster *cluster)
{
    for_each_pod (pod, cluster)
        if (pod->state == BINDING && count_in(cluster, pod->job, BOUND))
            return true;
    return false;
}

/* A new leader has forgotten who was evicted for whom. */
static void kill_control(struct model_cluster *cluster)
{
    seen.torn_binds += is_binding_gang(cluster);
    for (int i = 0; i < cluster->n_jobs; i++)
        cluster->jobs[i].has_evicted = false;
    restart(cluster);
}

static void run_arrivals(struct model_cluster *cluster)
{
    bool may_crash = !roll(cluster, 3);
    for (int i = 0; i < 150; i++) {
        if (!roll(cluster, 10))
            add_job(cluster);
        create_pods(cluster);
        if (cluster->n_jobs && !roll(cluster, 40))
            end_job(cluster, &cluster->jobs[roll(cluster, (unsigned)cluster->n_jobs)]);
        if (may_crash && !roll(cluster, is_binding_gang(cluster) ? 3 : 100))
            kill_control(cluster);
        step(cluster, roll(cluster, 1500));
    }
}

static bool is_busy(struct model_cluster *cluster)
{
    for_each_pod (pod, cluster)
        if (pod->state == PENDING ? pod->is_queued : pod->state != BOUND && pod->state != GONE)
            return true;
    return false;
}

/* Time passes faster while nothing is under way. */
static void run_for(struct model_cluster *cluster, int64_t ms)
{
    for (int64_t end = cluster->now + ms; cluster->now < end;) {
        create_pods(cluster);
        step(cluster, is_busy(cluster) ? 1500 : 30000);
    }
}

/* Whether the job would fit on the empty cluster, with its head on any node that has the CPU. */
static bool could_fit(const struct model_cluster *cluster, const struct model_job *job)
{
    int n_pods = 0, n_workers = 0;
    for (int n = 0; n < cluster->n_nodes; n++) {
        int room = job->is_spread ? 1 : NODE_CPU / (int)max64(job->cpu, 1);
        if (!(job->nodes >> n & 1))
            continue;
        n_pods += room;
        n_workers += (int)min64(room, cluster->n_cards[n] * CARD / job->memory);
    }
    return n_pods >= job->size && n_workers >= job->size - job->has_head;
}

/* Room that was held for a gang can be let go late, and bring about a few more evictions. */
static void run_until_quiet(struct model_cluster *cluster)
{
    for (int tries = 0; !tries || cluster->now - cluster->last_eviction < QUIET_MS; tries++) {
        require(tries < MOST_QUIET_TRIES, "evictions do not stop");
        run_for(cluster, QUIET_MS);
    }
    for (int i = 0; i < 100 && is_binding_gang(cluster); i++)
        run_for(cluster, 1);
}

static void check_quiet(struct model_cluster *cluster)
{
    for (struct model_job *job = cluster->jobs; job < cluster->jobs + cluster->n_jobs; job++) {
        int n_bound = count_in(cluster, job, BOUND);
        tell(cluster, job, "has %d bound%s", n_bound, job->has_evicted ? ", and has evicted" : "");
        require(!n_bound || n_bound == job->size, "a gang stays partly bound");
        require(!job->has_evicted, "a pod was evicted for one that does not run");
    }
}

/* Ends whatever runs, until nothing more starts. */
static void run_to_end(struct model_cluster *cluster)
{
    for (int n_idle = 0; n_idle < 4; n_idle++) {
        for (struct model_job *job = cluster->jobs; job < cluster->jobs + cluster->n_jobs; job++) {
            if (job->is_over || count_in(cluster, job, BOUND) < job->size)
                continue;
            end_job(cluster, job);
            n_idle = 0;
        }
        run_for(cluster, 150000);
    }
    for (struct model_job *job = cluster->jobs; job < cluster->jobs + cluster->n_jobs; job++) {
        if (!job->is_over && could_fit(cluster, job))
            tell(cluster, job, "is blocked");
        require(job->is_over || !could_fit(cluster, job), "a gang that fits is blocked");
    }
}

static void run_history(void)
{
    AUTO_FREE struct model_cluster *cluster = NEW(model_cluster);
    cluster->seed = history;
    cluster->is_verbose = getenv("HISTORY");
    cluster->now = INT64_C(1700000000000);
    cluster->on_step = check_step;
    cluster->on_eviction = on_eviction;
    cluster->n_nodes = 1 + (int)roll(cluster, MOST_NODES);
    int n_left = 0;
    for (int n = 0; n < cluster->n_nodes; n++)
        n_left += cluster->n_cards[n] = 1 + (int)roll(cluster, 4);
    bool has_teams = roll(cluster, 4);
    for (int team = 0; team < N_TEAMS; team++) {
        cluster->guarantee[team] = -1;
        if (has_teams && roll(cluster, 5))
            n_left -= cluster->guarantee[team] = (int)roll(cluster, (unsigned)n_left + 1);
    }
    if (cluster->is_verbose)
        print_message("cards %d %d %d %d, guarantees %d %d %d\n", cluster->n_cards[0],
                      cluster->n_cards[1], cluster->n_cards[2], cluster->n_cards[3],
                      cluster->guarantee[0], cluster->guarantee[1], cluster->guarantee[2]);
    restart(cluster);
    run_arrivals(cluster);
    run_until_quiet(cluster);
    check_quiet(cluster);
    run_to_end(cluster);
    ledger_done(&cluster->ledger);
}

TEST(no_history_breaks_a_gang_or_a_guarantee)
{
    uint64_t first = 1, last = getenv("KERF_THOROUGH") ? 5000 : 150;
    const char *chosen = getenv("HISTORY");
    if (chosen)
        first = last = strtoull(chosen, NULL, 10);
    test_settings()->hold_room_after = 30;
    test_settings()->hold_room_timeout = 120;
    for (history = first; history <= last; history++)
        run_history();
    /* Rare histories that have shown a fault. */
    static const uint64_t rare[] = {347,  1009, 1752, 1789, 1843, 2315,
                                    3038, 3996, 4752, 5651, 6201};
    for (size_t i = 0; !chosen && i < LENGTH(rare); i++) {
        history = rare[i];
        run_history();
    }
    print_message("%d gangs ran; %d evictions, %d of members and %d against priority; "
                  "%d kills between two binds\n",
                  seen.gangs_run, seen.evictions, seen.gang_victims, seen.takebacks,
                  seen.torn_binds);
    assert_true(first == last || (seen.gang_victims && seen.takebacks && seen.torn_binds));
}

RUN_TESTS(T(no_history_breaks_a_gang_or_a_guarantee))
