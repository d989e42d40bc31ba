#include "features/autoscale/inspect/why.h"

#include "features/autoscale/model/settings.h"
#include "features/autoscale/model/stand_in.h"
#include "features/autoscale/plan/plan.h"
#include "inspect/awaited.h"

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

/* Returns the group whose node would serve the pod. If there is none, it adds the step to `report`,
 * which may be NULL. */
static const struct node_group *choose_group(struct ledger *ledger, const struct settings *settings,
                                             const struct autoscale_config *config,
                                             const json_t *pod, json_t *report)
{
    struct pod_info *info = ledger_pod(ledger, json_text_at(pod, "metadata", "uid"));
    if (!info || info->pod->node || !config->n_groups)
        return NULL;
    if (scale_why_never(info->pod)) {
        add_step(report, false, json_string(scale_why_never(info->pod)));
        return NULL;
    }
    AUTO_JSON *objects = json_pack("{sO}", info->pod->uid, pod);
    struct scale_input input = {ledger, settings, config, objects, now_ms()};
    AUTO(buf) why = {0};
    const struct node_group *group = scale_choose_group(&input, info, &why);
    if (!group)
        add_step(report, false, json_sprintf("no new node would help. %s", buf_text(&why)));
    return group;
}

static void explain_groups(struct cluster *cluster, const struct autoscale_config *config,
                           const json_t *pod, json_t *report)
{
    const struct node_group *group =
        choose_group(&cluster->ledger, &cluster->settings, config, pod, report);
    if (!group)
        return;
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
    } else {
        explain_groups(cluster, &config, pod, report);
    }
}

static void read_config(void *config, json_t *config_map)
{
    struct error ignored; /* control has raised an event for it */
    autoscale_config_read(config, config_map, &ignored);
}

/* A node group can be named after its team, so the step says only whether one helps. */
static void explain_confined(const struct confinement *scope, const json_t *pod, json_t *report)
{
    if (!autoscale_is_on(scope->settings) || has_cheaper_means(report))
        return;
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/configmaps", scope->own_namespace);
    AUTO(autoscale_config) config = {0};
    awaited_list(scope->kube,
                 (struct kube_query){path, "metadata.name=" AUTOSCALE_CONFIG_MAP, NULL},
                 read_config, &config);
    if (choose_group(scope->ledger, scope->settings, &config, pod, NULL))
        add_step(report, true, json_string("it would fit on a new node, which kerf asks for"));
    else if (config.n_groups)
        add_step(report, false, json_string("no new node would help"));
}

const struct inspect_hooks autoscale_inspect = {.explain_waiting = explain_waiting,
                                                .explain_confined = explain_confined};
