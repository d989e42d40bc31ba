#include "features/partition/partitioned_cards.h"
#include "features/partition/plan/smallest_profile.h"
#include "features/partition/plan/solve.h"
#include "sched/score.h"
#include "support.h"

struct fixture {
    struct ledger ledger;
    struct pod_info *pods[32], *left[32];
    size_t n_pods, n_plans;
    struct geometry_plan plans[8];
};

static void fixture_done(struct fixture *fixture)
{
    for (size_t d = 0; d < fixture->n_plans; d++)
        geometry_plan_done(&fixture->plans[d]);
    ledger_done(&fixture->ledger);
}

/* The node has one card for each part of `partitions` between bars. */
static struct node *add_node(struct fixture *fixture, const char *name,
                             const struct mig_profile *profiles, const char *partitions)
{
    AUTO(geometries) geometries = {0};
    AUTO_FREE char *copy = xstrdup(partitions);
    for (char *rest = copy, *card; (card = strsep(&rest, "|"));)
        add_card(&geometries, name, profiles, card);
    return put_partition_node(&fixture->ledger, test_settings(), name, &geometries);
}

static void add_pods(struct fixture *fixture, int pods, const char *resource, int count,
                     int priority)
{
    while (pods--)
        fixture->pods[fixture->n_pods++] =
            put_waiting(&fixture->ledger, test_settings(), resource, count, priority, "1");
}

/* Returns a letter for each pod: y if it is served. */
static const char *run_planner(struct fixture *fixture)
{
    static char letters[33];
    while (fixture->n_plans)
        geometry_plan_done(&fixture->plans[--fixture->n_plans]);
    for (struct node *node = fixture->ledger.nodes; node; node = node->hh.next)
        geometry_plan_start(&fixture->plans[fixture->n_plans++], node,
                            node_partitions(node)->state == PLAN_PENDING);
    memcpy(fixture->left, fixture->pods, sizeof fixture->left);
    partition_plan(fixture->plans, fixture->n_plans, fixture->left, fixture->n_pods);
    memset(letters, 0, sizeof letters);
    for (size_t i = 0; i < fixture->n_pods; i++)
        letters[i] = fixture->left[i] ? '-' : 'y';
    return letters;
}

static void assert_partitions(const struct fixture *fixture, size_t node, size_t card,
                              const char *expected)
{
    AUTO(buf) text = {0};
    const struct geometry *planned = &fixture->plans[node].geometries.items[card];
    for (int start = 0; start < MAX_PARTITIONS; start++)
        for (size_t c = 0; c < planned->n_partitions; c++)
            if (planned->partitions[c].start == start)
                buf_printf(&text, "%s%s@%d", text.length ? " " : "", planned->partitions[c].profile,
                           start);
    assert_string_equal(buf_text(&text), expected);
}

#define SIX_SMALL "1g.5gb@1 1g.5gb@2 1g.5gb@3 1g.5gb@4 1g.5gb@5 1g.5gb@6"

TEST(seven_small_slices_become_two_halves)
{
    AUTO(fixture) fixture = {0};
    add_node(&fixture, "a", a100, "1g.5gb@0 " SIX_SMALL);
    add_pods(&fixture, 2, "mig-3g.20gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "yy");
    assert_partitions(&fixture, 0, 0, "3g.20gb@0 3g.20gb@4");
}

TEST(mps_serves_the_most_pods)
{
    AUTO(fixture) fixture = {0};
    add_node(&fixture, "a", NULL, "");
    add_pods(&fixture, 1, "gpu-30gb", 1, 0);
    add_pods(&fixture, 2, "gpu-10gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "-yy");
    assert_partitions(&fixture, 0, 0, "10gb@0 10gb@1");
}

TEST(two_pods_beat_one_that_wants_more_slices)
{
    AUTO(fixture) fixture = {0};
    add_node(&fixture, "a", a30, "4g.24gb@0");
    add_pods(&fixture, 1, "mig-1g.6gb", 4, 0);
    add_pods(&fixture, 2, "mig-2g.12gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "-yy");
    assert_partitions(&fixture, 0, 0, "2g.12gb@0 2g.12gb@2");
}

TEST(a_geometry_that_no_table_lists_is_found)
{
    AUTO(fixture) fixture = {0};
    add_node(&fixture, "a", a100, "7g.40gb@0");
    add_pods(&fixture, 4, "mig-1g.5gb", 1, 0);
    add_pods(&fixture, 1, "mig-3g.20gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "yyyyy");
    assert_partitions(&fixture, 0, 0, "1g.5gb@0 1g.5gb@1 1g.5gb@2 1g.5gb@3 3g.20gb@4");
}

TEST(a_busy_slice_blocks_only_what_overlaps_it)
{
    AUTO(fixture) fixture = {0};
    struct node *node = add_node(&fixture, "a", a100, "1g.5gb@0! " SIX_SMALL);
    add_pods(&fixture, 1, "mig-4g.20gb", 1, 0);
    add_pods(&fixture, 1, "mig-2g.10gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "-y");
    /* At 2, so that a 3g.20gb can still start at 4. */
    assert_partitions(&fixture, 0, 0, "1g.5gb@0 1g.5gb@1 2g.10gb@2 1g.5gb@4 1g.5gb@5 1g.5gb@6");
    struct cycle cycle = cycle_begin(&fixture.ledger, fixture.pods[0], 0);
    AUTO_FREE char *text = test_explain(&cycle, &node, 1);
    assert_contains(text, "slices in use cover each place");
}

TEST(only_as_many_nodes_change_as_are_needed)
{
    AUTO(fixture) fixture = {0};
    add_node(&fixture, "a", a30, "4g.24gb@0");
    add_node(&fixture, "b", a30, "4g.24gb@0");
    add_node(&fixture, "c", a30, "4g.24gb@0");
    add_pods(&fixture, 8, "mig-1g.6gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "yyyyyyyy");
    assert_true(fixture.plans[0].changed && fixture.plans[1].changed && !fixture.plans[2].changed);
    assert_partitions(&fixture, 2, 0, "4g.24gb@0");
}

TEST(an_urgent_pod_may_destroy_the_idle_slices_of_lesser_ones)
{
    AUTO(fixture) fixture = {0};
    add_node(&fixture, "a", a100, "1g.5gb@0 " SIX_SMALL);
    add_pods(&fixture, 1, "mig-4g.20gb", 1, 10);
    add_pods(&fixture, 7, "mig-1g.5gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "yyyy----");
}

TEST(a_pending_plan_is_counted_on_and_the_slices_it_deletes_are_not_booked)
{
    AUTO(fixture) fixture = {0};
    struct node *a = add_node(&fixture, "a", a30, "4g.24gb@0");
    add_node(&fixture, "b", a30, "4g.24gb@0");
    add_pods(&fixture, 2, "mig-2g.12gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "yy");
    struct pod_info *whole =
        put_waiting(&fixture.ledger, test_settings(), "mig-4g.24gb", 1, 0, "1");
    struct cycle cycle = cycle_begin(&fixture.ledger, whole, 0);
    struct unschedulable_reason why;
    assert_true(fit_pod(&cycle, a, NULL, &why));
    node_expect_plan(a, &fixture.plans[0].geometries, 1);
    assert_false(fit_pod(&cycle, a, NULL, &why));
    assert_string_equal(run_planner(&fixture), "yy");
    assert_false(fixture.plans[0].changed || fixture.plans[1].changed);
}

TEST(an_assumed_slice_is_not_destroyed)
{
    AUTO(fixture) fixture = {0};
    struct node *node = add_node(&fixture, "a", a30, "2g.12gb@2");
    struct pod_info *first =
        put_waiting(&fixture.ledger, test_settings(), "mig-2g.12gb", 1, 0, "1");
    struct cycle cycle = cycle_begin(&fixture.ledger, first, 0);
    AUTO(device_allocations) devices = {0};
    assert_ptr_equal(test_select(&cycle, &node, 1, &devices), node);
    assert_string_equal(devices.items[0].uuid, "GPU-a-0-2g.12gb-2");
    ledger_assume(&fixture.ledger, first, node, &devices, FOREVER);
    add_pods(&fixture, 1, "mig-4g.24gb", 1, 100);
    assert_string_equal(run_planner(&fixture), "-");
    assert_false(fixture.plans[0].changed);
}

TEST(a_pod_is_spread_over_the_cards_of_one_node)
{
    AUTO(fixture) fixture = {0};
    add_node(&fixture, "a", a100, "1g.5gb@0!|1g.5gb@0");
    add_node(&fixture, "b", a100, "1g.5gb@0|1g.5gb@0");
    add_pods(&fixture, 1, "mig-7g.40gb", 2, 5);
    add_pods(&fixture, 3, "mig-3g.20gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "yyyy");
    assert_partitions(&fixture, 1, 0, "7g.40gb@0");
    assert_partitions(&fixture, 1, 1, "7g.40gb@0");
}

TEST(a_plan_keeps_to_the_nodes_and_processors_that_a_pod_may_have)
{
    AUTO(fixture) fixture = {0};
    add_node(&fixture, "a", a30, "4g.24gb@0");
    for (int i = 0; i < 4; i++)
        fixture.pods[fixture.n_pods++] =
            put_waiting(&fixture.ledger, test_settings(), "mig-1g.6gb", 1, 0, "30");
    add_node(&fixture, "b", a30, "4g.24gb@0"); /* which kube-scheduler did not allow them */
    assert_string_equal(run_planner(&fixture), "yy--");
    assert_false(fixture.plans[1].changed);
}

TEST(mps_drops_as_few_idle_slices_as_it_can_and_says_what_is_short)
{
    AUTO(fixture) fixture = {0};
    struct node *node = add_node(&fixture, "a", NULL, "20gb@0! 2gb@1 14gb@2 2gb@3");
    add_pods(&fixture, 1, "gpu-21gb", 1, 0);
    add_pods(&fixture, 1, "gpu-10gb", 1, 0);
    assert_string_equal(run_planner(&fixture), "-y");
    assert_partitions(&fixture, 0, 0, "20gb@0 2gb@1 10gb@2 2gb@3");
    struct cycle cycle = cycle_begin(&fixture.ledger, fixture.pods[0], 0);
    AUTO_FREE char *text = test_explain(&cycle, &node, 1);
    assert_contains(text, "21000 MiB, and a card has at most 20448 MiB");
}

TEST(a_new_card_is_filled_and_one_that_has_slices_is_adopted)
{
    AUTO(fixture) fixture = {0};
    geometry_plan_start(&fixture.plans[fixture.n_plans++],
                        add_node(&fixture, "a", a30, "|2g.12gb@0"), false);
    geometry_plan_initialise(&fixture.plans[0]);
    assert_true(fixture.plans[0].changed);
    assert_partitions(&fixture, 0, 0, "1g.6gb@0 1g.6gb@1 1g.6gb@2 1g.6gb@3");
    assert_partitions(&fixture, 0, 1, "2g.12gb@0");
}

TEST(a_share_gets_the_smallest_profile_that_holds_it)
{
    static const struct {
        struct request request;
        const char *profile;
    } cases[] = {{{.memory = 4000}, "1g.5gb"},   {{.memory = 4865}, "1g.6gb"},
                 {{.memory = 9000}, "1g.10gb"},  {{.memory = 9000, .cores = 25}, "2g.10gb"},
                 {{.memory = 30000}, "7g.40gb"}, {{.memory = 50000}, NULL}};
    AUTO(fixture) fixture = {0};
    const struct node *nodes[] = {add_node(&fixture, "a", a100, ""),
                                  add_node(&fixture, "b", a30, "")};
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_true(streq(
            partition_profile_for(nodes, 2, &cases[i].request, &(struct constraints){0}, NULL),
            cases[i].profile));
}

TEST(pods_that_cannot_be_served_hide_no_others)
{
    AUTO(fixture) fixture = {0};
    add_node(&fixture, "a", a100, "1g.5gb@0!|1g.5gb@0!");
    add_pods(&fixture, 9, "mig-7g.40gb", 2, 0); /* allowed only on that node */
    add_node(&fixture, "b", a100, "|");
    add_pods(&fixture, 1, "mig-7g.40gb", 2, 0);
    assert_string_equal(run_planner(&fixture), "---------y");

    AUTO(fixture) mps = {0};
    add_node(&mps, "a", NULL, "39gb@0!");
    for (int size = 30; size > 0; size--) {
        AUTO_FREE char *resource = xprintf("gpu-%dgb", size);
        add_pods(&mps, 1, resource, 1, 0);
    }
    assert_string_equal(run_planner(&mps) + 28, "-y");
}

TEST(a_card_on_which_a_plan_failed_is_tried_last)
{
    AUTO(fixture) fixture = {0};
    AUTO(strings) failed_cards = {0};
    strings_add(&failed_cards, "GPU-a-0");
    geometry_plan_start(&fixture.plans[fixture.n_plans++],
                        add_node(&fixture, "a", a30, "1g.6gb@0!|"), false);
    fixture.plans[0].failed_cards = &failed_cards;
    add_pods(&fixture, 1, "mig-2g.12gb", 1, 0);
    partition_plan(fixture.plans, 1, fixture.pods, 1);
    assert_partitions(&fixture, 0, 0, "1g.6gb@0");
    assert_partitions(&fixture, 0, 1, "2g.12gb@0");
}

/* The reference: every legal geometry of the card, against every set of the pods. */
struct outcome {
    int n_served[3]; /* by priority, highest first */
    int kept;        /* of the idle slices */
    double room;
};

struct brute {
    const struct geometry *card;
    struct {
        int priority, wanted[MAX_PROFILES];
    } pods[7];
    size_t n_pods;
    int given[MAX_PROFILES], total[MAX_PROFILES];
    uint32_t starts[MAX_PROFILES];
    struct outcome best;
};

static bool is_better(struct outcome a, struct outcome b)
{
    for (size_t i = 0; i < LENGTH(a.n_served); i++)
        if (a.n_served[i] != b.n_served[i])
            return a.n_served[i] > b.n_served[i];
    return a.kept != b.kept ? a.kept > b.kept : a.room > b.room;
}

static int count_kept(const struct brute *brute, uint32_t taken)
{
    int kept = 0, total[MAX_PROFILES];
    memcpy(total, brute->total, sizeof total);
    for (const struct partition *partition = brute->card->partitions;
         partition && partition < brute->card->partitions + brute->card->n_partitions;
         partition++) {
        const struct mig_profile *profile = geometry_profile(brute->card, partition->profile);
        size_t p = (size_t)(profile - brute->card->profiles);
        kept += !partition->used && (brute->starts[p] >> partition->start & 1 ||
                                     (!(partition_positions(brute->card, partition) & taken) &&
                                      total[p]++ < profile->most));
    }
    return kept;
}

static void try_pods(struct brute *brute, uint32_t taken)
{
    for (unsigned set = 0; set < 1U << brute->n_pods; set++) {
        struct outcome next = {0};
        bool exact = true;
        for (size_t p = 0; p < brute->card->n_profiles && exact; p++) {
            int wanted = 0;
            for (size_t i = 0; i < brute->n_pods; i++)
                wanted += set >> i & 1 ? brute->pods[i].wanted[p] : 0;
            exact = wanted == brute->given[p];
        }
        if (!exact)
            continue;
        for (size_t i = 0; i < brute->n_pods; i++)
            next.n_served[2 - brute->pods[i].priority] += (int)(set >> i & 1);
        next.kept = count_kept(brute, taken);
        next.room = free_space_score(brute->card, taken);
        if (is_better(next, brute->best))
            brute->best = next;
    }
}

static void try_geometries(struct brute *brute, int start, uint32_t taken)
{
    if (start == 8) {
        try_pods(brute, taken);
        return;
    }
    try_geometries(brute, start + 1, taken);
    for (size_t p = 0; p < brute->card->n_profiles; p++) {
        const struct mig_profile *profile = &brute->card->profiles[p];
        if (!(profile->starts >> start & 1) || profile_positions(profile, start) & taken ||
            brute->total[p] == profile->most)
            continue;
        brute->given[p]++, brute->total[p]++, brute->starts[p] ^= 1U << start;
        try_geometries(brute, start + 1, taken | profile_positions(profile, start));
        brute->given[p]--, brute->total[p]--, brute->starts[p] ^= 1U << start;
    }
}

/* Returns the positions in use. */
static uint32_t partition_at_random(struct geometry *card, struct brute *brute, uint64_t *seed)
{
    uint32_t covered = 0, busy = 0;
    int count[MAX_PROFILES] = {0};
    for (unsigned tries = test_random(seed, 30); tries--;) {
        size_t p = test_random(seed, (unsigned)card->n_profiles);
        const struct mig_profile *profile = &card->profiles[p];
        struct partition partition = {profile->name, NULL, (int32_t)test_random(seed, 8),
                                      !test_random(seed, 4), true};
        uint32_t positions = profile_positions(profile, partition.start);
        if (!(profile->starts >> partition.start & 1) || positions & covered ||
            count[p]++ >= profile->most)
            continue;
        geometry_add_partition(card, partition);
        covered |= positions;
        busy |= partition.used ? positions : 0;
        brute->total[p] += partition.used;
    }
    return busy;
}

static size_t ask_at_random(const struct geometry *card, struct brute *brute,
                            struct partition_request_class *classes, uint64_t *seed)
{
    size_t n_classes = 0;
    while (brute->n_pods < LENGTH(brute->pods) && (!n_classes || test_random(seed, 6))) {
        struct partition_request_class *class = &classes[n_classes++];
        int wanted[MAX_PROFILES] = {0};
        *class = (struct partition_request_class){.n_wanted = 1 + !test_random(seed, 5)};
        for (size_t n = 0; n < class->n_wanted; n++) {
            size_t p = test_random(seed, (unsigned)card->n_profiles);
            class->wanted[n] =
                (struct profile_count){card->profiles[p].name, 1 + !test_random(seed, 5)};
            wanted[p] += class->wanted[n].count;
        }
        for (int priority = 2; priority >= 0; priority--) {
            for (unsigned n = test_random(seed, 4) / (priority ? 3 : 1);
                 n && brute->n_pods < LENGTH(brute->pods); n--) {
                class->pods[class->n_pods++].priority = brute->pods[brute->n_pods].priority =
                    priority;
                memcpy(brute->pods[brute->n_pods++].wanted, wanted, sizeof wanted);
            }
        }
        n_classes -= !class->n_pods;
    }
    return n_classes;
}

static struct outcome judge(const struct geometry *card, const struct geometry *planned,
                            const struct partition_request_class *classes, size_t n_classes)
{
    struct outcome outcome = {0};
    int spare[MAX_PROFILES] = {0}, count[MAX_PROFILES] = {0};
    uint32_t covered = 0, taken = 0;
    for (const struct partition *partition = planned->partitions;
         partition && partition < planned->partitions + planned->n_partitions; partition++) {
        const struct mig_profile *profile = geometry_profile(card, partition->profile);
        const struct partition *old =
            geometry_partition(card, partition->profile, partition->start);
        assert_true(profile->starts >> partition->start & 1 &&
                    !(partition_positions(card, partition) & covered));
        assert_true(++count[profile - card->profiles] <= profile->most);
        covered |= partition_positions(card, partition);
        taken |= partition->used ? partition_positions(card, partition) : 0;
        spare[profile - card->profiles] += partition->used && !(old && old->used);
        outcome.kept += old && !old->used;
    }
    for (size_t c = 0; c < card->n_partitions; c++)
        assert_true(
            !card->partitions[c].used ||
            geometry_partition(planned, card->partitions[c].profile, card->partitions[c].start));
    for (const struct partition_request_class *class = classes; class < classes + n_classes;
         class ++) {
        for (size_t m = 0; m < class->n_served; m++) {
            outcome.n_served[2 - class->pods[m].priority]++;
            for (size_t n = 0; n < class->n_wanted; n++)
                spare[geometry_profile(card, class->wanted[n].profile) - card->profiles] -=
                    class->wanted[n].count;
        }
    }
    assert_memory_equal(spare, (int[MAX_PROFILES]){0}, sizeof spare);
    outcome.room = free_space_score(card, taken);
    return outcome;
}

TEST(one_card_is_cut_as_well_as_brute_force_can)
{
    int with_service = 0, rounds = getenv("KERF_THOROUGH") ? 20000 : 600;
    for (int round = 0; round < rounds; round++) {
        uint64_t seed = (uint64_t)round;
        AUTO(geometries) cards = {0};
        AUTO(geometries) plans = {0};
        struct geometry *card = add_card(&cards, "a", round % 5 ? a100 : a30, ""),
                        *planned = geometries_add(&plans, *card);
        struct brute brute = {.card = card};
        struct partition_request_class classes[8];
        uint32_t busy = partition_at_random(card, &brute, &seed);
        size_t n_classes = ask_at_random(card, &brute, classes, &seed);
        for (size_t c = 0; c < card->n_partitions; c++)
            geometry_add_partition(planned, card->partitions[c]);
        try_geometries(&brute, 0, busy);
        with_service += solve_geometry(card, planned, classes, n_classes, (struct cpu_memory){0});
        struct outcome ours = judge(card, planned, classes, n_classes);
        if (is_better(brute.best, ours) || is_better(ours, brute.best))
            fail_msg("round %d differs", round);
    }
    assert_true(with_service > rounds / 2);
}

RUN_TESTS(T(seven_small_slices_become_two_halves), T(mps_serves_the_most_pods),
          T(pods_that_cannot_be_served_hide_no_others),
          T(a_card_on_which_a_plan_failed_is_tried_last),
          T(two_pods_beat_one_that_wants_more_slices), T(a_geometry_that_no_table_lists_is_found),
          T(a_busy_slice_blocks_only_what_overlaps_it), T(only_as_many_nodes_change_as_are_needed),
          T(an_urgent_pod_may_destroy_the_idle_slices_of_lesser_ones),
          T(a_pending_plan_is_counted_on_and_the_slices_it_deletes_are_not_booked),
          T(an_assumed_slice_is_not_destroyed), T(a_pod_is_spread_over_the_cards_of_one_node),
          T(a_plan_keeps_to_the_nodes_and_processors_that_a_pod_may_have),
          T(mps_drops_as_few_idle_slices_as_it_can_and_says_what_is_short),
          T(a_new_card_is_filled_and_one_that_has_slices_is_adopted),
          T(a_share_gets_the_smallest_profile_that_holds_it),
          T(one_card_is_cut_as_well_as_brute_force_can))
