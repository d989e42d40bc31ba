#include "agent/checkpoint.h"
#include "support.h"

static const size_t one[] = {1};

/* A pod that kubelet knows. */
static struct pod *add(struct admission *admission, const char *name, const char *booking,
                       const char *containers)
{
    AUTO_FREE char *annotations =
        xprintf("'%s':'%s'", *booking ? "hami.io/vgpu-devices-allocated" : "x", booking);
    AUTO_FREE char *spec = xprintf("'nodeName':'n','containers':[%s]", containers);
    strings_add(&admission->known, name);
    return *APPEND(admission->pods, admission->n_pods) = test_pod(name, annotations, spec);
}

static void serve(struct admission *admission, const char *uid, const char *container,
                  const char *ids, const char *stamp)
{
    struct served *served = APPEND(admission->served, admission->n_served);
    set_string(&served->uid, uid);
    set_string(&served->container, container);
    set_string(&served->stamp, stamp);
    strings_split(&served->ids, ids);
}

TEST(the_caller_is_the_one_known_pod_that_is_not_served)
{
    AUTO(admission) admission = {0};
    struct caller caller;
    add(&admission, "queued", "a,NVIDIA,1,0:;", SHARE("c", 1, 1, 0));
    strings_done(&admission.known);
    assert_int_equal(admit_find(&admission, one, 1, &caller), 0);
    add(&admission, "rejected", "a,NVIDIA,2,0:;", SHARE("c", 1, 2, 0));
    add(&admission, "wide", "a,NVIDIA,3,0:b,NVIDIA,3,0:;", SHARE("c", 2, 3, 0));
    add(&admission, "caller", ";a,NVIDIA,4,0:;b,NVIDIA,5,0:;",
        "{'name':'x'}," SHARE("c", 1, 4, 0) "," SHARE("d", 1, 5, 0));
    assert_int_equal(admit_find(&admission, one, 1, &caller), 2);
    serve(&admission, "rejected", "c", "a-0", NULL);
    assert_int_equal(admit_find(&admission, one, 1, &caller), 1);
    assert_string_equal(caller.pod->uid, "caller");
    assert_string_equal(caller.request->container, "c");
    serve(&admission, "caller", "c", "a-1", NULL);
    assert_int_equal(admit_find(&admission, one, 1, &caller), 1);
    assert_string_equal(caller.request->container, "d");
}

TEST(a_lost_pod_yields_to_a_new_one_and_keeps_its_room)
{
    AUTO(admission) admission = {0};
    AUTO(cards) cards = {0};
    struct caller caller;
    struct error err;
    add(&admission, "lost", "a,NVIDIA,600,0:;", SHARE("c", 1, 600, 0))->admitted = true;
    assert_int_equal(admit_find(&admission, one, 1, &caller), 1);
    assert_int_equal(admit_find_new(&admission, one, 1, &caller), 0);
    add(&admission, "new", "a,NVIDIA,401,0:;", SHARE("c", 1, 401, 0));
    assert_int_equal(admit_find(&admission, one, 1, &caller), 2);
    assert_int_equal(admit_find_new(&admission, one, 1, &caller), 1);
    assert_string_equal(caller.pod->uid, "new");
    assert_int_equal(cards_decode(&cards, "a,9,1000,100,T4,0,true:", &err), 0);
    assert_int_equal(admit_check(&admission, caller.pod, &cards, &err), -1);
    assert_contains(err.text, "1001 of 1000 MiB");
}

TEST(one_call_can_carry_two_containers)
{
    AUTO(admission) admission = {0};
    struct caller caller;
    add(&admission, "short", "a,NVIDIA,1,0:;", SHARE("c", 1, 1, 0));
    add(&admission, "p", "a,NVIDIA,4,0:;a,NVIDIA,5,0:b,NVIDIA,5,0:;",
        SHARE("c", 1, 4, 0) "," SHARE("d", 2, 5, 0));
    assert_int_equal(admit_find(&admission, (size_t[]){1, 1}, 2, &caller), 0);
    assert_int_equal(admit_find(&admission, (size_t[]){1, 2}, 2, &caller), 1);
    assert_string_equal(caller.request[1].container, "d");
}

TEST(the_agent_refuses_what_would_overfill_a_card)
{
    static const char *const cases[][2] = {
        {"a,NVIDIA,400,40:;", NULL},
        {"a,NVIDIA,401,40:;", "would overfill a: 1001 of 1000 MiB"},
        {"a,NVIDIA,400,41:;", "101 of 100 cores"},
        {"sick,NVIDIA,1,0:;", "sick is unhealthy"},
        {"far,NVIDIA,1,0:;", "far is not on this node"},
        {"a,NVIDIA:;", "hami.io/vgpu-devices-allocated: entry 1"},
        {"", "it has no booking"},
    };
    AUTO(cards) cards = {0};
    struct error err;
    assert_int_equal(
        cards_decode(&cards, "a,9,1000,100,T4,0,true:sick,9,1000,100,T4,0,false:", &err), 0);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(admission) admission = {0};
        add(&admission, "running", "a,NVIDIA,600,60:;", SHARE("c", 1, 600, 60));
        add(&admission, "later", "a,NVIDIA,999,0:;", SHARE("c", 1, 999, 0));
        serve(&admission, "running", "c", "a-0", NULL);
        int result = admit_check(&admission, add(&admission, "p", cases[i][0], SHARE("c", 1, 1, 0)),
                                 &cards, &err);
        assert_int_equal(result, cases[i][1] ? -1 : 0);
        if (cases[i][1])
            assert_contains(err.text, cases[i][1]);
    }
}

TEST(a_container_with_anothers_answer_does_not_start)
{
    AUTO(admission) admission = {0};
    struct error err;
    serve(&admission, "p", "init", "a-0", "p/init");
    serve(&admission, "p", "main", "a-0", "p/main");
    serve(&admission, "adopted", "c", "a-1", NULL);
    serve(&admission, "q", "c", "a-2", "r/c");
    static const char *const cases[][2] = {{"a-0", NULL},
                                           {"a-1", NULL},
                                           {"a-2", "q/c was given the grant of r/c"},
                                           {"a-0,a-1", "no container"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(strings) ids = {0};
        strings_split(&ids, cases[i][0]);
        assert_int_equal(admit_verify(&admission, ids.items, ids.count, &err),
                         cases[i][1] ? -1 : 0);
        if (cases[i][1])
            assert_contains(err.text, cases[i][1]);
    }
}

TEST(kubelet_is_steered_to_free_ids_of_the_booked_cards)
{
    AUTO(admission) admission = {0};
    AUTO(strings) available = {0};
    AUTO(strings) chosen = {0};
    struct pod *pod =
        add(&admission, "p", "g,NVIDIA,1,0:b,NVIDIA,1,0:c,NVIDIA,1,0:;", SHARE("c", 3, 1, 0));
    serve(&admission, "ended", "c", "g-0", NULL);
    strings_split(&available, "a-0,g-1-0,g-0,g-1,b-0,c-3,c-4");
    strings_add(&chosen, "b-7");
    admit_prefer(&admission, &(struct caller){pod, pod->requests}, &available, 3, &chosen);
    assert_int_equal(chosen.count, 3);
    assert_string_equal(chosen.items[1], "g-1");
    assert_string_equal(chosen.items[2], "c-3");
}

TEST(a_unit_is_looked_up_like_a_share)
{
    AUTO(admission) admission = {0};
    AUTO(strings) available = {0};
    AUTO(strings) chosen = {0};
    struct caller caller;
    admit_narrow(add(&admission, "share", "a,NVIDIA,1,0:;", SHARE("c", 1, 1, 0)),
                 "nvidia.com/mig-b");
    struct pod *pod =
        test_pod("p", "'kerf.io/devices-allocated':'x,NVIDIA,0,0:y,NVIDIA,0,0:z,NVIDIA,0,0:;'",
                 "'nodeName':'n','containers':[{'name':'c','resources':{'limits':"
                 "{'nvidia.com/mig-a':'2','nvidia.com/mig-b':'1'}}}]");
    *APPEND(admission.pods, admission.n_pods) = pod;
    strings_add(&admission.known, "p");
    admit_narrow(pod, "nvidia.com/mig-b");
    assert_int_equal(admit_find(&admission, one, 1, &caller), 1);
    serve(&admission, "ended", "c", "z-0", NULL);
    strings_split(&available, "x-0,y-0,z-0");
    admit_prefer(&admission, &caller, &available, 1, &chosen);
    assert_int_equal(chosen.count, 1);
    assert_string_equal(chosen.items[0], "z-0");
}

TEST(the_checkpoint_gives_ids_and_stamps)
{
    /* The answer is an env map that holds KERF_GRANT=p/c. */
    AUTO_JSON *file = test_json("{'Data':{'PodDeviceEntries':[{'PodUID':'p','ContainerName':'c','"
                                "ResourceName':'r/gpu','DeviceIDs':{'0':['a-1'],"
                                "'1':['b-2']},'AllocResp':'ChEKCktFUkZfR1JBTlQSA3AvYw=='},{'PodUID'"
                                ":'q','ContainerName':'c','ResourceName':'r/nic'}]}}");
    AUTO_FREE char *text = json_write(file);
    AUTO(admission) admission = {0};
    struct error err;
    assert_int_equal(checkpoint_parse(&admission, text, strlen(text), "r/gpu", &err), 0);
    assert_int_equal(admission.n_served, 1);
    assert_int_equal(admission.served->ids.count, 2);
    assert_string_equal(admission.served->stamp, "p/c");
    assert_int_equal(checkpoint_parse(&admission, "{\"V2\":{}}", 9, "r/gpu", &err), -1);
    assert_contains(err.text, "format is unknown");
}

RUN_TESTS(T(the_caller_is_the_one_known_pod_that_is_not_served),
          T(a_lost_pod_yields_to_a_new_one_and_keeps_its_room),
          T(one_call_can_carry_two_containers), T(the_agent_refuses_what_would_overfill_a_card),
          T(a_container_with_anothers_answer_does_not_start),
          T(kubelet_is_steered_to_free_ids_of_the_booked_cards),
          T(a_unit_is_looked_up_like_a_share), T(the_checkpoint_gives_ids_and_stamps))
