#include "features/budget/controller/output.h"

#include "base/hash.h"
#include "base/log.h"
#include "features/budget/model/over_quota.h"
#include "net/loop.h"

#define CAPACITY_LABEL "nos.nebuly.com/capacity"

/* The pause after a write; after one during which a pod was bound; and after one that failed. */
enum { PAUSE_MS = 20, BUSY_PAUSE_MS = 500, FAILED_PAUSE_MS = 2000 };

struct budget_output {
    struct control *control;
    struct timer *timer;
    bool is_active; /* a write or its pause is under way */
    bool is_status_turn;
    uint64_t bound_seen; /* control's count of binds at the last write */
    uint64_t edited_at;  /* that of the quotas when all pods were last looked at */

    /* What has yet to be looked at in this round: pods' UIDs, and teams' keys. */
    struct strings pods, teams;
    char *writing; /* one of those */
    bool has_no_subresource[N_SPELLINGS];
};

/* NULL for none. */
static const char *label_for(const struct budgets *budgets, const struct pod_info *info)
{
    const struct team_pod *pod = budgets ? team_pod_of(info) : NULL;
    if (!pod || !pod->team->quota.spelling)
        return NULL;
    team_classify(pod->team);
    if (pod->is_over_quota && (pod->is_loan || pod_is_budgeted(budgets, pod)))
        return "over-quota";
    return "in-quota";
}

static bool needs_label(const struct budgets *budgets, const struct pod_info *info)
{
    static const char key[] = "," CAPACITY_LABEL "=";
    if (!info->pod->node || info->pod->is_claim || !pod_is_charged(info->pod) ||
        pod_goes_anyway(info))
        return false;
    const char *wanted = label_for(budgets, info),
               *found = strstr(text_or(info->pod->labels, ""), key);
    if (!found || !wanted)
        return found || wanted;
    found += strlen(key);
    return strcspn(found, ",") != strlen(wanted) || !text_starts(found, wanted);
}

static void list_pods(struct budget_output *output, const struct budgets *budgets)
{
    const struct ledger *ledger = &output->control->ledger;
    bool was_edited = output->edited_at != budgets_edited_at(ledger);
    output->edited_at = budgets_edited_at(ledger);
    for (const struct pod_info *info = ledger->pod_infos; was_edited && info; info = info->hh.next)
        if (needs_label(budgets, info))
            strings_add(&output->pods, info->pod->uid);
    if (!budgets)
        return;
    for_each_team (team, budgets) {
        bool has_changed = !was_edited && team->output.labelled_at != team->changes;
        team->output.labelled_at = team->changes;
        if (has_changed)
            team_classify(team); /* it sorts the list */
        for (const struct team_pod *pod = team->pods; has_changed && pod; pod = pod->next)
            if (needs_label(budgets, pod->info))
                strings_add(&output->pods, pod->info->pod->uid);
    }
}

static uint64_t status_hash(const struct team *team)
{
    return hash_bytes(hash_number(team->quota.fingerprint, team->held.count), &team->booked,
                      sizeof team->booked);
}

static bool needs_status(const struct team *team)
{
    return team->held.count && team->output.status != status_hash(team);
}

static void list_teams(struct budget_output *output, const struct budgets *budgets)
{
    for_each_team (team, budgets)
        if (needs_status(team))
            strings_add(&output->teams, team->key);
}

static void end_write(struct budget_output *output, const struct kube_reply *reply)
{
    int64_t pause = PAUSE_MS;
    if (output->bound_seen != output->control->counts.bound || output->control->binds_in_flight)
        pause = BUSY_PAUSE_MS;
    if (!reply->ok && reply->status != 404) {
        log_info("budgets: writing to %s: %s", output->writing, reply->why.text);
        pause = FAILED_PAUSE_MS;
    }
    output->bound_seen = output->control->counts.bound;
    timer_set(output->timer, pause);
}

static void on_labelled(void *arg, const struct kube_reply *reply)
{
    struct budget_output *output = arg;
    if (!reply->ok && reply->status != 404)
        output->edited_at = 0;
    end_write(output, reply);
}

static struct team *team_being_written(const struct budget_output *output)
{
    const struct budgets *budgets = budgets_of(&output->control->ledger);
    struct team *team = NULL;
    if (budgets)
        HASH_FIND_STR(budgets->teams, output->writing, team);
    return team;
}

/* Some owners' CRDs have the subresource and some lack it, and either can replace the other. */
static void on_status_written(void *arg, const struct kube_reply *reply)
{
    struct budget_output *output = arg;
    struct team *team = team_being_written(output);
    if (team && !reply->ok) {
        bool *is_inline = &output->has_no_subresource[team->quota.spelling - quota_spellings];
        if (reply->status == 404 || reply->status == 403)
            *is_inline = !*is_inline;
        team->output.status = 0;
    }
    end_write(output, reply);
}

static bool take_next(struct budget_output *output, struct strings *list)
{
    if (!list->count) {
        strings_done(list);
        return false;
    }
    free(output->writing);
    output->writing = list->items[--list->count];
    return true;
}

/* The UID keeps the label off a pod that has been made again under the same name. */
static bool write_label(struct budget_output *output)
{
    struct control *control = output->control;
    const struct budgets *budgets = budgets_of(&control->ledger);
    while (take_next(output, &output->pods)) {
        const struct pod_info *info = ledger_pod(&control->ledger, output->writing);
        if (!info || !needs_label(budgets, info))
            continue;
        AUTO_FREE char *path = pod_path(pod_ref(info->pod), "");
        kube_write(&control->kube, "PATCH", path,
                   json_pack("{s{ss s{ss?}}}", "metadata", "uid", info->pod->uid, "labels",
                             CAPACITY_LABEL, label_for(budgets, info)),
                   on_labelled, output);
        return true;
    }
    return false;
}

static json_t *used_of(const struct team *team)
{
    json_t *used = json_object();
    for_each_amount (amount, team)
        json_object_set_new(
            used, amount->resource,
            json_string(
                amount_text(quota_amount_value(amount, team->booked.of[amount->unit])).text));
    return used;
}

static bool write_status(struct budget_output *output)
{
    while (take_next(output, &output->teams)) {
        struct team *team = team_being_written(output);
        if (!team || !needs_status(team))
            continue;
        const struct elastic_quota *quota = &team->quota;
        bool is_inline = output->has_no_subresource[quota->spelling - quota_spellings];
        AUTO_FREE char *path = xprintf(
            "/apis/%s/namespaces/%s/%s/%s%s", quota->spelling->api_version, quota->namespace,
            quota->spelling->plural, quota->name, is_inline ? "" : "/status");
        team->output.status = status_hash(team);
        kube_write(&output->control->kube, "PATCH", path,
                   json_pack("[{ss ss s{so}}]", "op", "add", "path", "/status", "value", "used",
                             used_of(team)),
                   on_status_written, output);
        return true;
    }
    return false;
}

static void write_next(void *arg)
{
    struct budget_output *output = arg;
    output->is_status_turn = !output->is_status_turn;
    output->is_active =
        control_may_act(output->control) && ((output->is_status_turn && write_status(output)) ||
                                             write_label(output) || write_status(output));
}

void output_poll(struct budget_output *output)
{
    const struct budgets *budgets = budgets_of(&output->control->ledger);
    if (!output->pods.count)
        list_pods(output, budgets);
    if (!output->teams.count && budgets)
        list_teams(output, budgets);
    if (!output->is_active)
        write_next(output);
}

void output_reset(struct budget_output *output)
{
    const struct budgets *budgets = budgets_of(&output->control->ledger);
    output->edited_at = 0;
    for (struct team *team = budgets ? budgets->teams : NULL; team; team = team->hh.next)
        team->output.status = 0;
}

struct budget_output *output_new(struct control *control)
{
    struct budget_output *output = NEW(budget_output);
    output->control = control;
    output->timer = timer_new(write_next, output);
    return output;
}
