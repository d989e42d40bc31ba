#include "cmd/drain/plan.h"
#include "inspect/owners.h"
#include "support.h"

#define CARD(uuid, index) \
    "{\\\"id\\\":\\\"" uuid "\\\",\\\"index\\\":" #index ",\\\"count\\\":10,\\\"devmem\\\":16384}"

static struct node *put_two_cards(struct ledger *ledger)
{
    return test_node(ledger, "n", "[" CARD("GPU-1", 0) "," CARD("GPU-1-2", 5) "]");
}

/* The UUIDs that the text names, or the error. */
static const char *cards_named(const struct node *node, const char *text)
{
    static struct error err;
    AUTO(drain_target) target = {0};
    AUTO_JSON *cards = NULL;
    if (drain_target_parse(&target, text, &err) == 0)
        cards = drain_target_cards(&target, node, &err);
    AUTO_FREE char *uuids = cordon_annotation(NULL, cards, true);
    if (uuids)
        error_write(&err, "%s", uuids);
    return err.text;
}

TEST(a_card_is_named_by_its_index_or_its_uuid)
{
    AUTO(ledger) ledger = {0};
    const struct node *node = put_two_cards(&ledger);
    assert_string_equal(cards_named(node, "n"), "GPU-1,GPU-1-2");
    assert_string_equal(cards_named(node, "node/n:5"), "GPU-1-2");
    assert_string_equal(cards_named(node, "n:GPU-1,0"), "GPU-1");
    assert_string_equal(cards_named(node, "n:0,1"), "n has no card \"1\"; it has 0, 5");
    assert_contains(cards_named(node, "n:"), "is not NODE or NODE:INDEX");
    assert_contains(cards_named(node, "../n:0"), "is not NODE or NODE:INDEX");
    assert_contains(cards_named(test_node(&ledger, "m", "[]"), "m"), "lists no NVIDIA card");
}

TEST(a_cordon_keeps_the_entries_of_other_cards)
{
    AUTO_JSON *cards = test_json("[{'id':'b'},{'id':'c'}]");
    AUTO_FREE char *added = cordon_annotation("a, b", cards, true);
    AUTO_FREE char *removed = cordon_annotation("b,a,b", cards, false);
    assert_string_equal(added, "a,b,c");
    assert_string_equal(removed, "a");
    assert_null(cordon_annotation("c", cards, false));
}

TEST(only_the_pods_on_the_card_are_found)
{
    AUTO(ledger) ledger = {0};
    const struct node *node = put_two_cards(&ledger);
    test_running(&ledger, "on", "n", "GPU-1", 100, 0);
    test_running(&ledger, "cut", "n", "GPU-1-1g.5gb-0", 100, 0);
    test_running(&ledger, "beside", "n", "GPU-1-2", 100, 0);
    ledger_put_pod(&ledger, test_pod("plain", "", "'nodeName':'n'"));
    ledger_put_pod(
        &ledger, test_pod("unbooked", "", "'nodeName':'n','containers':[" SHARE("c", 1, 1, 0) "]"));
    AUTO_JSON *cards = test_json("[{'id':'GPU-1'}]");
    AUTO_JSON *pods = pods_on_cards(node, cards, false), *all = pods_on_cards(node, cards, true);
    assert_true(json_object_size(pods) == 2 && json_at(pods, "on") && json_at(pods, "cut"));
    assert_true(json_object_size(all) == 3 && json_at(all, "unbooked"));
}

#define OWNED_BY(kind) "'ownerReferences':[{'kind':'" kind "','controller':true}]"

TEST(pods_are_judged_as_by_kubectl)
{
    static const struct {
        const char *metadata, *spec;
        struct drain_rules rules;
        enum drain_fate fate;
    } cases[] = {
        {OWNED_BY("Job"), "", {0}, DRAIN_EVICT},
        {"", "", {0}, DRAIN_REFUSE},
        {"'ownerReferences':[{'kind':'Job'}]", "", {0}, DRAIN_REFUSE},
        {"", "", {.force = true}, DRAIN_EVICT},
        {"'deletionTimestamp':'x'", "", {0}, DRAIN_EVICT},
        {OWNED_BY("DaemonSet"), "", {.force = true}, DRAIN_REFUSE},
        {OWNED_BY("DaemonSet"), "", {.ignores_daemon_sets = true}, DRAIN_LEAVE},
        {"'annotations':{'kubernetes.io/config.mirror':''}", "", {0}, DRAIN_LEAVE},
        {OWNED_BY("Job"), "'volumes':[{'emptyDir':{}}]", {.force = true}, DRAIN_REFUSE},
        {OWNED_BY("Job"), "'volumes':[{'emptyDir':{}}]", {.deletes_empty_dirs = true}, DRAIN_EVICT},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *pod =
            test_json("{'metadata':{%s},'spec':{%s}}", cases[i].metadata, cases[i].spec);
        const char *why;
        if (drain_judge(pod, cases[i].rules, &why) != cases[i].fate)
            fail_msg("case %zu: %s", i, text_or(why, "it is evicted"));
    }
}

TEST(an_owners_kind_has_the_spellings_of_kubectl)
{
    static const char *const words[] = {"deploy", "Deployment", "deployments.apps"};
    for (size_t i = 0; i < LENGTH(words); i++)
        assert_string_equal(owner_kind_named(words[i])->kind, "Deployment");
    assert_null(owner_kind_named("jobs.batch.volcano.sh"));
    assert_null(owner_kind_named(""));
}

RUN_TESTS(T(a_card_is_named_by_its_index_or_its_uuid), T(a_cordon_keeps_the_entries_of_other_cards),
          T(only_the_pods_on_the_card_are_found), T(pods_are_judged_as_by_kubectl),
          T(an_owners_kind_has_the_spellings_of_kubectl))
