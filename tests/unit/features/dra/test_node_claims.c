/* The records of prepared claims, and claims that kubelet never unprepares. */
#include "agent/local_pods.h"
#include "base/file.h"
#include "features/dra/agent/claim_files.h"
#include "features/dra/agent/leftovers.h"
#include "features/dra/agent/record.h"
#include "support.h"
#include "vendor/nvidia/agent/state.h"

#define RECORD                                                                                \
    "{\"uid\":\"u\",\"namespace\":\"ns\",\"name\":\"c\",\"loan\":true,\"pods\":[\"p\"],"      \
    "\"devices\":[{\"request\":\"gpu/small\",\"device\":\"gpu-1\",\"id\":\"GPU-a\",\"card\":" \
    "\"GPU-a\",\"memory\":6000,\"cores\":30,\"mig\":false,\"adminAccess\":false}]}"

static struct nvidia_state nvidia;
static struct agent agent = {.options.node = "n", .backend_state = &nvidia};
static struct dra_driver driver = {.agent = &agent};

/* What the API server answers to a GET of the claim. */
static int stored_status;
static json_t *stored;

void kube_write(UNUSED struct kube *kube, UNUSED const char *method, const char *path,
                UNUSED json_t *body, kube_done_fn *done, void *arg)
{
    assert_string_equal(path, "/apis/resource.k8s.io/v1/namespaces/ns/resourceclaims/c");
    AUTO(buf) text = {0};
    AUTO_FREE char *json = stored ? json_write(stored) : xstrdup("");
    buf_printf(&text, "%s", json);
    done(arg, &(struct kube_reply){stored_status, stored_status == 200, .body = &text});
}

bool local_pods_are_synced(UNUSED const struct agent *own)
{
    return true;
}

static void write_record(const char *name, const char *text)
{
    AUTO_FREE char *path = path_join(driver.records, name);
    struct error err;
    assert_int_equal(file_replace(path, text, strlen(text), 0600, &err), 0);
}

static int set_up(UNUSED void **state)
{
    driver.records = mkdtemp(xstrdup("/tmp/kerf-claims-XXXXXX"));
    write_record("u.json", RECORD);
    write_record("cut-short.json", "");
    write_record("misnamed.json", RECORD);
    claim_files_load(&driver);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    struct error err;
    prepared_claims_remove(&agent, "u");
    json_decref(MOVE(stored));
    int result = file_remove_tree(driver.records, &err);
    free(driver.records);
    return result;
}

/* Asks twice, as if LEFTOVER_MS apart. Returns whether the claim is still prepared. */
static bool outlasts(int status, json_t *object)
{
    json_decref(stored);
    stored = object;
    stored_status = status;
    leftovers_check_next(&driver);
    assert_non_null(agent.claims);
    if (agent.claims->unwanted_since)
        agent.claims->unwanted_since -= LEFTOVER_MS;
    leftovers_check_next(&driver);
    return agent.claims;
}

static json_t *allocated(const char *uid, const char *node)
{
    return test_json("{'metadata':{'uid':'%s'},'status':{'reservedFor':[{'uid':'q'}],'allocation':"
                     "{'devices':{'results':[{'driver':'gpu.nvidia.com','pool':'%s',"
                     "'device':'gpu-1','request':'gpu'}]}}}}",
                     uid, node);
}

TEST(a_record_is_read_back_and_damaged_ones_are_passed_over)
{
    assert_null(agent.claims->next);
    assert_string_equal(agent.claims->devices->key, "u_0");
    AUTO_FREE char *text = claim_record_encode(agent.claims);
    assert_string_equal(text, RECORD);
}

TEST(a_claim_that_is_still_allocated_here_stays_and_learns_its_pods)
{
    assert_true(outlasts(200, allocated("u", "n")));
    assert_true(strings_has(&agent.claims->pods, "q"));
    assert_true(outlasts(503, NULL));
}

TEST(a_claim_that_is_gone_is_forgotten_with_its_record)
{
    assert_false(outlasts(404, NULL));
    claim_files_load(&driver);
    assert_null(agent.claims);
}

TEST(so_is_one_that_has_moved_or_been_replaced)
{
    assert_false(outlasts(200, allocated("u", "elsewhere")));
    write_record("u.json", RECORD);
    claim_files_load(&driver);
    assert_false(outlasts(200, allocated("another", "n")));
}

#undef T
#define T(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

RUN_TESTS(T(a_record_is_read_back_and_damaged_ones_are_passed_over),
          T(a_claim_that_is_still_allocated_here_stays_and_learns_its_pods),
          T(a_claim_that_is_gone_is_forgotten_with_its_record),
          T(so_is_one_that_has_moved_or_been_replaced))
