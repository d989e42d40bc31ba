/* The agent's half of a detach, with stand-ins for the driver and the API server. */
#include "agent/claims.h"
#include "agent/local_pods.h"
#include "features/fabric/agent/agent.h"
#include "features/fabric/model/record.h"
#include "net/loop.h"
#include "support.h"
#include "vendor/nvidia/agent/state.h"

static json_t *node;
static int n_releases;

void kube_write(UNUSED struct kube *kube, UNUSED const char *method, const char *path,
                UNUSED json_t *body, UNUSED kube_done_fn *done, UNUSED void *arg)
{
    fail_msg("nothing is to be written yet, and %s was", path);
}

json_t *informer_object(UNUSED const struct informer *informer)
{
    return node;
}

bool local_pods_are_synced(UNUSED const struct agent *agent)
{
    return true;
}

bool gpus_release(UNUSED struct gpus *gpus, UNUSED const char *uuid, UNUSED const char *address,
                  UNUSED gpus_done_fn *done, UNUSED void *arg)
{
    n_releases++;
    return true;
}

TEST(a_card_is_not_released_while_a_claim_has_a_slice_of_it)
{
    static struct nvidia_state nvidia = {.gpus = {.count = 1, .items = {{.facts.uuid = "GPU-1"}}}};
    static struct agent agent = {.options.node = "n", .backend_state = &nvidia};
    static void *fabric;
    AUTO_JSON *record = test_json(
        "{'cards':[{'owner':'ns/r','model':'T4','block':'/b','uuid':'GPU-1','leaving':true}],"
        "'change':{'step':'release','since':1,'owner':'ns/r','holder':'r','byAgent':true}}");
    AUTO_FREE char *text = json_write(record);
    node = json_pack("{s{s{ss}}}", "metadata", "annotations", NODE_FABRIC_RECORD, text);
    struct prepared_claim *claim = NEW(prepared_claim);
    claim->uid = xstrdup("c");
    *APPEND(claim->devices, claim->n_devices) = (struct claimed_device){
        .id = xstrdup("GPU-1-1g.5gb-0"), .card = xstrdup("GPU-1"), .is_partition = true};
    prepared_claims_put(&agent, claim);

    struct error err;
    fabric = fabric_agent.start(&agent, &err);
    fabric_agent.take_over(fabric);
    event_base_loop(loop_base(), EVLOOP_ONCE);
    assert_int_equal(n_releases, 0);
    prepared_claims_remove(&agent, "c");
    event_base_loop(loop_base(), EVLOOP_ONCE);
    assert_int_equal(n_releases, 1);
}

RUN_TESTS(T(a_card_is_not_released_while_a_claim_has_a_slice_of_it))
