#include "support.h"

#include <stdio.h>

struct settings *test_settings(void)
{
    static struct settings settings;
    struct error err;
    if (!settings.scheduler_name) {
        settings_init(&settings);
        assert_int_equal(settings_set(&settings, "nodeSchedulerPolicy", "binpack", &err), 0);
        assert_int_equal(settings_set(&settings, "gpuSchedulerPolicy", "spread", &err), 0);
    }
    return &settings;
}

json_t *test_json(const char *format, ...)
{
    char text[16384];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    struct error err;
    json_t *value = json_read(text, strlen(text), NULL, &err);
    if (!value)
        fail_msg("%s: %s", err.text, text);
    return value;
}

struct pod *test_pod(const char *name, const char *annotations, const char *spec)
{
    AUTO_JSON *object = test_json("{'metadata':{'name':'%s','uid':'%s','namespace':'ns',"
                                  "'annotations':{%s}},'spec':{%s}}",
                                  name, name, annotations, spec);
    struct pod *pod = pod_read(object, test_settings());
    assert_non_null(pod);
    return pod;
}

struct node *test_node(struct ledger *ledger, const char *name, const char *cards)
{
    AUTO_JSON *object = test_json(
        "{'metadata':{'annotations':{'kerf.io/agent':'1','hami.io/node-nvidia-register':'%s'}},"
        "'status':{'allocatable':{'nvidia.com/gpu':'640','cpu':'64','memory':'256Gi'}}}",
        cards);
    AUTO(offer) offer = {0};
    struct error err;
    if (offer_read(&offer, object, test_settings(), &err) < 0)
        fail_msg("%s", err.text);
    ledger_put_node(ledger, name, &offer);
    return ledger_node(ledger, name);
}

struct entry *test_running(struct ledger *ledger, const char *name, const char *node,
                           const char *uuid, int memory, int cores)
{
    AUTO_FREE char *booking =
        xprintf("'hami.io/vgpu-devices-allocated':'%s,NVIDIA,%d,%d:;'", uuid, memory, cores);
    AUTO_FREE char *spec =
        xprintf("'nodeName':'%s','containers':[{'name':'c','resources':{'limits':{"
                "'nvidia.com/gpu':1,'nvidia.com/gpumem':%d,'nvidia.com/gpucores':%d}}}]",
                node, memory, cores);
    return ledger_put_pod(ledger, test_pod(name, booking, spec));
}

unsigned test_random(uint64_t *seed, unsigned bound)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(*seed >> 33) % bound;
}
