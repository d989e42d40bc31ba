/* Gangs in `kerf why`, `status` and `doctor`. */
#include "features/gang/inspect/inspect.h"

#include "features/gang/plan/holding.h"
#include "inspect/awaited.h"
#include "inspect/waiting.h"
#include "net/loop.h"
#include "sched/eligible.h"

enum { LONG_MS = 300000 };

static void put_ended(void *arg, json_t *pod)
{
    struct cluster *cluster = arg;
    gang_put_ended(&cluster->ledger, pod, &cluster->settings);
}

/* `kerf ui` lists them again and again, and must not count those that were deleted in between. */
static void forget_ended(struct ledger *ledger, const char *namespace)
{
    AUTO_JSON *gang_keys = json_object(); /* by UID, since a gang goes with its last member */
    const char *uid;
    json_t *value;
    for_each_gang (gang, ledger)
        if (!namespace || streq(gang->namespace, namespace))
            json_object_foreach (gang->ended, uid, value)
                json_object_set_new(gang_keys, uid, json_string(gang->key));
    json_object_foreach (gang_keys, uid, value) {
        struct gang *gang = ledger_gang(ledger, json_string_value(value));
        if (gang)
            gang_remove_ended(ledger, gang, uid);
    }
}

/* `namespace` is NULL for all. */
static void read_ended(struct cluster *cluster, const char *namespace)
{
    forget_ended(&cluster->ledger, namespace);
    if (!ledger_gangs(&cluster->ledger))
        return;
    AUTO_FREE char *path = xstrdup("/api/v1/pods");
    if (namespace && text_is_name(namespace)) {
        free(path);
        path = xprintf("/api/v1/namespaces/%s/pods", namespace);
    }
    cluster_list(cluster, (struct kube_query){path, ENDED_PODS, ended_pod_mask}, put_ended,
                 cluster);
}

struct spec_reading {
    const struct ledger *ledger;
    json_t *specs;
};

static void put_spec(void *arg, json_t *pod)
{
    const struct spec_reading *reading = arg;
    member_specs_add(reading->specs, reading->ledger, pod);
}

/* Notes each member's nodes, as its filter call would have. */
static void note_nodes(struct ledger *ledger, const struct gang *gang, const json_t *specs)
{
    size_t n_allowed = 0;
    AUTO(node_list) all = ledger_sorted_nodes(ledger);
    AUTO_FREE struct node **allowed = xcalloc(all.count, sizeof(struct node *));
    const json_t *last = NULL;
    for_each_member (info, gang) {
        const json_t *spec = json_at(specs, info->pod->uid);
        if (!member_waits(info))
            continue;
        if (!json_equal(spec, last)) {
            n_allowed = 0;
            for (size_t i = 0; i < all.count; i++)
                if (pod_spec_allows_node(spec, all.items[i]))
                    allowed[n_allowed++] = all.items[i];
        }
        last = spec;
        ledger_mark_unschedulable(ledger, info, allowed, n_allowed);
    }
}

/* Plans as control would. The caller frees the text. */
static char *try_gang(struct ledger *ledger, const struct gang *gang, bool *ret_fits)
{
    AUTO(group_cycle) cycle = gang_cycle_begin(gang, NULL, now_ms());
    cycle.may_provision = true;
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    struct group_decision decision = sched_run_group(&snapshot, &cycle);
    if (decision.type == DECISION_UNSCHEDULABLE)
        return gang_describe_unfit(ledger, gang, &cycle, &decision);
    char *rejected = gang_describe_rejected(gang);
    if (rejected)
        return rejected;
    *ret_fits = true;
    const char *means = "now";
    if (decision.type == DECISION_PREEMPT)
        means = "once other pods are evicted";
    else if (decision.type == DECISION_PROVISION)
        means = "once slices are cut or cards are attached";
    return xprintf("all %d fit %s; see its events if it still waits", gang->terms.minimum, means);
}

/* A gang and its members are all of the pod's own namespace. */
static void explain_gang(struct kube *kube, struct ledger *ledger, const json_t *pod,
                         json_t *report)
{
    const char *uid = json_text_at(pod, "metadata", "uid");
    const struct pod_info *info = ledger_pod(ledger, uid);
    if (!info || !info->group)
        return;
    const char *namespace = json_text_at(pod, "metadata", "namespace");
    AUTO_JSON *specs = json_object();
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods", namespace);
    awaited_list(kube, (struct kube_query){path, UNBOUND_PODS, member_spec_mask}, put_spec,
                 &(struct spec_reading){ledger, specs});
    info = ledger_pod(ledger, uid);
    if (!info || !pod_awaits_group(info))
        return;
    const struct gang *gang = gang_of(info);
    bool fits = false;
    note_nodes(ledger, gang, specs);
    AUTO_FREE char *text =
        gang_is_complete(gang) ? try_gang(ledger, gang, &fits) : gang_describe_incomplete(gang);
    AUTO_FREE char *held = holding_describe(gang);
    json_object_set_new(report, "gang", json_string(gang->name));
    json_object_set_new(
        report, "summary",
        json_sprintf("is waiting for its gang%s%s", held ? ", and " : "", text_or(held, "")));
    json_array_append_new(json_at(report, "steps"),
                          json_pack("{ss sb so?}", "step", "gang", "helps", fits, "text",
                                    json_sprintf("gang %s: %s", gang->name, text)));
}

static void explain_waiting(struct cluster *cluster, const json_t *pod, json_t *report)
{
    const struct pod_info *info =
        ledger_pod(&cluster->ledger, json_text_at(pod, "metadata", "uid"));
    if (info && info->group)
        read_ended(cluster, json_text_at(pod, "metadata", "namespace"));
    explain_gang(&cluster->kube, &cluster->ledger, pod, report);
}

/* Control follows the pods that have ended by itself. */
static void explain_confined(const struct confinement *scope, const json_t *pod, json_t *report)
{
    explain_gang(scope->kube, scope->ledger, pod, report);
}

static int by_key(const void *a, const void *b)
{
    return strverscmp((*(struct gang *const *)a)->key, (*(struct gang *const *)b)->key);
}

static json_t *gang_row(const struct gang *gang)
{
    json_t *pods = json_array();
    for_each_member (info, gang)
        json_array_append_new(
            pods, json_pack("{ss ss*}", "pod", info->pod->name, "node", info->pod->node));
    return json_pack("{ss ss ss si si si si so}", "namespace", gang->namespace, "gang", gang->name,
                     "state", gang_state(gang), "minimum", gang->terms.minimum, "bound",
                     (int)gang->counts.staying, "waiting", (int)gang->counts.waiting, "succeeded",
                     (int)gang->counts.succeeded, "members", pods);
}

static json_t *gang_rows(struct ledger *ledger, const char *namespace)
{
    AUTO(gang_line) shown = {0};
    for_each_gang (gang, ledger)
        if (gang_state(gang) && (!namespace || streq(gang->namespace, namespace)))
            *APPEND(shown.gangs, shown.count) = gang;
    json_t *rows = json_array();
    if (!shown.gangs)
        return rows;
    qsort(shown.gangs, shown.count, sizeof(struct gang *), by_key);
    for (size_t i = 0; i < shown.count; i++)
        json_array_append_new(rows, gang_row(shown.gangs[i]));
    return rows;
}

static json_t *list_rows(struct cluster *cluster, const char *namespace)
{
    return gang_rows(&cluster->ledger, namespace);
}

static json_t *confined_rows(const struct confinement *scope)
{
    return gang_rows(scope->ledger, scope->namespace);
}

static void list_cells(const json_t *row, struct strings *out)
{
    enum { MOST_SHOWN = 4 };
    AUTO_FREE char *name =
        xprintf("%s/%s", json_text_at(row, "namespace"), json_text_at(row, "gang"));
    strings_add(out, name);
    strings_add(out, json_text_at(row, "state"));
    static const char *const numbers[] = {"minimum", "bound", "waiting", "succeeded"};
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        AUTO_FREE char *number = xprintf("%d", (int)json_int_at(row, numbers[i]));
        strings_add(out, number);
    }
    AUTO(buf) names = {0};
    const json_t *members = json_at(row, "members");
    for (size_t i = 0; i < json_array_size(members) && i < MOST_SHOWN; i++)
        buf_join(&names, " ", json_text_at(json_array_get(members, i), "pod"));
    if (json_array_size(members) > MOST_SHOWN)
        buf_printf(&names, " and %zu more", json_array_size(members) - MOST_SHOWN);
    strings_add(out, buf_text(&names));
}

static void check_gang(const struct check *check, const struct gang *gang)
{
    bool has_waited = gang->counts.waiting && wall_ms() - gang->latest_since >= LONG_MS;
    if (gang->fault || (has_waited && !gang->group.is_met && !gang_is_complete(gang))) {
        AUTO_FREE char *text = gang_describe_incomplete(gang);
        check_note(check, "problem", "Correct the gang's minimum, or make what is missing",
                   "gang %s/%s: %s", gang->namespace, gang->name, text);
    } else if (has_waited && gang->counts.staying && gang_lacks(gang)) {
        check_note(check, "problem", "See `kerf why` for a member that waits, or restart the job",
                   "gang %s/%s has only %zu of %zu pods bound", gang->namespace, gang->name,
                   gang->counts.staying, gang->group.n_needed);
    }
}

static void check_gangs(const struct check *check)
{
    read_ended(check->cluster, NULL);
    for_each_gang (gang, &check->cluster->ledger)
        if (check_count(check) < MOST_NAMED)
            check_gang(check, gang);
}

const struct inspect_hooks gang_inspect = {
    .explain_waiting = explain_waiting,
    .explain_confined = explain_confined,
    .table =
        &(const struct status_table){"gangs", list_rows,
                                     "GANG, STATE, MINIMUM, BOUND, WAITING, SUCCEEDED, MEMBERS",
                                     list_cells, read_ended, confined_rows},
    .check = &(const struct doctor_check){"gangs", "no gang is faulty, or has long lacked pods",
                                          check_gangs},
    .finding_if_off = "switched off, so each pod is placed alone",
};
