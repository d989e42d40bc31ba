#include "inspect/waiting.h"

#include <inttypes.h>
#include <time.h>

#include "base/hash.h"
#include "core/pod_group.h"
#include "core/reservation.h"
#include "inspect/awaited.h"
#include "sched/eligible.h"
#include "sched/equivalence.h"
#include "sched/explain.h"
#include "sched/limits.h"
#include "sched/select.h"

/*
 * A reason costs a few microseconds for each node, and a set of selectors that is new ten times
 * that. Once so many nodes have been tried, the pods further down the line get no reason.
 */
enum { MOST_NODES_TRIED = 100000, SELECTORS_COST = 10 };

static int by_name(const void *a, const void *b)
{
    return strverscmp((*(struct node *const *)a)->name, (*(struct node *const *)b)->name);
}

struct node_list ledger_sorted_nodes(const struct ledger *ledger)
{
    struct node_list list = {xcalloc(HASH_COUNT(ledger->nodes), sizeof(struct node *)), 0};
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        if (node->exists)
            list.items[list.count++] = node;
    qsort(list.items, list.count, sizeof(struct node *), by_name);
    return list;
}

void node_list_done(struct node_list *list)
{
    free(list->items);
}

bool pod_is_listed_as_waiting(const struct pod *pod, const char *namespace)
{
    return (pod->kind || pod->rules) && (!namespace || streq(pod->namespace, namespace));
}

static const struct field_mask selectors_mask[] = {
    KEEP_IN("metadata", KEEP("uid")),
    KEEP_IN("spec", KEEP("nodeSelector"), KEEP("tolerations"),
            KEEP_IN("affinity", KEEP("nodeAffinity"))),
    {0},
};

static void put_selectors(void *specs, json_t *pod)
{
    json_object_set(specs, json_text_at(pod, "metadata", "uid"), json_at(pod, "spec"));
}

json_t *waiting_specs_read(struct kube *kube, const char *namespace)
{
    AUTO_FREE char *path = xstrdup("/api/v1/pods");
    if (namespace) {
        free(path);
        path = xprintf("/api/v1/namespaces/%s/pods", namespace);
    }
    json_t *specs = json_object();
    awaited_list(kube, (struct kube_query){path, "spec.nodeName=", selectors_mask}, put_selectors,
                 specs);
    return specs;
}

/* The nodes that a pod selects, and those of them that it may run on now. */
struct pod_nodes {
    struct node_list selected, allowed;
};

enum { MATCH_NOT_SELECTED = 'n', MATCH_BARRED = 'b', MATCH_ALLOWED = 'a' };

/* One of those letters for each node, by selectors, taints and cordons. The caller frees it. */
static char *match_nodes(const json_t *spec, const struct node_list *all)
{
    static const struct pod weightless;
    char *matches = xcalloc(all->count + 1, 1);
    for (size_t i = 0; i < all->count; i++) {
        const char *why = why_not_eligible(&weightless, spec, all->items[i]);
        matches[i] = MATCH_ALLOWED;
        if (why)
            matches[i] = streq(why, NOT_SELECTED) ? MATCH_NOT_SELECTED : MATCH_BARRED;
    }
    return matches;
}

static struct pod_nodes find_pod_nodes(const struct pod *pod, const char *matches,
                                       const struct node_list *all)
{
    struct pod_nodes nodes = {{xcalloc(all->count, sizeof(struct node *)), 0},
                              {xcalloc(all->count, sizeof(struct node *)), 0}};
    for (size_t i = 0; i < all->count; i++) {
        struct node *node = all->items[i];
        if (matches[i] != MATCH_NOT_SELECTED)
            nodes.selected.items[nodes.selected.count++] = node;
        if (matches[i] == MATCH_ALLOWED && cpu_memory_holds(node_spare(node), pod->cpu_memory))
            nodes.allowed.items[nodes.allowed.count++] = node;
    }
    return nodes;
}

static void pod_nodes_done(struct pod_nodes *nodes)
{
    node_list_done(&nodes->selected);
    node_list_done(&nodes->allowed);
}

static struct cycle begin_probe(struct ledger *ledger, struct pod_info *info,
                                const struct pod_nodes *nodes)
{
    struct cycle cycle = cycle_begin(ledger, info, now_ms());
    cycle.nodes = nodes->allowed.items;
    cycle.n_nodes = nodes->allowed.count;
    cycle.goal = CYCLE_PROBE;
    return cycle;
}

static void add_limits(json_t *report, const struct cycle *cycle, const struct pod_nodes *nodes)
{
    AUTO(pod_limits) limits = pod_limits_find(cycle, nodes->selected.items, nodes->selected.count);
    AUTO_FREE char *never = pod_limits_why_never(&limits);
    if (never && !nodes->selected.count)
        set_string(&never, "its nodeSelector and affinity match no present node");
    if (never)
        json_object_set_new(report, "never", json_string(never));
    if (limits.limit.name)
        json_object_set_new(
            report, "blockedBy",
            json_pack("{ss ss}", "kind", limits.limit.kind, "name", limits.limit.name));
}

void add_limits_report(json_t *report, struct ledger *ledger, struct pod_info *info,
                       const json_t *spec, const struct node_list *all)
{
    AUTO_FREE char *matches = match_nodes(spec, all);
    AUTO(pod_nodes) nodes = find_pod_nodes(info->pod, matches, all);
    struct cycle cycle = begin_probe(ledger, info, &nodes);
    add_limits(report, &cycle, &nodes);
}

static json_t *lack_text(const struct cycle *cycle, const json_t *limits)
{
    if (json_at(limits, "never")) /* the word is left to `kerf why`, which tries new nodes too */
        return json_incref(json_at(limits, "never"));
    if (json_at(limits, "blockedBy"))
        return json_sprintf("the %s %s has no room for it",
                            json_text_at(limits, "blockedBy", "kind"),
                            json_text_at(limits, "blockedBy", "name"));
    if (!cycle->n_nodes)
        return json_string("its selectors, tolerations, CPU or memory allow no node");
    AUTO_FREE char *text = explain_unschedulable(cycle);
    return json_string(text);
}

/* An object with `reason`, and perhaps `never` and `blockedBy`. */
static json_t *find_reason(struct ledger *ledger, struct pod_info *info, const char *matches,
                           const struct node_list *all)
{
    AUTO(pod_nodes) nodes = find_pod_nodes(info->pod, matches, all);
    struct cycle cycle = begin_probe(ledger, info, &nodes);
    if (select_node(&cycle, NULL)) {
        if (pod_awaits_group(info))
            return json_pack("{ss}", "reason", "it fits, and waits for its gang");
        return json_pack("{ss}", "reason", "a card has room, so it waits for kube-scheduler");
    }
    json_t *found = json_object();
    add_limits(found, &cycle, &nodes);
    json_object_set_new(found, "reason", lack_text(&cycle, found));
    return found;
}

/* The reason of a pod for which no node need be looked at, or NULL. */
static const char *plain_reason(const struct pod_info *info, const json_t *spec)
{
    const struct pod *pod = info->pod;
    if (pod->fault)
        return pod->fault;
    if (pod->leaving)
        return "it is being deleted";
    if (!pod->is_ours)
        return "it waits for a scheduling gate, or for another scheduler";
    if (info->victims.count)
        return "it has a place, and waits for other pods to leave it";
    if (info->allocations)
        return "it has a place, and is about to be bound";
    if (!spec)
        return "it is new";
    return NULL;
}

/* Pods with equal keys get the same reason, to the letter. */
static uint64_t reason_key(struct ledger *ledger, struct pod_info *info, const char *selectors)
{
    const struct pod *pod = info->pod;
    struct cycle cycle = cycle_begin(ledger, info, now_ms());
    uint64_t key = HASH_ALL(cycle_equivalence_key(&cycle), pod->cpu_memory.cpu,
                            pod->cpu_memory.memory, info->reservation != NULL);
    key = hash_text(hash_text(key, selectors), pod->namespace);
    for (size_t i = 0; i < pod->n_requests; i++)
        key = hash_text(key, pod->requests[i].container);
    if (pod->rules) /* the text names its claims */
        key = hash_text(key, pod->uid);
    for (const struct reservation *held = ledger->reservations; held; held = held->next)
        key = hash_number(key, reservation_against(held->node, info) != NULL);
    return key;
}

struct reason_cache {
    struct ledger *ledger;
    struct node_list nodes;
    json_t *by_key;
    json_t *matches; /* by the text of the selectors */
    size_t n_tried;
};

static void reason_cache_done(struct reason_cache *cache)
{
    node_list_done(&cache->nodes);
    json_decref(cache->by_key);
    json_decref(cache->matches);
}

static const char *cached_matches(struct reason_cache *cache, const json_t *spec,
                                  const char *selectors)
{
    if (!json_at(cache->matches, selectors)) {
        AUTO_FREE char *matches = match_nodes(spec, &cache->nodes);
        json_object_set_new(cache->matches, selectors, json_string(matches));
        cache->n_tried += SELECTORS_COST * cache->nodes.count;
    }
    return json_text_at(cache->matches, selectors);
}

static void add_reason(json_t *row, struct reason_cache *cache, struct pod_info *info,
                       const json_t *spec)
{
    const char *plain = plain_reason(info, spec);
    if (plain) {
        json_object_set_new(row, "reason", json_string(plain));
        return;
    }
    AUTO_FREE char *selectors = json_write(spec);
    AUTO_FREE char *key = xprintf("%" PRIx64, reason_key(cache->ledger, info, selectors));
    if (!json_at(cache->by_key, key) && cache->n_tried < MOST_NODES_TRIED) {
        const char *matches = cached_matches(cache, spec, selectors);
        json_object_set_new(cache->by_key, key,
                            find_reason(cache->ledger, info, matches, &cache->nodes));
        cache->n_tried += cache->nodes.count;
    }
    json_object_set_new(row, "reason", json_string("see `kerf why`"));
    json_object_update(row, json_at(cache->by_key, key));
}

static json_t *request_report(const struct request *request)
{
    json_t *report = json_pack("{ss* ss* si}", "container", request->container, "resource",
                               request->resource, "count", request->count);
    if (request->memory)
        json_object_set_new(report, "memoryMiB", json_integer(request->memory));
    else if (request->percent)
        json_object_set_new(report, "memoryPercent", json_integer(request->percent));
    json_object_set_new(report, "cores", json_integer(request->cores));
    return report;
}

static void add_size(struct buf *text, const struct request *request)
{
    buf_printf(text, "%s%d x ", text->length ? " + " : "", request->count);
    if (request->resource) {
        buf_printf(text, "%s", request->resource);
        return;
    }
    if (request->memory)
        buf_printf(text, "%d MiB", request->memory);
    else
        buf_printf(text, "%d%% of memory", request->percent);
    if (request->cores)
        buf_printf(text, ", %d%%", request->cores);
}

static json_t *pod_row(const struct pod *pod)
{
    json_t *requests = json_array();
    AUTO(buf) size = {0};
    for (size_t i = 0; i < pod->n_requests; i++) {
        json_array_append_new(requests, request_report(&pod->requests[i]));
        add_size(&size, &pod->requests[i]);
    }
    char since[32];
    strftime(since, sizeof since, "%FT%TZ",
             gmtime_r(&(time_t){pod->since / 1000}, &(struct tm){0}));
    return json_pack("{ss ss ss so ss* si}", "namespace", pod->namespace, "pod", pod->name, "size",
                     text_or(size.data, "a claim"), "requests", requests, "since",
                     pod->since ? since : NULL, "priority", pod->priority);
}

static int by_line(const void *left, const void *right)
{
    const struct pod *a = (*(struct pod_info *const *)left)->pod;
    const struct pod *b = (*(struct pod_info *const *)right)->pod;
    int order = pod_is_ahead_of(b, a) - pod_is_ahead_of(a, b);
    if (!order)
        order = strcmp(a->namespace, b->namespace);
    if (!order)
        order = strverscmp(a->name, b->name);
    return order;
}

json_t *waiting_report(struct ledger *ledger, const char *namespace, const json_t *specs)
{
    AUTO_FREE struct pod_info **line = NULL;
    size_t count = 0;
    for (struct pod_info *info = ledger->unbound; info; info = info->next)
        if (pod_is_listed_as_waiting(info->pod, namespace))
            *APPEND(line, count) = info;
    json_t *rows = json_array();
    if (!line)
        return rows;
    qsort(line, count, sizeof(struct pod_info *), by_line);
    AUTO(reason_cache)
    cache = {ledger, ledger_sorted_nodes(ledger), json_object(), json_object(), 0};
    for (size_t i = 0; i < count; i++) {
        json_t *row = pod_row(line[i]->pod);
        add_reason(row, &cache, line[i], json_at(specs, line[i]->pod->uid));
        json_array_append_new(rows, row);
    }
    return rows;
}
