#include "control/pod_admission.h"
#include "core/names.h"
#include "support.h"

#define LIMITS(limits) "'containers':[{'name':'c','resources':{'limits':{" limits "}}}]"
#define GPU LIMITS("'nvidia.com/gpu':'1','nvidia.com/gpumem':'5'")
#define TOLERATES                                        \
    "add /spec/tolerations [{\"key\":\"" HELD_ROOM_TAINT \
    "\",\"effect\":\"NoSchedule\",\"operator\":\"Exists\"}]"
#define TAKEN "add /spec/schedulerName \"kerf-scheduler\"; " TOLERATES
#define LIMIT(name, value) \
    "add /spec/containers/0/resources/limits/nvidia.com~1" name " \"" value "\"; "

/* Checks the patch, or the start of the refusal, with one setting changed. */
static void expect(const char *key, const char *value, const char *annotations, const char *spec,
                   const char *wanted)
{
    AUTO(settings) settings = {0};
    AUTO_JSON *pod = test_json("{'metadata':{'annotations':{%s}},'spec':{%s}}", annotations, spec);
    AUTO_JSON *patch = json_array();
    AUTO(buf) got = {0};
    struct error err;
    settings_init(&settings);
    assert_int_equal(settings_set(&settings, "overwriteEnvExemptNamespaces", "monitoring", &err),
                     0);
    assert_true(!key || settings_set(&settings, key, value, &err) == 0);
    if (admit_pod(&(struct ledger){0}, pod, "ns", &settings, patch, &err) < 0) {
        assert_true(*wanted);
        assert_contains(err.text, wanted);
        return;
    }
    for_each_json (step, patch) {
        AUTO_FREE char *text = json_write(json_at(step, "value"));
        buf_printf(&got, "%s%s %s %s", got.length ? "; " : "", json_text_at(step, "op"),
                   json_text_at(step, "path"), text);
    }
    assert_string_equal(buf_text(&got), wanted);
}

TEST(what_is_implied_is_added)
{
    expect(NULL, NULL, "", LIMITS("'nvidia.com/gpu':'1'"), LIMIT("gpucores", "100") TAKEN);
    expect(NULL, NULL, "", LIMITS("'nvidia.com/gpumem-percentage':'33'"), LIMIT("gpu", "1") TAKEN);
    expect(NULL, NULL, "", LIMITS("'nvidia.com/gpumem-percentage':'100'"),
           LIMIT("gpu", "1") LIMIT("gpucores", "100") TAKEN);
    expect(NULL, NULL, "", LIMITS("'nvidia.com/gpu':'0'"), "");
    expect(NULL, NULL, "", LIMITS("'cpu':'1'"), "");
    expect("defaultMemory", "1024", "", LIMITS("'nvidia.com/gpu':'1'"), TAKEN);
    expect("runtimeClassName", "nv", "", GPU, TAKEN "; add /spec/runtimeClassName \"nv\"");
    expect("resourceCountName", "a.io/card", "",
           LIMITS("'a.io/card':'1','nvidia.com/gpucores':'5'"), TAKEN);
}

TEST(nonsense_is_refused_with_container_field_and_range)
{
    expect(NULL, NULL, "", LIMITS("'nvidia.com/gpumem':'16Gi'"),
           "invalid nvidia.com/gpumem value 16Gi in container c: must be an integer between 0 and "
           "4194304 (the unit is MiB");
    expect(NULL, NULL, "", LIMITS("'nvidia.com/gpumem-percentage':'101'"),
           "invalid nvidia.com/gpumem-percentage value 101 in container c: must be an integer "
           "between 0 and 100");
    expect(NULL, NULL, "", LIMITS("'nvidia.com/gpucores':'500m'"), "between 0 and 100");
    expect(NULL, NULL, "", LIMITS("'nvidia.com/gpu':'65'"), "between 0 and 64");
    expect("memoryFactor", "1024", "", LIMITS("'nvidia.com/gpumem':'4097'"), "between 0 and 4096");
    expect("defaultGPUNum", "0", "", LIMITS("'nvidia.com/gpumem':'5'"),
           "container c asks for nvidia.com/gpumem but not for nvidia.com/gpu");
    expect(NULL, NULL, "'hami.io/device-scoring-weights':'slot=1,slot=1,core=1'", GPU,
           "must be slot=A");
    expect(NULL, NULL, "", "'containers':[]", "pod has no containers");
}

TEST(no_pod_slips_past_placement)
{
    expect(NULL, NULL, "", GPU ",'nodeName':'n'", "pod has node assigned");
    expect(NULL, NULL, "", LIMITS("'nvidia.com/gpu':'1'") ",'nodeName':'n'",
           "add /spec/containers/0/resources/limits/nvidia.com~1gpucores \"100\"");
    expect(NULL, NULL, "",
           LIMITS("'nvidia.com/gpu':'1'") ",'nodeName':'n','schedulerName':'kerf-scheduler'",
           "pod has node assigned");
    expect(NULL, NULL, "",
           GPU ",'initContainers':[{'name':'i','securityContext':{'privileged':true}}]",
           "container i is privileged, so it could reach cards of the node that its pod has not "
           "booked. Give it only the capabilities that it needs, or have the namespace ns added");
    expect("privilegedExemptNamespaces", "ns", "",
           GPU ",'initContainers':[{'name':'i','securityContext':{'privileged':true}}]", TAKEN);
    expect(NULL, NULL, "'hami.io/vgpu-node':'n','x':'y'", GPU,
           "remove /metadata/annotations/hami.io~1vgpu-node null; " TAKEN);
    expect(NULL, NULL, "", GPU ",'schedulerName':'hami-scheduler'", TAKEN);
    expect(NULL, NULL, "", "'containers':[{'name':'c'}],'schedulerName':'hami-scheduler'", TAKEN);
    expect(NULL, NULL, "", GPU ",'schedulerName':'volcano'", "");
    expect("forceOverwriteDefaultScheduler", "false", "",
           GPU ",'schedulerName':'default-scheduler'", "");
}

TEST(cards_are_hidden_only_on_request)
{
#define ALL "'env':[{'name':'NVIDIA_VISIBLE_DEVICES','value':'all'}]"
#define NONE "add /spec/containers/0/env [{\"name\":\"NVIDIA_VISIBLE_DEVICES\",\"value\":\"none\"}]"
    expect(NULL, NULL, "", "'containers':[{'name':'c'," ALL "}]", "");
    expect("overwriteEnv", "true", "", "'containers':[{'name':'c'," ALL "}]", NONE);
    expect("overwriteEnv", "true", "", LIMITS("'nvidia.com/gpu':'0'"), NONE);
    expect("overwriteEnv", "true", "",
           "'containers':[{'name':'c','env':[{'name':'NVIDIA_VISIBLE_DEVICES','value':'none'}]}]",
           "");
    expect("overwriteEnv", "true", "", LIMITS("'nvidia.com/gpu':'1'") ",'schedulerName':'other'",
           "");
    expect("overwriteEnv", "true", "", LIMITS("'nvidia.com/gpu':'0'") ",'schedulerName':'other'",
           NONE);
    /* A container with cards never chooses them itself. */
    expect(NULL, NULL, "",
           "'containers':[{'name':'c'," ALL
           ",'resources':{'limits':{'nvidia.com/gpu':1,'nvidia.com/gpumem':1}}}]",
           "add /spec/containers/0/env []; " TAKEN);
    expect("overwriteEnv", "true", "",
           "'schedulerName':'other','containers':[{'name':'c'," ALL
           ",'resources':{'limits':{'nvidia.com/gpu':1}}}]",
           "add /spec/containers/0/env []");
}

TEST(what_hamis_plugin_leaves_to_the_webhook_is_set)
{
#define ENV(name, value) \
    "add /spec/containers/0/env [{\"name\":\"" name "\",\"value\":\"" value "\"}]; "
    expect(NULL, NULL, "",
           LIMITS("'nvidia.com/gpu':'1','nvidia.com/gpumem':'5','nvidia.com/priority':'0'"),
           ENV("CUDA_TASK_PRIORITY", "0") TAKEN);
    expect("gpuCorePolicy", "force", "", GPU, ENV("GPU_CORE_UTILIZATION_POLICY", "force") TAKEN);
    expect("gpuCorePolicy", "force", "", LIMITS("'cpu':'1'"), "");
}

RUN_TESTS(T(what_is_implied_is_added), T(nonsense_is_refused_with_container_field_and_range),
          T(no_pod_slips_past_placement), T(cards_are_hidden_only_on_request),
          T(what_hamis_plugin_leaves_to_the_webhook_is_set))
