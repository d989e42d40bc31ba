#include "plan/reclaim.h"

#include <inttypes.h>
#include <utlist.h>

#include "base/hash.h"

/* What the pods that do not borrow take, by each policy. */
struct owners {
    struct host by[3]; /* enum calculate_by */
    struct host prod_requests;
};

static void add(struct host *sum, struct host more)
{
    *sum = host_sum(*sum, more);
}

static struct owners count_owners(const struct node *node, const struct node_metric *metric)
{
    struct owners owners = {0};
    AUTO_FREE bool *matched = xcalloc(metric->n_pods + 1, sizeof *matched);
    const struct booking *booking;
    DL_FOREACH (node ? node->bookings : NULL, booking) {
        const struct pod *pod = booking->entry->pod;
        if (!pod->node)
            continue;
        const struct pod_metric *measured = node_metric_find(metric, pod->namespace, pod->name);
        if (measured)
            matched[measured - metric->pods] = true;
        if (pod->classes.tier >= TIER_BATCH)
            continue;
        struct host usage = measured ? measured->usage : pod->host;
        add(&owners.by[BY_REQUEST], pod->host);
        add(&owners.by[BY_LARGER], host_larger(usage, pod->host));
        if (pod->classes.qos == QOS_LSE) /* its processors are its alone */
            usage.cpu = pod->host.cpu;
        add(&owners.by[BY_USAGE], usage);
        if (pod->classes.tier == TIER_PROD)
            add(&owners.prod_requests, pod->host);
    }
    for (size_t i = 0; i < metric->n_pods; i++) {
        if (!matched[i] && !metric->pods[i].borrows) {
            add(&owners.by[BY_USAGE], metric->pods[i].usage);
            add(&owners.by[BY_LARGER], metric->pods[i].usage);
        }
    }
    return owners;
}

const char *reclaim_why_degraded(const struct reclaim_input *input)
{
    const struct node_metric *metric = input->metric;
    if (!metric)
        return "there is none";
    if (metric->fault)
        return metric->fault;
    if (input->now > metric->updated_at + input->strategy->degrade_minutes * 60L)
        return "it is older than degradeTimeMinutes";
    return input->unguarded ? "the agent that wrote it has stopped" : NULL;
}

/* Removes a pair of amounts, unless the node lends. True if they remain to be calculated. */
static bool lends(const struct reclaim_input *input, int64_t *pair)
{
    if (input->unconfigured)
        return false;
    pair[HOST_CPU] = pair[HOST_MEMORY] = ABSENT;
    return input->strategy->enable && !reclaim_why_degraded(input);
}

static void offer_batch(const struct reclaim_input *input, struct reclaim_offer *offer)
{
    const struct strategy *strategy = input->strategy;
    const struct node_metric *metric = input->metric;
    const struct node_facts *facts = input->facts;
    offer->has_origin = !input->unconfigured;
    if (!lends(input, &offer->amounts[BATCH_CPU]))
        return;
    struct owners owners = count_owners(input->node, metric);
    struct host system = host_sum(metric->system, host_sum(metric->prod_apps, metric->mid_apps));
    for (enum host_part part = 0; part < N_HOST_PARTS; part++) {
        enum calculate_by by = strategy->calculate_by[part];
        int64_t all = host_part(facts->capacity, part);
        struct host kept =
            by == BY_REQUEST ? facts->reserved : host_larger(system, facts->reserved);
        int64_t amount = max64(0, all - percent_of(all, 100 - strategy->reclaim[part]) -
                                      host_part(host_sum(kept, owners.by[by]), part));
        if (strategy->batch_ceiling[part] != UNSET)
            amount = min64(amount, percent_of(all, strategy->batch_ceiling[part]));
        *(part == HOST_CPU ? &offer->origin.cpu : &offer->origin.memory) = amount;
        offer->amounts[BATCH_CPU + part] = max64(0, amount - host_part(facts->elsewhere, part));
    }
}

static void offer_mid(const struct reclaim_input *input, struct reclaim_offer *offer)
{
    const struct strategy *strategy = input->strategy;
    const struct node_metric *metric = input->metric;
    const struct node_facts *facts = input->facts;
    if (!lends(input, &offer->amounts[MID_CPU]))
        return;
    struct host kept = host_larger(facts->reserved, host_sum(metric->system, metric->prod_apps));
    struct host unallocated =
        host_less(facts->capacity, host_sum(kept, count_owners(input->node, metric).prod_requests));
    struct host unused = host_less(facts->capacity, metric->node);
    for (enum host_part part = 0; part < N_HOST_PARTS; part++) {
        int64_t all = host_part(facts->capacity, part);
        int64_t amount =
            strategy->mid_is_static
                ? percent_of(all, strategy->mid_reserved[part])
                : min64(host_part(metric->reclaimable, part), host_part(unused, part)) +
                      percent_of(host_part(unallocated, part), strategy->mid_unallocated);
        offer->amounts[MID_CPU + part] =
            min64(amount, percent_of(all, strategy->mid_ceiling[part]));
    }
}

static void offer_gpus(const struct reclaim_input *input, struct reclaim_offer *offer)
{
    const struct device_totals *devices = input->devices;
    int64_t *amounts = offer->amounts;
    if (!devices || !devices->gpus) {
        /* Alone, Huawei's names are its device plugin's. */
        bool ours = false;
        for (size_t i = KOORD_GPU; i <= NPU_DVPP; i++) {
            ours |= i < NPU_CORE && amounts[i] != ABSENT;
            amounts[i] = ours ? ABSENT : amounts[i];
        }
        return;
    }
    for (size_t i = KOORD_GPU_CORE; i <= NPU_DVPP; i++)
        if (devices->sums[i] != ABSENT)
            amounts[i] = devices->sums[i];
    const char *vendor = devices->labels[GPU_VENDOR];
    bool is_nvidia = !vendor || !*vendor || streq(vendor, "nvidia");
    amounts[KOORD_GPU] = is_nvidia ? devices->sums[KOORD_GPU_CORE] : ABSENT;
    amounts[KOORD_GPU_SHARED] = input->offer_gpu_shared ? devices->gpus * 100L : ABSENT;
    for (size_t i = 0; i < N_GPU_LABELS; i++)
        if (hash_text(0, devices->labels[i]) != input->facts->labels[i])
            offer->labels[i] = devices->labels[i];
}

static void offer_rdma(const struct reclaim_input *input, struct reclaim_offer *offer)
{
    const struct device_totals *devices = input->devices;
    offer->amounts[KOORD_RDMA] = devices && devices->rdmas ? devices->rdmas * 100L : ABSENT;
}

/* Those with no function are accepted, so that an existing command line still works. */
static const struct calculation {
    const char *name;
    void (*run)(const struct reclaim_input *input, struct reclaim_offer *offer);
} calculations[] = {
    {"BatchResource", offer_batch},    {"MidResource", offer_mid},
    {"GPUDeviceResource", offer_gpus}, {"RDMADeviceResource", offer_rdma},
    {"CPUNormalization", NULL},        {"ResourceAmplification", NULL},
};

int reclaim_select(const char *list, unsigned *ret, struct error *err)
{
    AUTO(strings) words = {0};
    unsigned chosen = 0, mentioned = 0;
    strings_split(&words, list);
    for (size_t w = 0; w < words.count; w++) {
        const char *word = words.items[w];
        AUTO(buf) known = {0};
        unsigned bit = 0;
        for (size_t i = 0; i < LENGTH(calculations); i++) {
            bit |= (unsigned)streq(word + (*word == '-'), calculations[i].name) << i;
            buf_join(&known, ", ", calculations[i].name);
        }
        if (!bit && !streq(word, "*"))
            return error_set(err, "\"%.64s\" is none of *, %s", word, known.data);
        chosen |= *word == '-' ? 0 : bit & ~mentioned;
        mentioned |= bit;
    }
    *ret = chosen | (strings_has(&words, "*") ? ~mentioned : 0);
    return 0;
}

struct reclaim_offer reclaim_offer(const struct reclaim_input *input)
{
    struct reclaim_offer offer = {0};
    memcpy(offer.amounts, input->facts->published, sizeof offer.amounts);
    for (size_t i = 0; i < LENGTH(calculations); i++)
        if (input->calculations >> i & 1 && calculations[i].run)
            calculations[i].run(input, &offer);
    return offer;
}

bool reclaim_is_due(const struct reclaim_input *input, const struct reclaim_offer *offer,
                    int64_t age)
{
    for (size_t i = 0; i < N_OFFERED; i++) {
        int64_t old = input->facts->published[i], wanted = offer->amounts[i];
        /* One card in sixteen is less than the threshold, and must not linger all the same. */
        bool is_exact = i >= KOORD_GPU || old < 0 || wanted < 0;
        if (old != wanted && (is_exact || age > input->strategy->refresh_seconds ||
                              (double)llabs(wanted - old) * 1000 >
                                  (double)old * 1000 * input->strategy->least_change))
            return true;
    }
    return offer->labels[GPU_VENDOR] || offer->labels[GPU_MODEL] || offer->labels[GPU_DRIVER];
}

json_t *reclaim_patch(const struct node_facts *facts, const struct reclaim_offer *offer)
{
    json_t *amounts = json_object(), *labels = json_object(), *annotations = json_object();
    for (size_t i = 0; i < N_OFFERED; i++)
        if (offer->amounts[i] != facts->published[i])
            json_object_set_new(amounts, offered_names[i],
                                offer->amounts[i] == ABSENT
                                    ? json_null()
                                    : json_sprintf("%" PRId64, offer->amounts[i]));
    for (size_t i = 0; i < N_GPU_LABELS; i++)
        if (offer->labels[i])
            json_object_set_new(labels, gpu_label_names[i], json_string(offer->labels[i]));
    if (offer->has_origin &&
        (offer->amounts[BATCH_CPU] != ABSENT || facts->published[BATCH_CPU] != ABSENT))
        json_object_set_new(annotations, NODE_ORIGIN,
                            json_sprintf("{\"resources\":{\"%s\":\"%" PRId64 "\",\"%s\":\"%" PRId64
                                         "\"}}",
                                         offered_names[BATCH_CPU], offer->origin.cpu,
                                         offered_names[BATCH_MEMORY], offer->origin.memory));
    return json_pack("{s{so so} s{sO so}}", "metadata", "labels", labels, "annotations",
                     annotations, "status", "capacity", amounts, "allocatable", amounts);
}
