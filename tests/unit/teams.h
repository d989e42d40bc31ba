/* Quotas, nodes and pods of several namespaces, for the tests of budgets and of victims. */
#pragma once

#include "core/feed.h"
#include "core/pdb.h"
#include "sched/group.h"
#include "support.h"

/* The table of modules, without the one that owns groups: these tests make their own. */
#define USE_MODULES(...)                                        \
    const struct module *const modules[] = {__VA_ARGS__, NULL}; \
    const char released_features[] = "";
extern const struct module nvidia_module, budget_module, loan_module, partition_module;

#define NOS "nos.nebuly.com/v1alpha1/elasticquotas"
#define COMPOSITE "nos.nebuly.com/v1alpha1/compositeelasticquotas"
#define PLUGINS "scheduling.x-k8s.io/v1alpha1/elasticquotas"
#define KOORDINATOR "scheduling.sigs.k8s.io/v1alpha1/elasticquotas"

#define GB(amount) "'nos.nebuly.com/gpu-memory':'" #amount "'"
#define CARDS(amount) "'nvidia.com/gpu':'" #amount "'"
#define MIN(amounts) "'min':{" amounts "}"
#define MAX(amounts) "'max':{" amounts "}"

/* NULL removes the quota. */
static inline void put_quota_object(struct ledger *ledger, const char *kind, const char *namespace,
                                    const char *name, const json_t *object)
{
    const struct ledger_source *sources[MAX_LEDGER_SOURCES];
    for (size_t i = ledger_sources(ledger, test_settings(), sources); i-- > 0;)
        if (text_ends(sources[i]->path, kind))
            sources[i]->put(ledger, namespace, name, object, test_settings());
}

/* One of nos's, named "q". */
static inline void put_quota(struct ledger *ledger, const char *namespace, const char *spec)
{
    AUTO_JSON *object = test_json("{'spec':{%s}}", spec);
    put_quota_object(ledger, NOS, namespace, "q", object);
}

/* The cards are named after the node: n0, n1 and so on for "n". */
static inline struct node *put_cards(struct ledger *ledger, const char *name, int count,
                                     int gigabytes)
{
    AUTO(buf) cards = {0};
    for (int i = 0; i < count; i++)
        buf_printf(&cards, "%s%d,10,%d,100,A100,0,true:", name, i, gigabytes * 1024);
    return test_node(ledger, name, buf_text(&cards));
}

/* A pod's UID is its name, and its namespace is what stands before the dash. */
struct pod_spec {
    const char *name;
    const char *card; /* a bound pod's: the node's name and a digit */
    int gigabytes;    /* 0 for all of a card */
    int cores, count, priority;
    int born; /* in seconds; later for each pod if it is 0 */
    bool is_loan, is_leaving, never_preempts, has_no_card;
    const char *labels;
    const char *limits; /* in place of a share's */
};

static inline struct pod_info *put_pod_spec(struct ledger *ledger, struct pod_spec spec)
{
    static int clock;
    int born = spec.born ? spec.born : ++clock % 80000;
    AUTO(buf) metadata = {0}, limits = {0}, node = {0};
    if (spec.limits)
        buf_printf(&limits, "%s", spec.limits);
    else if (!spec.has_no_card)
        buf_printf(&limits, "'nvidia.com/gpu':%d,'nvidia.com/%s':%d,'nvidia.com/gpucores':%d",
                   (int)max64(spec.count, 1), spec.gigabytes ? "gpumem" : "gpumem-percentage",
                   spec.gigabytes ? spec.gigabytes * 1024 : 100, spec.cores);
    if (spec.card)
        buf_printf(&node, "'nodeName':'%.*s',", (int)strlen(spec.card) - 1, spec.card);
    if (spec.card && spec.gigabytes)
        buf_printf(&metadata,
                   "'annotations':{'hami.io/vgpu-devices-allocated':'%s,NVIDIA,%d,%d:;'%s},",
                   spec.card, spec.gigabytes * 1024, spec.cores,
                   spec.is_loan ? ",'kerf.io/loan':'true'" : "");
    if (spec.is_leaving)
        buf_printf(&metadata, "'deletionTimestamp':'2026-01-02T00:00:00Z',");
    AUTO_JSON *object =
        test_json("{'metadata':{%s'name':'%s','uid':'%s','namespace':'%.*s','labels':{%s},"
                  "'creationTimestamp':'2026-01-01T%02d:%02d:%02dZ'},'spec':{%s'priority':%d,"
                  "'preemptionPolicy':'%s','containers':[" WITH_LIMITS("c", "%s") "]}}",
                  buf_text(&metadata), spec.name, spec.name,
                  (int)(strrchr(spec.name, '-') - spec.name), spec.name, text_or(spec.labels, ""),
                  born / 3600, born / 60 % 60, born % 60, buf_text(&node), spec.priority,
                  spec.never_preempts ? "Never" : "PreemptLowerPriority", buf_text(&limits));
    struct pod *pod = pod_read(object, test_settings());
    assert_null(pod->fault);
    return ledger_put_pod(ledger, pod);
}
#define POD(ledger, ...) put_pod_spec(ledger, (struct pod_spec){.name = __VA_ARGS__})

/* Selects the pods with the label app=x. */
static inline void put_pdb(struct ledger *ledger, const char *namespace, int allowed)
{
    AUTO_JSON *object = test_json("{'spec':{'selector':{'matchLabels':{'app':'x'}}},"
                                  "'status':{'disruptionsAllowed':%d}}",
                                  allowed);
    pdb_source.put(ledger, namespace, "keep", object, test_settings());
}
#define PROTECTED .labels = "'app':'x'"

/* The caller frees the list. */
static inline struct node **list_nodes(const struct ledger *ledger, size_t *ret_count)
{
    struct node **nodes = NULL;
    *ret_count = 0;
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        *APPEND(nodes, *ret_count) = node;
    return nodes;
}

/* Runs the cycle as the filter does, and keeps the result. */
static inline enum decision_type run_cycle(struct ledger *ledger, struct pod_info *info,
                                           struct trace *trace)
{
    ledger_release(ledger, info, NULL);
    struct cycle cycle = cycle_begin(ledger, info, 0);
    AUTO_FREE struct node **nodes = list_nodes(ledger, &cycle.n_nodes);
    cycle.nodes = nodes;
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    AUTO(decision) decision = sched_run(&snapshot, &cycle, trace);
    snapshot_commit(&snapshot, FOREVER);
    if (decision.type != DECISION_PLACE)
        ledger_mark_unschedulable(ledger, info, nodes, cycle.n_nodes);
    return decision.type;
}

static inline int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* The names of all pods that have a preemptor, sorted. */
static inline const char *all_victims(const struct ledger *ledger)
{
    static struct buf text;
    AUTO(strings) names = {0};
    for (const struct pod_info *info = ledger->chosen; info; info = info->next_chosen)
        strings_add(&names, info->pod->name);
    if (names.count)
        qsort(names.items, names.count, sizeof *names.items, by_text);
    buf_clear(&text);
    for (size_t i = 0; i < names.count; i++)
        buf_join(&text, " ", names.items[i]);
    return buf_text(&text);
}

/* "runs", "waits", or all_victims(). */
static inline const char *outcome(struct ledger *ledger, struct pod_info *info)
{
    enum decision_type type = run_cycle(ledger, info, NULL);
    if (type == DECISION_PREEMPT)
        return all_victims(ledger);
    return type == DECISION_PLACE ? "runs" : "waits";
}
#define EXPECT(ledger, wanted, ...) \
    assert_string_equal(outcome(ledger, POD(ledger, __VA_ARGS__)), wanted)

/* Makes a group of the pods with these names, a comma list. The caller frees its members. */
static inline void make_group(struct ledger *ledger, struct pod_group *group, size_t n_needed,
                              const char *names)
{
    AUTO(strings) list = {0};
    strings_split(&list, names);
    group->n_needed = n_needed;
    for (size_t i = 0; i < list.count; i++) {
        struct pod_info *member = ledger_pod(ledger, list.items[i]);
        *APPEND(group->members, group->n_members) = member;
        member->group = group;
        group->is_met |= member->pod->node != NULL;
    }
}

static inline void pod_group_done(struct pod_group *group)
{
    free(group->members);
}

/* Plans a group of which no member has a place, and keeps the result if all fit. */
static inline const char *group_outcome(struct ledger *ledger, struct pod_group *group)
{
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    struct group_cycle cycle = {
        .members = group->members, .n_members = group->n_members, .n_needed = group->n_needed};
    enum decision_type type = sched_run_group(&snapshot, &cycle).type;
    if (type == DECISION_UNSCHEDULABLE)
        return "waits";
    snapshot_commit(&snapshot, FOREVER);
    return type == DECISION_PLACE ? "runs" : all_victims(ledger);
}
