#include "features/colocation/model/topology.h"

#include <inttypes.h>

#include "base/intern.h"

#define ZONE_PREFIX "node-"

/* More than any zone has, and little enough that no percent of it overflows. */
#define MAX_AMOUNT (INT64_C(1) << 48)

static const char *const amount_fields[] = {"capacity", "allocatable", "available"};

const struct field_mask node_topology_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("resourceVersion"),
            KEEP_IN("annotations", KEEP(TOPOLOGY_CPU_INFO))),
    KEEP_IN("zones", KEEP("name"), KEEP("resources")),
    {0},
};

/* Returns NULL unless the text is an object. */
static json_t *read_object(const char *text)
{
    struct error ignored;
    AUTO_JSON *object = json_read(text_or(text, ""), strlen(text_or(text, "")), NULL, &ignored);
    if (!json_is_object(object))
        return NULL;
    return MOVE(object);
}

static const json_t *find_resource(const json_t *zone, const char *name)
{
    for_each_json (resource, json_at(zone, "resources"))
        if (streq(json_text_at(resource, "name"), name))
            return resource;
    return NULL;
}

static int64_t read_published(const json_t *zone, enum koord_resource which)
{
    const json_t *resource = find_resource(zone, koord_resource_names[which]);
    int64_t amount = koord_amount_at(resource, amount_fields[0]);
    for (size_t i = 1; i < LENGTH(amount_fields); i++)
        if (koord_amount_at(resource, amount_fields[i]) != amount)
            return UNEVEN;
    return amount;
}

static struct numa_zone read_zone(const json_t *zone, size_t index)
{
    const char *name = json_text_at(zone, "name");
    int64_t id;
    if (!name || !text_starts(name, ZONE_PREFIX) ||
        !text_to_int(name + strlen(ZONE_PREFIX), 0, UINT8_MAX, &id))
        id = (int64_t)index;
    int64_t cpu = koord_milli_at(find_resource(zone, "cpu"), "allocatable");
    int64_t memory = koord_amount_at(find_resource(zone, "memory"), "allocatable");
    return (struct numa_zone){
        .allocatable = {min64(max64(cpu, 0), MAX_AMOUNT), min64(max64(memory, 0), MAX_AMOUNT)},
        .batch = {read_published(zone, BATCH_CPU), read_published(zone, BATCH_MEMORY)},
        .id = (uint8_t)id};
}

static size_t count_zones(const json_t *zones)
{
    if (json_array_size(zones) > MAX_ZONES)
        return 0;
    for_each_json (zone, zones)
        if (find_resource(zone, "cpu") || find_resource(zone, "memory"))
            return json_array_size(zones);
    return 0;
}

struct node_topology *node_topology_read(const json_t *object)
{
    const json_t *zones = json_at(object, "zones");
    size_t count = count_zones(zones);
    struct node_topology *topology = xcalloc(1, sizeof *topology + count * sizeof *topology->zones);
    topology->n_zones = (uint32_t)count;
    for (size_t i = 0; i < count; i++)
        topology->zones[i] = read_zone(json_array_get(zones, i), i);
    AUTO_JSON *info =
        read_object(json_text_at(object, "metadata", "annotations", TOPOLOGY_CPU_INFO));
    if (info)
        topology->cpu = (struct cpu_info){intern(text_or(json_text_at(info, "cpuModel"), "")),
                                          json_is_true(json_at(info, "hyperThreadEnabled")),
                                          json_is_true(json_at(info, "turboEnabled"))};
    return topology;
}

void node_topology_free(struct node_topology *topology)
{
    if (topology)
        intern_free(topology->cpu.model);
    free(topology);
}

static json_t *encode_resource(const char *name, int64_t amount)
{
    json_t *resource = json_pack("{ss}", "name", name);
    for (size_t i = 0; i < LENGTH(amount_fields); i++)
        json_object_set_new(resource, amount_fields[i], json_sprintf("%" PRId64, amount));
    return resource;
}

/* Koordinator keeps a zone's resources in order of name. */
static void set_resource(json_t *resources, enum koord_resource which, int64_t amount)
{
    const char *name = koord_resource_names[which];
    size_t place = 0;
    for (size_t i = json_array_size(resources); i-- > 0;)
        if (streq(json_text_at(json_array_get(resources, i), "name"), name))
            json_array_remove(resources, i);
    for_each_json (resource, resources)
        if (strcmp(text_or(json_text_at(resource, "name"), ""), name) < 0)
            place++;
    if (amount != ABSENT)
        json_array_insert_new(resources, place, encode_resource(name, amount));
}

json_t *node_topology_patch(const json_t *object, const struct cpu_memory *batch)
{
    json_t *zones = json_deep_copy(json_at(object, "zones"));
    for (size_t i = 0; i < count_zones(zones); i++) {
        json_t *zone = json_array_get(zones, i);
        if (!json_is_array(json_at(zone, "resources")))
            json_object_set_new(zone, "resources", json_array());
        set_resource(json_at(zone, "resources"), BATCH_CPU, batch[i].cpu);
        set_resource(json_at(zone, "resources"), BATCH_MEMORY, batch[i].memory);
    }
    json_t *patch = json_pack("{s{sO*} so*}", "metadata", "resourceVersion",
                              json_at(object, "metadata", "resourceVersion"), "zones", zones);
    /* This version requires the field, which an object that was written as v1alpha2 may lack. */
    if (!json_at(object, "topologyPolicies"))
        json_object_set_new(patch, "topologyPolicies", json_array());
    return patch;
}

json_t *numa_zone_encode(int64_t id, struct cpu_memory amounts)
{
    return json_pack("{so ss s[oo]}", "name", json_sprintf(ZONE_PREFIX "%" PRId64, id), "type",
                     "Node", "resources", encode_resource("cpu", amounts.cpu / 1000),
                     encode_resource("memory", amounts.memory));
}

char *cpu_info_encode(const struct cpu_info *info, const char *old)
{
    AUTO_JSON *object = read_object(old);
    if (!object)
        object = json_object();
    json_object_set_new(object, "cpuModel", json_string(info->model));
    json_object_set_new(object, "hyperThreadEnabled", json_boolean(info->has_hyper_threads));
    json_object_set_new(object, "turboEnabled", json_boolean(info->has_turbo));
    return json_write(object);
}

static json_t *read_resource_status(const json_t *pod)
{
    const char *text = json_text_at(pod, "metadata", "annotations", POD_RESOURCE_STATUS);
    if (!text)
        return NULL;
    return read_object(text);
}

bool pod_has_cpuset(const json_t *object)
{
    AUTO_JSON *status = read_resource_status(object);
    return *text_or(json_text_at(status, "cpuset"), "");
}

static const struct state_type pod_zones_state = {.size = sizeof(uint64_t)};

void pod_zones_read(struct pod *pod, const json_t *object)
{
    AUTO_JSON *status = read_resource_status(object);
    uint64_t zones = 0;
    for_each_json (zone, json_at(status, "numaNodeResources")) {
        int64_t id = json_int_at(zone, "node");
        if (id >= 0 && id < MAX_ZONES)
            zones |= UINT64_C(1) << id;
    }
    if (zones)
        *(uint64_t *)states_need(&pod->states, &pod_zones_state) = zones;
}

uint64_t pod_zones_of(const struct pod *pod)
{
    const uint64_t *zones = states_find(&pod->states, &pod_zones_state);
    if (zones)
        return *zones;
    return 0;
}
