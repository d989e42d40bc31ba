/* Plans that are written by hand, in nos's annotations. */
#include "control/virtual_control.h"
#include "features/partition/model/counts.h"
#include "features/partition/partitioned_world.h"
#include "inspect/cards.h"

#define COUNT(key, value) "'" NODE_PLAN_COUNTS key "':'" value "'"
#define GONE(key) "'" NODE_PLAN_COUNTS key "':null"

/* Two A100s and an MPS card, as control has planned them. The caller owns it. */
static json_t *planned_node(void)
{
    AUTO(geometries) cards = {0};
    add_card(&cards, "a", a100, "1g.5gb@0! 1g.5gb@1 1g.5gb@4");
    add_card(&cards, "a", a100, "7g.40gb@0");
    add_card(&cards, "a", NULL, "10gb@0");
    json_t *object = partitioned_node_object(&cards);
    json_t *annotations = json_at(object, "metadata", "annotations");
    json_object_update_new(annotations,
                           test_json("{" COUNT("0-1g.5gb", "3") "," COUNT("1-7g.40gb", "1") "}"));
    AUTO_JSON *counts = counts_read(annotations);
    counts_write_own(annotations, counts);
    return object;
}

static struct node *show_edited(json_t *object, const char *edits)
{
    json_object_update_new(node_writes, test_json("{%s}", edits));
    add_written(json_at(object, "metadata", "annotations"));
    json_object_clear(node_writes);
    struct node *node = show_node("a", object);
    pass_seconds(1);
    return node;
}

static void assert_status(const struct node *node, const char *text)
{
    AUTO_JSON *report = json_object();
    add_cards_report(report, (struct report_scope){.node = node});
    assert_contains(text_or(json_text_at(report, "plan"), "none"), text);
}

TEST(the_cards_that_were_edited_get_exactly_those_slices)
{
    static const struct {
        const char *edits, *first, *second, *third;
    } cases[] = {
        {GONE("1-7g.40gb") "," COUNT("1-3g.20gb", "2"), "1g.5gb@0 1g.5gb@1 1g.5gb@4",
         "3g.20gb@0 3g.20gb@4", "10gb@0"},
        {COUNT("0-1g.5gb", "2") "," COUNT("0-3g.20gb", "1"), "1g.5gb@0 1g.5gb@1 3g.20gb@4",
         "7g.40gb@0", "10gb@0"},
        {COUNT("0-1g.5gb", "1") "," COUNT("1-7g.40gb", "0"), "1g.5gb@0", "", "10gb@0"},
        {COUNT("2-20gb", "2"), "1g.5gb@0 1g.5gb@1 1g.5gb@4", "7g.40gb@0", "20gb@0 20gb@1"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        new_partitioned_world();
        AUTO_JSON *object = planned_node();
        show_edited(object, cases[i].edits);
        assert_planned(0, cases[i].first);
        assert_planned(1, cases[i].second);
        assert_planned(2, cases[i].third);
        assert_string_not_equal(written(NODE_PLAN), "1");

        add_written(json_at(object, "metadata", "annotations"));
        assert_false(counts_are_by_hand(json_at(object, "metadata", "annotations")));
    }
}

TEST(a_plan_by_hand_keeps_the_id_that_came_with_it)
{
    new_partitioned_world();
    AUTO_JSON *object = planned_node();
    show_edited(object, "'" NODE_PLAN "':'mine'," GONE("1-7g.40gb"));
    assert_planned(1, "");
    assert_null(written(NODE_PLAN));
    add_written(json_at(object, "metadata", "annotations"));
    assert_status(show_node("a", object), "being applied");
}

TEST(a_plan_that_cannot_be_carried_out_is_refused_whole_with_the_reason)
{
    static const char *const cases[][2] = {
        {GONE("0-1g.5gb"), "card 0: the 1g.5gb at 0 would be destroyed, but it is in use"},
        {COUNT("0-4g.20gb", "1"), "card 0: those slices do not fit on it together, with the"},
        {COUNT("1-1g.5gb", "1"), "card 1: those slices do not fit"},
        {COUNT("2-20gb", "3"), "card 2: those slices do not fit"},
        {COUNT("1-7g.79gb", "1"), "card 1: it has no MIG profile 7g.79gb"},
        {COUNT("0-1g.5gb", "1") "," COUNT("3-1g.5gb", "1"), "card 3: no such card is in MIG"},
        {COUNT("0-1g.5gb", "many"), "spec-gpu-0-1g.5gb is not a number"},
        {COUNT("0-1g.5gb", "-1"), "spec-gpu-0-1g.5gb is not a number"},
        {COUNT("first", "1"), "spec-gpu-first does not end in INDEX-PROFILE"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        new_partitioned_world();
        AUTO_JSON *object = planned_node();
        assert_status(show_edited(object, cases[i][0]), cases[i][1]);
        assert_int_equal(json_object_size(node_writes), 0);
    }
}

TEST(a_refused_plan_holds_no_pod_up_and_is_carried_out_once_it_can_be)
{
    for (int pod_waits = 0; pod_waits < 2; pod_waits++) {
        struct ledger *ledger = new_partitioned_world();
        AUTO_JSON *object = planned_node();
        struct node *node = show_node("a", object);
        const struct geometry *card = &node_partitions(node)->geometries.items[1];
        put_user("user", node, card, card->partitions, 100);
        show_edited(object, "'" NODE_PLAN "':'2'," GONE("1-7g.40gb"));
        assert_null(written(NODE_PLAN_PARTITIONS));
        if (pod_waits)
            schedule("a,", "'containers':[" WITH_LIMITS("c", "'nvidia.com/mig-2g.10gb':'1'") "]");
        else
            ledger_remove_pod(ledger, "user");
        pass_seconds(6);
        assert_planned(1, pod_waits ? "7g.40gb@0" : "");
        assert_int_equal(written(NODE_PLAN) != NULL, pod_waits);
    }
}

TEST(a_plan_from_before_the_copy_of_the_counts_is_left_as_it_is)
{
    new_partitioned_world();
    AUTO_JSON *object = planned_node();
    show_edited(object, "'" NODE_PLAN_OWN_COUNTS "':null," COUNT("0-1g.5gb", "7"));
    assert_int_equal(json_object_size(node_writes), 1);
    assert_string_equal(written(NODE_PLAN_OWN_COUNTS), "{\"0-1g.5gb\":\"7\",\"1-7g.40gb\":\"1\"}");
}

TEST(a_plan_that_comes_with_the_label_waits_for_its_card)
{
    new_partitioned_world();
    AUTO(geometries) cards = {0};
    add_card(&cards, "a", a30, "");
    AUTO_JSON *object = partitioned_node_object(&cards);
    json_t *annotations = json_at(object, "metadata", "annotations");
    json_object_set_new(annotations, NODE_MODE_STATUS,
                        json_string("{\"cards\":[{\"id\":\"b\",\"index\":1,\"wanted\":\"mig\"}]}"));
    assert_status(show_edited(object, "'" NODE_PLAN_PARTITIONS "':null," COUNT("1-2g.12gb", "1")),
                  "not begun");
    assert_null(written(NODE_PLAN_PARTITIONS));

    add_card(&cards, "a", a30, "");
    AUTO_FREE char *text = geometries_encode(&cards);
    json_object_set_new(annotations, NODE_PARTITIONS, json_string(text));
    show_edited(object, "'" NODE_MODE_STATUS "':null");
    assert_planned(0, "1g.6gb@0 1g.6gb@1 1g.6gb@2 1g.6gb@3");
    assert_planned(1, "2g.12gb@0");
}

RUN_TESTS(T(the_cards_that_were_edited_get_exactly_those_slices),
          T(a_plan_by_hand_keeps_the_id_that_came_with_it),
          T(a_plan_that_cannot_be_carried_out_is_refused_whole_with_the_reason),
          T(a_refused_plan_holds_no_pod_up_and_is_carried_out_once_it_can_be),
          T(a_plan_from_before_the_copy_of_the_counts_is_left_as_it_is),
          T(a_plan_that_comes_with_the_label_waits_for_its_card))
