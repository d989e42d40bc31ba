/* Random histories of binds, ends, resizes, kills and lost writes, which run over midnight. */
#include "features/usage/model/past.h"
#include "features/usage/plan/meter.h"
#include "features/usage/plan/open_days.h"
#include "support.h"

enum { N_PODS = 8, N_STEPS = 120, N_HISTORIES = 150, FIRST_DAY = 20819, CARD_MIB = 16000 };

static int64_t now;

static int64_t read_clock(void)
{
    return now;
}

struct history {
    uint64_t seed;
    bool has_agent; /* if so both replicas may be dead at once; if not, pods are resized */
    struct {
        int number, mib; /* 0 MiB while there is no pod */
        int64_t since;
    } pods[N_PODS];
    int n_made;
    struct {
        struct ledger ledger;
        int64_t started; /* 0 while it is dead */
    } replicas[2];
    struct node_report report;
    struct {
        int64_t until;
        char *rows;
    } stored[2];
    int64_t stored_at; /* when both days were last written */
    double expected[2];
};

static void put_pod(const struct history *h, int slot, struct ledger *ledger)
{
    AUTO_JSON *object =
        test_json("{'metadata':{'name':'p','uid':'u%d','namespace':'n%d','annotations':{"
                  "'hami.io/vgpu-devices-allocated':'GPU-a,NVIDIA,%d,0:;'}},'spec':{'nodeName':'a',"
                  "'containers':[" SHARE("c", 1, 1000, 0) "]}}",
                  h->pods[slot].number, slot % 3, h->pods[slot].mib);
    struct pod *pod = pod_read(object, test_settings());
    pod->bound_at = (uint32_t)(h->pods[slot].since / 1000);
    ledger_put_pod(ledger, pod);
}

static void start_replica(struct history *h, int index)
{
    struct ledger *ledger = &h->replicas[index].ledger;
    for (int slot = 0; slot < N_PODS; slot++)
        if (h->pods[slot].mib)
            put_pod(h, slot, ledger);
    test_node(ledger, "a", "GPU-a,10,16000,100,T4,0,true:");
    past_start(ledger, test_settings(), read_clock);
    h->replicas[index].started = now;
}

static void kill_replica(struct history *h, int index)
{
    ledger_done(&h->replicas[index].ledger);
    memset(&h->replicas[index], 0, sizeof h->replicas[index]);
}

static void change_pod(struct history *h, int slot)
{
    int mib = 1000 * (1 + (int)test_random(&h->seed, 2));
    if (!h->pods[slot].mib) {
        h->pods[slot].number = ++h->n_made;
        h->pods[slot].since = now;
        *APPEND(h->report.pods, h->report.n_pods) =
            (struct measured_pod){.uid = xprintf("u%d", h->n_made),
                                  .namespace = xprintf("n%d", slot % 3),
                                  .labels = xstrdup(""),
                                  .booked = {(int64_t)WHOLE_CARD * mib / CARD_MIB, mib},
                                  .since = now};
    } else if (h->has_agent || test_random(&h->seed, 2)) {
        mib = 0;
    }
    h->pods[slot].mib = mib;
    AUTO_FREE char *uid = xprintf("u%d", h->pods[slot].number);
    for (size_t i = 0; !mib && i < h->report.n_pods; i++)
        if (streq(h->report.pods[i].uid, uid))
            h->report.pods[i].ended = now;
    for (int i = 0; i < 2; i++) {
        if (h->replicas[i].started && mib)
            put_pod(h, slot, &h->replicas[i].ledger);
        else if (h->replicas[i].started)
            ledger_remove_pod(&h->replicas[i].ledger, uid);
    }
}

/* The older replica leads. With `may_fail`, it is killed before some of its writes. */
static void store(struct history *h, bool may_fail)
{
    if (!h->replicas[0].started && !h->replicas[1].started)
        start_replica(h, 0);
    int leader = !h->replicas[0].started ||
                 (h->replicas[1].started && h->replicas[1].started < h->replicas[0].started);
    AUTO(open_days) open = {0};
    open_days_init(&open, &h->replicas[leader].ledger, test_settings(), now);
    for (int i = 0; i < 2; i++)
        if (h->stored[i].rows)
            open_days_load(open_days_find(&open, FIRST_DAY + i), h->stored[i].until,
                           h->stored[i].rows);
    if (h->has_agent)
        open_days_add_report(&open, &h->report);
    open_days_close(&open);
    for (int i = 0; i < 2; i++) {
        const struct open_day *day = open_days_find(&open, FIRST_DAY + i);
        if (may_fail && test_random(&h->seed, 3) == 0)
            return;
        if (!day || !open_day_has_changed(day))
            continue;
        free(h->stored[i].rows);
        h->stored[i].rows = totals_encode(&day->totals);
        h->stored[i].until = day->until;
    }
    h->stored_at = now;
}

static void pass_a_second(struct history *h)
{
    for (int half = 0; half < 2; half++, now += 500)
        for (int slot = 0; slot < N_PODS; slot++)
            h->expected[now / DAY_MS - FIRST_DAY] += 500.0 * h->pods[slot].mib / CARD_MIB;
    meter_advance(&h->report, now);
}

static void step(struct history *h)
{
    for (unsigned seconds = 1 + test_random(&h->seed, 9); seconds > 0; seconds--)
        pass_a_second(h);
    int index = (int)test_random(&h->seed, 2);
    unsigned choice = test_random(&h->seed, 8);
    int64_t other_started = h->replicas[!index].started;
    if (choice < 4)
        change_pod(h, (int)test_random(&h->seed, N_PODS));
    else if (choice == 4)
        store(h, true);
    else if (!h->replicas[index].started)
        start_replica(h, index);
    else if (h->has_agent || (other_started && other_started <= h->stored_at))
        kill_replica(h, index);
}

static void add_cards(void *sum, UNUSED struct row_heading heading, const struct usage_sums *sums)
{
    *(double *)sum += sums->of[SUM_BOOKED_CARDS];
}

TEST(each_day_has_exactly_the_time_that_was_booked_on_it)
{
    for (int seed = 1; seed <= N_HISTORIES; seed++) {
        now = (FIRST_DAY + 1) * DAY_MS - 300000 + 500;
        struct history h = {
            .seed = (uint64_t)seed, .has_agent = seed % 2, .report = EMPTY_NODE_REPORT};
        start_replica(&h, 0);
        for (int i = 0; i < N_STEPS; i++)
            step(&h);
        store(&h, false);
        for (int i = 0; i < 2; i++) {
            double sum = 0;
            totals_parse(h.stored[i].rows, add_cards, &sum);
            /* Each write rounds each row to a card-millisecond. */
            if (sum < h.expected[i] - 30 || sum > h.expected[i] + 30 || sum < 1000)
                fail_msg("seed %d, day %d: %.0f card-ms, not %.0f", seed, i, sum, h.expected[i]);
            free(h.stored[i].rows);
            kill_replica(&h, i);
        }
        node_report_done(&h.report);
    }
}

RUN_TESTS(T(each_day_has_exactly_the_time_that_was_booked_on_it))
