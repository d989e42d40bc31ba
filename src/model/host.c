#include "model/host.h"

#include "base/quantity.h"
#include "model/request.h"

/* Far above any machine, and low enough that no sum of them overflows. */
#define MOST (INT64_C(1) << 48)

static int64_t read_milli(const json_t *resources, const char *name)
{
    const json_t *value = json_at(resources, name);
    AUTO_FREE char *number = json_is_number(value) ? json_write(value) : NULL;
    const char *text = number ? number : json_string_value(value);
    struct error ignored;
    int64_t milli = 0;
    if (text)
        quantity_parse_milli(text, &milli, &ignored);
    return max64(milli, 0);
}

struct host host_read(const json_t *resources)
{
    return (struct host){min64(read_milli(resources, "cpu"), MOST),
                         min64(read_milli(resources, "memory") / 1000, MOST)};
}

struct host host_of_pod(const json_t *spec)
{
    struct host running = {0}, peak = {0};
    for (struct container_walk walk = {.spec = spec};
         container_next(&walk) && walk.position < 1024;) {
        struct host now =
            host_sum(running, host_read(json_at(walk.container, "resources", "requests")));
        if (walk.kind != CONTAINER_INIT)
            running = now;
        peak = (struct host){max64(peak.cpu, now.cpu), max64(peak.memory, now.memory)};
    }
    struct host whole = host_read(json_at(spec, "resources", "requests"));
    struct host own = {whole.cpu ? whole.cpu : peak.cpu, whole.memory ? whole.memory : peak.memory};
    own = host_sum(own, host_read(json_at(spec, "overhead")));
    return (struct host){min64(own.cpu, MOST), min64(own.memory, MOST)};
}
