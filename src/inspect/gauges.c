#include "inspect/gauges.h"

#include <math.h>

#include "net/loop.h"

enum { AT_ONCE = 32, TIMEOUT_MS = 3000 };

static const struct {
    const char *start, *field;
} wanted[] = {
    {"hami_host_gpu_memory_used_bytes{", "memory"},
    {"hami_host_gpu_utilization_ratio{", "load"},
    {"hami_vgpu_memory_used_bytes{", "memory"},
    {"hami_container_device_utilization_ratio{", "load"},
};

/* The labels that make up a key are names, which need no escapes. */
static void add_label(struct buf *key, const char *line, const char *label)
{
    AUTO_FREE char *start = xprintf(",%s=\"", label);
    const char *value = strstr(line, start);
    if (value)
        buf_printf(key, "%s%.*s", key->length ? "/" : "", (int)strcspn(value + strlen(start), "\""),
                   value + strlen(start));
}

void gauges_parse(json_t *gauges, const char *metrics)
{
    AUTO_FREE char *copy = xstrdup(metrics);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        for (size_t i = 0; i < LENGTH(wanted); i++) {
            const char *number = text_starts(line, wanted[i].start) ? strrchr(line, ' ') : NULL;
            double value = number ? strtod(number, NULL) : -1;
            if (!(value >= 0 && value < 1e18))
                continue;
            AUTO(buf) key = {0};
            for (const char *const *label =
                     (const char *const[]){"device_uuid", "namespace", "pod", "container", NULL};
                 *label; label++)
                add_label(&key, line, *label);
            if (!json_at(gauges, buf_text(&key)))
                json_object_set_new(gauges, buf_text(&key), json_object());
            json_object_set_new(json_at(gauges, buf_text(&key)), wanted[i].field,
                                json_integer(llround(value)));
        }
    }
}

struct round {
    json_t *gauges;
    int running;
    bool forbidden;
};

static void on_metrics(void *arg, const struct http_response *response)
{
    struct round *round = arg;
    round->running--;
    round->forbidden |= response->status == 403;
    if (response->status == 200)
        gauges_parse(round->gauges, buf_text(&response->body));
}

json_t *gauges_read(struct view *view, struct node *const *nodes, size_t count)
{
    struct round round = {json_object(), 0, false};
    AUTO(strings) urls = {0}; /* the nodes may change once the loop runs */
    for (size_t i = 0; i < count; i++) {
        const char *agent = json_text_at(view->agents, nodes[i]->name);
        if (agent && nodes[i]->offer.cards.count)
            *APPEND(urls.items, urls.count) = xprintf("%s/api/v1/namespaces/%s:9394/proxy/metrics",
                                                      view->kube.config.server, agent);
    }
    for (size_t next = 0; round.running || (next < urls.count && !round.forbidden);) {
        if (next == urls.count || round.running == AT_ONCE || round.forbidden) {
            event_base_loop(loop_base(), EVLOOP_ONCE);
            continue;
        }
        struct http_request request = kube_request(&view->kube, "GET", urls.items[next++]);
        request.timeout_ms = TIMEOUT_MS;
        request.done = on_metrics;
        request.arg = &round;
        round.running++;
        http_send(&request);
    }
    return round.gauges;
}
