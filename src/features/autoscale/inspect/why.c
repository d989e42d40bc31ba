#include "features/autoscale/inspect/why.h"

#include "features/autoscale/model/settings.h"
#include "features/autoscale/model/stand_in.h"
#include "features/autoscale/plan/plan.h"

/* Takes `text`. */
static void add_step(json_t *report, bool helps, json_t *text)
{
    json_array_append_new(json_at(report, "steps"), json_pack("{ss sb so}", "step", "scale-up",
                                                              "helps", helps, "text", text));
}

/* Control does not wait for a defragmentation, which somebody may never ask for. */
static bool has_cheaper_means(const json_t *report)
{
    for_each_json (step, json_at(report, "steps")) {
        const char *name = json_text_at(step, "step");
        if (json_is_true(json_at(step, "helps")) && !streq(name, "nodes") && !streq(name, "defrag"))
            return true;
    }
    return false;
}

static size_t count_stand_ins(const struct cluster *cluster, const struct node_group *group)
{
    size_t count = 0;
    for (const struct pod_info *info = cluster->ledger.unbound; info; info = info->next) {
        const struct node_stand_in *stand_in = stand_in_of(info->pod, cluster->own_namespace);
        count += stand_in && streq(stand_in->group, group->name);
    }
    return count;
}

static void explain_groups(struct cluster *cluster, const struct autoscale_config *config,
                           const json_t *pod, json_t *report)
{
    struct pod_info *info = ledger_pod(&cluster->ledger, json_text_at(pod, "metadata", "uid"));
    if (!info || info->pod->node)
        return;
    if (scale_why_never(info->pod)) {
        add_step(report, false, json_string(scale_why_never(info->pod)));
        return;
    }
    AUTO_JSON *objects = json_pack("{sO}", info->pod->uid, pod);
    struct scale_input input = {&cluster->ledger, &cluster->settings, config, objects, now_ms()};
    AUTO(buf) why = {0};
    const struct node_group *group = scale_choose_group(&input, info, &why);
    if (!group) {
        add_step(report, false, json_sprintf("no new node would help. %s", buf_text(&why)));
        return;
    }
    add_step(report, true,
             json_sprintf("it would fit on a new node of the group %s, of which the autoscaler is "
                          "being asked for %zu; see the events of the pods " STAND_IN_SCHEDULER
                          "-%s-N in %s",
                          group->name, count_stand_ins(cluster, group), group->name,
                          cluster->own_namespace));
}

static void explain_waiting(struct cluster *cluster, const json_t *pod, json_t *report)
{
    if (!autoscale_is_on(&cluster->settings) || !cluster->own_namespace ||
        has_cheaper_means(report))
        return;
    AUTO_FREE char *path =
        xprintf("/api/v1/namespaces/%s/configmaps/" AUTOSCALE_CONFIG_MAP, cluster->own_namespace);
    struct error err;
    AUTO_JSON *config_map = cluster_call(cluster, "GET", path, NULL, NULL, &err);
    AUTO(autoscale_config) config = {0};
    if (!config_map || autoscale_config_read(&config, config_map, &err) < 0) {
        text_make_printable(err.text);
        add_step(report, false, json_sprintf("the node groups are not known: %s", err.text));
    } else if (config.n_groups) {
        explain_groups(cluster, &config, pod, report);
    }
}

const struct inspect_hooks autoscale_inspect = {.explain_waiting = explain_waiting};
