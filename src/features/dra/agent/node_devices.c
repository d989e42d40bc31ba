#include "features/dra/agent/node_devices.h"

#include <inttypes.h>

#include "vendor/nvidia/public/agent.h"
#include "vendor/nvidia/public/claims.h"
#include "vendor/nvidia/public/nodes.h"

void node_devices_done(struct node_devices *devices)
{
    dra_facts_done(&devices->facts);
    free(devices->items);
}

bool node_devices_are_known(const struct agent *agent)
{
    const struct mig_source *source = nvidia_mig_source(agent);
    return agent->has_listed_cards && (!source || source->has_read_all(source->arg));
}

char *semantic_version(const char *text)
{
    int64_t parts[3] = {0};
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;
    for (size_t i = 0; i < LENGTH(parts) && rest; i++)
        if (!text_to_int(strsep(&rest, "."), 0, INT32_MAX, &parts[i]))
            return NULL;
    return xprintf("%" PRId64 ".%" PRId64 ".%" PRId64, parts[0], parts[1], parts[2]);
}

static char *copy_if_known(const char *text)
{
    if (!text || !*text)
        return NULL;
    return xstrdup(text);
}

static const struct mig_card *find_mig_card(const struct agent *agent, const char *uuid)
{
    const struct mig_source *source = nvidia_mig_source(agent);
    if (!source)
        return NULL;
    return source->find_card(source->arg, uuid);
}

static void add_profiles(struct dra_model *model, const struct mig_card *mig)
{
    const struct geometry *geometry = mig->geometries.items;
    for (size_t i = 0; i < geometry->n_profiles; i++) {
        const struct mig_profile_facts *facts = &mig->profile_facts[i];
        *APPEND(model->profiles, model->n_profiles) =
            (struct dra_profile){.name = xstrdup(geometry->profiles[i].name),
                                 .title = xstrdup(facts->title),
                                 .id = (int32_t)facts->id,
                                 .memory = geometry->profiles[i].memory,
                                 .most = geometry->profiles[i].most,
                                 .multiprocessors = (int32_t)facts->multiprocessors,
                                 .copy_engines = (int32_t)facts->copy_engines,
                                 .decoders = (int32_t)facts->decoders,
                                 .encoders = (int32_t)facts->encoders,
                                 .jpeg_engines = (int32_t)facts->jpeg_engines,
                                 .ofa_engines = (int32_t)facts->ofa_engines};
    }
}

/* Returns the model's place. A card's name settles all but its addressing mode and its MIG mode. */
static int32_t find_or_add_model(struct dra_facts *facts, const struct gpu_facts *gpu,
                                 const struct mig_card *mig)
{
    for (size_t i = 0; i < facts->n_models; i++) {
        const struct dra_model *model = &facts->models[i];
        if (streq(model->product, gpu->name) && (model->n_profiles > 0) == (mig != NULL) &&
            streq(model->addressing_mode, gpu->addressing_mode))
            return (int32_t)i;
    }
    struct dra_model *model = APPEND(facts->models, facts->n_models);
    *model = (struct dra_model){.product = xstrdup(gpu->name),
                                .brand = copy_if_known(gpu->brand),
                                .architecture = copy_if_known(gpu->architecture),
                                .addressing_mode = copy_if_known(gpu->addressing_mode),
                                .driver_version = semantic_version(gpu->driver)};
    if (gpu->capability)
        model->capability = xprintf("%d.%d.0", gpu->capability / 10, gpu->capability % 10);
    if (gpu->cuda > 0)
        model->cuda_version = xprintf("%d.%d.0", gpu->cuda / 1000, gpu->cuda % 1000 / 10);
    if (mig)
        add_profiles(model, mig);
    return (int32_t)facts->n_models - 1;
}

static void collect_facts(const struct agent *agent, struct dra_facts *facts)
{
    const struct gpus *gpus = nvidia_gpus(agent);
    const struct mig_source *source = nvidia_mig_source(agent);
    for (const struct gpu *gpu = gpus->items; gpu < gpus->items + gpus->count; gpu++) {
        const char *uuid = gpu->facts.uuid;
        const struct mig_card *mig = find_mig_card(agent, uuid), *profiles = NULL;
        bool is_stale_copy = gpus_find(gpus, uuid) != gpu;
        /* A claim can select a card that has yet to change its mode for it. */
        bool may_change = source && source->may_change_mode(source->arg, uuid, &profiles);
        if (is_stale_copy || !(mig || may_change || devices_find(&agent->cards, uuid)))
            continue;
        if (!mig)
            mig = profiles;
        int32_t model = find_or_add_model(facts, &gpu->facts, mig);
        *APPEND(facts->cards, facts->n_cards) =
            (struct dra_card){.uuid = xstrdup(uuid),
                              .bus_id = copy_if_known(gpu->facts.address),
                              .pcie_root = copy_if_known(gpu->facts.pcie_root),
                              .minor = gpu->facts.minor,
                              .numa = (int32_t)max64(gpu->facts.numa, NO_NUMBER),
                              .model = model};
    }
}

static void add_partitions(struct node_devices *devices, const struct gpu *gpu,
                           const struct mig_card *mig, bool is_cordoned)
{
    const struct geometry *geometry = mig->geometries.items;
    for (size_t i = 0; i < geometry->n_partitions; i++) {
        const struct partition *partition = &geometry->partitions[i];
        AUTO_FREE char *id = partition_id(geometry, partition);
        struct dra_device device;
        if (!partition->uuid || !dra_device_of_partition(&devices->facts, id, &device))
            continue;
        device.mig_uuid = partition->uuid;
        bool has_failed = gpu_instance_has_failed(gpu, mig->instances[partition->start].id);
        *APPEND(devices->items, devices->count) =
            (struct node_device){device, gpu_is_healthy(gpu) && !has_failed, is_cordoned};
    }
}

void node_devices_list(const struct agent *agent, struct node_devices *ret)
{
    AUTO(strings) cordoned = {0};
    node_read_cordons(agent_node(agent), &cordoned);
    collect_facts(agent, &ret->facts);
    for (size_t i = 0; i < ret->facts.n_cards; i++) {
        const char *uuid = ret->facts.cards[i].uuid;
        const struct mig_card *mig = find_mig_card(agent, uuid);
        const struct device *shared = devices_find(&agent->cards, uuid);
        bool is_cordoned = strings_has(&cordoned, uuid);
        if (mig)
            add_partitions(ret, gpus_find(nvidia_gpus(agent), uuid), mig, is_cordoned);
        else if (shared)
            *APPEND(ret->items, ret->count) = (struct node_device){
                dra_device_of_card(&ret->facts, shared), shared->healthy, is_cordoned};
    }
}
