/* The controller, on a ledger that the test feeds as the watch would. */
#include "control/virtual_control.h"
#include "core/late_booking.h"
#include "features/late_booking/controller.h"
#include "features/quota/quota.h"
#include "teams.h"

#define BOOKING "hami.io/vgpu-devices-allocated"
#define WHOLE(count) "'containers':[" WITH_LIMITS("c", "'nvidia.com/gpu':" #count) "]"
#define TWO_CARDS "a,10,16000,100,Tesla T4,0,true:b,10,24000,100,NVIDIA A10,0,true:"

static void *booker;
static json_t *written; /* by pod: the annotations of its last patch */

static json_t *record_write(UNUSED const char *method, const char *path, const json_t *body)
{
    if (world->write_status != 200)
        return NULL;
    json_object_set(written, basename(path), json_at(body, "metadata", "annotations"));
    return json_object();
}

static struct ledger *begin(void)
{
    struct ledger *ledger = new_world();
    static void *bookers[16]; /* like the worlds, they stay within reach */
    static size_t n_bookers;
    struct error err;
    booker = bookers[n_bookers++] = late_booking_control.start(&world->control, &err);
    json_decref(written);
    written = json_object();
    world->serve = record_write;
    test_node(ledger, "n", TWO_CARDS);
    return ledger;
}

static struct pod_info *see(const char *name, const char *annotations, const char *spec)
{
    AUTO_FREE char *bound = xprintf("'nodeName':'n',%s", spec);
    struct pod_info *info =
        ledger_put_pod(&world->control.ledger, test_pod(name, annotations, bound));
    late_booking_control.pod_changed(booker, info);
    return info;
}

static const char *stored(const char *name, const char *key)
{
    pass_seconds(1);
    return text_or(json_text_at(written, name, key), "");
}

static const char *place_share(struct ledger *ledger)
{
    return test_place(ledger, ledger_node(ledger, "n"),
                      test_pod("share", "", "'containers':[" SHARE("c", 1, 1000, 0) "]"));
}

TEST(a_card_that_is_booked_or_assumed_is_not_free)
{
    struct ledger *ledger = begin();
    test_running(ledger, "small", "n", "a", 1000, 0);
    see("first", "", WHOLE(1));
    see("second", "", WHOLE(1));
    assert_string_equal(stored("first", BOOKING), "b,NVIDIA,24000,100:;");
    assert_string_equal(stored("first", "hami.io/vgpu-node"), "n");
    assert_contains(stored("second", POD_BOOKING_REFUSED), "n has no free card for it");

    ledger = begin();
    assert_contains(place_share(ledger), ",NVIDIA,1000,0:;");
    see("pair", "", WHOLE(2));
    assert_contains(stored("pair", POD_BOOKING_REFUSED), "has room on only 1");
}

TEST(the_cards_count_before_the_write_and_through_its_failures)
{
    struct ledger *ledger = begin();
    world->write_status = 500;
    see("pair", "", WHOLE(2));
    assert_contains(place_share(ledger), "at most 0 MiB");
    assert_string_equal(stored("pair", BOOKING), "");
    see("pair", "'kerf.io/other':'x'", WHOLE(2));
    assert_contains(place_share(ledger), "at most 0 MiB");
    assert_int_equal(quota_namespace(ledger, "ns")->used.memory, 40000);
    world->write_status = 200;
    pass_seconds(10);
    assert_contains(stored("pair", BOOKING), "a,NVIDIA,16000,100:");
}

TEST(another_leaders_booking_takes_the_place_of_ours)
{
    struct ledger *ledger = begin();
    world->write_status = 500;
    see("p", "'nvidia.com/use-gputype':'A10'", WHOLE(1));
    const struct devices *cards = node_cards(ledger_node(ledger, "n"));
    assert_int_equal(cards->items[1].used.slots, 1);
    see("p", "'" BOOKING "':'a,NVIDIA,16000,100:;'", WHOLE(1));
    assert_int_equal(cards->items[0].used.slots, 1);
    assert_int_equal(cards->items[1].used.slots, 0);
    world->write_status = 200;
    pass_seconds(10);
    assert_int_equal(json_object_size(written), 0);
}

TEST(a_replica_that_may_not_act_decides_before_it_next_places_a_pod)
{
    struct ledger *ledger = begin();
    world->control.stopping_since = 1;
    struct pod_info *info = see("pair", "", WHOLE(2));
    assert_string_equal(stored("pair", BOOKING), "");
    world->control.stopping_since = 0;
    late_booking_control.pre_filter(booker, info);
    assert_contains(place_share(ledger), "at most 0 MiB");
}

TEST(an_agent_that_is_handing_over_is_no_reason_to_refuse)
{
    struct ledger *ledger = begin();
    ledger_put_lease(ledger, "n", 0, now_ms());
    see("p", "'nvidia.com/use-gputype':'T4'", WHOLE(1));
    assert_string_equal(stored("p", BOOKING), "a,NVIDIA,16000,100:;");
}

TEST(a_pod_on_another_plugins_node_is_booked_once_the_agent_has_the_node)
{
    struct ledger *ledger = begin();
    test_put_node(ledger, "n", "", "'nvidia.com/gpu':'2'");
    see("p", "", WHOLE(1));
    pass_seconds(1);
    assert_int_equal(json_object_size(written), 0);
    test_node(ledger, "n", TWO_CARDS);
    late_booking_control.node_changed(booker, "n", written);
    assert_contains(stored("p", BOOKING), ",100:;");
}

TEST(admissions_checks_and_the_quota_apply)
{
    struct ledger *ledger = begin();
    see("root", "",
        WHOLE(1) ",'initContainers':[{'name':'i','securityContext':{'privileged':true}}]");
    assert_contains(stored("root", POD_BOOKING_REFUSED), "container i is privileged");
    AUTO_JSON *quota = test_json("{'spec':{'hard':{'limits.nvidia.com/gpumem':'20000'}}}");
    quota_ledger_hooks.sources->put(ledger, "ns", "q", quota, test_settings());
    see("within", "", WHOLE(1));
    see("over", "", WHOLE(1));
    assert_string_equal(stored("within", BOOKING), "a,NVIDIA,16000,100:;");
    assert_contains(stored("over", POD_BOOKING_REFUSED), "quota");
}

TEST(a_teams_ceiling_applies)
{
    put_quota(begin(), "ns", MAX(CARDS(1)));
    see("within", "", WHOLE(1));
    see("over", "", WHOLE(1));
    assert_contains(stored("within", BOOKING), ",100:;");
    assert_contains(stored("over", POD_BOOKING_REFUSED), "TeamOverBudget");
}

TEST(other_pods_are_left_alone)
{
    begin();
    see("share", "", "'containers':[" SHARE("c", 1, 1000, 0) "]");
    see("ours", "", WHOLE(1) ",'schedulerName':'kerf-scheduler'");
    see("refused", "'" POD_BOOKING_REFUSED "':'no'", WHOLE(1));
    see("admitted", "", WHOLE(1) "},'status':{'startTime':'2026-01-01T00:00:00Z'");
    see("plain", "", "'containers':[{'name':'c'}]");
    pass_seconds(1);
    assert_int_equal(json_object_size(written), 0);
}

RUN_TESTS(T(a_card_that_is_booked_or_assumed_is_not_free),
          T(the_cards_count_before_the_write_and_through_its_failures),
          T(another_leaders_booking_takes_the_place_of_ours),
          T(a_replica_that_may_not_act_decides_before_it_next_places_a_pod),
          T(an_agent_that_is_handing_over_is_no_reason_to_refuse),
          T(a_pod_on_another_plugins_node_is_booked_once_the_agent_has_the_node),
          T(admissions_checks_and_the_quota_apply), T(a_teams_ceiling_applies),
          T(other_pods_are_left_alone))
