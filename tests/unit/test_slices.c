#include "agent/checkpoint.h"
#include "agent/slices/verdict.h"
#include "cut_cards.h"
#include "device/mig.h"
#include "support.h"

TEST(a_plan_that_no_card_could_hold_is_refused_with_its_cause)
{
    static const struct {
        const struct profile *profiles;
        const char *cuts, *cause;
    } cases[] = {
        {a100, "4g.20gb@0 3g.20gb@4", NULL},
        {a100, "", NULL},
        {a100, "9g.9gb@0", "no profile 9g.9gb"},
        {a100, "1g.5gb@7", "cannot start at 7"},
        {a100, "1g.5gb@63", "cannot start at 63"},
        {a100, "3g.20gb@0 1g.5gb@3", "1g.5gb at 3 overlaps"},
        {a100, "1g.5gb.me@0 1g.5gb.me@1", "at most 1 of 1g.5gb.me"},
        {NULL, "20gb@0 20gb@63", NULL},
        {NULL, "20gb@0 21gb@1", "41000 MiB in all, where 48 and 40448 MiB fit"},
        {NULL, "1g.5gb@0", "no MPS slice"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(layouts) card = {0};
        AUTO(layouts) plan = {0};
        struct error err;
        int result = verdict_check(add_card(&card, "n", cases[i].profiles, ""),
                                   add_card(&plan, "n", NULL, cases[i].cuts), &err);
        assert_int_equal(result, cases[i].cause ? -1 : 0);
        if (cases[i].cause)
            assert_contains(err.text, cases[i].cause);
    }
}

TEST(the_change_is_the_smallest_and_mends_half_made_slices)
{
    static const struct {
        const char *wanted;
        uint64_t taken, doomed;
        bool creates;
    } cases[] = {
        {"1g.5gb@0 2g.10gb@2 1g.5gb@6", 0, 0x40, true},
        {"1g.5gb@0 2g.10gb@2 1g.5gb@6", 0x40, 0, false},
        {"2g.10gb@2", 0, 0x41, false},
        {"1g.5gb@0 1g.10gb@2", 0, 0x44, true},
        {"", 0x45, 0x45, false},
    };
    AUTO(layouts) cards = {0};
    struct layout *card = add_card(&cards, "n", a100, "1g.5gb@0 2g.10gb@2 1g.5gb@6");
    card->cuts[0].uuid = xstrdup("MIG-a");
    card->cuts[1].uuid = xstrdup("MIG-b");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(layouts) plan = {0};
        struct verdict verdict =
            verdict_of(card, add_card(&plan, "n", NULL, cases[i].wanted), cases[i].taken);
        assert_int_equal(verdict.doomed, cases[i].doomed);
        assert_int_equal(verdict.creates, cases[i].creates);
    }
}

TEST(the_drivers_names_become_those_of_nvidias_plugin)
{
    static const char *const cases[][2] = {{"MIG 7g.80gb", "7g.80gb"},
                                           {"MIG 1g.5gb+me", "1g.5gb.me"},
                                           {"MIG 1g.24gb-me", "1g.24gb-me"},
                                           {"1g.24gb+me.all", "1g.24gb.me.all"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_FREE char *text = xstrdup(cases[i][0]);
        assert_string_equal(mig_profile_name(text), cases[i][1]);
    }
    const char *minors = "config 1\ngpu11/gi1/access 1497\ngpu1/gi1/access2 9\ngpu1/gi1/access 147";
    assert_int_equal(mig_find_minor(minors, "gpu1/gi1/access"), 147);
    assert_int_equal(mig_find_minor(minors, "gpu1/gi2/access"), -1);
}

TEST(the_whole_checkpoint_says_which_slices_kubelet_lists)
{
    AUTO_JSON *file = test_json(
        "{'Data':{'PodDeviceEntries':[{'PodUID':'q','ContainerName':'c','ResourceName':'r/nic'}],"
        "'RegisteredDevices':{'nvidia.com/gpu':['GPU-a-0'],'nvidia.com/"
        "mig-1g.5gb':['MIG-a'],'nvidia.com/gpu-3gb':null}}}");
    AUTO_FREE char *text = json_write(file);
    AUTO(admission) admission = {0};
    struct error err;
    assert_int_equal(checkpoint_parse(&admission, text, strlen(text), NULL, &err), 0);
    assert_string_equal(admission.served->resource, "r/nic");
    assert_int_equal(admission.registered.count, 1);
    assert_string_equal(admission.registered.items[0], "MIG-a");
}

RUN_TESTS(T(a_plan_that_no_card_could_hold_is_refused_with_its_cause),
          T(the_change_is_the_smallest_and_mends_half_made_slices),
          T(the_drivers_names_become_those_of_nvidias_plugin),
          T(the_whole_checkpoint_says_which_slices_kubelet_lists))
