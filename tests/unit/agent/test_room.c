/* Claims and pods' bookings beside each other, on an agent that serves nothing. */
#include "agent/room.h"
#include "support.h"

static struct agent agent;

static int set_up(UNUSED void **state)
{
    char uuid[] = "GPU-a", type[] = "NVIDIA T4";
    devices_add(&agent.cards, (struct device){.uuid = uuid,
                                              .type = type,
                                              .slots = 2,
                                              .cores = 100,
                                              .memory = 10000,
                                              .healthy = true});
    return 0;
}

static int tear_down(UNUSED void **state)
{
    while (agent.claims)
        prepared_claims_remove(&agent, agent.claims->uid);
    devices_done(&agent.cards);
    strings_done(&agent.external);
    return 0;
}

static struct prepared_claim *new_claim(const char *uid, int32_t memory, int32_t cores)
{
    struct prepared_claim *claim = NEW(prepared_claim);
    claim->uid = xstrdup(uid);
    *APPEND(claim->devices, claim->n_devices) = (struct claimed_device){
        .id = xstrdup("GPU-a"), .card = xstrdup("GPU-a"), .memory = memory, .cores = cores};
    return claim;
}

/* Takes `claim`. Returns why it does not fit, or "". */
static const char *why_refused(struct prepared_claim *claim)
{
    static struct error err;
    if (room_check_claim(&agent, claim, &err) == 0)
        *err.text = '\0';
    prepared_claim_free(claim);
    return err.text;
}

static struct pod *booked_pod(int memory)
{
    AUTO_FREE char *booking =
        xprintf("'hami.io/vgpu-devices-allocated':'GPU-a,NVIDIA,%d,0:;'", memory);
    return test_pod("p", booking, "'nodeName':'n','containers':[" SHARE("main", 1, 1, 0) "]");
}

TEST(a_claim_must_fit_beside_the_others_but_not_beside_itself)
{
    prepared_claims_put(&agent, new_claim("a", 3000, 30));
    prepared_claims_put(&agent, new_claim("b", 3000, 30));
    assert_string_equal(why_refused(new_claim("c", 4000, 40)), "");
    assert_contains(why_refused(new_claim("c", 4001, 0)), "10001 of 10000 MiB");
    assert_contains(why_refused(new_claim("c", 1, 41)), "101 of 100 cores");
    assert_string_equal(why_refused(new_claim("b", 7000, 70)), "");
}

TEST(a_loan_books_no_cores_and_admin_access_books_nothing)
{
    struct prepared_claim *loan = new_claim("loan", 3000, 100),
                          *admin = new_claim("admin", 9999, 100);
    loan->revocable = true;
    admin->devices->admin_access = true;
    prepared_claims_put(&agent, admin);
    assert_null(prepared_claims_find_on_card(&agent, "GPU-a"));
    prepared_claims_put(&agent, loan);
    assert_ptr_equal(prepared_claims_find_on_card(&agent, "GPU-a"), loan);
    assert_string_equal(why_refused(new_claim("c", 7000, 100)), "");
    assert_contains(why_refused(new_claim("c", 7001, 0)), "would overfill");
}

TEST(a_pod_that_the_watch_has_yet_to_show_counts)
{
    struct pod *pod = booked_pod(6000);
    room_note_prepared(&agent, pod);
    room_note_prepared(&agent, pod); /* its second container */
    pod_free(pod);
    assert_contains(why_refused(new_claim("c", 5000, 0)), "11000 of 10000 MiB");
    room_note_watched(&agent, "p");
    assert_string_equal(why_refused(new_claim("c", 5000, 0)), "");
}

TEST(a_card_that_another_plugin_gave_away_takes_no_claim)
{
    strings_add(&agent.external, "GPU-a");
    assert_contains(why_refused(new_claim("c", 1, 0)), "another device plugin");
}

TEST(a_pod_must_fit_beside_claims_which_take_no_slot)
{
    prepared_claims_put(&agent, new_claim("a", 2000, 0));
    prepared_claims_put(&agent, new_claim("b", 2000, 0));
    AUTO(device_allocations) claimed = {0};
    room_list_claimed(&agent, false, &claimed);
    for (int memory = 6000; memory <= 6001; memory++) {
        struct node_pod node_pod = {.pod = booked_pod(memory)};
        struct prepare_request request = {
            .pod = node_pod.pod, .node_pods = &node_pod, .n_node_pods = 1, .claimed = &claimed};
        struct error err;
        assert_int_equal(prepare_check_shares(&request, &agent.cards, &err), 6000 - memory);
        pod_free(node_pod.pod);
    }
}

#undef T
#define T(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

RUN_TESTS(T(a_claim_must_fit_beside_the_others_but_not_beside_itself),
          T(a_loan_books_no_cores_and_admin_access_books_nothing),
          T(a_pod_that_the_watch_has_yet_to_show_counts),
          T(a_card_that_another_plugin_gave_away_takes_no_claim),
          T(a_pod_must_fit_beside_claims_which_take_no_slot))
