#include "features/colocation/plan/reclaim.h"

#include <assert.h>
#include <inttypes.h>
#include <utlist.h>

#include "base/hash.h"
#include "features/colocation/model/qos.h"
#include "features/colocation/plan/normalization.h"

/* Between two tries to have the webhook amplify a node. */
enum { AMPLIFY_AGAIN_SECONDS = 30 };

/* What the prod and mid pods take from the node, under each policy of calculation. */
struct high_priority_usage {
    struct cpu_memory by[3]; /* enum calculate_by */
    struct cpu_memory prod_requests;
};

static void add(struct cpu_memory *sum, struct cpu_memory more)
{
    *sum = cpu_memory_sum(*sum, more);
}

/* One NUMA zone, or with no `topology` the whole node. */
struct node_part {
    const struct node_topology *topology;
    size_t zone;
};

static bool is_in(uint64_t zones, const struct numa_zone *zone)
{
    return zone->id < MAX_ZONES && (zones >> zone->id & 1);
}

/* Divides evenly among `zones`, or among all if the node has none of them. It rounds up. */
static struct cpu_memory part_of(struct node_part part, struct cpu_memory whole, uint64_t zones)
{
    if (!part.topology)
        return whole;
    int64_t count = 0;
    for (size_t i = 0; i < part.topology->n_zones; i++)
        count += is_in(zones, &part.topology->zones[i]);
    if (count && !is_in(zones, &part.topology->zones[part.zone]))
        return (struct cpu_memory){0};
    if (!count)
        count = part.topology->n_zones;
    assert(count > 0);
    return (struct cpu_memory){(whole.cpu + count - 1) / count, (whole.memory + count - 1) / count};
}

static struct high_priority_usage
sum_high_priority(const struct node *node, const struct node_metric *metric, struct node_part part)
{
    struct high_priority_usage taken = {0};
    AUTO_FREE bool *matched = xcalloc(metric->n_pods + 1, sizeof *matched);
    const struct allocation *allocation;
    DL_FOREACH (node ? node->allocations : NULL, allocation) {
        const struct pod *pod = allocation->info->pod;
        if (!pod->node)
            continue;
        const struct pod_metric *measured = node_metric_find(metric, pod->namespace, pod->name);
        if (measured)
            matched[measured - metric->pods] = true;
        struct pod_qos qos = pod_qos_of(pod);
        if (qos.tier >= TIER_BATCH)
            continue;
        uint64_t zones = pod_zones_of(pod);
        struct cpu_memory request = part_of(part, pod->cpu_memory, zones), usage = request;
        if (measured)
            usage = part_of(part, measured->usage, zones);
        add(&taken.by[BY_REQUEST], request);
        add(&taken.by[BY_LARGER], cpu_memory_max(usage, request));
        if (qos.effective == QOS_LSE) /* its CPUs are exclusive, so it takes them even when idle */
            usage.cpu = request.cpu;
        add(&taken.by[BY_USAGE], usage);
        if (qos.tier == TIER_PROD)
            add(&taken.prod_requests, request);
    }
    for (size_t i = 0; i < metric->n_pods; i++) {
        /* A measured pod that the ledger lacks still counts, unless it is a borrower. */
        if (!matched[i] && !metric->pods[i].borrows) {
            add(&taken.by[BY_USAGE], part_of(part, metric->pods[i].usage, 0));
            add(&taken.by[BY_LARGER], part_of(part, metric->pods[i].usage, 0));
        }
    }
    return taken;
}

const char *reclaim_why_degraded(const struct reclaim_input *input)
{
    const struct node_metric *metric = input->metric;
    if (!metric)
        return "there is none";
    if (metric->fault && metric->from_kerf)
        return "the agent has emptied it, because it cannot set the borrowers' limits";
    if (metric->fault)
        return metric->fault;
    if (input->now > metric->updated_at + input->strategy->degrade_minutes * 60L)
        return "it is older than degradeTimeMinutes";
    if (input->agent_is_gone)
        return "the agent that wrote it has stopped";
    return NULL;
}

/*
 * Marks a tier's CPU and memory for removal, and returns true if the node lends, in which case the
 * caller fills them in. With no valid config the amounts stay as they are published.
 */
static bool begin_calculation(const struct reclaim_input *input, int64_t *pair)
{
    if (input->unconfigured)
        return false;
    pair[NATIVE_CPU] = pair[NATIVE_MEMORY] = ABSENT;
    return input->strategy->enable && !reclaim_why_degraded(input);
}

static void calculate_normalization(const struct reclaim_input *input,
                                    struct reclaim_result *result)
{
    if (input->normalization)
        result->why_not_normalized = normalization_calculate(
            input->normalization, &input->strategy->ratios, input->topology, &result->ratios);
}

static void calculate_amplification(const struct reclaim_input *input,
                                    struct reclaim_result *result)
{
    if (!input->keep_amplification)
        amplification_calculate(&input->strategy->ratios, &result->ratios);
}

/* What batch pods may have of a part of the node that has this `capacity`. */
static struct cpu_memory idle_for_batch(const struct reclaim_input *input, struct node_part part,
                                        struct cpu_memory capacity, int32_t normalization)
{
    const struct colocation_strategy *strategy = input->strategy;
    const struct node_metric *metric = input->metric;
    struct high_priority_usage taken = sum_high_priority(input->node, metric, part);
    struct cpu_memory reserved = part_of(part, input->facts->reserved, 0);
    struct cpu_memory system = part_of(
        part, cpu_memory_sum(metric->system, cpu_memory_sum(metric->prod_apps, metric->mid_apps)),
        0);
    int64_t idle[N_NATIVE_RESOURCES];
    for (enum native_resource resource = 0; resource < N_NATIVE_RESOURCES; resource++) {
        enum calculate_by by = strategy->calculate_by[resource];
        int64_t all = cpu_memory_get(capacity, resource);
        struct cpu_memory set_aside = reserved;
        if (by != BY_REQUEST)
            set_aside = cpu_memory_max(system, reserved);
        int64_t margin = percent_of(all, 100 - strategy->reclaim[resource]);
        int64_t in_use = cpu_memory_get(cpu_memory_sum(set_aside, taken.by[by]), resource);
        idle[resource] = max64(0, all - margin - in_use);
        if (strategy->batch_ceiling[resource] != UNSET)
            idle[resource] =
                min64(idle[resource], percent_of(all, strategy->batch_ceiling[resource]));
    }
    if (reclaim_selects(input->calculations, "CPUNormalization"))
        idle[NATIVE_CPU] = ratio_normalize_amount(idle[NATIVE_CPU], normalization);
    return (struct cpu_memory){idle[NATIVE_CPU], idle[NATIVE_MEMORY]};
}

static void calculate_batch(const struct reclaim_input *input, struct reclaim_result *result)
{
    const struct koord_node_facts *facts = input->facts;
    result->has_origin = !input->unconfigured;
    if (!begin_calculation(input, &result->amounts[BATCH_CPU]))
        return;
    result->origin =
        idle_for_batch(input, (struct node_part){0}, facts->capacity, result->ratios.normalization);
    struct cpu_memory left = cpu_memory_subtract(result->origin, facts->third_party);
    result->amounts[BATCH_CPU] = left.cpu;
    result->amounts[BATCH_MEMORY] = left.memory;
}

bool reclaim_calculate_zones(const struct reclaim_input *input, struct cpu_memory ret[MAX_ZONES])
{
    const struct node_topology *topology = input->topology;
    if (!topology || input->unconfigured || !reclaim_selects(input->calculations, "BatchResource"))
        return false;
    bool lends = input->strategy->enable && !reclaim_why_degraded(input);
    struct reclaim_result node = {.ratios = input->facts->ratios};
    calculate_normalization(input, &node);
    for (size_t i = 0; i < topology->n_zones; i++) {
        ret[i] = (struct cpu_memory){ABSENT, ABSENT};
        if (lends)
            ret[i] = idle_for_batch(input, (struct node_part){topology, i},
                                    topology->zones[i].allocatable, node.ratios.normalization);
    }
    return true;
}

static void calculate_mid(const struct reclaim_input *input, struct reclaim_result *result)
{
    const struct colocation_strategy *strategy = input->strategy;
    const struct node_metric *metric = input->metric;
    const struct koord_node_facts *facts = input->facts;
    if (!begin_calculation(input, &result->amounts[MID_CPU]))
        return;
    struct cpu_memory set_aside =
        cpu_memory_max(facts->reserved, cpu_memory_sum(metric->system, metric->prod_apps));
    struct cpu_memory unallocated = cpu_memory_subtract(
        facts->capacity,
        cpu_memory_sum(
            set_aside,
            sum_high_priority(input->node, metric, (struct node_part){0}).prod_requests));
    struct cpu_memory unused = cpu_memory_subtract(facts->capacity, metric->node);
    for (enum native_resource resource = 0; resource < N_NATIVE_RESOURCES; resource++) {
        int64_t capacity = cpu_memory_get(facts->capacity, resource);
        int64_t amount;
        if (strategy->mid_is_static)
            amount = percent_of(capacity, strategy->mid_reserved[resource]);
        else
            amount = min64(cpu_memory_get(metric->reclaimable, resource),
                           cpu_memory_get(unused, resource)) +
                     percent_of(cpu_memory_get(unallocated, resource), strategy->mid_unallocated);
        result->amounts[MID_CPU + resource] =
            min64(amount, percent_of(capacity, strategy->mid_ceiling[resource]));
    }
}

/* Huawei's device plugin publishes the NPU names too. They are ours only beside a GPU name. */
static void remove_gpus(int64_t amounts[N_KOORD_RESOURCES])
{
    bool was_published = false;
    for (size_t i = KOORD_GPU; i < NPU_CORE; i++)
        was_published |= amounts[i] != ABSENT;
    if (!was_published)
        return;
    for (size_t i = KOORD_GPU; i <= NPU_DVPP; i++)
        amounts[i] = ABSENT;
}

static void calculate_gpus(const struct reclaim_input *input, struct reclaim_result *result)
{
    const struct koord_device_totals *devices = input->devices;
    int64_t *amounts = result->amounts;
    if (!devices || !devices->gpus) {
        remove_gpus(amounts);
        return;
    }
    for (size_t i = KOORD_GPU_CORE; i <= NPU_DVPP; i++)
        if (devices->sums[i] != ABSENT)
            amounts[i] = devices->sums[i];
    const char *vendor = devices->labels[GPU_VENDOR];
    bool is_nvidia = !vendor || !*vendor || streq(vendor, "nvidia");
    amounts[KOORD_GPU] = amounts[KOORD_GPU_SHARED] = ABSENT;
    if (is_nvidia)
        amounts[KOORD_GPU] = devices->sums[KOORD_GPU_CORE];
    if (input->publish_gpu_shared)
        amounts[KOORD_GPU_SHARED] = devices->gpus * 100L;
    for (size_t i = 0; i < N_GPU_LABELS; i++)
        if (hash_text(0, devices->labels[i]) != input->facts->labels[i])
            result->labels[i] = devices->labels[i];
}

static void calculate_rdma(const struct reclaim_input *input, struct reclaim_result *result)
{
    const struct koord_device_totals *devices = input->devices;
    result->amounts[KOORD_RDMA] = ABSENT;
    if (devices && devices->rdmas)
        result->amounts[KOORD_RDMA] = devices->rdmas * 100L;
}

/* Amplification and batch resources use the result of normalization. */
static const struct reclaim_calculation {
    const char *name;
    void (*run)(const struct reclaim_input *input, struct reclaim_result *result);
} calculations[] = {
    {"CPUNormalization", calculate_normalization},
    {"ResourceAmplification", calculate_amplification},
    {"BatchResource", calculate_batch},
    {"MidResource", calculate_mid},
    {"GPUDeviceResource", calculate_gpus},
    {"RDMADeviceResource", calculate_rdma},
};

int reclaim_select(const char *list, unsigned *ret, struct error *err)
{
    AUTO(strings) words = {0};
    unsigned chosen = 0, mentioned = 0;
    strings_split(&words, list);
    for (size_t w = 0; w < words.count; w++) {
        const char *word = words.items[w];
        bool is_excluded = *word == '-';
        const char *name = word;
        if (is_excluded)
            name++;
        AUTO(buf) known = {0};
        unsigned bit = 0;
        for (size_t i = 0; i < LENGTH(calculations); i++) {
            if (streq(name, calculations[i].name))
                bit = 1U << i;
            buf_join(&known, ", ", calculations[i].name);
        }
        if (!bit && !streq(word, "*"))
            return error_set(err, "\"%.64s\" is none of *, %s", word, known.data);
        if (!is_excluded)
            chosen |= bit & ~mentioned;
        mentioned |= bit;
    }
    if (strings_has(&words, "*"))
        chosen |= ~mentioned;
    *ret = chosen;
    return 0;
}

bool reclaim_selects(unsigned selected, const char *name)
{
    for (size_t i = 0; i < LENGTH(calculations); i++)
        if (streq(name, calculations[i].name))
            return selected & (1U << i);
    return false;
}

struct reclaim_result reclaim_calculate(const struct reclaim_input *input)
{
    assert(input->facts && input->strategy);
    struct reclaim_result result = {.ratios = input->facts->ratios};
    memcpy(result.amounts, input->facts->published, sizeof result.amounts);
    for (size_t i = 0; i < LENGTH(calculations); i++)
        if (input->calculations & (1U << i))
            calculations[i].run(input, &result);
    return result;
}

static bool amount_is_due(const struct colocation_strategy *strategy, int64_t old, int64_t wanted,
                          int64_t age)
{
    if (old == wanted)
        return false;
    bool is_large = (double)llabs(wanted - old) * 1000 > (double)old * 1000 * strategy->min_change;
    return old < 0 || wanted < 0 || is_large || age > strategy->refresh_seconds;
}

bool reclaim_zones_are_due(const struct reclaim_input *input, const struct cpu_memory *batch,
                           int64_t age)
{
    for (size_t i = 0; i < input->topology->n_zones; i++) {
        struct cpu_memory old = input->topology->zones[i].batch;
        if (amount_is_due(input->strategy, old.cpu, batch[i].cpu, age) ||
            amount_is_due(input->strategy, old.memory, batch[i].memory, age))
            return true;
    }
    return false;
}

bool reclaim_is_due(const struct reclaim_input *input, const struct reclaim_result *result,
                    int64_t age)
{
    const struct koord_node_facts *facts = input->facts;
    for (size_t i = 0; i < N_KOORD_RESOURCES; i++) {
        /* Devices have no threshold, or the loss of one card in sixteen would be published late. */
        bool is_device = i >= KOORD_GPU;
        if (amount_is_due(input->strategy, facts->published[i], result->amounts[i],
                          is_device ? INT64_MAX : age))
            return true;
    }
    if (memcmp(&facts->ratios, &result->ratios, sizeof facts->ratios) != 0 ||
        (facts->lacks_amplification && age >= AMPLIFY_AGAIN_SECONDS))
        return true;
    return result->labels[GPU_VENDOR] || result->labels[GPU_MODEL] || result->labels[GPU_DRIVER];
}

/* In a merge patch, null removes the key. */
static json_t *encode_amount(int64_t amount)
{
    if (amount == ABSENT)
        return json_null();
    return json_sprintf("%" PRId64, amount);
}

static json_t *encode_origin(struct cpu_memory origin)
{
    return json_sprintf("{\"resources\":{\"%s\":\"%" PRId64 "\",\"%s\":\"%" PRId64 "\"}}",
                        koord_resource_names[BATCH_CPU], origin.cpu,
                        koord_resource_names[BATCH_MEMORY], origin.memory);
}

json_t *reclaim_patch(const struct koord_node_facts *facts, const struct reclaim_result *result)
{
    json_t *amounts = json_object(), *labels = json_object(), *annotations = json_object();
    for (size_t i = 0; i < N_KOORD_RESOURCES; i++)
        if (result->amounts[i] != facts->published[i])
            json_object_set_new(amounts, koord_resource_names[i],
                                encode_amount(result->amounts[i]));
    for (size_t i = 0; i < N_GPU_LABELS; i++)
        if (result->labels[i])
            json_object_set_new(labels, koord_gpu_labels[i], json_string(result->labels[i]));
    if (result->has_origin &&
        (result->amounts[BATCH_CPU] != ABSENT || facts->published[BATCH_CPU] != ABSENT))
        json_object_set_new(annotations, NODE_ORIGIN, encode_origin(result->origin));
    node_ratios_patch(annotations, &facts->ratios, &result->ratios, facts->raw);
    /*
     * Only the webhook multiplies. If control did, a webhook that does not work would have the
     * offer swing between control's writes and kubelet's, and kubelet would fail the pods between.
     */
    json_t *allocatable = json_copy(amounts);
    if (facts->ratios.is_amplified || result->ratios.is_amplified)
        resource_list_set(allocatable, facts->raw);
    json_t *metadata = json_pack("{so so}", "labels", labels, "annotations", annotations);
    json_t *status = json_pack("{so so}", "capacity", amounts, "allocatable", allocatable);
    return json_pack("{so so}", "metadata", metadata, "status", status);
}
