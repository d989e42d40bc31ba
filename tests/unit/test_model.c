#include "support.h"

TEST(cards_are_stored_as_hami_stores_them)
{
    AUTO(cards) cards = {0};
    AUTO(cards) again = {0};
    struct error err;
    assert_int_equal(cards_decode(&cards, "GPU-a,10,23028,100,NVIDIA A10,0,true:", &err), 0);
    AUTO_FREE char *text = cards_encode(&cards);
    assert_string_equal(text, "[{\"id\":\"GPU-a\",\"count\":10,\"devmem\":23028,\"devcore\":100,"
                              "\"type\":\"NVIDIA A10\",\"mode\":\"hami-core\",\"health\":true}]");
    assert_int_equal(cards_decode(&again, text, &err), 0);
    assert_true(cards_equal(&cards, &again));
    cards_done(&cards);
    assert_int_equal(cards_decode(&cards, "GPU-b,4,100,100,T4,-1,false,3,mig:", &err), 0);
    assert_true(cards.items[0].index == 3 && !cards.items[0].healthy &&
                streq(cards.items[0].mode, "mig"));
}

TEST(a_malformed_card_list_names_its_fault)
{
    static const char *const cases[][2] = {
        {"[{\"id\":\"a\"},{\"id\":\"b\",\"devmem\":-5}]",
         "card 2: devmem: expected a whole number"},
        {"[{\"id\":\"a\"},{\"id\":\"a\"}]", "card 2: a is listed twice"},
        {"[{\"id\":\"a,b\"}]", "card 1: id: expected a UUID"},
        {"[7]", "card 1: id"},
        {"[{", "JSON"},
        {"GPU-a,10,lots,100,T4,0,true:", "card 1: devmem"},
        {"nonsense", "7 or 9 fields"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(cards) cards = {0};
        struct error err;
        assert_int_equal(cards_decode(&cards, cases[i][0], &err), -1);
        assert_contains(err.text, cases[i][1]);
        assert_int_equal(cards.count, 0);
    }
}

static struct pod *booked(const char *booking)
{
    AUTO_FREE char *annotations = xprintf("'hami.io/vgpu-devices-allocated':'%s'", booking);
    return test_pod("p", annotations,
                    "'nodeName':'n','containers':[{'name':'plain'}," SHARE("gpu", 2, 5, 1) "]");
}

TEST(all_of_hamis_spellings_of_an_empty_entry_read_alike)
{
    static const char *const texts[] = {";a,NVIDIA,5,1:b,NVIDIA,5,1:;",
                                        ",,0,0:;a,NVIDIA,5,1:b,NVIDIA,5,1:;",
                                        "a,NVIDIA,5,1,extra:b,NVIDIA,5,1:;"};
    for (size_t i = 0; i < LENGTH(texts); i++) {
        struct pod *pod = booked(texts[i]);
        AUTO_FREE char *text = grants_encode(&pod->grants, pod->n_containers);
        assert_null(pod->fault);
        assert_string_equal(text, texts[0]);
        pod_free(pod);
    }
}

TEST(a_malformed_booking_is_the_pods_fault)
{
    static const char *const cases[][2] = {
        {";a,NVIDIA,5:;", "entry 2: expected uuid,NVIDIA,MiB,cores"},
        {";a,NVIDIA,-5,1:;", "memory \"-5\""},
        {";a,NVIDIA,5,1:a,NVIDIA,5,1:;", "a is named twice"},
        {";../x,NVIDIA,5,1:;", "not a UUID"},
        {";a,NVIDIA,5,1:;", "does not match"},
        {";a,NVIDIA,5,1:b,NVIDIA,5,1:;','hami.io/vgpu-node':'other",
         "names other, but the pod is on n"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct pod *pod = booked(cases[i][0]);
        assert_contains(pod->fault ? pod->fault : "", cases[i][1]);
        pod_free(pod);
    }
}

TEST(a_pod_that_asks_for_nothing_holds_nothing)
{
    struct pod *pod = test_pod("p", "'hami.io/vgpu-devices-allocated':'a,NVIDIA,5,1:;'",
                               "'nodeName':'n','containers':[{'name':'c'}]");
    assert_int_equal(pod->grants.count, 0);
    pod_free(pod);
}

TEST(a_pod_that_missed_the_webhook_is_read_alike_or_is_faulty)
{
    struct pod *whole = test_pod(
        "p", "", "'containers':[{'name':'c','resources':{'limits':{'nvidia.com/gpu':1}}}]");
    struct pod *bare = test_pod(
        "p", "", "'containers':[{'name':'c','resources':{'limits':{'nvidia.com/gpumem':5}}}]");
    assert_int_equal(whole->requests->cores, 100);
    assert_contains(bare->fault, "asks for nvidia.com/gpumem but not for nvidia.com/gpu");
    pod_free(whole);
    pod_free(bare);
}

TEST(the_switch_for_the_limiter_can_be_forbidden)
{
    for (int allowed = 0; allowed < 2; allowed++) {
        test_settings()->may_disable_control = allowed;
        struct pod *pod = test_pod(
            "p", "",
            "'containers':[{'name':'c','env':[{'name':'CUDA_DISABLE_CONTROL','value':'True'}],"
            "'resources':{'limits':{'nvidia.com/gpu':1}}}]");
        assert_int_equal(pod->requests->unlimited, allowed);
        pod_free(pod);
    }
}

TEST(processors_are_counted_as_the_scheduler_counts_them)
{
#define CPU(name, cpu, more) \
    "{'name':'" name "','resources':{'requests':{'cpu':'" cpu "','memory':'1Mi'}}" more "}"
    struct pod *pod = test_pod(
        "p", "",
        "'overhead':{'cpu':'10m'},'initContainers':[" CPU(
            "side", "1",
            ",'restartPolicy':'Always'") "," CPU("init", "4",
                                                 "") "],'containers':[" CPU("a", "500m",
                                                                            "") "," CPU("b", "1",
                                                                                        "") "]");
    assert_int_equal(pod->host.cpu, 5010);
    assert_int_equal(pod->host.memory, 3 << 20);
    pod_free(pod);
}

TEST(budgets_select_pods_by_their_labels)
{
    static const struct {
        const char *selector;
        bool selects;
    } cases[] = {
        {"", true},
        {"'matchLabels':{'app':'web'}", true},
        {"'matchLabels':{'app':'we'}", false},
        {"'matchLabels':{'pp':'web'}", false},
        {"'matchLabels':{'app':'web','tier':'b'}", false},
        {"'matchExpressions':[{'key':'tier','operator':'In','values':['b','a']}]", true},
        {"'matchExpressions':[{'key':'tier','operator':'NotIn','values':['a']}]", false},
        {"'matchExpressions':[{'key':'x','operator':'NotIn','values':['a']}]", true},
        {"'matchExpressions':[{'key':'app','operator':'Exists'}]", true},
        {"'matchExpressions':[{'key':'app','operator':'DoesNotExist'}]", false},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *object =
            test_json("{'metadata':{'name':'b'},'spec':{'selector':{%s}}}", cases[i].selector);
        struct rule *rule = rule_read(RULE_BUDGET, object, test_settings());
        assert_int_equal(selector_matches(&rule->selector, ",app=web,tier=a"), cases[i].selects);
        rule_free(rule);
    }
}

TEST(a_node_that_went_back_to_hami_lends_nothing)
{
    for (int served = 0; served < 2; served++) {
        AUTO_JSON *node = test_json("{'metadata':{'annotations':{%s'kerf.io/idle-cards':'g',"
                                    "'hami.io/node-nvidia-register':'g,10,100,100,T4,0,true:'}}}",
                                    served ? "'kerf.io/agent':'1'," : "");
        AUTO(offer) offer = {0};
        struct error err;
        assert_int_equal(offer_read(&offer, node, test_settings(), &err), 0);
        assert_int_equal(offer.cards.items[0].idle, served);
    }
}

RUN_TESTS(T(a_node_that_went_back_to_hami_lends_nothing),
          T(a_pod_that_missed_the_webhook_is_read_alike_or_is_faulty),
          T(the_switch_for_the_limiter_can_be_forbidden), T(cards_are_stored_as_hami_stores_them),
          T(a_malformed_card_list_names_its_fault),
          T(all_of_hamis_spellings_of_an_empty_entry_read_alike),
          T(a_malformed_booking_is_the_pods_fault), T(a_pod_that_asks_for_nothing_holds_nothing),
          T(processors_are_counted_as_the_scheduler_counts_them),
          T(budgets_select_pods_by_their_labels))
