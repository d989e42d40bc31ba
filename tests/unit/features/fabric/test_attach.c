/* The state machine against a model of a node, its agent and a fabric, any of which may fail. */
#include "features/fabric/plan/inventory.h"
#include "world.h"

TEST(whatever_fails_no_card_is_leaked_or_pulled_from_a_pod_and_the_node_is_restored)
{
    int moved = 0;
    for (uint64_t seed = 1; seed <= (getenv("KERF_THOROUGH") ? 600 : 12); seed++) {
        AUTO(world) world;
        world_start(&world, seed);
        AUTO_JSON *before = json_deep_copy(world.node);
        world.calm = false;
        live(&world, 400);
        moved += world.moved;
        settle_on(&world, 2, 1);
        settle_on(&world, 0, 0);
        assert_true(json_equal(before, world.node));
    }
    assert_true(moved > 30);
}

TEST(a_drain_that_is_overdue_restores_the_node_and_is_tried_again)
{
    AUTO(world) world;
    world_start(&world, 1);
    settle_on(&world, 1, 0);
    start_pod(&world, number_of(world.fabric_node.record.cards.items[0].uuid));
    world.requests[0].size = 0;
    live(&world, 1);
    assert_true(world.fabric_node.cordoned);
    world.now += STEP_TIMEOUT_MS;
    live(&world, 5);
    assert_false(world.fabric_node.cordoned || world.fabric_node.reservation ||
                 world.fabric_node.releases);
    struct attach_input input = input_of(&world);
    AUTO(attach_progress) progress = {0};
    attach_progress_add(&input, &world.requests[0], &progress);
    assert_contains(progress.note.text, "to leave; trying again");
    settle_on(&world, 0, 0);
}

TEST(sunfish_is_not_sent_two_names_for_one_model)
{
    AUTO(world) world;
    world_start(&world, 2);
    settle_on(&world, 2, 0);
    world.requests[1].model = "T4";
    world.requests[1].size = 1;
    live(&world, 20);
    assert_int_equal(count_attached(&world), 2);
}

TEST(a_node_that_another_has_reserved_is_left_alone)
{
    AUTO(world) world;
    world_start(&world, 1);
    patch_node(&world, test_json("{'metadata':{'labels':{'" NODE_RESERVATION "':'other'}}}"));
    world.requests[0].size = 1;
    live(&world, 20);
    assert_int_equal(count_attached(&world), 0);
    patch_node(&world, test_json("{'metadata':{'labels':{'" NODE_RESERVATION "':null}}}"));
    settle_on(&world, 1, 0);
}

TEST(built_in_cards_that_the_driver_shows_late_are_not_taken_for_the_fabrics)
{
    for (uint64_t seed = 1; seed <= 2; seed++) {
        AUTO(world) world;
        world_start(&world, seed);
        world.no_driver = true;
        world.requests[0].size = 1;
        live(&world, 150);
        /* Only a card whose UUID the fabric gives is attached meanwhile. */
        assert_int_equal(count_attached(&world), world.names_cards);
        world.no_driver = false;
        settle_on(&world, 1, 0);
        assert_true(number_of(world.fabric_node.record.cards.items[0].uuid) >= OWN);
    }
}

TEST(an_outage_of_sunfish_costs_no_pod_its_card)
{
    AUTO(world) world;
    world_start(&world, 2);
    settle_on(&world, 1, 0);
    int busy = number_of(world.fabric_node.record.cards.items[0].uuid);
    start_pod(&world, busy);
    world.down = true;
    world.requests[1].size = 1;
    live(&world, 10);
    world.requests[1].size = 0;
    live(&world, 250);
    assert_true(world.cards[busy].has_pod && !world.fabric_node.cordoned);
}

TEST(a_card_that_cannot_be_told_from_the_built_in_ones_goes_only_once_it_is_named)
{
    AUTO(world) world;
    world_start(&world, 2);
    world.cards[OWN].attached = world.cards[OWN].known = true;
    AUTO(attached_cards) inherited = {0};
    attached_cards_add(&inherited,
                       (struct attached_card){(char *)"ns/a", (char *)MODEL, .shown = true});
    world.requests[0].inherited = inherited;
    settle_on(&world, 1, 0);
    world.requests[0].inherited = (struct attached_cards){0};
    world.requests[0].size = 0;
    live(&world, 20);
    assert_int_equal(world.fabric_node.record.change.step, FABRIC_STEP_NONE);
    assert_int_equal(count_attached(&world), 1);
    world.requests[0].named = uuids[OWN];
    settle_on(&world, 0, 0);
}

TEST(the_cards_of_a_lost_request_go_back_only_when_idle)
{
    AUTO(world) world;
    world_start(&world, 1);
    settle_on(&world, 2, 0);
    int busy = number_of(world.fabric_node.record.cards.items[0].uuid);
    start_pod(&world, busy);
    world.requests[0] = (struct attach_request){"ns/c", "c", "n", MODEL, .size = 0};
    live(&world, 40);
    assert_true(count_attached(&world) == 1 && world.cards[busy].has_pod);
    end_pod(&world, busy);
    settle_on(&world, 0, 0);
}

/*
 * Returns the planned cards as 10 * T4s + A100s. Writes to `marks` a "+" for each pod that gets
 * room, and a "-" for each that does not.
 */
static int64_t plan_inventory(struct world *world, const char *const *specs, struct buf *marks)
{
    AUTO(fabric_inventory) inventory = {0};
    struct error err;
    assert_int_equal(fabric_inventory_add(&inventory, "A100,40000,1", &err) |
                         fabric_inventory_add(&inventory, "T4,100,3", &err),
                     0);
    struct pod_info *waiting[8];
    struct node *node = ledger_node(&world->ledger, "n");
    size_t count = 0;
    for (; specs[count]; count++) {
        waiting[count] = ledger_put_pod(
            &world->ledger, test_pod((char[]){(char)('a' + count), 0}, "", specs[count]));
        ledger_mark_unschedulable(&world->ledger, waiting[count], &node, 1);
    }
    struct inventory_node node_input = {&world->fabric_node, &world->fabric_node.record,
                                        .retry = &world->retry};
    fabric_inventory_plan(&(struct inventory_input){&inventory, &world->ledger, test_settings(),
                                                    &node_input, 1, world->now, 0},
                          waiting, count);
    buf_clear(marks);
    for (size_t i = 0; i < count; i++)
        buf_printf(marks, "%s", waiting[i] ? "-" : node_input.pods.count ? "+" : "?");
    strings_done(&node_input.pods);
    return node_input.sizes[0] * 10 + node_input.sizes[1];
}

#define WANTS(count, memory) "'containers':[" SHARE("c", count, memory, 0) "]"
#define PODS(...) ((const char *const[]){__VA_ARGS__, NULL})

TEST(the_pool_gives_no_card_for_one_that_kubelet_has_yet_to_report)
{
    AUTO(world) world;
    AUTO(buf) marks = {0};
    world_start(&world, 1);
    world.ledger.nodes->resources.device_ids = 0;
    assert_int_equal(plan_inventory(&world, PODS(WANTS(1, 50)), &marks), 0);
    assert_string_equal(marks.data, "+");

    /* On a node whose plugin is not kerf's, nothing says that they ever will be. */
    world.ledger.nodes->resources.managed = false;
    buf_clear(&marks);
    plan_inventory(&world, PODS(WANTS(1, 50)), &marks);
    assert_string_equal(marks.data, "-");
}

TEST(the_pool_takes_the_fewest_and_smallest_cards_and_counts_those_on_their_way)
{
    AUTO(world) world;
    AUTO(buf) marks = {0};
    world_start(&world, 1);
    start_pod(&world, 0);
    start_pod(&world, 1);
    assert_int_equal(plan_inventory(&world, PODS(WANTS(1, 50)), &marks), 10);
    assert_int_equal(
        plan_inventory(&world, PODS(WANTS(1, 500), WANTS(1, 500), WANTS(1, 50000)), &marks), 1);
    assert_string_equal(marks.data, "+--"); /* the node's cards have one slot each */
    assert_int_equal(plan_inventory(&world, PODS(WANTS(2, 50), WANTS(2, 50), WANTS(1, 50)), &marks),
                     30);
    assert_string_equal(marks.data, "+-+");

    attached_cards_add(&world.fabric_node.record.cards,
                       (struct attached_card){(char *)"pool:T4", .model = (char *)"T4"});
    attached_cards_add(&world.fabric_node.record.cards,
                       (struct attached_card){(char *)"ns/a", .model = (char *)"T4"});
    assert_int_equal(plan_inventory(&world, PODS(WANTS(1, 50), WANTS(1, 50)), &marks), 10);
    assert_string_equal(marks.data, "++");
    world.fabric_node.may_use_inventory = false;
    plan_inventory(&world, PODS(WANTS(2, 50), WANTS(1, 50)), &marks);
    assert_string_equal(marks.data, "+-");
}

RUN_TESTS(T(whatever_fails_no_card_is_leaked_or_pulled_from_a_pod_and_the_node_is_restored),
          T(a_drain_that_is_overdue_restores_the_node_and_is_tried_again),
          T(sunfish_is_not_sent_two_names_for_one_model),
          T(a_node_that_another_has_reserved_is_left_alone),
          T(built_in_cards_that_the_driver_shows_late_are_not_taken_for_the_fabrics),
          T(an_outage_of_sunfish_costs_no_pod_its_card),
          T(a_card_that_cannot_be_told_from_the_built_in_ones_goes_only_once_it_is_named),
          T(the_cards_of_a_lost_request_go_back_only_when_idle),
          T(the_pool_gives_no_card_for_one_that_kubelet_has_yet_to_report),
          T(the_pool_takes_the_fewest_and_smallest_cards_and_counts_those_on_their_way))
