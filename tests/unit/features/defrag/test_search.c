#include <limits.h>

#include "core/reservation.h"
#include "features/defrag/scattered.h"
#include "vendor/nvidia/public/geometry.h"

struct small_cluster {
    struct ledger ledger;
    struct details_table details;
    struct search_result result;
};

static void small_cluster_done(struct small_cluster *cluster)
{
    search_result_done(&cluster->result);
    details_table_done(&cluster->details);
    ledger_done(&cluster->ledger);
}

static struct pod_info *put(struct small_cluster *cluster, struct sample_pod sample)
{
    AUTO_JSON *pod = pod_object(sample), *set = replica_set();
    details_put(&cluster->details, sample.name, pod, set, test_settings());
    return ledger_put_pod(&cluster->ledger, pod_read(pod, test_settings()));
}

#define PUT(cluster, ...) put(cluster, (struct sample_pod){.name = __VA_ARGS__})

static bool has_opted_in(UNUSED void *arg, const struct pod_info *info)
{
    return pod_has_opted_in(info->pod);
}

static struct search_terms terms_for(struct small_cluster *cluster)
{
    return (struct search_terms){&cluster->ledger, test_settings(),         &cluster->details, "w",
                                 MOST_MOVES,       .may_move = has_opted_in};
}

/* The plan for the pod "w", as "w>a-0 p>b-1", or else "none" or "no need". */
static const char *plan_of(struct small_cluster *cluster)
{
    static struct buf text;
    struct search_terms terms = terms_for(cluster);
    uint64_t generation = cluster->ledger.generation;
    search_result_done(&cluster->result);
    cluster->result = search_run(&terms, 0);
    assert_int_equal(cluster->ledger.generation, generation);
    if (cluster->result.outcome != SEARCH_FOUND)
        return cluster->result.outcome == SEARCH_NO_PLAN ? "none" : "no need";
    buf_clear(&text);
    for (size_t i = 0; i < cluster->result.plan.count; i++) {
        const struct place *place = &cluster->result.plan.places[i];
        buf_printf(&text, "%s%s>%s", i ? " " : "", place->name, place->devices.items->uuid);
    }
    return text.data;
}

/* "w" needs all of a card. "p" could make way on a-0 by going to b-0. */
static const char *plan_with(struct sample_pod p, struct sample_pod w, const char *spec_of_b)
{
    AUTO(small_cluster) cluster = {0};
    put_node(&cluster.ledger, "a", 1, "");
    put_node(&cluster.ledger, "b", 1, spec_of_b);
    PUT(&cluster, "fixed", "b-0", 8000, .cpu = 4, .annotations = "");
    p.name = "p", p.card = "a-0", p.mib = p.mib ? p.mib : 4000;
    w.name = "w", w.mib = w.mib ? w.mib : CARD_MIB;
    put(&cluster, p);
    put(&cluster, w);
    return plan_of(&cluster);
}

#define MOVED "w>a-0 p>b-0"
#define TAINT "'taints':[{'key':'k','effect':'NoSchedule'}]"

TEST(a_pod_moves_only_if_all_that_it_and_the_waiting_pod_ask_for_is_met)
{
    static const struct {
        struct sample_pod p, w;
        const char *spec_of_b, *expected;
    } cases[] = {
        {.expected = MOVED},
        {.w = {.mib = 12000}, .expected = "no need"},
        {.p = {.annotations = ""}, .expected = "none"},
        {.p = {.annotations = "'kerf.io/movable':'false'"}, .expected = "none"},
        {.p = {.mib = 8001}, .expected = "none"},
        {.p = {.cpu = 4}, .expected = MOVED},
        {.p = {.cpu = 5}, .expected = "none"},
        {.p = {.cpu = 4}, .w = {.cpu = 8}, .expected = MOVED},
        {.w = {.cpu = 9}, .expected = "none"},
        {.p = {.spec = "'priority':1,"}, .expected = "none"},
        {.p = {.owner = "w"}, .expected = "none"},
        {.p = {.spec = "'nodeSelector':{'name':'a'},"}, .expected = "none"},
        {.w = {.spec = "'nodeSelector':{'name':'b'},"}, .expected = "none"},
        {.p = {.annotations = OPTED_IN ",'nvidia.com/nouse-gpuuuid':'b-0'"}, .expected = "none"},
        {.p = {.annotations = OPTED_IN ",'kerf.io/loan':'true'"}, .expected = "none"},
        {.p = {.spec = "'volumes':[{'persistentVolumeClaim':{}}],"}, .expected = "none"},
        {.spec_of_b = "'unschedulable':true", .expected = "none"},
        {.spec_of_b = TAINT, .expected = "none"},
        {.p = {.spec = "'tolerations':[{'operator':'Exists'}],"},
         .spec_of_b = TAINT,
         .expected = MOVED},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *plan = plan_with(cases[i].p, cases[i].w, text_or(cases[i].spec_of_b, ""));
        if (!streq(plan, cases[i].expected))
            fail_msg("case %zu: %s", i, plan);
    }
}

static void put_budget(struct ledger *ledger, const char *name, int disruptions)
{
    AUTO_JSON *pdb = test_json("{'spec':{'selector':{'matchLabels':{'app':'x'}}},"
                               "'status':{'disruptionsAllowed':%d}}",
                               disruptions);
    test_put_pdb(ledger, name, pdb);
}

static void put_two_in_the_way(struct small_cluster *cluster)
{
    put_node(&cluster->ledger, "a", 1, "");
    put_node(&cluster->ledger, "b", 1, "");
    PUT(cluster, "fixed", "b-0", 8000, .annotations = "");
    PUT(cluster, "p", "a-0", 4000);
    PUT(cluster, "q", "a-0", 3000);
    PUT(cluster, "w", .mib = CARD_MIB);
}

TEST(a_plan_stays_within_each_disruption_budget)
{
    AUTO(small_cluster) cluster = {0};
    put_two_in_the_way(&cluster);
    put_budget(&cluster.ledger, "one", 1);
    assert_string_equal(plan_of(&cluster), "none");
    put_budget(&cluster.ledger, "one", 2);
    assert_string_equal(plan_of(&cluster), "w>a-0 p>b-0 q>b-0");
    put_budget(&cluster.ledger, "another", 2);
    assert_string_equal(plan_of(&cluster), "none");
}

TEST(a_replacement_keeps_off_room_that_is_held_for_another_pod)
{
    AUTO(small_cluster) cluster = {0};
    put_two_in_the_way(&cluster);
    struct pod_info *holders[] = {PUT(&cluster, "other", .mib = CARD_MIB),
                                  ledger_pod(&cluster.ledger, "w")};
    const char *expected[] = {"none", "w>a-0 p>b-0 q>b-0"};
    for (size_t i = 0; i < LENGTH(holders); i++) {
        struct strings cards = {0};
        strings_add(&cards, "b-0");
        struct node *node = ledger_node(&cluster.ledger, "b");
        ledger_reserve(&cluster.ledger, holders[i], node, &cards, 0);
        assert_string_equal(plan_of(&cluster), expected[i]);
        assert_ptr_equal(node->reservation->holder, holders[i]);
    }
}

static void put_quota(struct ledger *ledger, int mib)
{
    AUTO_JSON *quota = test_json("{'spec':{'hard':{'limits.nvidia.com/gpumem':'%d'}}}", mib);
    for_each_ledger_hook (sources)
        if (strstr(hooks->sources->path, "resourcequotas"))
            hooks->sources->put(ledger, "ns", "q", quota, test_settings());
}

TEST(a_move_neither_needs_quota_nor_frees_any)
{
    AUTO(small_cluster) cluster = {0};
    put_two_in_the_way(&cluster);
    put_quota(&cluster.ledger, 15000 + CARD_MIB);
    assert_string_equal(plan_of(&cluster), "w>a-0 p>b-0 q>b-0");
    put_quota(&cluster.ledger, 15000 + CARD_MIB - 1);
    assert_string_equal(plan_of(&cluster), "none");
}

TEST(a_plan_is_dropped_if_its_room_is_taken_between_steps)
{
    AUTO(small_cluster) cluster = {0};
    put_two_in_the_way(&cluster);
    struct search_terms terms = terms_for(&cluster);
    size_t n_steps = 1;
    struct move_search *search = search_start(&terms);
    while (!search_step(search, 0, &cluster.result))
        n_steps++;
    search_free(search);
    assert_int_equal(cluster.result.outcome, SEARCH_FOUND);
    search_result_done(&cluster.result);

    search = search_start(&terms);
    for (size_t i = 1; i < n_steps; i++)
        assert_false(search_step(search, 0, &cluster.result));
    ledger_remove_pod(&cluster.ledger, "fixed");
    ledger_put_node(&cluster.ledger, "b", NULL);
    assert_true(search_step(search, 0, &cluster.result));
    assert_int_equal(cluster.result.outcome, SEARCH_NO_PLAN);
    search_free(search);
}

/* MIG */

/* An A30, in which `used` has a bit for each 1g slice that is in use. The rest is not cut. */
static void put_mig_node(struct small_cluster *cluster, const char *name, unsigned used)
{
    static const struct mig_profile profiles[] = {{(char *)"1g.6gb", 5952, 1, 1, 4, 0xf},
                                                  {(char *)"2g.12gb", 11968, 2, 2, 2, 0x5},
                                                  {(char *)"4g.24gb", 24062, 4, 4, 1, 0x1}};
    AUTO(geometries) cards = {0};
    struct geometry *card = geometries_add(
        &cards, (struct geometry){.uuid = (char *)name, .type = (char *)"A30", .healthy = true});
    for (size_t i = 0; i < LENGTH(profiles); i++)
        geometry_add_profile(card, profiles[i]);
    for (int start = 0; start < 4; start++) {
        if (!(used >> start & 1))
            continue;
        geometry_add_partition(card, (struct partition){profiles->name, NULL, start, true, true});
        AUTO_FREE char *pod = xprintf("%s%d", name, start),
                       *id = xprintf("%s-1g.6gb-%d", name, start);
        PUT(cluster, pod, id, 5952, .limit = "'nvidia.com/mig-1g.6gb':1");
    }
    AUTO_FREE char *text = geometries_encode(&cards);
    AUTO_JSON *object = json_pack("{s{s{ss ss}}}", "metadata", "annotations", "kerf.io/agent", "1",
                                  "kerf.io/slices", text);
    struct error err;
    assert_int_equal(ledger_read_node(&cluster->ledger, name, object, test_settings(), &err), 0);
}

static const char *mig_plan(unsigned used_of_a, unsigned used_of_b, const char *limit)
{
    AUTO(small_cluster) cluster = {0};
    put_mig_node(&cluster, "a", used_of_a);
    put_mig_node(&cluster, "b", used_of_b);
    PUT(&cluster, "w", .limit = limit);
    return plan_of(&cluster);
}

TEST(slices_move_within_a_card_or_off_it_so_that_it_can_be_cut_anew)
{
    const char *half = "'nvidia.com/mig-2g.12gb':1", *whole = "'nvidia.com/mig-4g.24gb':1";
    assert_string_equal(mig_plan(0x3, 0xf, half), "no need");
    assert_string_equal(mig_plan(0x5, 0xf, half), "w>a-2g.12gb-0 a0>a-1g.6gb-3");
    assert_string_equal(mig_plan(0x7, 0xf, half), "none");
    assert_string_equal(mig_plan(0x7, 0x1, whole), "w>b-4g.24gb-0 b0>a-1g.6gb-3");
    assert_string_equal(mig_plan(0x7, 0x3, whole), "none");
}

/* Each of the 256 ways to fill two cards, against a count of the slices. */
TEST(a_whole_card_is_emptied_by_the_fewest_moves_onto_free_positions)
{
    for (unsigned both = 0; both < 256; both++) {
        unsigned used[] = {both & 0xf, both >> 4};
        AUTO(small_cluster) cluster = {0};
        put_mig_node(&cluster, "a", used[0]);
        put_mig_node(&cluster, "b", used[1]);
        PUT(&cluster, "w", .limit = "'nvidia.com/mig-4g.24gb':1");
        plan_of(&cluster);
        const struct move_plan *plan = &cluster.result.plan;
        int64_t fewest = min64(__builtin_popcount(used[0]), __builtin_popcount(used[1]));
        assert_int_equal(plan_moves(plan), __builtin_popcount(both) <= 4 ? fewest : 0);
        for (size_t i = 1; i < plan->count; i++) {
            const char *id = plan->places[i].devices.items->uuid;
            unsigned position = 1U << (id[strlen(id) - 1] - '0'), *card = &used[*id - 'a'];
            assert_int_not_equal(*id, *plan->places->node);
            assert_false(*card & position);
            *card |= position;
        }
    }
}

/* Small random clusters, in a model that shares no code with the search. */

enum { N_NODES = 3, CARDS_EACH = 2, N_CARDS = N_NODES * CARDS_EACH, MOST_PODS = 11, N_CPUS = 8 };

struct model_pod {
    int mib, cores, cpu;
    int card;
    bool is_movable;
};

struct model {
    struct model_pod pods[MOST_PODS], waiting;
    int n_pods, n_wanted, budget;
};

struct model_use {
    int mib[N_CARDS], cores[N_CARDS], cpu[N_NODES];
};

static void use_card(struct model_use *use, const struct model_pod *pod, int card)
{
    use->mib[card] += pod->mib;
    use->cores[card] += pod->cores;
}

static void use_all(struct model_use *use, const struct model_pod *pod, int card)
{
    use_card(use, pod, card);
    use->cpu[card / CARDS_EACH] += pod->cpu;
}

static bool card_holds(const struct model_use *use, int card)
{
    return use->mib[card] <= CARD_MIB && use->cores[card] <= 100;
}

static bool is_within_capacity(const struct model_use *use)
{
    for (int card = 0; card < N_CARDS; card++)
        if (!card_holds(use, card) || use->cpu[card / CARDS_EACH] > N_CPUS)
            return false;
    return true;
}

/* `to` has a card for each pod, or -1 if it stays. `cards` has a bit for each of the waiting pod's.
 */
static bool model_allows(const struct model *model, const int *to, unsigned cards)
{
    struct model_use during = {0}, after = {0};
    for (int i = 0; i < model->n_pods; i++) {
        const struct model_pod *pod = &model->pods[i];
        use_all(&during, pod, pod->card);
        use_all(&after, pod, to[i] < 0 ? pod->card : to[i]);
        if (to[i] >= 0)
            use_all(&during, pod, to[i]);
    }
    struct model_use held = during;
    after.cpu[__builtin_ctz(cards) / CARDS_EACH] += model->waiting.cpu;
    for (int card = 0; card < N_CARDS; card++) {
        if (cards >> card & 1) {
            use_card(&after, &model->waiting, card);
            use_card(&held, &model->waiting, card);
        }
    }
    for (int i = 0; i < model->n_pods; i++)
        if (to[i] >= 0 && !card_holds(&held, to[i]))
            return false;
    return is_within_capacity(&during) && is_within_capacity(&after);
}

static int fewest_on(const struct model *model, unsigned cards, int *to, int first, int n_moved)
{
    if (model_allows(model, to, cards))
        return n_moved;
    int fewest = INT_MAX;
    for (int i = first; i < model->n_pods && n_moved < model->budget; i++) {
        const struct model_pod *pod = &model->pods[i];
        if (!pod->is_movable || pod->card / CARDS_EACH != __builtin_ctz(cards) / CARDS_EACH)
            continue;
        for (to[i] = 0; to[i] < N_CARDS; to[i]++)
            fewest = (int)min64(fewest, fewest_on(model, cards, to, i + 1, n_moved + 1));
        to[i] = -1;
    }
    return fewest;
}

static int fewest_by_brute_force(const struct model *model)
{
    int to[MOST_PODS], fewest = INT_MAX;
    memset(to, -1, sizeof to);
    for (int node = 0; node < N_NODES; node++)
        for (unsigned cards = 1; cards < 1U << CARDS_EACH; cards++)
            if (__builtin_popcount(cards) == model->n_wanted)
                fewest = (int)min64(fewest, fewest_on(model, cards << node * CARDS_EACH, to, 0, 0));
    return fewest;
}

static struct model random_model(uint64_t seed)
{
    struct model model = {.n_wanted = 1 + !test_random(&seed, 3),
                          .budget = 2 + (int)test_random(&seed, 3)};
    model.waiting = (struct model_pod){.mib = 1000 * (11 + (int)test_random(&seed, 6))};
    model.waiting.cores = 10 * (1 + (int)test_random(&seed, 9));
    model.waiting.cpu = (int)test_random(&seed, 7);
    struct model_use use = {0};
    for (int i = 0; i < MOST_PODS; i++) {
        struct model_pod pod = {.card = i < N_CARDS ? i : (int)test_random(&seed, N_CARDS)};
        pod.mib = 1000 * (2 + (int)test_random(&seed, 8));
        pod.cores = 10 * (1 + (int)test_random(&seed, 4));
        pod.cpu = (int)test_random(&seed, 3);
        pod.is_movable = test_random(&seed, 5);
        struct model_use with = use;
        use_all(&with, &pod, pod.card);
        if (is_within_capacity(&with)) {
            use = with;
            model.pods[model.n_pods++] = pod;
        }
    }
    return model;
}

static void put_model(struct small_cluster *cluster, const struct model *model)
{
    for (int node = 0; node < N_NODES; node++)
        put_node(&cluster->ledger, (char[]){(char)('a' + node), 0}, CARDS_EACH, "");
    for (int i = 0; i < model->n_pods; i++) {
        const struct model_pod *pod = &model->pods[i];
        AUTO_FREE char *name = xprintf("%c", 'A' + i);
        AUTO_FREE char *card =
            xprintf("%c-%d", 'a' + pod->card / CARDS_EACH, pod->card % CARDS_EACH);
        PUT(cluster, name, card, pod->mib, pod->cores, pod->cpu,
            .annotations = pod->is_movable ? OPTED_IN : "");
    }
    const struct model_pod *pod = &model->waiting;
    PUT(cluster, "w", NULL, pod->mib, pod->cores, pod->cpu, model->n_wanted);
    put_budget(&cluster->ledger, "all", model->budget);
}

static int card_number(const struct device_allocation *device)
{
    return (device->uuid[0] - 'a') * CARDS_EACH + device->uuid[2] - '0';
}

static bool model_allows_plan(const struct model *model, const struct move_plan *plan)
{
    int to[MOST_PODS];
    memset(to, -1, sizeof to);
    unsigned cards = 0;
    for (size_t i = 0; i < plan->places->devices.count; i++)
        cards |= 1U << card_number(&plan->places->devices.items[i]);
    for (size_t i = 1; i < plan->count; i++) {
        int pod = *plan->places[i].name - 'A';
        assert_true(model->pods[pod].is_movable);
        to[pod] = card_number(plan->places[i].devices.items);
    }
    return __builtin_popcount(cards) == model->n_wanted && model_allows(model, to, cards);
}

TEST(a_plan_overbooks_nothing_at_any_time_and_has_the_fewest_moves)
{
    int n_by_moves[5] = {0}, n_without_plan = 0;
    for (uint64_t seed = 1; seed <= 1500; seed++) {
        struct model model = random_model(seed);
        AUTO(small_cluster) cluster = {0};
        put_model(&cluster, &model);
        const char *text = plan_of(&cluster);
        const struct search_result *result = &cluster.result;
        int fewest = fewest_by_brute_force(&model);
        int found = result->outcome == SEARCH_NO_PLAN ? INT_MAX : (int)plan_moves(&result->plan);
        if (found != fewest || (result->plan.count && !model_allows_plan(&model, &result->plan)))
            fail_msg("seed %d: %s, where the fewest moves are %d", (int)seed, text, fewest);
        if (fewest == INT_MAX)
            n_without_plan++;
        else
            n_by_moves[fewest]++;
    }
    assert_true(n_by_moves[1] > 100 && n_by_moves[2] > 50 && n_by_moves[3] > 10);
    assert_true(n_without_plan > 100);
}

RUN_TESTS(T(a_pod_moves_only_if_all_that_it_and_the_waiting_pod_ask_for_is_met),
          T(a_plan_stays_within_each_disruption_budget),
          T(a_replacement_keeps_off_room_that_is_held_for_another_pod),
          T(a_move_neither_needs_quota_nor_frees_any),
          T(a_plan_is_dropped_if_its_room_is_taken_between_steps),
          T(slices_move_within_a_card_or_off_it_so_that_it_can_be_cut_anew),
          T(a_whole_card_is_emptied_by_the_fewest_moves_onto_free_positions),
          T(a_plan_overbooks_nothing_at_any_time_and_has_the_fewest_moves))
