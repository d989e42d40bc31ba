#include "fuzz.h"
#include "inspect/gauges.h"
#include "model/node_lock.h"

/* An agent's metrics; and the same text as a time, and as HAMi's lock. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, strnlen((const char *)data, size));
    AUTO_JSON *gauges = json_object();
    gauges_parse(gauges, text);
    const char *key;
    json_t *gauge;
    json_object_foreach (gauges, key, gauge)
        assert(json_int_at(gauge, "memory") >= 0 && json_int_at(gauge, "load") >= 0);
    node_lock_is_free(text, &(struct node){0}, &(struct pod){0}, timestamp_parse(text));
    return 0;
}
