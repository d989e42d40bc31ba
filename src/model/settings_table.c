#include "model/settings_table.h"

static bool is_resource(const char *text)
{
    const char *slash = strchr(text, '/');
    AUTO_FREE char *domain = xstrndup(text, strcspn(text, "/"));
    return slash && text_is_name(domain) && text_is_name(slash + 1);
}

static bool is_name_or_empty(const char *text)
{
    return !*text || text_is_name(text);
}

static bool is_index(const char *text)
{
    int64_t index;
    return text_to_int(text, 0, 9999, &index);
}

static bool is_xid(const char *text)
{
    return is_index(text) || streq(text, "all") || streq(text, "xids");
}

static bool is_prefix(const char *text)
{
    AUTO_FREE char *key = xprintf("%skey", text);
    return is_resource(key);
}

#define ROW(name, kind, field, value)                                                  \
    .key = (name), .type = SETTING_##kind, .offset = offsetof(struct settings, field), \
    .usual = (value)
#define RANGE(from, to) .least = (from), .most = (to)
#define TEST(function, text) .valid = (function), .expected = (text)
#define RESOURCE(name, which, value) \
    ROW(name, TEXT, resources[which], value), TEST(is_resource, "a name like nvidia.com/gpu")
#define MOOT(name, why) .key = (name), .type = SETTING_MOOT, .usual = (why), .per_node = true
#define NODE .per_node = true

const struct setting setting_table[] = {
    {RESOURCE("resourceCountName", RESOURCE_COUNT, "nvidia.com/gpu")},
    {RESOURCE("resourceMemoryName", RESOURCE_MEMORY, "nvidia.com/gpumem")},
    {RESOURCE("resourceMemoryPercentageName", RESOURCE_PERCENT, "nvidia.com/gpumem-percentage")},
    {RESOURCE("resourceCoreName", RESOURCE_CORES, "nvidia.com/gpucores")},
    {RESOURCE("resourcePriorityName", RESOURCE_PRIORITY, "nvidia.com/priority")},

    {ROW("defaultMemory", INT, default_memory, "0"), RANGE(0, 1 << 22)},
    {ROW("defaultCores", INT, default_cores, "0"), RANGE(0, 100)},
    {ROW("defaultGPUNum", INT, default_count, "1"), RANGE(0, 64)},
    {ROW("memoryFactor", INT, memory_factor, "1"), RANGE(1, 1 << 20)},
    {ROW("schedulerName", TEXT, scheduler_name, "kerf-scheduler"), TEST(text_is_name, "a name")},
    {ROW("forceOverwriteDefaultScheduler", BOOL, take_default_scheduler, "true")},
    {ROW("runtimeClassName", TEXT, runtime_class, ""), TEST(is_name_or_empty, "a name")},
    {ROW("nodeSchedulerPolicy", TEXT, node_policy, "least-waste"),
     .choices = "least-waste, binpack, spread"},
    {ROW("gpuSchedulerPolicy", LIST, card_policy, "least-waste"),
     .choices = "least-waste, binpack, spread, topology-aware, mutex, numa"},
    {ROW("batchWindowIdleSeconds", REAL, batch_idle, "1"), RANGE(0.01, 3600)},
    {ROW("batchWindowTimeoutSeconds", REAL, batch_timeout, "5"), RANGE(0.01, 3600)},
    {ROW("overwriteEnv", BOOL, overwrite_env, "false")},
    {ROW("overwriteEnvExemptNamespaces", LIST, overwrite_env_exempt, ""),
     TEST(text_is_name, "a namespace")},

    {ROW("deviceSplitCount", INT, split_count, "10"), RANGE(1, 1000), NODE},
    {ROW("deviceMemoryScaling", REAL, memory_scaling, "1"), RANGE(0.01, 100), NODE},
    {ROW("deviceCoreScaling", REAL, core_scaling, "1"), RANGE(0.01, 100), NODE},
    {ROW("preConfiguredDeviceMemory", INT, fallback_memory, "0"), RANGE(0, 1 << 22), NODE},
    {ROW("enableNumaTopology", BOOL, numa_topology, "false"), NODE},
    {ROW("operatingMode", TEXT, operating_mode, "hami-core"), .choices = "hami-core, mig, mps",
     NODE},
    {.key = "filterDevices", .type = SETTING_GROUP, NODE},
    {ROW("filterDevices.uuid", LIST, hidden_uuids, ""), TEST(text_is_name, "a UUID"), NODE},
    {ROW("filterDevices.index", LIST, hidden_indexes, ""), TEST(is_index, "an index"), NODE},

    {ROW("gpuCorePolicy", TEXT, core_policy, "default"), .choices = "default, force, disable"},
    {ROW("allowDisableControl", BOOL, may_disable_control, "true"), NODE},
    {ROW("disableCoreLimit", BOOL, no_core_limit, "false"), NODE},
    {ROW("libCudaLogLevel", INT, limiter_log_level, "1"), RANGE(0, 4), NODE},
    {ROW("deviceListStrategy", LIST, list_strategies, "envvar"), NODE,
     .choices = "envvar, volume-mounts, cdi-annotations, cdi-cri",
     .variable = "DEVICE_LIST_STRATEGY"},
    {ROW("deviceIDStrategy", TEXT, id_strategy, "uuid"), NODE, .choices = "uuid, index",
     .variable = "DEVICE_ID_STRATEGY"},
    {ROW("cdiAnnotationPrefix", TEXT, cdi_prefix, "cdi.k8s.io/"), NODE,
     TEST(is_prefix, "a prefix like cdi.k8s.io/"), .variable = "CDI_ANNOTATION_PREFIX"},
    {ROW("followOperatorCDI", BOOL, follow_operator_cdi, "true"), NODE},
    {ROW("passDeviceSpecs", BOOL, pass_device_specs, "false"), NODE,
     .variable = "PASS_DEVICE_SPECS"},
    {ROW("gdrcopyEnabled", BOOL, gdrcopy, "false"), NODE, .variable = "GDRCOPY_ENABLED"},
    {ROW("gdsEnabled", BOOL, gds, "false"), NODE, .variable = "GDS_ENABLED"},
    {ROW("mofedEnabled", BOOL, mofed, "false"), NODE, .variable = "MOFED_ENABLED"},

    {ROW("disableHealthChecks", LIST, ignored_xids, ""), NODE, TEST(is_xid, "an Xid, or all"),
     .variable = "DP_DISABLE_HEALTHCHECKS"},
    {ROW("enableHealthChecks", LIST, fatal_xids, ""), NODE, TEST(is_xid, "an Xid, or all"),
     .variable = "DP_ENABLE_HEALTHCHECKS"},
    {ROW("xidRecoverySeconds", INT, xid_recovery_seconds, "30"), RANGE(0, 86400), NODE},

    {MOOT("enableGetPreferredAllocation", "kubelet is always steered to the booked cards")},
    {MOOT("migStrategy", "slices are always sold by their profiles' names")},
    {MOOT("migProfileAllowlist", "profiles come from the driver")},
    {MOOT("knownMigGeometries", "profiles come from the driver")},
    {0},
};
