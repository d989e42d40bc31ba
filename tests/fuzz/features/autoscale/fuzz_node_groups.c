/* The text is read as the ConfigMap's. Any group that is accepted must yield a stand-in. */
#include "features/autoscale/model/stand_in.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, strnlen((const char *)data, size));
    AUTO_JSON *config_map = json_pack("{s{ss}}", "data", "config.json", text);
    AUTO(autoscale_config) config = {0};
    struct error err;
    if (autoscale_config_read(&config, config_map, &err) < 0)
        return 0;
    for (size_t i = 0; i < config.n_groups; i++) {
        const struct node_group *group = &config.groups[i];
        struct stand_in_spec spec = {group, i, group->cpu_memory, config.image, "owner"};
        AUTO_JSON *object = stand_in_object(&spec, fuzz_settings());
        AUTO(node_resources) resources = {0};
        node_group_resources(group, fuzz_settings(), &resources);
        if (!object || !resources.device_ids)
            abort();
    }
    return 0;
}
