#include "cut_cards.h"
#include "plan/carve.h"
#include "plan/place.h"
#include "support.h"

struct scene {
    struct ledger ledger;
    struct entry *pods[32], *left[32];
    size_t n_pods, n_drafts;
    struct draft drafts[8];
};

static void scene_done(struct scene *scene)
{
    for (size_t d = 0; d < scene->n_drafts; d++)
        draft_done(&scene->drafts[d]);
    ledger_done(&scene->ledger);
}

/* One card for each part of `cuts` between bars. */
static struct node *add_node(struct scene *scene, const char *name, const struct profile *profiles,
                             const char *cuts)
{
    AUTO(layouts) layouts = {0};
    AUTO_FREE char *copy = xstrdup(cuts);
    for (char *rest = copy, *card; (card = strsep(&rest, "|"));)
        add_card(&layouts, name, profiles, card);
    return put_cut_node(&scene->ledger, test_settings(), name, &layouts);
}

static void add_pods(struct scene *scene, int pods, const char *resource, int count, int priority)
{
    while (pods--)
        scene->pods[scene->n_pods++] =
            put_waiting(&scene->ledger, test_settings(), resource, count, priority, "1");
}

/* Yields a letter for each pod: y if it is served. */
static const char *plan(struct scene *scene)
{
    static char served[33];
    while (scene->n_drafts)
        draft_done(&scene->drafts[--scene->n_drafts]);
    for (struct node *node = scene->ledger.nodes; node; node = node->hh.next)
        draft_start(&scene->drafts[scene->n_drafts++], node,
                    node->offer.cutting->state == PLAN_PENDING);
    memcpy(scene->left, scene->pods, sizeof scene->left);
    partition_plan(scene->drafts, scene->n_drafts, scene->left, scene->n_pods);
    memset(served, 0, sizeof served);
    for (size_t i = 0; i < scene->n_pods; i++)
        served[i] = scene->left[i] ? '-' : 'y';
    return served;
}

static void assert_cuts(const struct scene *scene, size_t node, size_t card, const char *expected)
{
    AUTO(buf) text = {0};
    const struct layout *slices = &scene->drafts[node].layouts.items[card];
    for (int start = 0; start < MAX_CUTS; start++)
        for (size_t c = 0; c < slices->n_cuts; c++)
            if (slices->cuts[c].start == start)
                buf_printf(&text, "%s%s@%d", text.length ? " " : "", slices->cuts[c].profile,
                           start);
    assert_string_equal(buf_text(&text), expected);
}

#define SIX_SMALL "1g.5gb@1 1g.5gb@2 1g.5gb@3 1g.5gb@4 1g.5gb@5 1g.5gb@6"

TEST(seven_small_slices_become_two_halves)
{
    AUTO(scene) scene = {0};
    add_node(&scene, "a", a100, "1g.5gb@0 " SIX_SMALL);
    add_pods(&scene, 2, "mig-3g.20gb", 1, 0);
    assert_string_equal(plan(&scene), "yy");
    assert_cuts(&scene, 0, 0, "3g.20gb@0 3g.20gb@4");
}

TEST(mps_serves_the_most_pods)
{
    AUTO(scene) scene = {0};
    add_node(&scene, "a", NULL, "");
    add_pods(&scene, 1, "gpu-30gb", 1, 0);
    add_pods(&scene, 2, "gpu-10gb", 1, 0);
    assert_string_equal(plan(&scene), "-yy");
    assert_cuts(&scene, 0, 0, "10gb@0 10gb@1");
}

TEST(two_pods_beat_one_that_wants_more_slices)
{
    AUTO(scene) scene = {0};
    add_node(&scene, "a", a30, "4g.24gb@0");
    add_pods(&scene, 1, "mig-1g.6gb", 4, 0);
    add_pods(&scene, 2, "mig-2g.12gb", 1, 0);
    assert_string_equal(plan(&scene), "-yy");
    assert_cuts(&scene, 0, 0, "2g.12gb@0 2g.12gb@2");
}

TEST(a_layout_that_no_table_lists_is_found)
{
    AUTO(scene) scene = {0};
    add_node(&scene, "a", a100, "7g.40gb@0");
    add_pods(&scene, 4, "mig-1g.5gb", 1, 0);
    add_pods(&scene, 1, "mig-3g.20gb", 1, 0);
    assert_string_equal(plan(&scene), "yyyyy");
    assert_cuts(&scene, 0, 0, "1g.5gb@0 1g.5gb@1 1g.5gb@2 1g.5gb@3 3g.20gb@4");
}

TEST(a_busy_slice_blocks_only_what_overlaps_it)
{
    AUTO(scene) scene = {0};
    struct node *node = add_node(&scene, "a", a100, "1g.5gb@0! " SIX_SMALL);
    add_pods(&scene, 1, "mig-4g.20gb", 1, 0);
    add_pods(&scene, 1, "mig-2g.10gb", 1, 0);
    assert_string_equal(plan(&scene), "-y");
    /* At 2, so that a 3g.20gb can still start at 4. */
    assert_cuts(&scene, 0, 0, "1g.5gb@0 1g.5gb@1 2g.10gb@2 1g.5gb@4 1g.5gb@5 1g.5gb@6");
    struct placing placing = placing_of(&scene.ledger, scene.pods[0], 0);
    AUTO_FREE char *text = place_shortage(&placing, &node, 1);
    assert_contains(text, "slices in use cover each place");
}

TEST(only_as_many_nodes_change_as_are_needed)
{
    AUTO(scene) scene = {0};
    add_node(&scene, "a", a30, "4g.24gb@0");
    add_node(&scene, "b", a30, "4g.24gb@0");
    add_node(&scene, "c", a30, "4g.24gb@0");
    add_pods(&scene, 8, "mig-1g.6gb", 1, 0);
    assert_string_equal(plan(&scene), "yyyyyyyy");
    assert_true(scene.drafts[0].changed && scene.drafts[1].changed && !scene.drafts[2].changed);
    assert_cuts(&scene, 2, 0, "4g.24gb@0");
}

TEST(an_urgent_pod_may_destroy_the_idle_slices_of_lesser_ones)
{
    AUTO(scene) scene = {0};
    add_node(&scene, "a", a100, "1g.5gb@0 " SIX_SMALL);
    add_pods(&scene, 1, "mig-4g.20gb", 1, 10);
    add_pods(&scene, 7, "mig-1g.5gb", 1, 0);
    assert_string_equal(plan(&scene), "yyyy----");
}

TEST(a_plan_on_its_way_is_counted_on_and_its_doomed_slices_are_not_booked)
{
    AUTO(scene) scene = {0};
    struct node *a = add_node(&scene, "a", a30, "4g.24gb@0");
    add_node(&scene, "b", a30, "4g.24gb@0");
    add_pods(&scene, 2, "mig-2g.12gb", 1, 0);
    assert_string_equal(plan(&scene), "yy");
    struct entry *whole = put_waiting(&scene.ledger, test_settings(), "mig-4g.24gb", 1, 0, "1");
    struct placing placing = placing_of(&scene.ledger, whole, 0);
    struct refusal why;
    assert_true(fit_pod(&placing, a, NULL, &why));
    ledger_expect_plan(&scene.ledger, a, &scene.drafts[0].layouts, 1);
    assert_false(fit_pod(&placing, a, NULL, &why));
    assert_string_equal(plan(&scene), "yy");
    assert_false(scene.drafts[0].changed || scene.drafts[1].changed);
}

TEST(a_held_slice_is_not_destroyed)
{
    AUTO(scene) scene = {0};
    struct node *node = add_node(&scene, "a", a30, "2g.12gb@2");
    struct entry *first = put_waiting(&scene.ledger, test_settings(), "mig-2g.12gb", 1, 0, "1");
    struct placing placing = placing_of(&scene.ledger, first, 0);
    AUTO(grants) grants = {0};
    assert_ptr_equal(place_pod(&placing, &node, 1, &grants), node);
    assert_string_equal(grants.items[0].uuid, "GPU-a-0-2g.12gb-2");
    ledger_hold(&scene.ledger, first, node, &grants, FOREVER);
    add_pods(&scene, 1, "mig-4g.24gb", 1, 100);
    assert_string_equal(plan(&scene), "-");
    assert_false(scene.drafts[0].changed);
}

TEST(a_pod_is_spread_over_the_cards_of_one_node)
{
    AUTO(scene) scene = {0};
    add_node(&scene, "a", a100, "1g.5gb@0!|1g.5gb@0");
    add_node(&scene, "b", a100, "1g.5gb@0|1g.5gb@0");
    add_pods(&scene, 1, "mig-7g.40gb", 2, 5);
    add_pods(&scene, 3, "mig-3g.20gb", 1, 0);
    assert_string_equal(plan(&scene), "yyyy");
    assert_cuts(&scene, 1, 0, "7g.40gb@0");
    assert_cuts(&scene, 1, 1, "7g.40gb@0");
}

TEST(a_plan_keeps_to_the_nodes_and_processors_that_a_pod_may_have)
{
    AUTO(scene) scene = {0};
    add_node(&scene, "a", a30, "4g.24gb@0");
    for (int i = 0; i < 4; i++)
        scene.pods[scene.n_pods++] =
            put_waiting(&scene.ledger, test_settings(), "mig-1g.6gb", 1, 0, "30");
    add_node(&scene, "b", a30, "4g.24gb@0"); /* which they were not offered */
    assert_string_equal(plan(&scene), "yy--");
    assert_false(scene.drafts[1].changed);
}

TEST(mps_drops_as_few_idle_slices_as_it_can_and_says_what_is_short)
{
    AUTO(scene) scene = {0};
    struct node *node = add_node(&scene, "a", NULL, "20gb@0! 2gb@1 14gb@2 2gb@3");
    add_pods(&scene, 1, "gpu-21gb", 1, 0);
    add_pods(&scene, 1, "gpu-10gb", 1, 0);
    assert_string_equal(plan(&scene), "-y");
    assert_cuts(&scene, 0, 0, "20gb@0 2gb@1 10gb@2 2gb@3");
    struct placing placing = placing_of(&scene.ledger, scene.pods[0], 0);
    AUTO_FREE char *text = place_shortage(&placing, &node, 1);
    assert_contains(text, "21000 MiB, and a card has at most 20448 MiB");
}

TEST(a_new_card_is_filled_and_one_that_has_slices_is_adopted)
{
    AUTO(scene) scene = {0};
    draft_start(&scene.drafts[scene.n_drafts++], add_node(&scene, "a", a30, "|2g.12gb@0"), false);
    draft_initialise(&scene.drafts[0]);
    assert_true(scene.drafts[0].changed);
    assert_cuts(&scene, 0, 0, "1g.6gb@0 1g.6gb@1 1g.6gb@2 1g.6gb@3");
    assert_cuts(&scene, 0, 1, "2g.12gb@0");
}

TEST(a_share_gets_the_smallest_profile_that_holds_it)
{
    static const struct {
        struct request request;
        const char *profile;
    } cases[] = {{{.memory = 4000}, "1g.5gb"},   {{.memory = 4865}, "1g.6gb"},
                 {{.memory = 9000}, "1g.10gb"},  {{.memory = 9000, .cores = 25}, "2g.10gb"},
                 {{.memory = 30000}, "7g.40gb"}, {{.memory = 50000}, NULL}};
    AUTO(scene) scene = {0};
    const struct node *nodes[] = {add_node(&scene, "a", a100, ""), add_node(&scene, "b", a30, "")};
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_true(streq(partition_profile_for(nodes, 2, &cases[i].request, &(struct wishes){0}),
                          cases[i].profile));
}

TEST(pods_that_cannot_be_served_hide_no_others)
{
    AUTO(scene) scene = {0};
    add_node(&scene, "a", a100, "1g.5gb@0!|1g.5gb@0!");
    add_pods(&scene, 9, "mig-7g.40gb", 2, 0); /* offered only that node */
    add_node(&scene, "b", a100, "|");
    add_pods(&scene, 1, "mig-7g.40gb", 2, 0);
    assert_string_equal(plan(&scene), "---------y");

    AUTO(scene) mps = {0};
    add_node(&mps, "a", NULL, "39gb@0!");
    for (int size = 30; size > 0; size--) {
        AUTO_FREE char *resource = xprintf("gpu-%dgb", size);
        add_pods(&mps, 1, resource, 1, 0);
    }
    assert_string_equal(plan(&mps) + 28, "-y");
}

TEST(a_card_on_which_a_plan_failed_is_tried_last)
{
    AUTO(scene) scene = {0};
    AUTO(strings) troubled = {0};
    strings_add(&troubled, "GPU-a-0");
    draft_start(&scene.drafts[scene.n_drafts++], add_node(&scene, "a", a30, "1g.6gb@0!|"), false);
    scene.drafts[0].troubled = &troubled;
    add_pods(&scene, 1, "mig-2g.12gb", 1, 0);
    partition_plan(scene.drafts, 1, scene.pods, 1);
    assert_cuts(&scene, 0, 0, "1g.6gb@0");
    assert_cuts(&scene, 0, 1, "2g.12gb@0");
}

/* The reference: every legal layout of the card, against every set of the pods. */
struct outcome {
    int served[3]; /* by priority, highest first */
    int kept;      /* of the idle slices */
    double room;
};

struct brute {
    const struct layout *card;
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
    for (size_t i = 0; i < LENGTH(a.served); i++)
        if (a.served[i] != b.served[i])
            return a.served[i] > b.served[i];
    return a.kept != b.kept ? a.kept > b.kept : a.room > b.room;
}

static int count_kept(const struct brute *brute, uint32_t taken)
{
    int kept = 0, total[MAX_PROFILES];
    memcpy(total, brute->total, sizeof total);
    for (const struct cut *cut = brute->card->cuts;
         cut && cut < brute->card->cuts + brute->card->n_cuts; cut++) {
        const struct profile *profile = layout_profile(brute->card, cut->profile);
        size_t p = (size_t)(profile - brute->card->profiles);
        kept += !cut->used &&
                (brute->starts[p] >> cut->start & 1 ||
                 (!(cut_positions(brute->card, cut) & taken) && total[p]++ < profile->most));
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
            next.served[2 - brute->pods[i].priority] += (int)(set >> i & 1);
        next.kept = count_kept(brute, taken);
        next.room = carve_room(brute->card, taken);
        if (is_better(next, brute->best))
            brute->best = next;
    }
}

static void try_layouts(struct brute *brute, int start, uint32_t taken)
{
    if (start == 8) {
        try_pods(brute, taken);
        return;
    }
    try_layouts(brute, start + 1, taken);
    for (size_t p = 0; p < brute->card->n_profiles; p++) {
        const struct profile *profile = &brute->card->profiles[p];
        if (!(profile->starts >> start & 1) || profile_positions(profile, start) & taken ||
            brute->total[p] == profile->most)
            continue;
        brute->given[p]++, brute->total[p]++, brute->starts[p] ^= 1U << start;
        try_layouts(brute, start + 1, taken | profile_positions(profile, start));
        brute->given[p]--, brute->total[p]--, brute->starts[p] ^= 1U << start;
    }
}

/* Yields the positions in use. */
static uint32_t cut_at_random(struct layout *card, struct brute *brute, uint64_t *seed)
{
    uint32_t covered = 0, busy = 0;
    int count[MAX_PROFILES] = {0};
    for (unsigned tries = test_random(seed, 30); tries--;) {
        size_t p = test_random(seed, (unsigned)card->n_profiles);
        const struct profile *profile = &card->profiles[p];
        struct cut cut = {profile->name, NULL, (int32_t)test_random(seed, 8), !test_random(seed, 4),
                          true};
        uint32_t positions = profile_positions(profile, cut.start);
        if (!(profile->starts >> cut.start & 1) || positions & covered ||
            count[p]++ >= profile->most)
            continue;
        layout_add_cut(card, cut);
        covered |= positions;
        busy |= cut.used ? positions : 0;
        brute->total[p] += cut.used;
    }
    return busy;
}

static size_t ask_at_random(const struct layout *card, struct brute *brute, struct group *groups,
                            uint64_t *seed)
{
    size_t n_groups = 0;
    while (brute->n_pods < LENGTH(brute->pods) && (!n_groups || test_random(seed, 6))) {
        struct group *group = &groups[n_groups++];
        int wanted[MAX_PROFILES] = {0};
        *group = (struct group){.n_needs = 1 + !test_random(seed, 5)};
        for (size_t n = 0; n < group->n_needs; n++) {
            size_t p = test_random(seed, (unsigned)card->n_profiles);
            group->needs[n] = (struct need){card->profiles[p].name, 1 + !test_random(seed, 5)};
            wanted[p] += group->needs[n].count;
        }
        for (int priority = 2; priority >= 0; priority--) {
            for (unsigned n = test_random(seed, 4) / (priority ? 3 : 1);
                 n && brute->n_pods < LENGTH(brute->pods); n--) {
                group->members[group->n_members++].priority = brute->pods[brute->n_pods].priority =
                    priority;
                memcpy(brute->pods[brute->n_pods++].wanted, wanted, sizeof wanted);
            }
        }
        n_groups -= !group->n_members;
    }
    return n_groups;
}

static struct outcome judge(const struct layout *card, const struct layout *slices,
                            const struct group *groups, size_t n_groups)
{
    struct outcome outcome = {0};
    int spare[MAX_PROFILES] = {0}, count[MAX_PROFILES] = {0};
    uint32_t covered = 0, taken = 0;
    for (const struct cut *cut = slices->cuts; cut && cut < slices->cuts + slices->n_cuts; cut++) {
        const struct profile *profile = layout_profile(card, cut->profile);
        const struct cut *old = layout_cut(card, cut->profile, cut->start);
        assert_true(profile->starts >> cut->start & 1 && !(cut_positions(card, cut) & covered));
        assert_true(++count[profile - card->profiles] <= profile->most);
        covered |= cut_positions(card, cut);
        taken |= cut->used ? cut_positions(card, cut) : 0;
        spare[profile - card->profiles] += cut->used && !(old && old->used);
        outcome.kept += old && !old->used;
    }
    for (size_t c = 0; c < card->n_cuts; c++)
        assert_true(!card->cuts[c].used ||
                    layout_cut(slices, card->cuts[c].profile, card->cuts[c].start));
    for (const struct group *group = groups; group < groups + n_groups; group++) {
        for (size_t m = 0; m < group->served; m++) {
            outcome.served[2 - group->members[m].priority]++;
            for (size_t n = 0; n < group->n_needs; n++)
                spare[layout_profile(card, group->needs[n].profile) - card->profiles] -=
                    group->needs[n].count;
        }
    }
    assert_memory_equal(spare, (int[MAX_PROFILES]){0}, sizeof spare);
    outcome.room = carve_room(card, taken);
    return outcome;
}

TEST(one_card_is_cut_as_well_as_brute_force_can)
{
    int with_service = 0, rounds = getenv("KERF_THOROUGH") ? 20000 : 600;
    for (int round = 0; round < rounds; round++) {
        uint64_t seed = (uint64_t)round;
        AUTO(layouts) cards = {0};
        AUTO(layouts) drafts = {0};
        struct layout *card = add_card(&cards, "a", round % 5 ? a100 : a30, ""),
                      *slices = layouts_add(&drafts, *card);
        struct brute brute = {.card = card};
        struct group groups[8];
        uint32_t busy = cut_at_random(card, &brute, &seed);
        size_t n_groups = ask_at_random(card, &brute, groups, &seed);
        for (size_t c = 0; c < card->n_cuts; c++)
            layout_add_cut(slices, card->cuts[c]);
        try_layouts(&brute, 0, busy);
        with_service += carve(card, slices, groups, n_groups, (struct host){0});
        struct outcome ours = judge(card, slices, groups, n_groups);
        if (is_better(brute.best, ours) || is_better(ours, brute.best))
            fail_msg("round %d differs", round);
    }
    assert_true(with_service > rounds / 2);
}

RUN_TESTS(T(seven_small_slices_become_two_halves), T(mps_serves_the_most_pods),
          T(pods_that_cannot_be_served_hide_no_others),
          T(a_card_on_which_a_plan_failed_is_tried_last),
          T(two_pods_beat_one_that_wants_more_slices), T(a_layout_that_no_table_lists_is_found),
          T(a_busy_slice_blocks_only_what_overlaps_it), T(only_as_many_nodes_change_as_are_needed),
          T(an_urgent_pod_may_destroy_the_idle_slices_of_lesser_ones),
          T(a_plan_on_its_way_is_counted_on_and_its_doomed_slices_are_not_booked),
          T(a_held_slice_is_not_destroyed), T(a_pod_is_spread_over_the_cards_of_one_node),
          T(a_plan_keeps_to_the_nodes_and_processors_that_a_pod_may_have),
          T(mps_drops_as_few_idle_slices_as_it_can_and_says_what_is_short),
          T(a_new_card_is_filled_and_one_that_has_slices_is_adopted),
          T(a_share_gets_the_smallest_profile_that_holds_it),
          T(one_card_is_cut_as_well_as_brute_force_can))
