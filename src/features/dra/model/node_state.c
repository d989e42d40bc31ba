#include "features/dra/model/node_state.h"

#include "base/hash.h"
#include "features/dra/model/names.h"

#define CONTAINERD "containerd://"

struct dra_node {
    struct dra_facts facts;
    bool lacks_cdi;
    uint64_t fingerprint;
};

static void dra_node_done(void *arg)
{
    struct dra_node *own = arg;
    dra_facts_done(&own->facts);
}

static uint64_t fingerprint_of(const void *arg)
{
    const struct dra_node *own = arg;
    return own->fingerprint;
}

static const struct state_type dra_node_type = {sizeof(struct dra_node), dra_node_done,
                                                fingerprint_of};

static bool is_without_cdi(const char *runtime)
{
    if (!runtime || !text_starts(runtime, CONTAINERD))
        return false;
    const char *version = runtime + strlen(CONTAINERD);
    return strverscmp(version + (*version == 'v'), "1.7") < 0;
}

int dra_read_node(struct node_resources *resources, const json_t *node, struct error *err)
{
    const char *text = json_text_at(node, "metadata", "annotations", NODE_DRA_FACTS);
    if (!text)
        return 0;
    struct dra_node *own = states_need(&resources->states, &dra_node_type);
    own->lacks_cdi =
        is_without_cdi(json_text_at(node, "status", "nodeInfo", "containerRuntimeVersion"));
    own->fingerprint = hash_text(own->lacks_cdi, text);
    int result = dra_facts_decode(&own->facts, text, err);
    const struct devices *cards = resources_cards(resources);
    for (size_t i = 0; i < cards->count; i++) {
        const struct dra_model *model = dra_device_of_card(&own->facts, &cards->items[i]).model;
        cards->items[i].traits =
            (uint32_t)hash_number(own->lacks_cdi, model ? model->fingerprint : 0);
    }
    return result < 0 ? error_wrap(err, NODE_DRA_FACTS) : 0;
}

const struct dra_facts *node_facts(const struct node *node)
{
    const struct dra_node *own = states_find(&node->resources.states, &dra_node_type);
    if (!own)
        return NULL;
    return &own->facts;
}

bool node_lacks_cdi(const struct node *node)
{
    const struct dra_node *own = states_find(&node->resources.states, &dra_node_type);
    return own && own->lacks_cdi;
}

bool node_describe_device(const struct node *node, const struct device *device, bool is_mig,
                          struct dra_device *ret)
{
    if (is_mig)
        return dra_device_of_partition(node_facts(node), device->uuid, ret);
    *ret = dra_device_of_card(node_facts(node), device);
    return true;
}

const struct device_kind *mig_device_kind(void)
{
    for_each_device_kind (kind)
        if (streq(kind->name, "mig"))
            return kind;
    return NULL;
}
