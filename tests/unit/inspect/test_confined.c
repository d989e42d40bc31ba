/* What a reader of one namespace is told, and what blocks a pod. */
#include "inspect/awaited.h"
#include "inspect/hooks.h"
#include "inspect/waiting.h"
#include "inspect/why.h"
#include "teams.h"

/* A plugin that was written with no thought of confinement. */
static struct decision gossip(const struct cycle *cycle, struct trace *trace)
{
    AUTO(buf) names = {0};
    for (const struct pod_info *info = cycle->ledger->pod_infos; info; info = info->hh.next)
        buf_join(&names, " ", info->pod->name);
    trace_add(trace, "gossip", false, "%s", buf_text(&names));
    return (struct decision){0};
}

static json_t *gossip_rows(UNUSED struct cluster *cluster, UNUSED const char *namespace)
{
    return json_pack("[s]", "secret");
}

static const struct module gossip_module = {
    .name = "gossip",
    .feature = "gossip",
    .sched = &(const struct sched_plugin){.post_filter = gossip,
                                          .step = "gossip",
                                          .cost = COST_NEW_HARDWARE},
    .inspect = &(const struct inspect_hooks){
        .table = &(const struct status_table){.key = "gossip", .rows = gossip_rows}}};

extern const struct module quota_module;
USE_MODULES(&nvidia_module, &quota_module, &budget_module, &loan_module, &partition_module,
            &gossip_module)

/* These stand in for the API server, which has only pods with no selectors. */
static const struct ledger *listed;

bool awaited_list(UNUSED struct kube *kube, UNUSED struct kube_query query, json_item_fn *item,
                  void *arg)
{
    for (const struct pod_info *info = listed->unbound; info; info = info->next) {
        AUTO_JSON *pod = test_json("{'metadata':{'uid':'%s'},'spec':{}}", info->pod->uid);
        item(arg, pod);
    }
    return true;
}

json_t *awaited_call(UNUSED struct kube *kube, const char *method, const char *path,
                     UNUSED json_t *body, UNUSED int *ret_status, UNUSED struct error *err)
{
    fail_msg("%s %s", method, path);
    return NULL;
}

/* A pod of the namespace "mine". `more` is a part of its spec that ends with a comma. */
static json_t *own_pod(const char *limits, const char *more)
{
    return test_json("{'metadata':{'name':'p','uid':'p','namespace':'mine'},'spec':{%s"
                     "'schedulerName':'kerf-scheduler','containers':[" WITH_LIMITS("c", "%s") "]}}",
                     more, limits);
}

static struct confinement confine(struct ledger *ledger)
{
    struct confinement scope = {NULL, ledger, test_settings(), "kerf", "mine"};
    listed = ledger;
    confinement_begin(&scope);
    return scope;
}

static json_t *explain(struct ledger *ledger, const char *limits, const char *more)
{
    AUTO_JSON *pod = own_pod(limits, more);
    struct confinement scope = confine(ledger);
    struct error err;
    json_t *report = confined_why(&scope, pod, &err);
    assert_non_null(report);
    return report;
}

static const char *summary_of(struct ledger *ledger, const char *limits, const char *more)
{
    static struct buf text;
    AUTO_JSON *report = explain(ledger, limits, more);
    buf_clear(&text);
    buf_printf(&text, "%s", json_text_at(report, "summary"));
    return text.data;
}

#define MIB(amount) "'nvidia.com/gpu':1,'nvidia.com/gpumem':" #amount

static void put_resource_quota(struct ledger *ledger, const char *name, int memory)
{
    AUTO_JSON *object = test_json("{'spec':{'hard':{'limits.nvidia.com/gpumem':'%d'}}}", memory);
    put_quota_object(ledger, "resourcequotas", "mine", name, object);
}

TEST(a_pod_can_never_fit_only_if_no_empty_node_would_take_it)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_cards(&ledger, "n", 2, 40);
    POD(&ledger, "other-1", "n0", 40);
    node_cards(node)->items[1].cordoned = true;
    assert_string_equal(summary_of(&ledger, MIB(40960), ""), "is waiting");
    assert_string_equal(summary_of(&ledger, "'nvidia.com/gpu':2", ""), "is waiting");
    assert_contains(summary_of(&ledger, MIB(40961), ""), "can never fit: none of the present");
    assert_contains(summary_of(&ledger, "'nvidia.com/gpu':3", ""), "can never fit");
    assert_contains(summary_of(&ledger, MIB(1) ",'cpu':65", "'overhead':{'cpu':65},"),
                    "can never fit");
    assert_contains(summary_of(&ledger, MIB(1), "'nodeSelector':{'a':'b'},"), "match no present");
    assert_contains(summary_of(&ledger, "'nvidia.com/mig-1g.5gb':1", ""), "can never fit");
    ledger_put_lease(&ledger, "n", 0, 1);
    assert_string_equal(summary_of(&ledger, MIB(1), ""), "is waiting");
}

TEST(the_quota_that_blocks_is_named_and_no_other)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 2, 40);
    put_resource_quota(&ledger, "loose", 90000);
    put_resource_quota(&ledger, "tight", 20480);
    put_resource_quota(&ledger, "roomy", 80000);
    POD(&ledger, "mine-1", "n0", 10);
    assert_string_equal(summary_of(&ledger, MIB(10240), ""), "is waiting");
    assert_string_equal(summary_of(&ledger, MIB(10241), ""),
                        "is waiting, since the ResourceQuota tight has no room for it");
    assert_string_equal(summary_of(&ledger, MIB(20481), ""),
                        "can never fit: it asks for more than all of the ResourceQuota tight");
}

TEST(the_budget_that_blocks_is_named)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 2, 40);
    put_quota(&ledger, "mine", MAX(GB(20)));
    POD(&ledger, "mine-1", "n0", 10);
    assert_string_equal(summary_of(&ledger, MIB(20480), ""),
                        "is waiting, since the ElasticQuota mine/q has no room for it");
    assert_string_equal(summary_of(&ledger, MIB(30720), ""),
                        "can never fit: it asks for more than all of the ElasticQuota mine/q");
}

TEST(waiting_pods_come_in_line_with_their_size_age_and_reason)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 1, 40);
    POD(&ledger, "other-1", "n0", 30);
    struct pod_info *pods[] = {POD(&ledger, "mine-late", NULL, 20, 25, .born = 62),
                               POD(&ledger, "mine-huge", NULL, 50, .born = 61),
                               POD(&ledger, "mine-small", NULL, 5, .priority = 1, .born = 63)};
    for (size_t i = 0; i < LENGTH(pods); i++)
        pods[i]->pod->is_ours = true;
    struct confinement scope = confine(&ledger);
    AUTO_JSON *report = confined_status(&scope, NULL);
    const json_t *waiting = json_at(report, "waiting"), *late = json_array_get(waiting, 2);
    assert_contains(json_text_at(json_array_get(waiting, 0), "reason"), "a card has room");
    assert_contains(json_text_at(json_array_get(waiting, 1), "reason"), "even if empty");
    assert_string_equal(json_text_at(late, "size"), "1 x 20480 MiB, 25%");
    assert_string_equal(json_text_at(late, "since"), "2026-01-01T00:01:02Z");
    assert_contains(json_text_at(late, "reason"), "at most 10240 MiB");
    assert_null(json_at(late, "never"));
}

TEST(a_card_shows_only_what_the_namespace_has_booked_of_it)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 2, 40);
    put_cards(&ledger, "m", 1, 40);
    POD(&ledger, "other-1", "n0", 30, 50);
    POD(&ledger, "other-2", "n1", 30, 50);
    POD(&ledger, "other-3", "m0", 30, 50);
    POD(&ledger, "mine-1", "n1", 4, 10);
    struct confinement scope = confine(&ledger);
    AUTO_JSON *report = confined_status(&scope, NULL);
    assert_int_equal(json_array_size(json_at(report, "nodes")), 1);
    const json_t *cards = json_at(json_array_get(json_at(report, "nodes"), 0), "cards");
    assert_int_equal(json_array_size(cards), 1);
    assert_int_equal(json_int_at(json_array_get(cards, 0), "bookedMiB"), 4096);
    assert_int_equal(json_int_at(json_array_get(cards, 0), "bookedCores"), 10);
}

TEST(a_pod_of_another_namespace_is_not_explained)
{
    AUTO(ledger) ledger = {0};
    struct confinement scope = confine(&ledger);
    scope.namespace = "other";
    AUTO_JSON *pod = own_pod(MIB(1), "");
    struct error err;
    assert_null(confined_why(&scope, pod, &err));
}

static void put_random_teams(struct ledger *ledger, uint64_t *seed)
{
    if (test_random(seed, 4))
        put_quota(ledger, "secret1", MIN(GB(10)));
    unsigned own = test_random(seed, 3);
    AUTO_JSON *composite = test_json("{'spec':{'namespaces':['mine','secret2']," MIN(GB(60)) "}}");
    if (own == 1)
        put_quota(ledger, "mine", MIN(GB(40)) "," MAX(GB(60)));
    else if (own == 2)
        put_quota_object(ledger, COMPOSITE, "kerf", "both", composite);
    put_pdb(ledger, "secret1", (int)test_random(seed, 2));
    put_pdb(ledger, "secret3", 0);
}

static void put_random_pods(struct ledger *ledger, uint64_t *seed)
{
    static const char *const namespaces[] = {"mine", "secret1", "secret1", "secret2", "secret3"};
    static const char *const cards[] = {"n0", "n1", "m0", NULL};
    for (int i = 0, count = 14 + (int)test_random(seed, 2); i < count; i++) {
        AUTO_FREE char *name = xprintf("%s-%d", namespaces[test_random(seed, 5)], i);
        struct pod_spec spec = {name, cards[i % 4], 10, .priority = (int)test_random(seed, 3)};
        spec.is_loan = !test_random(seed, 8);
        spec.labels = test_random(seed, 2) ? "'app':'x'" : NULL;
        struct pod_info *info = put_pod_spec(ledger, spec);
        info->pod->is_ours = true;
        if (spec.card || test_random(seed, 3))
            continue;
        struct strings held = {0};
        strings_add(&held, "m0");
        ledger_reserve(ledger, info, ledger_node(ledger, "m"), &held, 0);
    }
}

TEST(no_report_names_anything_of_another_namespace)
{
    static const char *const hidden[] = {"of another namespace", "of other namespaces",
                                         "but a disruption budget puts", "guarantee of both",
                                         "is held for a large pod"};
    struct error err;
    assert_int_equal(settings_set(test_settings(), "compositeQuotaNamespaces", "kerf", &err), 0);
    int n_met[LENGTH(hidden)] = {0};
    for (uint64_t round = 0; round < 300; round++) {
        uint64_t seed = round;
        AUTO(ledger) ledger = {0};
        put_cards(&ledger, "n", 2, 40);
        put_cards(&ledger, "m", 1, 40);
        put_random_teams(&ledger, &seed);
        put_random_pods(&ledger, &seed);
        AUTO_FREE char *limits = xprintf("'nvidia.com/gpu':1,'nvidia.com/gpumem':%u",
                                         10240 * (1 + test_random(&seed, 3)));
        AUTO_FREE char *more = xprintf("'priority':%d,", (int)test_random(&seed, 5) - 1);
        AUTO_JSON *why = explain(&ledger, limits, more);
        struct confinement scope = confine(&ledger);
        AUTO_JSON *both = json_pack("[Oo]", why, confined_status(&scope, NULL));
        AUTO_FREE char *text = json_write(both);
        if (strstr(text, "secret") || strstr(text, "kerf/"))
            fail_msg("seed %d: %s", (int)round, text);
        for (size_t i = 0; i < LENGTH(hidden); i++)
            n_met[i] += strstr(text, hidden[i]) != NULL;
    }
    for (size_t i = 0; i < LENGTH(hidden); i++)
        if (!n_met[i])
            fail_msg("no report had \"%s\"", hidden[i]);
}

TEST(an_administrator_is_told_the_names)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 1, 40);
    POD(&ledger, "secret-1", "n0", 40);
    AUTO_JSON *pod = own_pod(MIB(1), "'priority':1,"), *report = json_object();
    why_add_steps(report, &ledger, ledger_put_pod(&ledger, pod_read(pod, test_settings())), pod,
                  NULL);
    AUTO_FREE char *text = json_write(report);
    assert_contains(text, "it fits on n without secret/secret-1");
    assert_contains(text, "\"secret-1 p\"");
}

RUN_TESTS(T(a_pod_can_never_fit_only_if_no_empty_node_would_take_it),
          T(the_quota_that_blocks_is_named_and_no_other), T(the_budget_that_blocks_is_named),
          T(waiting_pods_come_in_line_with_their_size_age_and_reason),
          T(a_card_shows_only_what_the_namespace_has_booked_of_it),
          T(a_pod_of_another_namespace_is_not_explained),
          T(no_report_names_anything_of_another_namespace), T(an_administrator_is_told_the_names))
