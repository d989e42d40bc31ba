/* Nodes without kerf's agent. The tests play kubelet and the other plugin. */
#include "world.h"

#define PLUGIN_UID "plugin-7"
#define HAMI_CARD(n) "GPU-" #n ",10,16384,100," MODEL ",0,true:"

/* A node of Sunfish with no cards, whose plugin's pod has this name. */
static void start_without_agent(struct world *world, const char *plugin)
{
    world_start(world, 2);
    patch_node(world, test_json("{'metadata':{'annotations':{'" NODE_AGENT "':null,'" NODE_CARDS
                                "':null}},'status':{'allocatable':{'nvidia.com/gpu':'0'}}}"));
    json_object_set_new(json_at(world->node, "status"), "capacity", json_object());
    struct pod *pod = test_pod(PLUGIN_UID, "", "'nodeName':'n'");
    set_string(&pod->name, plugin);
    pod->is_daemon = true;
    ledger_put_pod(&world->ledger, pod);
}

static void advertise(struct world *world, int ids)
{
    patch_node(world, test_json("{'status':{'capacity':{'nvidia.com/gpu':'%d'},"
                                "'allocatable':{'nvidia.com/gpu':'%d'}}}",
                                ids, ids));
}

/* Lets control run, and returns how many cards the request then has online. */
static int64_t run(struct world *world)
{
    for (int turn = 0; turn < 12; turn++) {
        world->now += 100;
        run_control(world);
    }
    struct attach_input input = input_of(world);
    AUTO(attach_progress) progress = {0};
    attach_progress_add(&input, &world->requests[0], &progress);
    return progress.attached;
}

static void register_with_hami(struct world *world, const char *cards)
{
    patch_node(world, test_json("{'metadata':{'annotations':{'" NODE_CARDS "':'%s'}}}", cards));
}

TEST(cards_are_counted_and_not_the_ids_of_hamis_plugin)
{
    AUTO(world) world;
    start_without_agent(&world, "hami-device-plugin-x7k2p");
    world.requests[0].size = 2;
    assert_int_equal(run(&world), 0);
    assert_null(ledger_pod(&world.ledger, PLUGIN_UID)); /* it looks for cards only as it starts */
    register_with_hami(&world, HAMI_CARD(2));
    advertise(&world, 10);
    assert_int_equal(run(&world), 1);
    assert_contains(world.retry.note.text, "more than 1 cards, of 10 IDs each");
    register_with_hami(&world, HAMI_CARD(2) HAMI_CARD(3));
    assert_int_equal(run(&world), 1);
    advertise(&world, 20);
    assert_int_equal(run(&world), 2);
    advertise(&world, 10);
    assert_int_equal(run(&world), 0);
}

TEST(replicas_are_known_by_nvidias_label_or_else_by_a_count_that_does_not_divide)
{
    for (int has_label = 0; has_label < 2; has_label++) {
        AUTO(world) world;
        start_without_agent(&world, "nvidia-device-plugin-daemonset-x7k2p");
        if (has_label)
            patch_node(&world, test_json("{'metadata':{'labels':{'" NODE_REPLICAS "':'10'}}}"));
        world.requests[0].size = 3;
        run(&world);
        for (int cards = 1; cards < 3; cards++) {
            advertise(&world, 10 * cards);
            assert_int_equal(run(&world), has_label ? cards : 0);
            assert_contains(world.retry.note.text, has_label ? "10 IDs each" : NODE_REPLICAS);
        }
        advertise(&world, 30);
        assert_int_equal(run(&world), 3);
    }
}

TEST(a_plugin_that_no_label_stops_is_replaced_after_a_detach)
{
    AUTO(world) world;
    start_without_agent(&world, "hami-device-plugin-x7k2p");
    attached_cards_add(&world.fabric_node.record.cards,
                       (struct attached_card){(char *)"ns/a", (char *)MODEL, .shown = true});
    patch_node(&world, fabric_node_patch(&world.fabric_node, &world.fabric_node.record));
    world.cards[OWN].attached = true;
    advertise(&world, 10);
    run(&world);
    assert_int_equal(world.fabric_node.record.change.step, FABRIC_STEP_RECOUNT);
    assert_null(ledger_pod(&world.ledger, PLUGIN_UID));
    advertise(&world, 0);
    run(&world);
    assert_int_equal(world.fabric_node.record.change.step, FABRIC_STEP_NONE);
}

#define DEVICE(attribute, uuid)                             \
    "{'attributes':{'" attribute "':{'string':'" uuid "'}," \
    "'productName':{'string':'" MODEL "'}}}"
#define OWN_DEVICES DEVICE("parentUUID", "GPU-0") "," DEVICE("parentUUID", "GPU-0")

/* Passes the object through the source's mask, as the watch does. Takes it. */
static void put_object(struct published_cards *published, int kind, json_t *object)
{
    const struct published_source *source = &published_sources[kind];
    AUTO_FREE char *text = json_write(object);
    struct error err;
    AUTO_JSON *kept = json_read(text, strlen(text), source->mask, &err);
    json_decref(object);
    assert_string_equal(source->node_of(kept), "n");
    source->put(published, "key", kept);
}

static void publish(struct published_cards *published, const char *devices)
{
    put_object(published, PUBLISHED_DEVICES,
               test_json("{'spec':{'driver':'" GPU_DRA_DRIVER "','nodeName':'n','pool':{'name':"
                         "'n'},'devices':[%s]}}",
                         devices));
}

static void claim_for(struct published_cards *published, const char *pod)
{
    put_object(published, PUBLISHED_CLAIMS,
               test_json("{'status':{'reservedFor':[{'uid':'%s'}],'allocation':{'devices':{"
                         "'results':[{'driver':'other','pool':'m'},{'driver':'" GPU_DRA_DRIVER
                         "','pool':'n'}]}}}}",
                         pod));
}

TEST(resource_slices_show_a_card_and_claims_hold_it)
{
    AUTO(world) world;
    AUTO(published_cards) published = {0};
    start_without_agent(&world, "dra-driver-nvidia-gpu-kubelet-plugin-x7k2p");
    world.published = &published;
    publish(&published, OWN_DEVICES);
    world.requests[0].size = 1;
    assert_int_equal(run(&world), 0);
    assert_contains(world.retry.note.text, "waiting for a ResourceSlice");
    assert_null(ledger_pod(&world.ledger, PLUGIN_UID));
    publish(&published, OWN_DEVICES "," DEVICE("uuid", "GPU-2") "," DEVICE("uuid", "GPU-3"));
    assert_int_equal(run(&world), 0);
    assert_contains(world.retry.note.text, "cannot tell");
    publish(&published, OWN_DEVICES "," DEVICE("uuid", "GPU-2"));
    assert_int_equal(run(&world), 1);
    assert_string_equal(world.fabric_node.record.cards.items[0].uuid, "GPU-2");
    publish(&published, OWN_DEVICES);
    assert_int_equal(run(&world), 0);
    publish(&published, OWN_DEVICES "," DEVICE("uuid", "GPU-2"));

    for (int i = 2; i < 4; i++)
        ledger_put_pod(&world.ledger, test_pod(uuids[i], "", "'nodeName':'n'"));
    claim_for(&published, uuids[2]);
    world.requests[0].size = 0;
    world.lacks_taint = true;
    run(&world);
    assert_contains(world.retry.note.text, "DeviceTaintRule");
    assert_true(!ledger_pod(&world.ledger, uuids[2]) && ledger_pod(&world.ledger, uuids[3]));
    assert_int_equal(count_attached(&world), 1);
    world.lacks_taint = false;
    run(&world);
    assert_int_equal(count_attached(&world), 0);

    /* Until the node's own card is back, it could pass for the next one that is attached. */
    publish(&published, "");
    run(&world);
    assert_int_equal(world.fabric_node.record.change.step, FABRIC_STEP_RECOUNT);
    publish(&published, OWN_DEVICES);
    run(&world);
    assert_int_equal(world.fabric_node.record.change.step, FABRIC_STEP_NONE);
}

RUN_TESTS(T(cards_are_counted_and_not_the_ids_of_hamis_plugin),
          T(replicas_are_known_by_nvidias_label_or_else_by_a_count_that_does_not_divide),
          T(a_plugin_that_no_label_stops_is_replaced_after_a_detach),
          T(resource_slices_show_a_card_and_claims_hold_it))
