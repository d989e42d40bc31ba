#include "support.h"

#include "features/partition/controller/mps_pods.h"
#include "features/partition/plan/smallest_profile.h"
#include "partitioned_cards.h"

TEST(the_allowlist_narrows_the_profiles_that_stand_in_for_a_share)
{
    static const struct {
        const char *allowlist, *profile;
        int memory;
    } cases[] = {
        {"[]", "1g.10gb", 8000},
        {"[{'models':['A30'],'profiles':['4g.24gb']}]", "1g.10gb", 8000},
        {"[{'models':['x','a100-sxm4'],'profiles':['1g.5gb','2g.10gb']}]", "2g.10gb", 8000},
        {"[{'models':['A100'],'profiles':['1g.5gb','2g.10gb']}]", NULL, 12000},
        {"[{'models':['A100'],'profiles':['7g.39gb']},{'models':['A100'],'profiles':['1g.5gb']}]",
         "7g.40gb", 1000},
        {"[{'models':['A100'],'profiles':['1g.4gb']}]", "1g.5gb", 1000},
        {"[{'models':['A100'],'profiles':['1g.4gb']}]", NULL, 8000},
    };
    AUTO(ledger) ledger = {0};
    AUTO(geometries) cards = {0};
    set_string(&add_card(&cards, "a", a100, "")->type, "NVIDIA A100-SXM4-40GB");
    const struct node *node = put_partition_node(&ledger, test_settings(), "a", &cards);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *allowlist = test_json("%s", cases[i].allowlist);
        const char *profile =
            partition_profile_for(&node, 1, &(struct request){.memory = cases[i].memory},
                                  &(struct constraints){0}, allowlist);
        assert_string_equal(text_or(profile, "none"), text_or(cases[i].profile, "none"));
    }
}

#define CLIENT(resource, more) "{'name':'c','resources':{'limits':{'" resource "':'1'}}," more "}"
#define MOUNT(path) "'volumeMounts':[{'name':'v','mountPath':'" path "'}]"
#define MPS "nvidia.com/gpu-4gb"

TEST(an_mps_client_reaches_its_server_or_is_warned)
{
    static const struct {
        const char *containers, *volume;
        bool is_dropped;
        const char *fault;
    } cases[] = {
        {CLIENT(MPS, MOUNT("/dev/shm")), "emptyDir", true, NULL},
        {CLIENT(MPS, MOUNT("/dev/shm/")), "emptyDir", true, NULL},
        {CLIENT(MPS, MOUNT("/dev/shm/part")), "emptyDir", false, NULL},
        {CLIENT(MPS, MOUNT("/tmp")), "emptyDir", false, NULL},
        {CLIENT("nvidia.com/mig-1g.5gb", MOUNT("/dev/shm")), "emptyDir", false, NULL},
        {CLIENT("nvidia.com/gpu", MOUNT("/dev/shm")), "emptyDir", false, NULL},
        {CLIENT(MPS, MOUNT("/dev/shm")), "hostPath", false, "hides the MPS server's /dev/shm"},
        {CLIENT(MPS, MOUNT("/dev/shm")) ",{'name':'d'," MOUNT("/in") "}", "emptyDir", false,
         "hides the MPS server's /dev/shm"},
        {CLIENT(MPS, MOUNT("/tmp/nvidia-mps")), "hostPath", false, "server's /tmp/nvidia-mps"},
        {CLIENT(MPS, MOUNT("/a") ",'env':[{'name':'CUDA_MPS_PIPE_DIRECTORY','value':'/a'}]"),
         "hostPath", false, "leads away"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *pod = test_json("{'spec':{'containers':[%s],'volumes':[{'name':'v','%s':{}}]}}",
                                   cases[i].containers, cases[i].volume);
        struct admission_request admission = {"Pod", "CREATE", "ns", .object = pod};
        mps_pod_mutate(&admission);
        const json_t *container = json_array_get(json_at(pod, "spec", "containers"), 0);
        assert_int_equal(json_array_size(json_at(container, "volumeMounts")), !cases[i].is_dropped);
        assert_int_equal(admission.warnings.count, cases[i].is_dropped);
        strings_done(&admission.warnings);

        AUTO(warnings) warnings = {0};
        warnings_find(&warnings, "Pod", pod, test_settings());
        assert_int_equal(warnings.faults.count, cases[i].fault != NULL);
        if (cases[i].fault)
            assert_contains(warnings.faults.items[0], cases[i].fault);
    }
}

RUN_TESTS(T(the_allowlist_narrows_the_profiles_that_stand_in_for_a_share),
          T(an_mps_client_reaches_its_server_or_is_warned))
