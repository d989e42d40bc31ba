#include "cmd/inspect/agent_metrics.h"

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
    const char *found = strstr(line, start);
    if (!found)
        return;
    const char *value = found + strlen(start);
    AUTO_FREE char *name = xstrndup(value, strcspn(value, "\""));
    buf_join(key, "/", name);
}

static void add_sample(json_t *agent_metrics, const char *line, const char *field)
{
    static const char *const key_labels[] = {"device_uuid", "namespace", "pod", "container"};
    const char *number = strrchr(line, ' ');
    if (!number)
        return;
    double value = strtod(number, NULL);
    if (!(value >= 0 && value < 1e18)) /* written so that NaN fails too */
        return;
    AUTO(buf) key = {0};
    for (size_t i = 0; i < LENGTH(key_labels); i++)
        add_label(&key, line, key_labels[i]);
    if (!json_at(agent_metrics, buf_text(&key)))
        json_object_set_new(agent_metrics, buf_text(&key), json_object());
    json_object_set_new(json_at(agent_metrics, buf_text(&key)), field,
                        json_integer(llround(value)));
}

void agent_metrics_parse(json_t *agent_metrics, const char *metrics)
{
    AUTO_FREE char *copy = xstrdup(metrics);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));)
        for (size_t i = 0; i < LENGTH(wanted); i++)
            if (text_starts(line, wanted[i].start))
                add_sample(agent_metrics, line, wanted[i].field);
}

struct scrape {
    json_t *agent_metrics;
    int running;
    bool forbidden;
};

static void on_metrics(void *arg, const struct http_response *response)
{
    struct scrape *scrape = arg;
    scrape->running--;
    if (response->status == 403)
        scrape->forbidden = true;
    if (response->status == 200)
        agent_metrics_parse(scrape->agent_metrics, buf_text(&response->body));
}

char *agent_metrics_url(const struct cluster *cluster, const char *node)
{
    return xprintf("%s/api/v1/namespaces/%s:9394/proxy/metrics", cluster->kube.config.server,
                   json_text_at(cluster->agents, node));
}

json_t *agent_metrics_read(struct cluster *cluster, struct node *const *nodes, size_t count)
{
    struct scrape scrape = {json_object(), 0, false};
    AUTO(strings) urls = {0}; /* the nodes may change once the loop runs */
    for (size_t i = 0; i < count; i++) {
        const char *agent = json_text_at(cluster->agents, nodes[i]->name);
        if (agent && node_cards(nodes[i])->count)
            *APPEND(urls.items, urls.count) = agent_metrics_url(cluster, nodes[i]->name);
    }
    for (size_t next = 0; scrape.running || (next < urls.count && !scrape.forbidden);) {
        if (next == urls.count || scrape.running == AT_ONCE || scrape.forbidden) {
            event_base_loop(loop_base(), EVLOOP_ONCE);
            continue;
        }
        struct http_request request = kube_request(&cluster->kube, "GET", urls.items[next++]);
        request.timeout_ms = TIMEOUT_MS;
        request.done = on_metrics;
        request.arg = &scrape;
        scrape.running++;
        http_send(&request);
    }
    return scrape.agent_metrics;
}
