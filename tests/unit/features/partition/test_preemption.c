/* Preemption for slices of another profile than the victims'. */
#include "control/virtual_control.h"
#include "features/partition/partitioned_world.h"

#define WANTS(resource, count) \
    "'containers':[{'name':'c','resources':{'limits':{'nvidia.com/" resource "':'" #count "'}}}]"

/* One pod on each slice in use, named by its card and start: "c0s4". */
static void put_users(const struct node *node, const char *priorities)
{
    const struct geometries *cards = &node_partitions(node)->geometries;
    for (size_t i = 0; i < cards->count; i++) {
        for (size_t p = 0; p < cards->items[i].n_partitions; p++) {
            const struct partition *partition = &cards->items[i].partitions[p];
            if (!partition->used)
                continue;
            AUTO_FREE char *name = xprintf("c%zus%d", i, partition->start);
            put_user(name, node, &cards->items[i], partition,
                     *priorities ? *priorities++ - '0' : 0);
        }
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void assert_victims(const struct pod_info *info, const char *expected)
{
    AUTO(buf) names = {0};
    if (info->victims.count)
        qsort(info->victims.items, info->victims.count, sizeof(char *), compare_names);
    for (size_t i = 0; i < info->victims.count; i++)
        buf_join(&names, " ", info->victims.items[i]);
    assert_string_equal(buf_text(&names), expected);
}

static struct node *put_cards(const struct mig_profile *model, const char *const *contents)
{
    AUTO(geometries) cards = {0};
    for (; *contents; contents++)
        add_card(&cards, "a", model, *contents);
    return put_world_node("a", &cards);
}

TEST(the_fewest_and_least_important_pods_go)
{
    static const struct {
        const struct mig_profile *model;
        const char *cards[5], *priorities, *spec, *victims;
    } cases[] = {
        {a100, {"1g.5gb@0! 1g.5gb@3!", "1g.5gb@6! 1g.5gb@0"}, "", WANTS("mig-7g.40gb", 1), "c1s6"},
        {a100, {"1g.5gb@0! 1g.5gb@4! 1g.5gb@5! 1g.5gb@6!"}, "", WANTS("mig-3g.20gb", 1), "c0s0"},
        {a100, {"1g.5gb@0! 1g.5gb@1! 1g.5gb@2! 1g.5gb@6!"}, "", WANTS("mig-3g.20gb", 1), "c0s6"},
        /* Priority counts before number, and before having the same profile. */
        {a100, {"3g.20gb@0! 1g.5gb@4! 1g.5gb@5!"}, "500", WANTS("mig-3g.20gb", 1), "c0s4 c0s5"},
        {a100, {"3g.20gb@0! 1g.5gb@4! 1g.5gb@5!"}, "", WANTS("mig-3g.20gb", 1), "c0s0"},
        {a100, {"7g.40gb@0!"}, "", WANTS("mig-1g.5gb", 1), "c0s0"},
        {a100,
         {"1g.5gb@0! 1g.5gb@1!", "1g.5gb@0!", "1g.5gb@0! 1g.5gb@1! 1g.5gb@2!", "2g.10gb@0!"},
         "",
         WANTS("mig-7g.40gb", 2),
         "c1s0 c3s0"},
        {a100, {"1g.5gb@0!"}, "", WANTS("mig-1g.6gb", 1), ""},
        {NULL, {"10gb@0! 20gb@1! 10gb@2!"}, "", WANTS("gpu-15gb", 1), "c0s1"},
        {NULL, {"10gb@0! 20gb@1! 10gb@2!"}, "050", WANTS("gpu-15gb", 1), "c0s0 c0s2"},
        {NULL, {"10gb@0!"}, "", WANTS("gpu-41gb", 1), ""},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        new_partitioned_world();
        put_users(put_cards(cases[i].model, cases[i].cards), cases[i].priorities);
        const struct pod_info *info = schedule("a,", cases[i].spec);
        pass_seconds(3);
        assert_victims(info, cases[i].victims);
        assert_int_equal(world->evictions, info->victims.count);
    }
}

TEST(a_disruption_budget_is_spent_only_on_pods_that_are_in_the_way)
{
    static const char *const victims[] = {"", "c0s6"};
    for (int allowed = 0; allowed < 2; allowed++) {
        struct ledger *ledger = new_partitioned_world();
        put_users(put_cards(a100, (const char *[]){"1g.5gb@0! 1g.5gb@1! 1g.5gb@6!", NULL}), "");
        AUTO_JSON *pdb =
            test_json("{'spec':{'selector':{}},'status':{'disruptionsAllowed':%d}}", allowed);
        test_put_pdb(ledger, "all", pdb);
        const struct pod_info *info = schedule("a,", WANTS("mig-3g.20gb", 1));
        pass_seconds(3);
        assert_victims(info, victims[allowed]);
    }
}

static bool fits_now(const char *spec)
{
    struct ledger *ledger = &world->control.ledger;
    struct cycle cycle = cycle_begin(ledger, ledger_put_pod(ledger, test_pod("late", "", spec)), 0);
    struct unschedulable_reason why;
    bool fits = fit_pod(&cycle, ledger_node(ledger, "a"), NULL, &why);
    ledger_remove_pod(ledger, "late");
    return fits;
}

TEST(the_room_is_held_from_the_first_eviction_until_the_pod_has_its_slice)
{
    static const struct {
        const struct mig_profile *model;
        const char *full, *other, *emptied, *large, *small, *made;
    } cases[] = {
        {a30, "1g.6gb@0! 1g.6gb@1! 1g.6gb@2", "1g.6gb@0! 1g.6gb@1! 2g.12gb@2!",
         "1g.6gb@0 1g.6gb@1 1g.6gb@2", WANTS("mig-4g.24gb", 1), WANTS("mig-1g.6gb", 1),
         "4g.24gb@0"},
        {NULL, "10gb@0! 10gb@1! 10gb@2", "10gb@0! 10gb@1! 20gb@2!", "10gb@0 10gb@1 10gb@2",
         WANTS("gpu-40gb", 1), WANTS("gpu-10gb", 1), "40gb@0"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct ledger *ledger = new_partitioned_world();
        const char *contents[] = {cases[i].full, cases[i].other, NULL};
        put_users(put_cards(cases[i].model, contents), "");
        assert_true(fits_now(cases[i].small));
        const struct pod_info *info = schedule("a,", cases[i].large);
        pass_seconds(3);
        assert_victims(info, "c0s0 c0s1");
        assert_false(fits_now(cases[i].small));

        /* One victim has gone, which the agent has yet to see, and the other takes its time. */
        ledger_remove_pod(ledger, "c0s0");
        call_filter();
        pass_seconds(100);
        assert_victims(info, "c0s0 c0s1");
        assert_null(written(NODE_PLAN_PARTITIONS));

        ledger_remove_pod(ledger, "c0s1");
        call_filter();
        contents[0] = cases[i].emptied;
        put_cards(cases[i].model, contents);
        assert_false(fits_now(cases[i].small));
        pass_seconds(1);
        assert_planned(0, cases[i].made);

        contents[0] = cases[i].made;
        put_cards(cases[i].model, contents);
        pass_seconds(1);
        assert_int_equal(json_array_size(json_at(world->answer, "NodeNames")), 1);
        assert_int_equal(world->evictions, 2);
    }
}

TEST(a_new_leader_evicts_nobody_else_for_a_pod_whose_victims_have_gone)
{
    struct ledger *ledger = new_partitioned_world();
    put_users(put_cards(a30, (const char *[]){"1g.6gb@0", "4g.24gb@0!", NULL}), "");
    schedule("a,", WANTS("mig-4g.24gb", 1));
    json_object_set_new(json_at(world->call, "Pod"), "status",
                        test_json("{'nominatedNodeName':'a'}"));
    ledger_remove_pod(ledger, "p");
    call_filter();
    pass_seconds(1);
    assert_int_equal(world->evictions, 0);
}

/* The fewest slices in use that lie in the way at any start of the profile. */
static size_t fewest_in_the_way(const struct geometries *cards, const struct mig_profile *profile)
{
    size_t fewest = SIZE_MAX;
    for (const struct geometry *card = cards->items; card < cards->items + cards->count; card++) {
        for (int start = 0; start < MAX_POSITIONS; start++) {
            size_t count = 0;
            for (size_t p = 0; p < card->n_partitions; p++)
                count +=
                    card->partitions[p].used && partition_positions(card, &card->partitions[p]) &
                                                    profile_positions(profile, start);
            if (profile->starts >> start & 1 && count < fewest)
                fewest = count;
        }
    }
    return fewest;
}

static void fill_at_random(struct geometry *card, uint64_t *seed)
{
    uint32_t taken = 0;
    for (int tries = 0; tries < 60; tries++) {
        const struct mig_profile *profile = &a100[(int[]){0, 0, 0, 3, 4}[test_random(seed, 5)]];
        int start = (int)test_random(seed, 7);
        if (!(profile->starts >> start & 1) || profile_positions(profile, start) & taken)
            continue;
        taken |= profile_positions(profile, start);
        geometry_add_partition(
            card, (struct partition){profile->name, NULL, start, test_random(seed, 5) > 0, true});
    }
}

TEST(no_place_has_fewer_pods_in_the_way_than_were_evicted)
{
    size_t most = 0;
    for (uint64_t run = 1; run <= 200; run++) {
        uint64_t seed = run;
        new_partitioned_world();
        AUTO(geometries) cards = {0};
        for (unsigned n = 1 + test_random(&seed, 3); n > 0; n--)
            fill_at_random(add_card(&cards, "a", a100, ""), &seed);
        put_users(put_world_node("a", &cards), "");
        const struct mig_profile *wanted = &a100[3 + test_random(&seed, 4)];
        AUTO_FREE char *spec = xprintf(WANTS("mig-%s", 1), wanted->name);
        const struct pod_info *info = schedule("a,", spec);
        pass_seconds(3);
        assert_int_equal(info->victims.count, fewest_in_the_way(&cards, wanted));
        most = (size_t)max64((int64_t)most, (int64_t)info->victims.count);
    }
    assert_true(most > 3);
}

RUN_TESTS(T(the_fewest_and_least_important_pods_go),
          T(a_disruption_budget_is_spent_only_on_pods_that_are_in_the_way),
          T(the_room_is_held_from_the_first_eviction_until_the_pod_has_its_slice),
          T(a_new_leader_evicts_nobody_else_for_a_pod_whose_victims_have_gone),
          T(no_place_has_fewer_pods_in_the_way_than_were_evicted))
